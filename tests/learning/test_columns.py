"""Blocks as arrays, and what they remember between passes."""

import numpy as np
import pyarrow as pa
import pytest

import dalgo
from dalgo.engine import store
from dalgo.learning.columns import Coded, Columns
from tests.helpers import assert_same, blobs


@pytest.mark.parametrize(
    "kinds",
    [
        ["int8", "float32"],
        ["int64", "uint64"],
        ["float32", "float32"],
        ["uint8", "int16"],
        ["bool", "float64"],
    ],
)
def test_columns_of_any_types_keep_their_values_and_gaps(kinds):
    largest = [np.iinfo(kind).max if "int" in kind else 0.1 for kind in kinds]
    given = [np.array([9, 1, 0, most, 1], kind) for kind, most in zip(kinds, largest, strict=True)]
    gaps = np.arange(5) == 2
    block = pa.record_batch({"a": pa.array(given[0]), "b": pa.array(given[1], mask=gaps)})[1:]
    raw = Columns(("a", "b"), ()).read(block)
    np.testing.assert_array_equal(
        raw.values, [given[0][1:], np.where(gaps, np.nan, given[1].astype(float))[1:]]
    )
    assert raw.values.dtype == (np.float32 if set(kinds) == {"float32"} else np.float64)
    assert raw.nulls.tolist() == [0, 1, 0] and raw.incomplete.tolist() == gaps[1:].tolist()


@pytest.mark.parametrize(
    ("kind", "values"),
    [("int8", [-128, -30]), ("int8", [-128, 127]), ("int64", [2**63 - 1, 2**63 - 9]), ("int32", [7])],
)
def test_codes_stand_for_their_integers(kind, values):
    column = pa.array(np.resize(np.array(values, kind), 300))
    coded = Coded.of(column)
    assert coded.dictionary.take(coded.codes).equals(column) and not coded.is_null.any()


def test_remembered_folds_are_those_that_blocks_on_disk_deal_anew(small_blocks, monkeypatch):
    points, labels = blobs(500, apart=1.0)
    model = dalgo.StackingClassifier(["gaussian_nb"], final_estimator="gaussian_nb", cv=2)
    remembered = model.with_params({}).fit(points, labels, cv=3)
    monkeypatch.setattr(store, "resident_bytes", lambda: float("inf"))
    assert_same(remembered, model.fit(points, labels, cv=3), tolerance=0)
