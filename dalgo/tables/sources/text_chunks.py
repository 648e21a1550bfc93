"""Text files as UTF-8 chunks of whole records, so that tasks can share a file and none holds it all."""

import codecs
import io
from bisect import bisect
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import NamedTuple

import chardet
import numpy as np
import pyarrow as pa

from dalgo.engine import sizing
from dalgo.engine.partitions import Partitions
from dalgo.engine.task import until_stopped
from dalgo.errors import DalgoError, DataError
from dalgo.numerics.arrays import Array, Integers
from dalgo.tables import storage
from dalgo.tables.sources.files import File

COMPRESSIONS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd"}
LONGEST_RECORD = 64 * 2**20

_CHUNK_BYTES = 4 * 2**20
_HEAD_BYTES = 2**20
_TYPICAL_COMPRESSION = 4
# Other code pages cannot be told from cp1252 by a few names, so they are given by `encoding`.
_DETECTED = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "cp1252"]
_QUOTE, _SPACE, _NEWLINE, _RETURN = b'" \n\r'


class Span(NamedTuple):
    """Whole records of one file. Offsets count bytes after decompression and conversion to UTF-8."""

    file: File
    encoding: str
    delimiter: str | None  # None where a line break always ends a record
    start: int = 0
    stop: int | None = None
    #: Offsets at which records are known to end, which spare looking for quotes again.
    ends: tuple[int, ...] = ()

    @property
    def compression(self) -> str | None:
        return compression_of(self.file.path)

    @property
    def size(self) -> int:
        """An estimate, for a compressed file."""
        end = self.file.size * (_TYPICAL_COMPRESSION if self.compression else 1)
        return max(0, (self.stop or end) - self.start)

    @property
    def is_utf8(self) -> bool:
        return codecs.lookup(self.encoding).name in ("utf-8", "utf-8-sig")

    @contextmanager
    def open(self) -> Iterator[pa.NativeFile]:
        """The text from `start`. Errors while it is open name the file."""
        try:
            with (
                storage.reading(self.file.path) as file,
                pa.input_stream(file, compression=self.compression) as raw,
            ):
                stream = raw if self.is_utf8 else pa.transcoding_input_stream(raw, self.encoding, "utf-8")
                if self.is_utf8 and not self.compression:
                    if raw.size() != self.file.size:
                        raise DataError(f"{self.file.path} has changed since the table was opened")
                    stream.seek(self.start)
                else:
                    _read(stream, self.start)
                yield stream
        except DalgoError:
            raise
        except UnicodeError as error:
            raise DataError(
                f"{self.file.path} is not {self.encoding} text ({error}); set `encoding`"
            ) from None
        except (OSError, pa.ArrowException) as error:
            raise DataError(f"cannot read {self.file.path}: {error}") from None

    def head(self) -> bytes:
        """The first lines."""
        with self.open() as stream:
            data = _read(stream, _HEAD_BYTES)
            while (more := _read(stream, _HEAD_BYTES)) and data.count(b"\n") + data.count(b"\r") < 3:
                data += more
                if len(data) > LONGEST_RECORD:
                    break
        return data[: max(data.rfind(b"\n"), data.rfind(b"\r")) + 1] if more else data

    def chunks(self) -> Iterator[tuple[int, bytes]]:
        """Each chunk, with its offset."""
        offset, carried = self.start, b""
        with self.open() as stream:
            for end in self.ends:
                if offset < end <= (self.stop or end):
                    yield offset, _read(stream, end - offset)
                    offset = end
            while True:
                wanted = (
                    _CHUNK_BYTES
                    if self.stop is None
                    else min(_CHUNK_BYTES, self.stop - offset - len(carried))
                )
                fresh = _read(stream, wanted)
                data, last = carried + fresh, len(fresh) < _CHUNK_BYTES
                end = _end_of_records(data, self.delimiter, last)
                if end:
                    yield offset, data[:end]
                offset, carried = offset + end, data[end:]
                if carried and (last or len(carried) > LONGEST_RECORD):
                    cause = (
                        "a quote is never closed"
                        if last
                        else f"a record is longer than {LONGEST_RECORD // 2**20} MiB"
                    )
                    raise DataError(f"{self.file.path}, line {self.line_at(offset)}: {cause}")
                if last:
                    return

    def line_at(self, offset: int) -> int:
        """For messages; it reads the file from its start."""
        with self._replace(start=0).open() as stream:
            newlines = returns = 0
            while offset > 0 and (data := _read(stream, min(offset, _CHUNK_BYTES))):
                newlines, returns, offset = (
                    newlines + data.count(b"\n"),
                    returns + data.count(b"\r"),
                    offset - len(data),
                )
        return 1 + (newlines or returns)


def compression_of(path: str) -> str | None:
    return next((name for suffix, name in COMPRESSIONS.items() if path.lower().endswith(suffix)), None)


def whole_file(file: File, encoding: str | None) -> Span:
    """From past any byte-order mark. The encoding, if not given, is taken from the first megabyte."""
    span = Span(file, "utf-8", None)
    if encoding is None:
        with span.open() as stream:
            head = _read(stream, _HEAD_BYTES)
        encoding = chardet.detect(head, max_bytes=_HEAD_BYTES, include_encodings=_DETECTED)["encoding"]
    span = span._replace(encoding=encoding or "utf-8")
    with span.open() as stream:
        return span._replace(start=3 if _read(stream, 3) == codecs.BOM_UTF8 else 0)


def share_out(spans: Sequence[Span]) -> list[list[Span]]:
    """Each task's spans. Large files that allow it are cut, which takes a quick pass for their quotes."""
    share = max(sizing.task_share(sum(span.size for span in spans)), 2 * _CHUNK_BYTES)
    large = [span for span in spans if span.size > 1.5 * share and span.is_utf8 and not span.compression]
    cuts = (
        Partitions.from_readers(partial(_cut, span, share) for span in large).collect("split")
        if large
        else []
    )
    pieces = dict(zip(large, cuts, strict=True))
    spans = [piece for span in spans for piece in pieces.get(span, [span])]
    return [list(spans[run.start : run.stop]) for run in sizing.runs([span.size for span in spans], share)]


def first_chunk(span: Span) -> Span:
    for offset, data in span.chunks():
        return span._replace(stop=offset + len(data))
    return span


def quote_marks(data: Array, delimiter: str) -> Integers:
    """The positions of the quotes that open and close fields, by turns. `data` starts at a record."""
    quotes = np.flatnonzero(data == _QUOTE)
    openers = quotes[::2]
    # In well-formed text, every other quote starts a field or is the second of a doubled pair.
    if (
        _starts_field(data, openers, delimiter) | (openers - 1 == np.append(-2, quotes[1::2])[: len(openers)])
    ).all():
        return quotes
    marks: list[int] = []  # there is a stray, as in: 5" pipe
    for quote, starts in zip(quotes.tolist(), _starts_field(data, quotes, delimiter).tolist(), strict=True):
        if len(marks) % 2 or starts or (marks and marks[-1] == quote - 1):
            marks.append(quote)
    return np.array(marks, np.intp)


def is_boundary(data: Array, positions: Integers, delimiter: str) -> Array:
    """Whether each position lies between fields, or off either end."""
    found = data[np.clip(positions, 0, len(data) - 1)]
    outside = (positions < 0) | (positions >= len(data))
    return outside | (found == ord(delimiter)) | (found == _NEWLINE) | (found == _RETURN)


def _starts_field(data: Array, positions: Integers, delimiter: str) -> Array:
    before = positions - 1
    padded = np.flatnonzero(data[before] == _SPACE) if delimiter != " " else before[:0]
    while len(padded):
        before[padded] -= 1
        padded = padded[(before[padded] >= 0) & (data[np.maximum(before[padded], 0)] == _SPACE)]
    return is_boundary(data, before, delimiter)


def _end_of_records(data: bytes, delimiter: str | None, last: bool) -> int:
    """The length of the whole records at the start of `data`."""
    marks = (
        quote_marks(np.frombuffer(data, np.uint8), delimiter)
        if delimiter and b'"' in data
        else np.empty(0, int)
    )
    if last and len(marks) % 2 == 0:
        return len(data)
    line_end, end = b"\n" if b"\n" in data else b"\r", len(data)
    while (end := data.rfind(line_end, 0, end)) >= 0:
        before = np.searchsorted(marks, end)
        if before % 2 == 0:
            break
        end = marks[before - 1]
    return end + 1


def _cut(span: Span, share: float) -> Iterator[list[Span]]:
    starts, ends = [span.start], []
    for offset, chunk in until_stopped(span.chunks()):
        if offset - starts[-1] >= share - _CHUNK_BYTES / 2:
            starts.append(offset)
        ends.append(offset + len(chunk))
    yield [
        span._replace(
            start=start, stop=stop, ends=tuple(ends[bisect(ends, start) : bisect(ends, stop or ends[-1])])
        )
        for start, stop in zip(starts, [*starts[1:], None], strict=True)
    ]


def _read(stream: pa.NativeFile, size: int) -> bytes:
    """`size` bytes, or all that is left: a converting stream may give fewer than it has."""
    data = stream.read(size)
    if len(data) in (0, size):
        return data
    whole = io.BytesIO()
    while data:
        whole.write(data)
        data = stream.read(size - whole.tell())
    return whole.getvalue()
