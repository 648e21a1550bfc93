"""The order of a block's rows, against DuckDB's."""

from bisect import bisect_right

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dalgo.numerics.ranges import ranks_among
from dalgo.tables.ordering import SortKey, comparable, order_of
from tests.helpers import oracle


def integers(kind):
    limits = np.iinfo(kind.to_pandas_dtype())
    return st.integers(limits.min, limits.max) | st.sampled_from([limits.min, limits.max, 0, 1])


def floats(width):
    return st.floats(allow_nan=False, width=width) | st.sampled_from([0.0, -0.0, -1.0, np.inf, -np.inf])


VALUES = {
    **{kind: integers(kind) for kind in (pa.int8(), pa.int64(), pa.uint16(), pa.uint64())},
    pa.float32(): floats(32),
    pa.float64(): floats(64),
    pa.date32(): st.integers(-9, 9),
    pa.timestamp("us", "UTC"): st.integers(-(10**15), 10**15),
    pa.string(): st.text("ab", max_size=2),
}


@pytest.fixture(scope="module")
def database():
    return oracle()


@settings(max_examples=150)
@given(st.data(), st.lists(st.sampled_from(list(VALUES)), min_size=1, max_size=3), st.integers(0, 25))
def test_rows_are_ordered_as_by_duckdb(database, data, kinds, rows):
    keys = [SortKey(f"c{at}", data.draw(st.booleans()), data.draw(st.booleans())) for at in range(len(kinds))]
    columns = {}
    for key, kind in zip(keys, kinds, strict=True):
        few = data.draw(st.lists(st.none() | VALUES[kind], min_size=1, max_size=8))  # so that rows tie
        values = data.draw(st.lists(st.sampled_from(few), min_size=rows + 1, max_size=rows + 1))
        columns[key.column] = pa.array(values, kind)[1:]
    block = pa.record_batch(columns | {"i": np.arange(rows)})

    database.register("t", block)
    order = ", ".join(f"{key.column} {key.direction}" for key in keys)
    expected = [i for (i,) in database.sql(f"SELECT i FROM t ORDER BY {order}, i").fetchall()]
    assert order_of(block, keys).tolist() == expected
    assert sorted(range(rows), key=comparable(block, keys).to_pylist().__getitem__) == expected


def test_keys_are_ranked_among_splitters_as_by_bisection():
    generator = np.random.default_rng(0)
    stems = [b"", b"a", b"a\0", b"same head", b"same hea\xff"]
    keys = [stems[at] + generator.bytes(size) for at, size in generator.integers(5, size=(1500, 2))]
    splitters = sorted(keys[::40])

    def strings(each):
        return np.cumsum([0, *map(len, each)], dtype=np.int32), np.frombuffer(b"".join(each), np.uint8)

    found = ranks_among(strings(keys), strings(splitters))
    assert found.tolist() == [bisect_right(splitters, key) for key in keys]
