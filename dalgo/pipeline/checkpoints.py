"""Checkpoints for any algorithm: a long fit logs what each pass gave, and after a failure reads that back.

The same fit asks for the same passes in the same order, so it arrives where it was, bit for bit. A pass is
logged only where that is far cheaper than the pass. The others, and those that cache blocks, run again.
"""

import shutil
import struct
import time
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any

from dalgo.engine.partitions import Partitions
from dalgo.engine.replay import recalling
from dalgo.pipeline import summaries
from dalgo.tables.blocks import Block
from dalgo.tables.node import Node, RowForRow
from dalgo.tables.sql.hints import Hint
from dalgo.tables.table import Table

#: A fit that ends sooner logs nothing.
PATIENCE_SECONDS = 5.0
#: The most that is logged for each second of a pass.
BYTES_A_SECOND = 25e6

_HEADER = struct.Struct(
    "<QIQI"
)  # the pass's number, its label's checksum, and the result's size and checksum


class Checkpoints:
    def __init__(self, file: IO[bytes], most_bytes: int) -> None:
        self._file, self._most_bytes, self._started = file, most_bytes, time.perf_counter()
        self._passes, self._logged = 0, dict(_index(file))
        #: The passes that did not have to run.
        self.recalled = 0

    def __call__(self, label: str, run: Callable[[], Any]) -> Any:
        self._passes += 1
        key = self._passes, zlib.crc32(label.encode())
        if key in self._logged:
            start, size = self._logged[key]
            self._file.seek(start)
            with suppress(ValueError):
                result = summaries.from_bytes(self._file.read(size))
                self.recalled += 1
                return result
        before = time.perf_counter()
        with recalling(None):
            result = run()
        if (now := time.perf_counter()) - self._started >= PATIENCE_SECONDS:
            room = min((now - before) * BYTES_A_SECOND, self._most_bytes - self._file.seek(0, 2))
            with suppress(summaries.Unwritable, OSError):
                data = summaries.to_bytes(result, room)
                self._file.write(_HEADER.pack(*key, len(data), zlib.crc32(data)) + data)
        return result


@contextmanager
def checkpointed(folder: Path, most_bytes: int) -> Iterator[Checkpoints]:
    """Around one fit, whose tables are `apart`. The folder stays only if the fit is cut off."""
    folder.mkdir(parents=True, exist_ok=True)
    with open(folder / "passes", "a+b", buffering=0) as file, recalling(log := Checkpoints(file, most_bytes)):
        yield log
    shutil.rmtree(folder)


def apart(table: Table) -> Table:
    """Its own passes are not the fit's: whether they are needed depends on what else the run has done."""
    return table.with_node(_Apart(table.node))


class _Apart(RowForRow):
    def __init__(self, parent: Node) -> None:
        super().__init__(parent)
        self.schema = parent.schema

    def count(self) -> int:
        with recalling(None):
            return self.parent.count()

    def read(self, columns: Sequence[str], hints: Sequence[Hint] = ()) -> Partitions[Block]:
        with recalling(None):
            return self.parent.read(columns, hints)

    def read_with_nan(self, columns: Sequence[str]) -> Partitions[Block]:
        with recalling(None):
            return self.parent.read_with_nan(columns)


def _index(file: IO[bytes]) -> Iterator[tuple[tuple[int, int], tuple[int, int]]]:
    """Where each result lies. What a kill cut short is dropped."""
    length, end = file.seek(0, 2), file.seek(0)
    while len(header := file.read(_HEADER.size)) == _HEADER.size:
        number, label, size, checksum = _HEADER.unpack(header)
        if not 0 < size <= length - file.tell() or zlib.crc32(file.read(size)) != checksum:
            break
        yield (number, label), (end + _HEADER.size, size)
        end = file.tell()
    file.truncate(end)
