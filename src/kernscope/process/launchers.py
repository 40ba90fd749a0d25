"""What mpirun, srun and their like tell the processes that they start."""

import os
from collections.abc import Mapping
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


class Place(NamedTuple):
    rank: int
    size: int


def place(environ: Mapping[str, str] = os.environ) -> Place | None:
    for names in RANK_VARIABLES:
        rank, size = (environ.get(name, "") for name in names)
        if rank.isdecimal() and size.isdecimal() and int(rank) < int(size):
            return Place(int(rank), int(size))
    return None
