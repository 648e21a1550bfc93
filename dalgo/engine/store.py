"""The blocks of a cached partition: in memory while there is room, and then on disk."""

import mmap
import pickle
import tempfile
import threading
import weakref
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

from dalgo.engine.memory import resident_bytes
from dalgo.engine.task import current_host, until_stopped, with_tallies
from dalgo.engine.weighing import bytes_of

#: A larger partition is read again where it is needed, not sent, since sending holds it whole.
_LARGEST_SENT = 256 * 2**20
_ALIGNMENT = 64


class Extent(NamedTuple):
    rows: int
    nbytes: int


class _SpillFile:
    """A file with no name, so that the system removes it however the process ends."""

    def __init__(self, folder: str) -> None:
        self._file = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115
        self._lock = threading.Lock()
        self._end = 0
        weakref.finalize(self, self._file.close)

    def append(self, buffers: list[memoryview]) -> tuple[int, list[slice]]:
        """Where the buffers start, and where each lies from there."""
        places, size = [], 0
        for buffer in buffers:
            places.append(slice(size, size + buffer.nbytes))
            size += _round_up(buffer.nbytes, _ALIGNMENT)
        with self._lock:
            start = self._end
            self._end += _round_up(size + 1, mmap.ALLOCATIONGRANULARITY)
            for buffer, place in zip(buffers, places, strict=True):
                self._file.seek(start + place.start)
                self._file.write(buffer)
            self._file.truncate(self._end)
        return start, places

    def read(self, start: int, places: list[slice]) -> list[memoryview]:
        size = places[-1].stop + 1 if places else 1
        view = memoryview(mmap.mmap(self._file.fileno(), size, offset=start, access=mmap.ACCESS_READ))
        return [view[place] for place in places]


class _Spilled(NamedTuple):
    """A block whose arrays are on disk. Its small description never leaves memory."""

    description: bytes
    file: _SpillFile
    start: int
    places: list[slice]

    def load(self) -> Any:
        return pickle.loads(self.description, buffers=self.file.read(self.start, self.places))  # noqa: S301


# One file for each cache in each process, which lasts until the last of its blocks is dropped.
_files: weakref.WeakValueDictionary[str, _SpillFile] = weakref.WeakValueDictionary()
_files_lock = threading.Lock()


class Stored:
    """The blocks of one partition. Blocks have a length and `nbytes`.

    `reread`, if given, makes the blocks again in any process, so that they need not travel.
    """

    def __init__(
        self, cache: str, reread: Callable[[], Iterable[Any]] | None = None, held: list[Any] | None = None
    ) -> None:
        self._cache = cache
        self._reread = reread
        self._entries = held
        self._lock = threading.Lock()
        self.has_spilled = False
        self.extents = [Extent(len(block), bytes_of(block)) for block in held or ()]
        #: Of making the blocks, for the pass that stores them to report.
        self.tallies: Counter[Any] = Counter()

    def fill(self, blocks: Iterable[Any]) -> Stored:
        def keep_all() -> list[tuple[Extent, Any]]:
            return [
                (Extent(len(block), bytes_of(block)), self._keep(block)) for block in until_stopped(blocks)
            ]

        kept, self.tallies = with_tallies(keep_all)
        self.extents, self._entries = [extent for extent, _ in kept], [entry for _, entry in kept]
        return self

    def measured(self) -> list[Extent]:
        """Of each block. A partition that travelled as its recipe is made again first."""
        with self._lock:
            if self._entries is None and self._reread:
                self.fill(self._reread())
        return self.extents

    def blocks(self, start: int = 0, stop: int | None = None) -> Iterator[Any]:
        self.measured()
        if self._entries is None:
            raise RuntimeError("cached blocks were read after their cache had ended")
        for entry in self._entries[start:stop]:
            yield entry.load() if isinstance(entry, _Spilled) else entry

    def release(self) -> None:
        self._entries = self._reread = None

    def _keep(self, block: Any) -> Any:
        host = current_host()
        if resident_bytes() <= host.cache_ceiling:
            return block
        self.has_spilled = True
        with _files_lock:
            file = _files.get(self._cache) or _files.setdefault(self._cache, _SpillFile(host.spill_folder))
        buffers: list[pickle.PickleBuffer] = []
        description = pickle.dumps(block, protocol=5, buffer_callback=buffers.append)
        return _Spilled(description, file, *file.append([buffer.raw() for buffer in buffers]))

    def __sizeof__(self) -> int:
        """What Dask weighs in moving or spilling this partition."""
        pairs = zip(self._entries or (), self.extents, strict=False)
        return sum(extent.nbytes for entry, extent in pairs if not isinstance(entry, _Spilled))

    def __reduce__(self) -> tuple[Any, ...]:
        large = sum(extent.nbytes for extent in self.extents) > _LARGEST_SENT
        if self._reread and (large or self._entries is None):
            return Stored, (self._cache, self._reread), {"tallies": self.tallies}
        return Stored, (self._cache, None, list(self.blocks())), {"tallies": self.tallies}


def _round_up(size: int, unit: int) -> int:
    return -(-size // unit) * unit
