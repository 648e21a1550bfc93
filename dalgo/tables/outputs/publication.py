"""Outputs are written beside their targets, then swapped in together.

A staging folder is locked while its writer lives, so a later run can tell abandoned ones and remove
them. Before the first swap, a journal lists them all; whoever finds the journal completes them.
"""

import ctypes
import errno
import glob
import json
import os
import shutil
import sys
import uuid
from contextlib import ExitStack, suppress
from pathlib import Path
from types import TracebackType
from typing import Any, NamedTuple

from filelock import FileLock, Timeout

from dalgo.errors import DalgoError

_JOURNAL_VERSION = 1
_CURRENT_FOLDER = -100  # AT_FDCWD
_EXCHANGE = 2  # RENAME_EXCHANGE on Linux, RENAME_SWAP on macOS


class _Swap(NamedTuple):
    staging: str
    target: str
    inode: int  # of the new content, to tell it from the old, which an exchange leaves in its place


class Publication:
    """Use in a `with`: `stage` each target and write there, then `commit`. Otherwise nothing changes."""

    def __init__(self, journal: Path | None = None) -> None:
        self._journal = journal
        self._staged: dict[Path, Path] = {}
        self._made: list[Path] = []
        self._locks = ExitStack()

    def __enter__(self) -> "Publication":
        self._complete_journal()
        return self

    def stage(self, target: Path) -> Path:
        """The path at which to create the file or folder. Its parent may hold scratch files."""
        target = target.resolve()
        self._made += reversed([folder for folder in target.parents if not folder.exists()])
        target.parent.mkdir(parents=True, exist_ok=True)
        prefix = f".{target.name[:200]}.staging-"
        for other in target.parent.glob(glob.escape(prefix) + "*"):
            _remove_if_abandoned(other, target)
        staging = self._staged[target] = target.with_name(prefix + uuid.uuid4().hex[:12])
        staging.mkdir()
        self._locks.enter_context(FileLock(staging / "lock"))
        return staging / "new"

    def commit(self) -> None:
        swaps = [
            _Swap(str(staging), str(target), (staging / "new").stat().st_ino)
            for target, staging in self._staged.items()
        ]
        if self._journal is None:
            for swap in swaps:
                _swap_in(swap)
            return
        draft = self._journal.with_suffix(".draft")
        draft.write_text(json.dumps({"version": _JOURNAL_VERSION, "swaps": swaps}))
        flush_to_disk(draft)
        os.replace(draft, self._journal)
        self._complete_journal()

    def __exit__(self, kind: type | None, error: BaseException | None, trace: TracebackType | None) -> None:
        with self._locks:
            self._complete_journal()  # an interrupt between two swaps; if this fails, the staging stays
        for target, staging in self._staged.items():
            _remove(staging, target)
        for folder in reversed(self._made):
            with suppress(OSError):
                folder.rmdir()

    def _complete_journal(self) -> None:
        if self._journal is None or not self._journal.exists():
            return
        journal = json.loads(self._journal.read_text())
        if journal["version"] > _JOURNAL_VERSION:
            raise DalgoError(f"{self._journal} was written by a newer dalgo; upgrade to complete that run")
        for swap in journal["swaps"]:
            _swap_in(_Swap(*swap))
        self._journal.unlink()


def flush_to_disk(path: str | Path) -> None:
    """Without this, a power cut could leave a renamed file empty."""
    with open(path, "rb+") as file:
        os.fsync(file.fileno())


def _swap_in(swap: _Swap) -> None:
    new, target = Path(swap.staging, "new"), Path(swap.target)
    if not new.exists() or new.stat().st_ino != swap.inode:
        return
    if target.exists():
        shutil.copymode(target, new)  # a private output stays private
    if not target.is_dir():
        os.replace(new, target)
    elif not _exchange(new, target):
        # The target is absent for an instant, but never partial.
        os.rename(target, new.with_name("old"))
        os.rename(new, target)


def _exchange(left: Path, right: Path) -> bool:
    """Swap two paths in one step, where the system and the file system can."""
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


def _remove_if_abandoned(staging: Path, target: Path) -> None:
    with suppress(Timeout, OSError):
        with FileLock(staging / "lock", timeout=0):
            pass
        _remove(staging, target)


def _remove(staging: Path, target: Path) -> None:
    if (staging / "old").exists() and not target.exists():
        os.rename(staging / "old", target)
    # Renamed first, so that a task that is still running can add no file to it.
    doomed = staging.with_name(staging.name + "x")
    with suppress(FileNotFoundError):
        os.rename(staging, doomed)
    shutil.rmtree(doomed, ignore_errors=True)
