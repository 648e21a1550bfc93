"""How much memory there is, and how much of it is in use."""

import ctypes
import os
import re
import sys
from decimal import Decimal
from functools import cache
from pathlib import Path

import psutil

from dalgo.errors import UsageError

#: What one task is expected to need while it streams blocks, unless its source says more.
TASK_BYTES = 96 * 2**20
#: The interpreter, the libraries and one task.
SMALLEST_LIMIT = 500 * 10**6

_SHARE_OF_MACHINE = 0.75
_SIZE = re.compile(r"(\d{1,20}(?:\.\d+)?)\s*(?:([kmgt])(i?))?b?", re.IGNORECASE | re.ASCII)


def parse_size(size: str | int) -> int | None:
    """Bytes, from a number of them or from text such as `2GB` or `1.5GiB`."""
    match = _SIZE.fullmatch(str(size).strip())
    if not match:
        return None
    number, prefix, binary = match.groups()
    power = "kmgt".index(prefix.lower()) + 1 if prefix else 0
    return int(Decimal(number) * (1024 if binary else 1000) ** power)


def parse_limit(limit: str | int) -> int:
    size = parse_size(limit)
    if size is None:
        raise UsageError(f"expected a memory limit such as 2GB or 1.5GiB, found {limit!r}")
    if size < SMALLEST_LIMIT:
        raise UsageError(f"expected a memory limit of at least {describe(SMALLEST_LIMIT)}, found {limit!r}")
    return size


def describe(size: float) -> str:
    return f"{size / 1e9:.3g} GB" if size >= 1e9 else f"{size / 1e6:.3g} MB"


@cache
def default_limit() -> int:
    """Most of the machine's memory, or of the container's where that is less."""
    return int(_SHARE_OF_MACHINE * min([psutil.virtual_memory().total, *control_group_limits(Path("/"))]))


def control_group_limits(root: Path) -> list[int]:
    """The limits of this process's Linux control groups and of their ancestors, in either version."""
    membership = root / "proc/self/cgroup"
    if not membership.exists():
        return []
    limits = []
    for line in membership.read_text().splitlines():
        _, controllers, group = line.split(":", 2)
        if controllers in ("", "memory"):
            name = "memory.limit_in_bytes" if controllers else "memory.max"
            for level in (Path(group), *Path(group).parents):
                file = root / "sys/fs/cgroup" / controllers / level.relative_to("/") / name
                if os.access(file, os.R_OK) and (text := file.read_text().strip()).isdigit():
                    limits.append(int(text))
    return limits


@cache
def keep_freed_pages() -> None:
    """Dask tells its workers' allocator to return every freed array to the system at once.

    Each block's temporary arrays then fault their pages in again, which doubles the time of a pass.
    """
    if sys.platform == "linux" and hasattr(library := ctypes.CDLL(None), "mallopt"):
        trim_threshold, mmap_threshold = -1, -3
        library.mallopt(trim_threshold, 32 * 2**20)
        library.mallopt(mmap_threshold, 16 * 2**20)


def resident_bytes() -> int:
    return _process(os.getpid()).memory_info().rss


@cache
def _process(pid: int) -> psutil.Process:
    return psutil.Process(pid)
