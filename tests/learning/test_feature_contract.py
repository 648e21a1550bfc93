"""What every algorithm that learns from a matrix of features must do besides."""

import numpy as np
import pandas as pd
import pytest

from dalgo.engine import sizing
from dalgo.numerics.randomness import draw_key, row_uniforms, stream
from tests.helpers import assert_close, assert_same, results
from tests.subjects import FEATURES, NUMERIC


@pytest.fixture
def frame(estimator):
    return estimator.subject.frame(700)


def test_blocks_cut_small_for_wide_outputs_change_nothing(estimator, frame, monkeypatch):
    expected = estimator.fit(holdout=0.3)
    applied = estimator.applied(expected, frame)
    monkeypatch.setattr(sizing, "rows_for_outputs", lambda _: 153)
    assert_same(estimator.fit(holdout=0.3), expected, estimator.subject.tolerance)
    assert_close(estimator.applied(expected, frame), applied)


def test_weights_equal_repeated_rows(estimator, frame):
    frame = frame.assign(times=np.random.default_rng(1).integers(4, size=len(frame)))
    frame.loc[frame.times == 0, "colour"] = "never"
    repeated = frame.loc[frame.index.repeat(frame.times)]
    weighted = estimator.fit(frame, weight="times", scale="standard")
    assert_same(weighted, estimator.fit(repeated, scale="standard"), estimator.subject.tolerance)


def test_text_features_equal_indicator_columns(estimator, frame):
    wide = pd.get_dummies(frame, columns=["colour"], prefix_sep="=", dtype=float)
    by_hand = estimator.fit(wide, [*NUMERIC, "flag", "colour=blue", "colour=green", "colour=red"])
    names = [name for name in by_hand.table_names() if name != "history"]  # a solver may take another route
    assert_same(estimator.fit(), by_hand, estimator.subject.tolerance, names)


def test_gaps_are_dropped_or_imputed(estimator, frame):
    gappy = frame.assign(b=frame.b.mask(frame.index >= 630), colour=frame.colour.mask(frame.index == 629))
    dropping = estimator.fit(gappy, missing="drop")
    assert_same(dropping, estimator.fit(gappy.dropna()), estimator.subject.tolerance)
    assert dropping.report_.dropped_rows == 71
    np.testing.assert_array_equal(
        estimator.applied(dropping, gappy).isna().all(axis=1), gappy.isna().any(axis=1)
    )

    filled = gappy.fillna({"b": gappy.b.mean(), "colour": gappy.colour.mode()[0]})
    imputing = estimator.fit(gappy, missing="impute", scale="standard")
    assert_same(imputing, estimator.fit(filled, scale="standard"), estimator.subject.tolerance)
    assert_close(estimator.applied(imputing, gappy), estimator.applied(imputing, filled))


def test_nothing_is_learned_from_held_out_rows(estimator, frame):
    held = row_uniforms(draw_key(stream(0, "holdout")), 0, len(frame)) < 0.3
    spoiled = frame.assign(a=frame.a.mask(held, 1e6), colour=frame.colour.mask(held, "mauve"))
    model, clean = (estimator.fit(each, holdout=0.3, scale="standard") for each in (spoiled, frame))
    assert_close(estimator.applied(model, frame), estimator.applied(clean, frame))
    assert (model.report_.holdout_rows, model.report_.unseen) == (held.sum(), {"colour": held.sum()})


def test_shift_and_units_do_not_change_the_predictions(estimator, frame):
    frame = frame.assign(**{name: (frame[name] * 1024).round() / 1024 for name in NUMERIC})
    expected = estimator.applied(estimator.fit(frame, scale="standard"), frame)
    for shift, unit in [(2.0**30, 1), (0, 1e-200), (0, 1e120)]:
        moved = frame.assign(**{name: (frame[name] + shift) * unit for name in NUMERIC})
        assert_close(estimator.applied(estimator.fit(moved, scale="standard"), moved), expected, 1e-3)


def test_constant_and_duplicated_columns_give_finite_results(estimator, frame):
    frame = frame.assign(same=0.1, twin=frame.a, one="only")
    model = estimator.fit(frame, [*FEATURES, "same", "twin", "one"], scale="standard")
    assert np.isfinite(list(model.report_.metrics.values())).all()
    for name in results(model):  # a null says that there is no such figure
        numbers = [column.drop_null().to_numpy() for column in model.table(name).to_arrow().columns]
        assert all(np.isfinite(each).all() for each in numbers if each.dtype.kind == "f")
    assert not estimator.applied(model, frame).isna().any(axis=None)


def test_it_can_be_cross_validated(estimator):
    model = estimator.fit(cv=2)
    folds = model.table("folds").to_pandas()
    name = next(iter(model.directions()))
    assert model.report_.metrics[name] == pytest.approx(folds[folds.name == name].value.mean())
