"""What every algorithm in the catalogue must do. A new one needs no code here."""

import json
import pickle
import zipfile

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from sklearn.base import clone

import dalgo
from dalgo.algorithms.catalogue import ALGORITHMS
from dalgo.engine import sizing, store
from dalgo.learning.options import FitOptions
from tests.helpers import ROOT, blobs, write_files

NUMERIC = ["a", "b", "c"]
FEATURES = [*NUMERIC, "colour", "flag"]


def make_frame(rows=700, seed=0):
    generator = np.random.default_rng(seed)
    points, labels = blobs(rows, clusters=3, apart=1.5, seed=seed)
    return pd.DataFrame(points * [1, 10, 0.1], columns=NUMERIC).assign(
        colour=generator.choice(["red", "green", "blue"], rows),
        flag=generator.random(rows) < 0.3,
        label=np.array(["x", "y", "z"])[labels],
    )


FRAME = make_frame()


@pytest.fixture(params=ALGORITHMS.values(), ids=ALGORITHMS)
def algorithm(request):
    return request.param


@pytest.fixture
def fit(algorithm):
    def fitted(data=FRAME, features=FEATURES, **options):
        return algorithm().fit(
            data, "label" if algorithm.needs_target else None, features=features, **options
        )

    return fitted


def results(model):
    return {name: model.table(name).to_pandas() for name in model.table_descriptions()}


def assert_same(left, right, exactly=False):
    for (name, found), expected in zip(results(left).items(), results(right).values(), strict=True):
        pd.testing.assert_frame_equal(found, expected, check_exact=exactly, rtol=1e-7, atol=1e-9, obj=name)


def test_threads_equal_a_cluster_bit_for_bit(fit, on_cluster, small_blocks, tmp_path):
    table = dalgo.read(write_files(tmp_path, make_frame(5000), range(500, 5000, 500)))
    here = fit(table, holdout=0.2, scale="standard")
    with on_cluster():
        there = fit(table, holdout=0.2, scale="standard")
        predicted = table.predict(there).to_arrow()
    assert_same(there, here, exactly=True)
    assert predicted.equals(table.predict(here).to_arrow())


@pytest.mark.parametrize("rows", [700, 40_000])
def test_the_layout_of_files_changes_only_rounding(fit, tmp_path, rows):
    frame = make_frame(rows)
    whole = dalgo.read(write_files(tmp_path / "one", frame))
    cuts = [0, 0, 1, rows // 3, rows // 3, rows - 2, rows]
    scattered = dalgo.read(
        write_files(tmp_path / "many", frame, cuts, row_group_size=rows // 11, use_dictionary=False)
    )
    assert_same(fit(scattered, holdout=0.25), fit(whole, holdout=0.25))


def test_blocks_left_empty_by_a_filter_change_nothing(fit, small_blocks):
    frame = FRAME.assign(row=range(len(FRAME)))
    kept = dalgo.table(frame).filter("row % 400 >= 250")
    model = fit(kept)
    assert_same(model, fit(frame[frame.row % 400 >= 250]))
    assert len(kept.filter("a > 1e9").predict(model).to_arrow()) == len(model.predict(FRAME[:0])) == 0


def test_spilled_blocks_give_the_same_bits(fit, small_blocks, monkeypatch):
    expected = fit()
    monkeypatch.setattr(store, "resident_bytes", lambda: float("inf"))
    assert_same(fit(), expected, exactly=True)


def test_blocks_cut_small_for_wide_outputs_change_nothing(fit, monkeypatch):
    expected = fit(holdout=0.3)
    predicted = expected.predict(FRAME)
    monkeypatch.setattr(sizing, "rows_for_outputs", lambda _: 53)
    assert_same(fit(holdout=0.3), expected)
    np.testing.assert_array_equal(dalgo.table(FRAME).predict(expected).to_arrow()["prediction"], predicted)


def test_a_seed_repeats_and_another_differs(fit):
    assert_same(fit(holdout=0.3, seed=1), fit(holdout=0.3, seed=1), exactly=True)
    assert fit(holdout=0.3, seed=1).report_.metrics != fit(holdout=0.3, seed=2).report_.metrics


def test_weights_equal_repeated_rows(fit):
    frame = FRAME.assign(times=np.random.default_rng(1).integers(4, size=len(FRAME)))
    frame.loc[frame.times == 0, "colour"] = "never"
    repeated = frame.loc[frame.index.repeat(frame.times)]
    assert_same(fit(frame, weight="times", scale="standard"), fit(repeated, scale="standard"))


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


def test_a_saved_model_comes_back_whole(fit, tmp_path):
    gappy = FRAME.assign(a=FRAME.a.mask(FRAME.index % 9 == 0))
    model = fit(gappy, scale="standard", missing="impute", holdout=0.2)
    model.save(tmp_path / "model.dalgo")
    loaded = dalgo.load(tmp_path / "model.dalgo")
    assert_same(loaded, model, exactly=True)
    assert (type(loaded), loaded.get_params(), loaded.report_) == (
        type(model),
        model.get_params(),
        model.report_,
    )
    np.testing.assert_array_equal(loaded.predict(gappy), model.predict(gappy))
    loaded.save(tmp_path / "again.dalgo")
    assert (tmp_path / "again.dalgo").read_bytes() == (tmp_path / "model.dalgo").read_bytes()
    with zipfile.ZipFile(tmp_path / "model.dalgo") as archive:
        assert json.loads(archive.read("model.json"))["version"] == 1
        assert {name.rsplit(".")[-1] for name in archive.namelist()} <= {"json", "npy", "arrow"}


@pytest.mark.parametrize(
    "path", sorted((ROOT / "tests/fixtures").glob("*.dalgo")), ids=lambda path: path.name
)
def test_models_saved_by_earlier_releases_predict_as_they_did(path):
    model, expected = dalgo.load(path), pd.read_parquet(path.with_suffix(".parquet"))
    np.testing.assert_array_equal(model.predict(expected), expected.prediction)
    assert all(len(table) for table in results(model).values())


def test_every_algorithm_has_such_a_saved_model(algorithm):
    assert list((ROOT / "tests/fixtures").glob(f"{algorithm.algorithm()}-v*.dalgo"))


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
    assert_same(model, expected, exactly=True)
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


def test_text_features_equal_indicator_columns(fit):
    wide = pd.get_dummies(FRAME, columns=["colour"], prefix_sep="=", dtype=float)
    assert_same(fit(), fit(wide, [*NUMERIC, "flag", "colour=blue", "colour=green", "colour=red"]))


def test_nulls_are_an_error_unless_dropped_or_imputed(fit):
    gappy = FRAME.assign(b=FRAME.b.mask(FRAME.index % 10 == 0), colour=FRAME.colour.mask(FRAME.index == 5))
    with pytest.raises(
        dalgo.DataError, match=r"'b' \(70 nulls\), 'colour' \(1 null\).*missing: drop.*missing: impute"
    ):
        fit(gappy)
    with pytest.raises(dalgo.DataError, match="'b'"):
        fit().predict(gappy)

    dropping = fit(gappy, missing="drop")
    assert_same(dropping, fit(gappy.dropna()))
    assert dropping.report_.dropped_rows == 71
    np.testing.assert_array_equal(pd.isna(dropping.predict(gappy)), gappy.isna().any(axis=1))

    filled = gappy.fillna({"b": gappy.b.mean(), "colour": gappy.colour.mode()[0]})
    imputing = fit(gappy, missing="impute", scale="standard")
    assert_same(imputing, fit(filled, scale="standard"))
    np.testing.assert_array_equal(imputing.predict(gappy), imputing.predict(filled))


def test_nothing_is_learned_from_held_out_rows(fit):
    from dalgo.numerics.randomness import draw_key, row_uniforms, stream

    held = row_uniforms(draw_key(stream(0, "holdout")), 0, len(FRAME)) < 0.3
    spoiled = FRAME.assign(a=FRAME.a.mask(held, 1e6), colour=FRAME.colour.mask(held, "mauve"))
    model, trained = fit(spoiled, holdout=0.3, scale="standard"), fit(FRAME[~held], scale="standard")
    for name in model.tables:
        pd.testing.assert_frame_equal(results(model)[name], results(trained)[name])
    assert (model.report_.holdout_rows, model.report_.unseen) == (held.sum(), {"colour": held.sum()})


def test_a_category_first_seen_at_prediction_is_counted(fit):
    with pytest.warns(dalgo.DalgoWarning, match=r"'colour' has values that training did not see.*\(4 rows\)"):
        assert not pd.isna(fit().predict(FRAME[:4].assign(colour="mauve"))).any()


@pytest.mark.parametrize(("shift", "unit"), [(1.7e9, 1), (0, 1e-200), (0, 1e120)])
def test_shift_and_units_do_not_change_the_predictions(fit, shift, unit):
    frame = FRAME.assign(**{name: (FRAME[name] * 1024).round() / 1024 for name in NUMERIC})
    moved = frame.assign(**{name: (frame[name] + shift) * unit for name in NUMERIC})
    np.testing.assert_array_equal(
        fit(moved, scale="standard").predict(moved), fit(frame, scale="standard").predict(frame)
    )


def test_constant_and_duplicated_columns_give_finite_results(fit):
    model = fit(
        FRAME.assign(same=0.1, twin=FRAME.a, one="only"), [*FEATURES, "same", "twin", "one"], scale="standard"
    )
    assert all(np.isfinite(table.select_dtypes("number")).all(axis=None) for table in results(model).values())


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        ({"a": np.inf}, {}, "'a' holds infinity"),
        ({"a": np.nan}, {"missing": "impute"}, "'a' has no value in any training row"),
        ({"a": np.nan}, {"missing": "drop"}, "no row is left to train on: of 700 rows, 700 lack values"),
        ({"a": pd.Timestamp("2020-01-01")}, {}, "'a' is timestamp"),
        ({"w": -1.0}, {"weight": "w"}, "weights of 0 or more in 'w', found -1"),
        ({}, {"holdout": 1.5}, "a number > 0 and < 1 or null for `holdout`, found 1.5"),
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


def test_what_is_declared_is_what_a_fit_gives(algorithm, fit):
    model = fit(features=NUMERIC)
    options = FitOptions(features=NUMERIC, target="label" if algorithm.needs_target else None)
    outline, table = algorithm().outline(dalgo.table(FRAME).schema, options), dalgo.table(FRAME)
    assert list(model.report_.metrics) == list(algorithm.metrics)
    assert model.report_.passes >= 3 and algorithm.algorithm() in str(model.report_)
    assert table.predict(outline).schema == table.predict(model).to_arrow().schema
    for name in algorithm.table_descriptions():
        assert outline.table_schema(name) == model.table(name).to_arrow().schema


def test_scikit_learns_conventions(algorithm, fit):
    unfitted = algorithm(random_state=np.int64(3))
    assert clone(unfitted).get_params() == unfitted.get_params()
    assert [parameter.name for parameter in algorithm.parameters()] == list(unfitted.get_params())
    with pytest.raises(dalgo.NotFittedError):
        unfitted.predict(FRAME)
    with pytest.raises(dalgo.UsageError, match="Did you mean 'random_state'"):
        unfitted.set_params(random_stat=1)
    with pytest.raises(dalgo.UsageError, match="for `random_state`, found -1"):
        algorithm(random_state=-1).fit(*blobs())
    assert unfitted.fit(*blobs()) is unfitted
    model = fit()
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(model)).predict(FRAME), model.predict(FRAME))  # noqa: S301


def test_a_lazy_prediction_keeps_the_model_that_it_was_given(algorithm):
    points, labels = blobs()
    model = algorithm().fit(points, labels)
    expected, lazy = model.predict(points), dalgo.table(points).predict(model)
    model.fit(-points, labels)
    assert lazy.to_arrow()["prediction"].to_pylist() == expected.tolist()


def test_damaged_and_newer_model_files_are_refused(fit, tmp_path):
    path = tmp_path / "model.dalgo"
    fit().save(path)
    path.write_bytes(path.read_bytes()[:-100])
    with pytest.raises(dalgo.DataError, match="not a dalgo model, or is damaged"):
        dalgo.load(path)
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("model.json", json.dumps({"format": "dalgo model", "version": 99}))
    with pytest.raises(dalgo.DataError, match="model format 99"):
        dalgo.load(path)
