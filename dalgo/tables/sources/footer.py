"""What a Parquet file's footer says: its types, and each row group's size and bounds."""

import json
import zlib
from collections import Counter
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import lru_cache
from itertools import accumulate, pairwise
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from dalgo.engine.weighing import fixed_bytes
from dalgo.errors import DalgoError, DataError
from dalgo.tables import storage
from dalgo.tables.hive import decode_schema, encode_schema
from dalgo.tables.node import require_width
from dalgo.tables.sources.files import File
from dalgo.tables.types import is_number, plain_type

#: Under this key, dalgo's files carry their format version and the schema of their whole table.
LAYOUT_KEY = b"dalgo"
LAYOUT_VERSION = 1

_REQUESTS_AT_ONCE = 16
_CHUNKS_KEPT_PARSED = 15_000  # of a column in a row group, at about 2 kB each
_MANY_ROWS = 2_000_000
_TYPICAL_TEXT_BYTES = 16
_DICTIONARY_BYTES = 2 * 2**20


def layout_metadata(schema: pa.Schema) -> dict[bytes, str]:
    return {LAYOUT_KEY: json.dumps({"version": LAYOUT_VERSION, "schema": encode_schema(schema)})}


@contextmanager
def open_parquet(path: str, **options: Any) -> Iterator[pq.ParquetReader]:
    """Errors while it is open name the file. A `ParquetFile` would index the columns anew, in Python."""
    try:
        with storage.reading(path, scattered=True) as source:
            reader = pq.ParquetReader()
            # In nanoseconds, the INT96 timestamps of Spark and Impala would wrap around after the year 2262.
            options |= {"coerce_int96_timestamp_unit": "us", "arrow_extensions_enabled": True}
            reader.open(source, pre_buffer=False, **options)
            yield reader
    except DalgoError:
        raise
    except (pa.ArrowException, OSError) as error:
        raise DataError(f"cannot read {path} as Parquet: {error}") from None


def unwrapped_int96(column: pa.Array) -> pa.Array:
    """Spark's sum overflows for the last years of its range, and it stores a negative day and time.

    Arrow takes both as unsigned, which lands before the first Julian day. No true value does.
    """
    day = 86_400 * 10**6
    micros = column.cast(pa.int64())
    excess = (2**32 * day + 2**64 // 1000) % 2**64
    return pc.if_else(pc.less(micros, -2_440_588 * day), pc.subtract(micros, excess), micros).cast(
        column.type
    )


class Footer:
    """One that `follows` another shares its description of the columns, where that is the same."""

    types: dict[str, pa.DataType]
    _stored: pa.Schema
    #: Where the values of each column lie, among the file's chunks.
    leaves: dict[str, range]

    def __init__(self, file: File, follows: Footer | None = None) -> None:
        self.file = file
        with open_parquet(file.path) as parquet:
            metadata, stored = parquet.metadata, parquet.schema_arrow
        self._metadata: pq.FileMetaData | bytes = metadata
        self.group_rows = [metadata.row_group(g).num_rows for g in range(metadata.num_row_groups)]
        if follows and stored.equals(follows._stored):
            self._stored, self.types, self.leaves = follows._stored, follows.types, follows.leaves
            return
        self._stored, self.types = stored, _types_of(stored, file)
        # Nearly every file has a leaf for each column, and then no type need be looked into.
        counts = (
            [1] * len(stored)
            if metadata.num_columns == len(stored)
            else map(_leaf_count, self.types.values())
        )
        bounds = pairwise(accumulate(counts, initial=0))
        self.leaves = {name: range(*pair) for name, pair in zip(self.types, bounds, strict=True)}

    @property
    def metadata(self) -> pq.FileMetaData:
        return _unpacked(self._metadata) if isinstance(self._metadata, bytes) else self._metadata

    def pack(self) -> None:
        """Keep it in far less memory, to be parsed again when it is asked for."""
        sink = pa.BufferOutputStream()
        self.metadata.write_metadata_file(sink)
        self._metadata = zlib.compress(sink.getvalue(), 1)

    def schema(self, *, blank_as_null: bool = False) -> pa.Schema:
        """`blank_as_null` takes the type from columns with no value, for which writers pick any."""
        return pa.schema(
            (name, pa.null() if blank_as_null and self._is_blank(name) else plain_type(arrow))
            for name, arrow in self.types.items()
        )

    def table_schema(self) -> pa.Schema | None:
        """With the partition columns, if dalgo wrote the file."""
        layout = (self.metadata.metadata or {}).get(LAYOUT_KEY)
        if layout is None:
            return None
        described = json.loads(layout)
        if described["version"] > LAYOUT_VERSION:
            raise DataError(f"{self.file.path} was written by a newer dalgo; upgrade to read it")
        return decode_schema(described["schema"])

    def decoded_bytes(self, group: int, name: str) -> float:
        """An estimate. The footer's own sizes are of encoded pages, which may be far smaller."""
        width = fixed_bytes(self.types[name]) if name in self.types else 8
        if width is not None:
            return width * self.group_rows[group]
        chunks = self._chunks(group, name)
        return sum(max(c.total_uncompressed_size, _TYPICAL_TEXT_BYTES * c.num_values) for c in chunks)

    def buffered_bytes(self, group: int, columns: Sequence[str]) -> int:
        """Arrow never drains its buffer while pages are tiny, so it ends up holding such columns' chunks."""
        if self.group_rows[group] < _MANY_ROWS:
            return 0
        chunks = (chunk for name in columns if name in self.types for chunk in self._chunks(group, name))
        return sum(c.total_compressed_size for c in chunks if c.total_compressed_size < c.num_values)

    def is_dictionary_text(self, group: int, name: str) -> bool:
        """Plain text costs four bytes a value at least, so a chunk much smaller kept its dictionary."""
        if (
            name not in self.types
            or fixed_bytes(self.types[name])
            or plain_type(self.types[name]) not in (pa.string(), pa.binary())
        ):
            return False
        (chunk,) = self._chunks(group, name)
        return (
            chunk.has_dictionary_page
            and chunk.total_uncompressed_size <= 4 * chunk.num_values + _DICTIONARY_BYTES
        )

    def is_int96(self, name: str) -> bool:
        is_timestamp = pa.types.is_timestamp(self.types.get(name, pa.null()))
        return is_timestamp and self.metadata.schema.column(self.leaves[name][0]).physical_type == "INT96"

    def bounds(self, name: str, target: pa.DataType) -> tuple[pa.Array, pa.Array]:
        """Each row group's least and greatest value; null where they are absent or not to be trusted."""
        unknown = pa.nulls(len(self.group_rows), target)
        stored = plain_type(self.types.get(name, pa.null()))
        timed = pa.types.is_timestamp(stored) or pa.types.is_date(stored)
        if not (timed or is_number(stored) or stored in (pa.string(), pa.bool_())):
            return unknown, unknown
        if pa.types.is_float16(self.types[name]):
            return unknown, unknown
        lows, highs = [], []
        try:
            for group in range(len(self.group_rows)):
                (chunk,) = self._chunks(group, name)
                statistics, low, high = chunk.statistics, None, None
                if statistics is not None and statistics.has_min_max and chunk.physical_type != "INT96":
                    low, high = (
                        (statistics.min_raw, statistics.max_raw)
                        if timed
                        else (statistics.min, statistics.max)
                    )
                usable = low == low and high == high  # some writers let NaN in
                lows.append(low if usable else None)
                highs.append(high if usable else None)
            return pa.array(lows, stored).cast(target), pa.array(highs, stored).cast(target)
        except pa.ArrowException, UnicodeDecodeError:  # a bound cut short inside a character, say
            return unknown, unknown

    def _is_blank(self, name: str) -> bool:
        if pa.types.is_nested(self.types[name]):
            return not any(self.group_rows)
        chunks = (self._chunks(group, name)[0] for group, rows in enumerate(self.group_rows) if rows)
        return all(c.statistics is not None and c.statistics.null_count == c.num_values for c in chunks)

    def _chunks(self, group: int, name: str) -> list[pq.ColumnChunkMetaData]:
        row_group = self.metadata.row_group(group)
        return [row_group.column(leaf) for leaf in self.leaves[name]]


def read_footers(files: Sequence[File]) -> list[Footer]:
    latest, room = None, _CHUNKS_KEPT_PARSED

    def read(file: File) -> Footer:
        nonlocal latest, room  # a race between threads changes only what is shared or packed
        footer = latest = Footer(file, latest)
        if room < 0:
            footer.pack()
        room -= len(footer.types) * max(len(footer.group_rows), 1)
        return footer

    if len(files) < 2 or not storage.is_url(files[0].path):
        return list(map(read, files))
    with ThreadPoolExecutor(_REQUESTS_AT_ONCE) as pool:
        return list(pool.map(read, files))


def _types_of(stored: pa.Schema, file: File) -> dict[str, pa.DataType]:
    require_width(len(stored), file.path)
    types = {field.name: field.type for field in stored}
    if len(types) < len(stored):
        twice = next(name for name, count in Counter(stored.names).items() if count > 1)
        raise DataError(f"{file.path} has two columns named {twice!r}")
    return types


@lru_cache(maxsize=1)
def _unpacked(packed: bytes) -> pq.FileMetaData:
    return pq.read_metadata(pa.BufferReader(zlib.decompress(packed)))


def _leaf_count(arrow: pa.DataType) -> int:
    arrow = getattr(arrow, "storage_type", arrow)
    return sum(_leaf_count(arrow.field(index).type) for index in range(arrow.num_fields)) or 1
