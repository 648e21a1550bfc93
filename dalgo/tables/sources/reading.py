"""From a path and what the user said of it to the node that reads it."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import asdict

from dalgo.errors import UsageError, listing, unknown_name
from dalgo.tables import delta, storage
from dalgo.tables.node import Node
from dalgo.tables.sources.baskets import BasketsSource
from dalgo.tables.sources.csv import CsvSource
from dalgo.tables.sources.files import File, find_files, is_pattern
from dalgo.tables.sources.json_lines import JsonLinesSource
from dalgo.tables.sources.parquet import ParquetSource
from dalgo.tables.sources.text_chunks import compression_of
from dalgo.tables.sources.text_options import TextOptions
from dalgo.tables.sql.expression import Scope
from dalgo.tables.steps.derive import cast
from dalgo.tables.types import parse_type

_SUFFIXES = {
    "parquet": (".parquet", ".parq", ".pq"),
    "csv": (".csv",),
    "tsv": (".tsv", ".tab"),
    "jsonl": (".jsonl", ".ndjson", ".json"),
    "baskets": (".basket", ".baskets"),
}
FORMATS = (*_SUFFIXES, "delta")

#: The text options of each format that does not take them all.
_OPTIONS = {"parquet": (), "delta": (), "jsonl": ("encoding",), "baskets": ("encoding", "delimiter")}
_NOTES = (".md", ".txt", ".crc", ".yaml", ".yml", ".log", ".pdf", ".html")
_NOT_TEXT = (".xls", ".xlsx", ".ods", ".zip", ".orc", ".avro", ".feather", ".arrow", ".dalgo")


def source_files(path: str, format: str | None, found: Sequence[File] = ()) -> tuple[str, list[File]]:
    """The format, and the files that hold the data. A Delta table has none: its log names them.

    `found` are the path's files, if they have been listed.
    """
    if format is not None and format not in FORMATS:
        raise unknown_name("format", format, FORMATS)
    if format == "delta" or (not is_pattern(path) and delta.is_table(path)):
        if format not in (None, "delta"):  # its folder also holds the files of earlier versions
            raise UsageError(f"{path} is a Delta table; leave `format` out", about=("format",))
        return "delta", []
    return _of_one_format(found or find_files(path), format, path)


def open_source(
    path: str,
    format: str | None,
    types: Mapping[str, str],
    options: TextOptions,
    scope: Scope,
    sampled: bool = False,
    files: list[File] | None = None,
) -> tuple[Node, list[File]]:
    """The node, and the files that it reads. With `sampled`, text files are read only at their start.

    `files`, with their `format`, are some of those that `source_files` gave.
    """
    declared = {name: parse_type(text).arrow for name, text in types.items()}
    if files is None or format is None:
        format, files = source_files(path, format)
    allowed = _OPTIONS.get(format, asdict(options))
    for name, value in asdict(options).items():
        if value is not None and name not in allowed:
            raise UsageError(f"`{name}` is for delimited text, but this source is {format}", about=(name,))
    node: Node
    if format == "delta":
        node = ParquetSource.of_delta_table(path)
    elif format == "parquet":
        node = ParquetSource.of_files(files, declared)
    elif format == "jsonl":
        node = JsonLinesSource(files, options.encoding, declared, sampled)
    elif format == "baskets":
        node = BasketsSource(files, options, declared, sampled)
    else:
        node = CsvSource(files, options, declared, sampled)
    return cast(node, types, scope), files


def _of_one_format(files: Sequence[File], format: str | None, path: str) -> tuple[str, list[File]]:
    """Notes beside the data are left out. Data of another format is an error, unless one was named."""
    if len(files) == 1:
        return format or _format_of(files[0]), list(files)
    data = [file for file in files if _suffix(file) not in _NOTES and not _is_readme(file)] or list(files)
    if format is not None:
        return format, [file for file in data if _suffix(file) in _SUFFIXES[format]] or data
    formats = {_format_of(file): file for file in data}
    if len(formats) > 1:
        found = listing(f"{name} ({os.path.basename(file.path)})" for name, file in formats.items())
        raise UsageError(
            f"{path} mixes formats: {found}; set `format`, or use a pattern such as *.parquet",
            about=("path",),
        )
    return next(iter(formats)), data


def _format_of(file: File) -> str:
    suffix = _suffix(file)
    if suffix in _NOT_TEXT:
        raise UsageError(
            f"cannot read {file.path}: expected one of the formats {listing(FORMATS)}", about=("path",)
        )
    if named := next((name for name, suffixes in _SUFFIXES.items() if suffix in suffixes), None):
        return named
    with storage.reading(file.path, scattered=True) as stream:  # Hive and Impala give their files no ending
        return "parquet" if stream.read(4) == b"PAR1" else "csv"


def _suffix(file: File) -> str:
    path = file.path.partition("?")[0] if storage.is_url(file.path) else file.path
    path = os.path.splitext(path)[0] if compression_of(path) else path
    return os.path.splitext(path)[1].lower()


def _is_readme(file: File) -> bool:
    return os.path.basename(file.path).upper().startswith(("README", "LICENSE"))
