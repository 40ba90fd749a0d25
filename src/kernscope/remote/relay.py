"""What a Ray worker runs: an agent, on what was sent along. It needs no kernscope there."""

import contextlib
import fcntl
import os
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from kernscope.remote import parcels
from kernscope.remote.parcels import Parcel

_GRACE_SECONDS = 25
_KILLED = 128  # a shell adds the signal to this
_NOT_SET = "RAY_EXPERIMENTAL_NOSET_"


def relay(
    flags: list[str], request: bytes, workspace: str | None, kit: Parcel, *luggage: Parcel
) -> tuple[bytes, str, int, Parcel]:
    """The agent's replies, the end of its other output, its exit status, and its workspace."""
    with (
        tempfile.TemporaryDirectory(prefix="kernscope-", ignore_cleanup_errors=True) as name,
        tempfile.TemporaryFile() as replies,
        tempfile.TemporaryFile() as errors,
        contextlib.ExitStack() as closing,
    ):
        home = Path(name).resolve()
        # While this is held, the agent leaves the folder for us to remove.
        held = os.open(home, os.O_RDONLY)
        closing.callback(os.close, held)
        fcntl.flock(held, fcntl.LOCK_EX)
        parcels.unpack(kit, home / parcels.KIT)
        for parcel in luggage:
            parcels.unpack(parcel, home / parcels.FILES)
        folder = Path(f"{home / parcels.FILES}{workspace}")
        sent = {path: path.stat().st_mtime_ns for path in folder.rglob("*")} if workspace else {}
        command = [sys.executable, *flags, str(home / parcels.KIT), str(home)]
        status = _run(command, request, stdout=replies, stderr=errors, cwd=home)
        made = [
            path
            for path in (sorted(folder.rglob("*")) if workspace else ())
            if (path.is_file() or path.is_dir()) and sent.get(path) != path.stat().st_mtime_ns
        ]
        replies.seek(0)
        errors.seek(max(errors.seek(0, os.SEEK_END) - (1 << 16), 0))
        said = errors.read().decode(errors="replace")
        return replies.read(), said, status, parcels.pack(made, folder)


def _run(command: list[str], request: bytes, **options: Any) -> int:
    """If this worker is killed, the agent finds its input closed, and ends its job."""
    # A Ray worker that exits kills its own children outright, so the agent is a grandchild.
    command = ["/bin/sh", "-c", '"$@"; exit $?', "sh", *command]
    agent = subprocess.Popen(
        command, stdin=subprocess.PIPE, env=_environment(), start_new_session=True, **options
    )
    assert agent.stdin
    try:
        agent.stdin.write(request)
        agent.stdin.flush()
        while agent.poll() is None:  # Ray's cancellation does not end a blocking wait
            time.sleep(0.05)
    except (KeyboardInterrupt, BrokenPipeError):
        pass
    try:
        agent.communicate(timeout=_GRACE_SECONDS)
    except subprocess.TimeoutExpired:
        os.killpg(agent.pid, signal.SIGKILL)
    status = agent.wait()
    return _KILLED - status if status > _KILLED else status


def _environment() -> dict[str, str]:
    """A cluster may be told not to hide other GPUs, and a server may want to join it."""
    import ray

    context = ray.get_runtime_context()
    given = context.get_accelerator_ids()
    ids = ",".join(map(str, given.get("GPU") or given.get("NPU") or ()))
    unset = [name.removeprefix(_NOT_SET) for name in os.environ if name.startswith(_NOT_SET)]
    if "ROCR_VISIBLE_DEVICES" in unset:  # the others count among what that one leaves
        unset = ["ROCR_VISIBLE_DEVICES"] if Path("/dev/kfd").exists() else unset
    return {
        "RAY_ADDRESS": context.gcs_address,
        **os.environ,
        **dict.fromkeys(unset if ids else (), ids),
    }
