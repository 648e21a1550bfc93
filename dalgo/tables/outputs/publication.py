"""Outputs are written beside their targets, then put in place together.

Before the first is, a journal lists them all; whoever finds the journal completes them. A local
staging folder is locked while its writer lives, so a later run can tell abandoned ones and remove them.
"""

import json
import os
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path
from types import TracebackType
from typing import Any, NamedTuple

from filelock import FileLock, Timeout

from dalgo.errors import DalgoError
from dalgo.tables import delta, hive, storage
from dalgo.tables.outputs.swapping import swap_in, undo_half_swap

_JOURNAL_VERSION = 2


class Swap(NamedTuple):
    """`new` in the staging folder becomes the target."""

    staging: str
    target: str
    inode: int | None = None  # of the new content, to tell it from the old, which an exchange leaves there

    def ready(self) -> Swap:
        new = f"{self.staging}/new"
        storage.size(new)  # raises if it is gone
        return self if storage.is_url(new) else self._replace(inode=os.stat(new).st_ino)

    def complete(self) -> None:
        new = f"{self.staging}/new"
        if storage.exists(new):
            if storage.is_url(new):
                storage.move(new, self.target)
            elif os.stat(new).st_ino == self.inode:
                swap_in(Path(new), Path(self.target))


class DeltaCommit(NamedTuple):
    staging: str
    target: str
    schema: str
    partition_by: list[str]
    staged: list[str]
    files: list[delta.NewFile]
    #: The files that leave the table; None for all.
    removed: list[str] | None = None
    manifest: Any = None

    def ready(self) -> DeltaCommit:
        for staged in self.staged[:1]:
            storage.size(staged)  # raises if it is gone
        with storage.writing(f"{self.staging}/ready"):
            return self

    def complete(self) -> None:
        """Made a second time, as after a kill just behind the first, the commit changes nothing."""
        if not storage.exists(f"{self.staging}/ready"):
            return
        files = [delta.NewFile(*file) for file in self.files]
        if not (files and delta.is_table(self.target) and files[0].path in delta.snapshot(self.target).paths):
            for staged, file in zip(self.staged, files, strict=True):
                if storage.exists(staged) or not storage.exists(f"{self.target}/{file.path}"):
                    storage.move(staged, f"{self.target}/{file.path}")
            schema = hive.decode_schema(self.schema)
            delta.commit(self.target, schema, self.partition_by, files, self.removed, self.manifest)


_CHANGES: dict[str, type[Swap | DeltaCommit]] = {"swap": Swap, "delta": DeltaCommit}


class Publication:
    """Use in a `with`: `stage` each target and write there, then `commit`. Otherwise nothing changes."""

    def __init__(self, journal: Path | None = None) -> None:
        self._journal = journal
        self._changes: list[Swap | DeltaCommit] = []
        self._stagings: dict[str, str] = {}
        #: Each raises if what was staged may no longer be published.
        self.conditions: list[Callable[[], None]] = []
        self._made: list[Path] = []
        self._locks = ExitStack()

    def __enter__(self) -> Publication:
        self._complete_journal()
        return self

    def stage(self, target: str) -> str:
        """The location at which to create the file or folder. Its parent may hold scratch files."""
        self.add(Swap(staging := self.staging_for(target), storage.real(target)))
        return f"{staging}/new"

    def staging_for(self, target: str) -> str:
        """A new hidden folder beside the target, once those that earlier runs abandoned are gone."""
        target = storage.real(target)
        remove_abandoned(target)
        staging = _staging_stem(target) + os.urandom(6).hex()
        self._stagings[staging] = target
        if not storage.is_url(target):
            self._made += reversed([folder for folder in Path(target).parents if not folder.exists()])
            os.makedirs(staging)
            self._locks.enter_context(FileLock(f"{staging}/lock"))
        return staging

    def add(self, change: Swap | DeltaCommit) -> None:
        self._changes.append(change)

    def commit(self) -> None:
        for condition in self.conditions:
            condition()
        changes = [change.ready() for change in self._changes]
        if self._journal is None:
            for change in changes:
                change.complete()
            return
        kinds = {kind: name for name, kind in _CHANGES.items()}
        entries = [{"kind": kinds[type(change)], **change._asdict()} for change in changes]
        with storage.writing(draft := f"{self._journal}.draft") as file:
            file.write(json.dumps({"version": _JOURNAL_VERSION, "changes": entries}).encode())
        os.replace(draft, self._journal)
        self._finish()  # now, since dropping an old link to a file that was kept changes its stamp

    def __exit__(self, kind: type | None, error: BaseException | None, trace: TracebackType | None) -> None:
        self._finish()

    def _finish(self) -> None:
        with self._locks:
            self._complete_journal()  # an interrupt between two swaps; if this fails, the staging stays
        for staging, target in self._stagings.items():
            _remove(staging, target)
        for folder in reversed(self._made):
            with suppress(OSError):
                folder.rmdir()
        self._stagings, self._made = {}, []

    def _complete_journal(self) -> None:
        if self._journal is None or not self._journal.exists():
            return
        journal = json.loads(self._journal.read_text())
        if journal["version"] > _JOURNAL_VERSION:
            raise DalgoError(f"{self._journal} was written by a newer dalgo; upgrade to complete that run")
        for entry in journal["changes"]:
            _CHANGES[entry.pop("kind")](**entry).complete()
        self._journal.unlink()


def remove_abandoned(target: str) -> None:
    """What killed runs left staged for the target."""
    parent, prefix = _staging_stem(target).rsplit("/", 1)
    for other in storage.children(parent or "/"):
        if other.startswith(prefix) and _is_abandoned(f"{parent}/{other}"):
            _remove(f"{parent}/{other}", target)


def _staging_stem(target: str) -> str:
    parent, name = target.rsplit("/", 1)
    return f"{parent}/.{name[:200]}.staging-"


def _is_abandoned(staging: str) -> bool:
    """An object store has no locks, so there a writer may lose its staging; it then fails."""
    if storage.is_url(staging):
        return True
    with suppress(Timeout, OSError), FileLock(f"{staging}/lock", timeout=0):
        return True
    return False


def _remove(staging: str, target: str) -> None:
    if not storage.is_url(staging):
        undo_half_swap(Path(staging), Path(target))
        # Renamed first, so that a task that is still running can add no file to it.
        with suppress(OSError):
            os.rename(staging, staging + "x")
            staging += "x"
    storage.remove_folder(staging)
