"""A costly table's blocks, copied to the cache as they pass to a reader, for a later run to read instead.

They come back as they were cut, so what is computed from them has the same bits.
"""

import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

import pyarrow as pa

from dalgo.engine.partitions import Partitions
from dalgo.errors import DalgoError
from dalgo.pipeline.stamps import digest
from dalgo.tables.blocks import Block
from dalgo.tables.node import Node, RowForRow
from dalgo.tables.sql.hints import Hint


class Stashed(RowForRow):
    def __init__(self, parent: Node, folder: Path, most_bytes: int) -> None:
        """The `folder` is for this table as it is now. A larger one is not kept."""
        super().__init__(parent)
        self.schema, self._folder, self._most_bytes = parent.schema, folder, most_bytes

    def read(self, columns: Sequence[str], hints: Sequence[Hint] = ()) -> Partitions[Block]:
        folder = self._folder / digest(list(columns))
        if files := _whole(folder):
            return Partitions.from_readers(partial(_read, file) for file in files)
        blocks = self.parent.read(columns)
        return blocks.map_streams(_copying, folder, len(blocks), self._most_bytes // len(blocks))


def _whole(folder: Path) -> list[Path]:
    """A file for each partition, or none. Its name has its place, their number and its size."""
    files = sorted(folder.glob("*.arrows"), key=lambda file: int(file.name.partition("-")[0]))
    is_whole = all(file.stem == f"{at}-{len(files)}-{file.stat().st_size}" for at, file in enumerate(files))
    return files if is_whole else []


def _copying(blocks: Iterable[Block], index: int, folder: Path, count: int, room: int) -> Iterator[Block]:
    draft, size = folder / f"{os.urandom(8).hex()}.draft", 0
    try:
        for block in blocks:
            size = _appended(draft, block) if size <= room else size
            yield block
        if size <= room:
            draft.replace(folder / f"{index}-{count}-{size}.arrows")
    finally:
        with suppress(OSError):
            draft.unlink()


def _appended(draft: Path, block: Block) -> int:
    """The file's new size. Each block is a stream of its own, since text may be encoded in just some."""
    try:
        draft.parent.mkdir(parents=True, exist_ok=True)
        with pa.OSFile(str(draft), "ab") as file, pa.ipc.new_stream(file, block.schema) as stream:
            stream.write_batch(block)
        return draft.stat().st_size
    except OSError:  # a full disk costs the copy, and not the run
        return 2**63


def _read(path: Path) -> Iterator[Block]:
    try:
        with pa.OSFile(str(path)) as file:
            while file.tell() < file.size():
                yield from pa.ipc.open_stream(file, options=pa.ipc.IpcReadOptions(use_threads=False))
    except (OSError, pa.ArrowException) as error:
        raise DalgoError(f"the cache is damaged; remove {path.parent}: {error}") from None
