"""What mpirun, srun and their like tell the processes that they start."""

import contextlib
import os
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

# The variables that hold a rank and the number of ranks, the innermost launcher's first. A batch
# script has a SLURM_PROCID too, but only a step has its number of tasks.
RANK_VARIABLES = (
    ("RANK", "WORLD_SIZE"),
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    ("PMI_RANK", "PMI_SIZE"),
    ("MV2_COMM_WORLD_RANK", "MV2_COMM_WORLD_SIZE"),
    ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS"),
)
# Their programs and daemons, by the name up to its first dot.
PROGRAMS = (
    *("mpirun", "mpiexec", "orterun", "orted", "prterun", "prte", "prted"),
    *("hydra_pmi_proxy", "hydra_bstrap_proxy", "mpirun_rsh", "mpispawn", "srun"),
)
_LAUNCH_VARIABLES = (
    *("SLURM_JOB_ID", "SLURM_STEP_ID", "PMIX_NAMESPACE", "PMI_JOBID", "I_MPI_HYDRA_UUID"),
    *("OMPI_MCA_orte_precondition_transports", "TORCHELASTIC_RUN_ID"),
)


class Place(NamedTuple):
    rank: int
    size: int


def place(environ: Mapping[str, str] = os.environ) -> Place | None:
    """None for a lone process, whose variables may be left over from another launcher."""
    for names in RANK_VARIABLES:
        rank, size = (environ.get(name, "") for name in names)
        if rank.isdecimal() and size.isdecimal() and int(rank) < int(size) > 1:
            return Place(int(rank), int(size))
    return None


def launch_name(environ: Mapping[str, str] = os.environ) -> str:
    """What the ranks of one launch share, and others do not. Empty if the launcher gives none."""
    return " ".join(filter(None, [*map(environ.get, _LAUNCH_VARIABLES), _hydra_port()]))


def _hydra_port() -> str:
    """MPICH's launcher names a launch only to its proxy, which is one of our ancestors."""
    pid = os.getppid()
    with contextlib.suppress(OSError, ValueError, IndexError):
        while pid > 1:
            words = Path(f"/proc/{pid}/cmdline").read_text(errors="replace").split("\0")
            if "--control-port" in words:
                return words[words.index("--control-port") + 1]
            pid = int(Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()[1])
    return ""
