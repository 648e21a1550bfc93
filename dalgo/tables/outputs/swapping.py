"""Putting a finished file or folder in the place of a local one, in one step where the system can."""

import ctypes
import errno
import os
import shutil
import sys
from pathlib import Path
from typing import Any

_CURRENT_FOLDER = -100  # AT_FDCWD
_EXCHANGE = 2  # RENAME_EXCHANGE on Linux, RENAME_SWAP on macOS


def swap_in(new: Path, target: Path) -> None:
    """An old folder ends up beside `new`, or in its place."""
    if target.exists():
        shutil.copymode(target, new)  # a private output stays private
    if not target.is_dir():
        os.replace(new, target)
    elif not _exchange(new, target):
        # The target is absent for an instant, but never partial.
        os.rename(target, new.with_name("old"))
        os.rename(new, target)


def undo_half_swap(staging: Path, target: Path) -> None:
    if (staging / "old").exists() and not target.exists():
        os.rename(staging / "old", target)


def _exchange(left: Path, right: Path) -> bool:
    library: Any = None if sys.platform == "win32" else ctypes.CDLL(None, use_errno=True)
    if hasattr(library, "renameat2"):
        status = library.renameat2(_CURRENT_FOLDER, bytes(left), _CURRENT_FOLDER, bytes(right), _EXCHANGE)
    elif hasattr(library, "renamex_np"):
        status = library.renamex_np(bytes(left), bytes(right), _EXCHANGE)
    else:
        return False
    if status and (code := ctypes.get_errno()) not in (errno.EINVAL, errno.ENOSYS, errno.ENOTSUP):
        raise OSError(code, os.strerror(code), str(right))
    return not status
