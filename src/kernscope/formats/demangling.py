"""C++ names from their symbols, by the machine's libstdc++."""

import ctypes
import functools


@functools.lru_cache(maxsize=4096)
def demangle(name: str) -> str:
    """The C++ name behind a symbol, or the symbol where there is none or no libstdc++."""
    library = _libstdcxx() if name.startswith("_Z") else None
    address = library and library.__cxa_demangle(name.encode(), None, None, None)
    if not (library and address):
        return name
    text = ctypes.string_at(address).decode(errors="replace")
    _libc().free(ctypes.c_void_p(address))
    return text


@functools.cache
def _libstdcxx() -> ctypes.CDLL | None:
    try:
        library = ctypes.CDLL("libstdc++.so.6")
    except OSError:
        return None
    library.__cxa_demangle.restype = ctypes.c_void_p
    return library


@functools.cache
def _libc() -> ctypes.CDLL:
    return ctypes.CDLL(None)
