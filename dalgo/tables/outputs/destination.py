"""Where a table is written, in what format, and whether it is safe to replace what is there."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import pyarrow as pa

from dalgo.errors import DalgoError, UsageError, unknown_name
from dalgo.tables import storage
from dalgo.tables.delta import is_ours, is_table
from dalgo.tables.node import Node
from dalgo.tables.outputs import csv, delta, parquet
from dalgo.tables.outputs.contents import MANIFEST, PART_SUFFIX, WHOLE, Contents, Update
from dalgo.tables.outputs.publication import Publication, remove_abandoned
from dalgo.tables.sources.files import is_pattern, would_match

FORMATS = ("parquet", "csv", "delta")

_BESIDE_PARTS = (MANIFEST, ".DS_Store", "Thumbs.db")
_UNWRITTEN = (".tsv", ".json", ".jsonl", ".gz", ".xlsx", ".zip")


@dataclass(frozen=True)
class Destination:
    location: str
    format: str  # one of FORMATS, or `model`
    is_folder: bool = False
    partition_by: tuple[str, ...] = ()

    @staticmethod
    def at(location: str, format: str | None = None, partition_by: Sequence[str] = ()) -> Destination:
        """`.parquet` and `.csv` name one file. Anything else is a folder, or at a URL a Delta table."""
        suffix = os.path.splitext(location)[1].lower()
        single = suffix[1:] if suffix in (".parquet", ".csv") else None
        if format is not None and format not in FORMATS:
            raise unknown_name("output format", format, FORMATS)
        if single and format not in (None, single):
            raise UsageError(f"the path ends in {suffix}, but the format is {format}", about=("format",))
        if suffix in _UNWRITTEN and format is None:
            raise UsageError(
                f"dalgo does not write {suffix} files; end the path in .csv or .parquet, or name a folder"
            )
        format = format or single or ("delta" if storage.is_url(location) else "parquet")
        is_folder = not single and format != "csv"
        if partition_by and not is_folder:
            raise UsageError(
                f"`partition_by` needs a folder, but {location} is one file", about=("partition_by",)
            )
        if is_folder and format == "parquet" and storage.is_url(location):
            raise UsageError(
                "a folder at a URL cannot be replaced in one step; use `format: delta`", about=("format",)
            )
        return Destination(location, format, is_folder, tuple(partition_by))

    def require_fits(self, schema: pa.Schema) -> None:
        if self.format == "csv":
            csv.require_writable(schema)
            return
        parquet.require_writable(schema, self.partition_by)
        if self.format == "delta":
            delta.require_writable(schema)

    def remove_abandoned(self) -> None:
        """A write does this too."""
        target = storage.real(self.location)
        remove_abandoned(delta.commit_target(target) if self.format == "delta" else target)

    def contents(self) -> Contents:
        """Of a folder or a Delta table."""
        read = Contents.of_delta_table if self.format == "delta" else Contents.of_folder
        return read(storage.real(self.location))

    def write(self, node: Node, publication: Publication, update: Update = WHOLE) -> int:
        """Stage the table, and give the number of its rows."""
        target = storage.real(self.location)
        if update is not WHOLE:
            publication.conditions.append(partial(self._require_still, update.before))
        if self.format == "delta":
            rows = delta.write_table(node, target, self.partition_by, publication, update)
        elif self.is_folder:
            rows = parquet.write_folder(
                node, publication.stage(self.location), self.partition_by, target, update
            )
        else:
            rows = (csv if self.format == "csv" else parquet).write_file(
                node, publication.stage(self.location)
            )
        node.counted(rows)
        return rows

    def _require_still(self, before: Contents) -> None:
        if self.contents().parts != before.parts:
            raise DalgoError(
                f"another writer changed {self.location} meanwhile, and its rows would be lost; run again"
            )

    def overlaps(self, other: Destination) -> bool:
        mine, theirs = storage.real(self.location), storage.real(other.location)
        return storage.is_within(mine, theirs) or storage.is_within(theirs, mine)

    def require_replaceable(self, inputs: Iterable[str]) -> None:
        """Refuse a target whose replacement would lose anything but an earlier output.

        `inputs` are the files, folders and patterns that the run reads.
        """
        target = storage.real(self.location)
        for each in sorted(inputs):
            if relation := self._relation(target, each):
                raise UsageError(f"the output {self.location} {relation}")
        if not storage.is_url(target):
            self._require_right_kind(Path(target))
        if self.is_folder and self.format != "model" and (foreign := self._foreign(target)):
            raise UsageError(
                f"the output {self.location} holds {foreign}, which dalgo did not write in this format; "
                f"an output is replaced whole, so move that or choose another folder"
            )

    def _relation(self, target: str, source: str) -> str | None:
        if is_pattern(source):
            file = f"{target}/part-00000{PART_SUFFIX}" if self.is_folder else target
            return (
                f"matches the input {source}, which would then read it" if would_match(source, file) else None
            )
        real = storage.real(source)
        if real == target or (
            os.path.isfile(target) and os.path.isfile(real) and os.path.samefile(real, target)
        ):
            return "is also an input"
        if storage.is_within(real, target):
            return f"holds the input {source}"
        return (
            f"lies inside the input {source}, which would then read it"
            if storage.is_within(target, real)
            else None
        )

    def _require_right_kind(self, target: Path) -> None:
        blocker = next((parent for parent in target.parents if parent.exists()), None)
        if blocker is not None and not blocker.is_dir():
            raise UsageError(f"the output {self.location} cannot be made, since {blocker} is a file")
        if target.exists() and not (target.is_dir() if self.is_folder else target.is_file()):
            kind = "folder" if self.is_folder else "file"
            raise UsageError(f"the output {self.location} is to be a {kind}, but something else is there")

    def _foreign(self, target: str) -> str | None:
        if self.format == "delta":
            if is_table(target):
                return None if is_ours(target) else "a Delta table"
            return next((name for name in storage.children(target) if not name.startswith(".")), None)
        for folder, subfolders, files in os.walk(target):
            foreign = [name for name in files if not name.endswith(PART_SUFFIX) and name not in _BESIDE_PARTS]
            foreign += [name for name in subfolders if "=" not in name or Path(folder, name).is_symlink()]
            if foreign:
                return os.path.relpath(os.path.join(folder, foreign[0]), target)
        return None
