"""The library that records a program's MPI calls."""

from pathlib import Path

from kernscope.collect.tracing import preload

_PARTS = ("calls", "collectives", "communicators", "library", "log", "map", "messages")


def library() -> Path:
    return preload.library(*(f"mpi_{part}.c" for part in _PARTS), flags=("-fvisibility=hidden",))
