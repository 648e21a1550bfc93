"""Where a table is written, in what format, and whether it is safe to replace what is there."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa

from dalgo.errors import UsageError, unknown_name
from dalgo.tables.node import Node
from dalgo.tables.outputs import csv, parquet
from dalgo.tables.outputs.publication import Publication
from dalgo.tables.sources.files import is_pattern, would_match

FORMATS = ("parquet", "csv")

_LITTER = (".DS_Store", "Thumbs.db")


@dataclass(frozen=True)
class Destination:
    path: Path
    format: str
    is_folder: bool
    partition_by: tuple[str, ...]

    @staticmethod
    def at(
        path: str | os.PathLike[str], format: str | None = None, partition_by: Sequence[str] = ()
    ) -> "Destination":
        """A path that ends in `.parquet` or `.csv` is one file, and any other is a Parquet folder."""
        suffix = Path(path).suffix.lower().removeprefix(".")
        if format is not None and format not in FORMATS:
            raise unknown_name("output format", format, FORMATS)
        if suffix in FORMATS and format not in (None, suffix):
            raise UsageError(f"the path ends in .{suffix}, but the format is {format}", about=("format",))
        format = format or (suffix if suffix in FORMATS else "parquet")
        is_folder = suffix not in FORMATS and format != "csv"
        if partition_by and not is_folder:
            raise UsageError(
                f"`partition_by` needs a folder, but {path} is one file", about=("partition_by",)
            )
        return Destination(Path(path).absolute(), format, is_folder, tuple(partition_by))

    def require_fits(self, schema: pa.Schema) -> None:
        if self.format == "csv":
            csv.require_writable(schema)
        else:
            parquet.require_writable(schema, self.partition_by)

    def write(self, node: Node, publication: Publication) -> int:
        """Stage the table, and give the number of its rows."""
        staged = publication.stage(self.path)
        if self.is_folder:
            rows = parquet.write_folder(node, staged, self.partition_by)
        else:
            rows = (csv if self.format == "csv" else parquet).write_file(node, staged)
        node.counted(rows)
        return rows


def require_replaceable(path: Path, is_folder: bool, inputs: Iterable[str | Path]) -> None:
    """Refuse a target whose replacement would lose anything but an earlier output.

    `inputs` are the files, folders and patterns that the run reads.
    """
    target = path.resolve()
    for each in inputs:
        if is_pattern(str(each)):
            if would_match(str(each), target / f"part-00000{parquet.PART_SUFFIX}" if is_folder else target):
                raise UsageError(f"the output {path} matches the input {each}, which would then read it")
            continue
        source = Path(each).resolve()
        if source == target or (target.is_file() and source.is_file() and target.samefile(source)):
            raise UsageError(f"the output {path} is also an input")
        if source.is_relative_to(target):
            raise UsageError(f"the output {path} holds the input {each}")
        if target.is_relative_to(source):
            raise UsageError(f"the output {path} lies inside the input {each}, which would then read it")
    blocker = next((parent for parent in target.parents if parent.exists()), None)
    if blocker is not None and not blocker.is_dir():
        raise UsageError(f"the output {path} cannot be made, since {blocker} is a file")
    if target.exists() and not (target.is_dir() if is_folder else target.is_file()):
        raise UsageError(
            f"the output {path} is to be a {'folder' if is_folder else 'file'}, but something else is there"
        )
    for folder, subfolders, files in os.walk(target):
        foreign = [name for name in files if not name.endswith(parquet.PART_SUFFIX) and name not in _LITTER]
        foreign += [name for name in subfolders if "=" not in name or Path(folder, name).is_symlink()]
        if foreign:
            raise UsageError(
                f"the output {path} holds {Path(folder, foreign[0]).relative_to(target)}, "
                "which dalgo did not "
                f"write; an output is replaced whole, so move that or choose another folder"
            )
