"""How kernels are compiled, and where their machine code is kept between runs."""

import hashlib
import os
import re
import shutil
import tempfile
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import numba
from llvmlite import binding

from dalgo.errors import DalgoError, listing

_SIBLING_IMPORT = re.compile(rb"^from dalgo\.numerics\.(\w+) import", re.MULTILINE)


def kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a single-threaded function that releases the GIL.

    A kernel cannot allocate: its caller passes every array, which frees slices from reference
    counting. Send the Python caller to workers, never the kernel, which would be compiled again.
    """
    return _compile(function, {"contract"})


def summing_kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """A `kernel` whose sums may be reordered into vector lanes. NaN and infinity keep their meaning."""
    return _compile(function, {"contract", "reassoc"})


def inlined[Function: Callable[..., Any]](function: Function) -> Function:
    """Arithmetic for a kernel's inner loop. Its own operations keep their order wherever it is used."""
    return numba.njit(forceinline=True, fastmath={"contract"}, error_model="numpy", _nrt=False)(function)


def _compile[Function: Callable[..., Any]](function: Function, liberties: set[str]) -> Function:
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
def cache_root() -> Path | None:
    """Where compiled kernels are written. None means compiling in each process."""
    for base in (numba.config.CACHE_DIR, os.environ.get("XDG_CACHE_HOME") or "~/.cache"):
        if base:
            with suppress(OSError, RuntimeError):
                return _writable(Path(base).expanduser() / "dalgo")
    return None


@cache
def _cache_folder(module: Path) -> Path | None:
    """A writable folder for this module's code."""
    try:
        root, name = cache_root(), f"{_fingerprint(module)}-{_target()}"
    except OSError:  # installed without its source
        return None
    if root is None:
        return None
    if numba.config.CACHE_DIR and not os.path.exists(root / name):
        # numba reads only a cache that it can write, and one that came in an image may be read-only.
        with suppress(OSError), tempfile.TemporaryDirectory(dir=root) as staging:
            _copy(Path(numba.config.CACHE_DIR, "dalgo", name), Path(staging, name))
            Path(staging, name).rename(root / name)
    with suppress(OSError):
        return _writable(root / name)
    return None


def _writable(folder: Path) -> Path:
    folder.mkdir(parents=True, exist_ok=True)
    tempfile.TemporaryFile(dir=folder).close()
    return folder


def _copy(source: Path, target: Path) -> None:
    """Without the permissions, which `shutil.copytree` would bring along."""
    if source.is_dir():
        target.mkdir()
        for child in source.iterdir():
            _copy(child, target / child.name)
    else:
        shutil.copyfile(source, target)


@cache
def _target() -> str:
    """Names the compiler and the processor. Unlike ones share no folder, as numba does not lock its index."""
    present, asked = binding.get_host_cpu_features(), numba.config.CPU_FEATURES
    lacking = [name for name in re.findall(r"\+([^,]+)", asked or "") if not present.get(name)]
    if lacking:
        raise DalgoError(
            f"NUMBA_CPU_FEATURES asks for {listing(lacking)}, which this processor lacks; "
            "unset it and NUMBA_CPU_NAME"
        )
    processor = numba.config.CPU_NAME or binding.get_host_cpu_name()
    described = f"{numba.__version__} {processor} {present.flatten() if asked is None else asked}"
    return hashlib.sha256(described.encode()).hexdigest()[:8]


@cache
def _fingerprint(module: Path) -> str:
    """Covers imported modules too, since numba does not notice a change to a callee in another file."""
    source = module.read_bytes()
    imported = (module.with_name(f"{name.decode()}.py") for name in _SIBLING_IMPORT.findall(source))
    return hashlib.sha256(source + "".join(map(_fingerprint, imported)).encode()).hexdigest()[:16]
