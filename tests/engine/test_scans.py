from functools import partial

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import dalgo
from dalgo.engine import store
from dalgo.engine.partitions import Partitions, logged_passes
from dalgo.engine.task import tally

LAYOUTS = st.lists(st.lists(st.integers(0, 3), min_size=1, max_size=3), min_size=1, max_size=10)


def counting(layout):
    """0, 1, 2... in partitions of blocks of these lengths."""
    numbers = iter(range(1000))
    parts = [[np.fromiter(numbers, int, size) for size in sizes] for sizes in layout]
    return Partitions.from_readers(partial(list, part) for part in parts), [b for part in parts for b in part]


def placed(pair):
    return [(pair[0], pair[1].tolist())]


def extended(state, block):
    return [*state, *block.tolist()]


def require_prefixes(layout):
    """Lists add by joining, which does not commute."""
    data, blocks = counting(layout)
    expected = [([-1, *range(sum(map(len, blocks[:at])))], block.tolist()) for at, block in enumerate(blocks)]
    whole = [-1, *range(sum(map(sum, layout)))]
    scanned, total = data.scan(np.ndarray.tolist, [-1])
    assert (scanned.reduce(placed), total) == (expected, whole)
    assert data.reduce_scanned(np.ndarray.tolist, [-1], placed) == (expected, whole)
    ends = np.cumsum([1, *map(sum, layout)])
    assert data.fold(extended, [-1]) == [whole[:end] for end in ends]


@given(LAYOUTS)
def test_scans_and_folds_see_exactly_the_blocks_before(layout):
    require_prefixes(layout)


def test_they_do_on_a_cluster_and_from_disk(on_cluster, monkeypatch):
    layout = [[2, 0, 3], [0], [1], [3, 3]] * 3
    with on_cluster():
        require_prefixes(layout)
    monkeypatch.setattr(store, "resident_bytes", lambda: float("inf"))
    require_prefixes(layout)


@pytest.mark.parametrize("method", ["fold", "reduce_scanned"])
def test_one_pass_reads_each_block_once_and_reports_its_tallies(method):
    def noted(block):
        tally("read", len(block))
        return block

    data = counting([[2, 3], [1], [4]])[0].map(noted)
    with pytest.warns(dalgo.DalgoWarning, match=r"read \(10 rows\)"), logged_passes() as passes:
        data.fold(extended, []) if method == "fold" else data.reduce_scanned(len, 0, placed)
    assert len(passes) == 1
