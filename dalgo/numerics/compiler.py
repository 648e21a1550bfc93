"""How kernels are compiled, and where their machine code is kept between runs."""

import hashlib
import os
import re
import tempfile
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

import numba

Function = TypeVar("Function", bound=Callable[..., Any])

_SIBLING_IMPORT = re.compile(rb"^from dalgo\.numerics\.(\w+) import", re.MULTILINE)


def kernel(function: Function) -> Function:
    """Compile a single-threaded function that releases the GIL.

    A kernel cannot allocate: its caller passes every array, which frees slices from reference
    counting. Send the Python caller to workers, never the kernel, which would be compiled again.
    """
    return _compile(function, {"contract"})


def summing_kernel(function: Function) -> Function:
    """A `kernel` whose sums may be reordered into vector lanes. NaN and infinity keep their meaning."""
    return _compile(function, {"contract", "reassoc"})


def inlined(function: Function) -> Function:
    """Arithmetic for a kernel's inner loop. Its own operations keep their order wherever it is used."""
    return numba.njit(forceinline=True, fastmath={"contract"}, error_model="numpy", _nrt=False)(function)


def _compile(function: Function, liberties: set[str]) -> Function:
    dispatcher = numba.njit(nogil=True, fastmath=liberties, error_model="numpy", _nrt=False)(function)
    folder = _cache_folder(Path(function.__code__.co_filename))
    if folder is not None:
        # numba reads this setting only as caching is enabled; other libraries keep theirs.
        theirs, numba.config.CACHE_DIR = numba.config.CACHE_DIR, str(folder)
        try:
            dispatcher.enable_caching()
        finally:
            numba.config.CACHE_DIR = theirs
    return dispatcher


@cache
def _cache_folder(module: Path) -> Path | None:
    """A writable folder for this module's code, or None, which means compiling in each process."""
    try:
        user_cache = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
        folder = Path(numba.config.CACHE_DIR or user_cache) / "dalgo" / _fingerprint(module)
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except (OSError, RuntimeError):
        return None
    return folder


@cache
def _fingerprint(module: Path) -> str:
    """Covers imported modules too, since numba does not notice a change to a callee in another file."""
    source = module.read_bytes()
    imported = (module.with_name(f"{name.decode()}.py") for name in _SIBLING_IMPORT.findall(source))
    return hashlib.sha256(source + "".join(map(_fingerprint, imported)).encode()).hexdigest()[:16]
