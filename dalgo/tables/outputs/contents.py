"""What a folder or a Delta table holds now, for a write that keeps some of it."""

import json
import os
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from dalgo.errors import DataError
from dalgo.tables import delta, storage

#: The ending by which dalgo knows the files of a folder as its own.
PART_SUFFIX = ".dalgo.parquet"
#: In a folder, where readers pass over it. A Delta table has it in the commit.
MANIFEST = "_dalgo.json"


class Contents(NamedTuple):
    #: From each file's path within the output to what tells that it was altered.
    parts: Mapping[str, str] = {}
    #: What the last writer said of the parts.
    manifest: Any = None

    @staticmethod
    def of_folder(folder: str) -> Contents:
        root = Path(folder)
        parts = {
            file.relative_to(root).as_posix(): storage.local_stamp(file.stat()).written
            for file in root.rglob(f"*{PART_SUFFIX}")
        }
        try:
            return Contents(parts, json.loads((root / MANIFEST).read_bytes()))
        except FileNotFoundError:
            return Contents(parts)
        except ValueError as error:
            raise DataError(
                f"{root / MANIFEST} is damaged; restore it, or move the output away: {error}"
            ) from None

    @staticmethod
    def of_delta_table(location: str) -> Contents:
        if not delta.is_table(location):
            return Contents()
        found = delta.snapshot(location)
        parts = dict(zip(found.paths, map(str, found.sizes), strict=True))
        return Contents(parts, delta.manifest(location))


class Update(NamedTuple):
    """A write that leaves some of the old parts in place. Their columns and partitions are the new rows'."""

    before: Contents
    kept: Collection[str]
    #: From the output's parts afterwards, and those of them that hold the new rows, to its manifest.
    describe: Callable[[Mapping[str, str], list[str]], Any] | None = None


WHOLE = Update(Contents(), ())


def next_numbers(parts: Iterable[str]) -> dict[str, int]:
    """For each subfolder, the number that puts a new part after these."""
    numbers: dict[str, int] = defaultdict(int)
    for folder, name in map(os.path.split, parts):
        if numbered := re.match(r"part-(\d+)", name):
            numbers[folder] = max(numbers[folder], int(numbered[1]) + 1)
    return numbers
