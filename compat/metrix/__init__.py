"""Metrix's Python interface. This is kernscope: it forwards to `kernscope.profile`."""

from kernscope_compat.forwarding import version

__version__ = version()  # first, for it says what to do if kernscope is missing

from metrix.api import KernelResults, Metrix, ProfilingResults, Statistics

__all__ = ["KernelResults", "Metrix", "ProfilingResults", "Statistics", "__version__"]
