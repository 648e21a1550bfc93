"""Inputs, outputs and mistakes, which the algorithms share: one of each kind stands for the rest."""

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import dalgo
from tests.helpers import assert_same, blobs, write_files
from tests.subjects import FEATURES, NUMERIC, make_frame, subject_named

FRAME = make_frame()


@pytest.fixture(params=["kmeans", "logistic_regression"])
def name(request):
    return request.param


@pytest.fixture
def algorithm(name):
    return subject_named(name).algorithm


@pytest.fixture
def fit(name):
    return subject_named(name).fit


def test_the_layout_of_files_does_not_change_a_sample(fit, tmp_path):
    frame = make_frame(40_000)
    whole = dalgo.read(write_files(tmp_path / "one", frame))
    scattered = dalgo.read(write_files(tmp_path / "many", frame, [0, 1, 13_333, 39_998], row_group_size=3636))
    assert_same(fit(scattered, holdout=0.25), fit(whole, holdout=0.25))


def test_nan_in_a_file_is_null(fit, tmp_path):
    gappy = FRAME.assign(
        b=FRAME.b.mask(FRAME.index % 7 == 0), label=(FRAME.label == "x").mask(FRAME.index == 3).astype(float)
    )
    with_nan = {name: pa.array(column.to_numpy()) for name, column in gappy.items()}
    rows = dalgo.read(write_files(tmp_path, with_nan))
    assert with_nan["b"].null_count == 0
    for missing in ("drop", "impute"):
        assert_same(fit(rows, missing=missing), fit(gappy, missing=missing))
    with pytest.raises(dalgo.DataError, match=r"'b' \(100 nulls\)"):
        fit(rows)


@pytest.mark.parametrize("kept", [["label"], ["b"]])
def test_nan_in_a_file_is_null_when_predicting(fit, tmp_path, kept):
    gappy = FRAME.assign(b=FRAME.b.mask(FRAME.index % 7 == 0))
    rows = dalgo.read(write_files(tmp_path, {name: pa.array(gappy[name].to_numpy()) for name in gappy}))
    for missing in ("drop", "impute"):
        model = fit(gappy, missing=missing)
        found, wanted = (
            table.predict(model).select([*kept, "prediction"]).to_arrow().to_pydict()
            for table in (rows, dalgo.table(gappy))
        )
        assert found == wanted
        assert found["prediction"].count(None) == (100 if missing == "drop" else 0)


def test_a_seed_repeats_and_another_differs(fit):
    assert_same(fit(holdout=0.3, seed=1), fit(holdout=0.3, seed=1), 0)
    assert fit(holdout=0.3, seed=1).report_.metrics != fit(holdout=0.3, seed=2).report_.metrics


def test_inputs_are_untouched(algorithm):
    points, labels = blobs()
    points = np.asfortranarray(points)
    points[3, 1] = np.nan
    weights, frame = np.linspace(0, 2, len(points)), FRAME.copy()
    before = [array.copy() for array in (points, labels, weights)]
    algorithm().fit(points, labels, weights, missing="impute", scale="standard", holdout=0.2).predict(points)
    algorithm().fit(frame[FEATURES], frame.label).predict(frame)
    np.testing.assert_equal([points, labels, weights], before)
    pd.testing.assert_frame_equal(frame, FRAME)


def test_every_kind_of_input_gives_the_same_model_and_its_own_kind_of_output(algorithm):
    frame = FRAME[NUMERIC].set_axis(range(5, 5 + len(FRAME)))
    points, labels = frame.to_numpy(), pd.Series(FRAME.label.factorize()[0], frame.index)
    reference = algorithm().fit(points, labels.to_numpy())
    expected = reference.predict(points)
    lazy_frame, lazy_array = (
        dd.from_pandas(frame.assign(y=labels), npartitions=3),
        da.from_array(points, (130, 2)),
    )
    for X, y, kind in [
        (np.ascontiguousarray(points), labels.tolist(), np.ndarray),
        (points.tolist(), labels.to_numpy()[:, None], np.ndarray),
        (frame, labels, np.ndarray),
        (pa.table(frame.reset_index(drop=True)), pa.array(labels), np.ndarray),
        (lazy_frame[NUMERIC], lazy_frame.y, dd.Series),
        (lazy_frame[NUMERIC], labels, dd.Series),
        (lazy_array, da.from_array(labels.to_numpy(), 77), da.Array),
        (lazy_array, labels.to_numpy(), da.Array),
        (lazy_frame[NUMERIC].to_dask_array(), lazy_frame.y.to_dask_array(), da.Array),
    ]:
        model = algorithm().fit(X, y)
        assert model.report_.metrics == pytest.approx(reference.report_.metrics)
        predicted = model.predict(X)
        assert isinstance(predicted, kind)
        np.testing.assert_array_equal(predicted if kind is np.ndarray else predicted.compute(), expected)
    assert reference.predict(lazy_frame[NUMERIC]).compute().index.equals(frame.index)
    assert reference.predict(dalgo.table(points)).to_arrow()["prediction"].to_pylist() == expected.tolist()


def test_dask_inputs_work_on_a_cluster(fit, cluster):
    from distributed import Client

    lazy = dd.from_pandas(FRAME, npartitions=3)
    expected = fit(lazy)
    with Client(cluster):
        model = fit(lazy.persist())
        predicted = model.predict(lazy).compute()
    assert_same(model, expected, 0)
    np.testing.assert_array_equal(predicted, expected.predict(FRAME))


def test_features_are_matched_by_name(fit):
    model = fit()
    np.testing.assert_array_equal(model.predict(FRAME[FRAME.columns[::-1]]), model.predict(FRAME))
    with pytest.raises(dalgo.UsageError, match="unknown column 'colour'. Did you mean 'color'"):
        model.predict(FRAME.rename(columns={"colour": "color"}))
    with pytest.raises(dalgo.UsageError, match="fitted with numbers in 'a', but here it is text"):
        model.predict(FRAME.astype({"a": str}))
    with pytest.raises(dalgo.UsageError, match="expected the 3 features"):
        fit(features=NUMERIC).predict(np.zeros((2, 4)))


def test_nulls_are_an_error_unless_dropped_or_imputed(fit):
    gappy = FRAME.assign(b=FRAME.b.mask(FRAME.index % 10 == 0), colour=FRAME.colour.mask(FRAME.index == 5))
    with pytest.raises(
        dalgo.DataError, match=r"'b' \(70 nulls\), 'colour' \(1 null\).*missing: drop.*missing: impute"
    ):
        fit(gappy)
    with pytest.raises(dalgo.DataError, match="'b'"):
        fit().predict(gappy)


def test_a_category_first_seen_at_prediction_is_counted(fit):
    with pytest.warns(dalgo.DalgoWarning, match=r"'colour' has values that training did not see.*\(4 rows\)"):
        assert not pd.isna(fit().predict(FRAME[:4].assign(colour="mauve"))).any()


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        ({"a": np.inf}, {}, "'a' holds infinity"),
        ({"a": np.nan}, {"missing": "impute"}, "'a' has no value in any training row"),
        ({"a": np.nan}, {"missing": "drop"}, "no row is left to train on: of 700 rows, 700 lack values"),
        ({"a": pd.Timestamp("2020-01-01")}, {}, "'a' is timestamp"),
        ({"w": -1.0}, {"weight": "w"}, "weights of 0 or more in 'w', found -1"),
        ({}, {"holdout": 1.5}, "a number > 0 and < 1, a mapping or null for `holdout`, found 1.5"),
        ({}, {"holdout": 1e-9}, "no row is left to hold out"),
        ({}, {"missing": "dorp"}, "Did you mean 'drop'"),
        ({}, {"checks": ["nonsense > 1"]}, "unknown metric 'nonsense'"),
    ],
)
def test_bad_input_is_named(fit, change, options, message):
    with pytest.raises(dalgo.DalgoError, match=message):
        fit(FRAME.assign(**change), **options)


def test_checks_read_the_metrics(fit, algorithm):
    name, value = next(iter(fit().report_.metrics.items()))
    fit(checks=[f"{name} < {value} + 1"])
    with pytest.raises(dalgo.CheckError, match=f"{name} is {value:.6g}".replace("+", r"\+")):
        fit(checks=[f"{name} > {value} + 1"])


def test_a_lazy_prediction_keeps_the_model_that_it_was_given(algorithm):
    points, labels = blobs()
    model = algorithm().fit(points, labels)
    expected, lazy = model.predict(points), dalgo.table(points).predict(model)
    model.fit(-points, labels)
    assert lazy.to_arrow()["prediction"].to_pylist() == expected.tolist()
