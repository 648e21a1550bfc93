"""How data is cut into blocks and tasks. It follows from the data alone, never from the machine."""

from collections.abc import Sequence

#: Decoded bytes that a kernel or a query sees at once: they stay in the last-level cache.
BLOCK_BYTES = 8 * 2**20
#: The most that a task is given to hold at once.
WHOLE_BYTES = 32 * 2**20

_BLOCK_ROWS = (16_384, 262_144)
_LARGEST_BLOCK = 32 * 2**20
_TASK_BYTES = (2 * 2**20, 128 * 2**20)
_TASKS_WANTED = 16


def block_rows(row_bytes: float) -> int:
    """Rows in a block. Wide tables get larger blocks, to spread the cost that each column carries."""
    fewest, most = _BLOCK_ROWS
    row_bytes = max(row_bytes, 1.0)
    return max(1, int(min(max(BLOCK_BYTES / row_bytes, fewest), most, _LARGEST_BLOCK / row_bytes)))


def rows_for_outputs(values_a_row: int) -> int:
    """The most rows to work on at once, where each gives this many numbers, such as one for each class."""
    return max(1, 2 * BLOCK_BYTES // (8 * values_a_row))


def task_share(total_bytes: float) -> float:
    """Decoded bytes for one task: enough to repay scheduling it, and few enough to share out."""
    smallest, largest = _TASK_BYTES
    return min(max(total_bytes / _TASKS_WANTED, smallest), largest)


def whole_share(total_bytes: float) -> float:
    """Decoded bytes for a task that needs all of its rows at once, as to sort them."""
    return min(max(total_bytes / 8, BLOCK_BYTES), WHOLE_BYTES)


def runs(sizes: Sequence[float], share: float) -> list[range]:
    """Cut consecutive pieces into runs, each as near to `share` as it can be. Only a sole run is empty."""
    cuts, size = [0], 0.0
    for index, piece in enumerate(sizes):
        if size > 0 and piece > 0 and size + piece / 2 > share:
            cuts.append(index)
            size = 0.0
        size += piece
    return [range(start, stop) for start, stop in zip(cuts, [*cuts[1:], len(sizes)], strict=True)]
