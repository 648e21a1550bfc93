"""Holdouts, folds, tuning, and the models that choose or wrap others."""

import datetime

import numpy as np
import pandas as pd
import pytest
from sklearn import linear_model, metrics, semi_supervised
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import dalgo
from dalgo import BestOf, LinearRegression, LogisticRegression, Ridge, SelfTraining
from dalgo.learning.columns import Columns
from dalgo.learning.folds import Folds
from dalgo.learning.inputs import as_input
from dalgo.learning.options import FitOptions
from dalgo.learning.preparation import Preparation, prepared
from dalgo.numerics.randomness import stream
from dalgo.tables.sources.memory import MemorySource
from tests.helpers import assert_same, blobs, write_text
from tests.subjects import FEATURES, NUMERIC, make_frame

FRAME = make_frame().assign(
    customer=np.arange(700) % 90,
    day=[datetime.date(2024, 1, 1) + datetime.timedelta(i * 37 % 100) for i in range(700)],
)


def weights_of(rows):
    return [rows.weights]


def splits(frame, target="label", **options):
    """Which rows are held out, and which are in each fold."""
    options, rows = FitOptions(features=NUMERIC, target=target, **options), as_input(frame)
    columns = Columns.choose(rows.table.schema, options, target == "amount")
    with prepared(rows, columns, Preparation(options, 0, "impute")) as sides:
        folds = Folds(sides.training, options.folds.folds, stream(0, "folds"))
        views = [sides.holdout, *(folds.split(index)[1] for index in range(folds.count))]
        return [view and np.concatenate(view.reduce(weights_of)) > 0 for view in views]


@pytest.mark.parametrize("classes", [2, 4])
@pytest.mark.parametrize(("rows", "tolerance"), [(2000, 1e-12), (300_000, 5e-4)])
def test_classification_metrics_and_tables_equal_scikit_learns(classes, rows, tolerance):
    X, y = blobs(rows, 2, classes, apart=1)
    X, weights = X.round(1 if rows < 10_000 else 9), np.random.default_rng(0).random(rows)
    model = dalgo.GaussianNB().fit(X, y, weights)
    found, predicted, chances = model.report_.metrics, model.predict(X), model.predict_proba(X)
    for name in ("precision", "recall", "f1"):
        expected = getattr(metrics, f"{name}_score")(
            y,
            predicted,
            sample_weight=weights,
            average="binary" if classes == 2 else "macro",
            zero_division=0,
        )
        assert found[name] == pytest.approx(expected)
    assert found["balanced_accuracy"] == pytest.approx(
        metrics.balanced_accuracy_score(y, predicted, sample_weight=weights)
    )
    precisions = [
        metrics.average_precision_score(y == k, chances[:, k], sample_weight=weights)
        for k in range(classes == 2, classes)
    ]
    assert found["average_precision"] == pytest.approx(np.mean(precisions), abs=tolerance)
    confusion = (
        model.table("confusion").to_pandas().pivot(index="actual", columns="predicted", values="count")
    )
    np.testing.assert_allclose(confusion, metrics.confusion_matrix(y, predicted, sample_weight=weights))
    roc = model.table("roc").to_pandas().query("`class` == 1")
    assert 100 < len(roc) <= 202 and roc.iloc[-1, 2:4].tolist() == [1, 1]
    for _, threshold, false, true, precision in roc[::40].itertuples(index=False):
        flagged = weights * (chances[:, 1] >= threshold * (1 - 1e-12))
        expected = [
            flagged[y != 1].sum() / weights[y != 1].sum(),
            flagged[y == 1].sum() / weights[y == 1].sum(),
            flagged[y == 1].sum() / flagged.sum(),
        ]
        assert [false, true, precision] == pytest.approx(expected)


def test_a_key_stays_on_one_side_and_in_one_fold():
    held, *folds = splits(FRAME, holdout={"fraction": 0.3, "key": "customer"})
    sides = pd.DataFrame({"side": np.argmax([held, *folds], axis=0), "customer": FRAME.customer})
    assert (np.sum([held, *folds], axis=0) == 1).all() and (
        sides.groupby("customer").side.nunique() == 1
    ).all()
    assert 0.15 < held.mean() < 0.45 and all(fold.any() for fold in folds)
    np.testing.assert_array_equal(
        splits(FRAME[::-1], holdout={"fraction": 0.3, "key": "customer"})[0][::-1], held
    )


@pytest.mark.parametrize(("last", "days"), [(0.2, 20), (70, 10), (71, 11), ("7 days", 7), ("1 month", 31)])
@pytest.mark.parametrize("kind", ["date", "timestamp"])
def test_the_latest_rows_are_held_out_with_their_ties(last, days, kind):
    frame = (
        FRAME
        if kind == "date"
        else FRAME.assign(day=pd.to_datetime(FRAME.day).dt.tz_localize("UTC").dt.as_unit("ns"))
    )
    held = splits(frame, holdout={"time": "day", "last": last})[0]
    np.testing.assert_array_equal(held, FRAME.day > FRAME.day.max() - datetime.timedelta(days))


def test_a_test_table_is_measured_and_never_learned_from():
    training, test = (
        FRAME[:500].assign(y=(FRAME.label == "x").astype("int8")),
        FRAME[500:].assign(y=(FRAME.label == "x") * 1.0, extra=1),
    )
    model = LogisticRegression().fit(
        training, "y", features=FEATURES, holdout={"table": test[test.columns[::-1]]}
    )
    alone = LogisticRegression().fit(training, "y", features=FEATURES)
    assert_same(model, alone, names=["coefficients"])
    assert (model.report_.metrics["accuracy"], model.report_.holdout_rows) == (alone.score(test, "y"), 200)


def test_refit_learns_from_all_rows_and_keeps_the_holdouts_metrics():
    options = {"features": FEATURES, "scale": "standard"}
    refitted, held, whole = (
        Ridge(50).fit(FRAME, "amount", **options, **more)
        for more in ({"holdout": 0.3, "refit": True}, {"holdout": 0.3}, {})
    )
    assert_same(refitted, whole, names=["coefficients"])
    assert (refitted.report_.metrics["rmse"], refitted.report_.training_rows) == (
        held.report_.metrics["rmse"],
        700,
    )


def test_folds_are_stratified_whatever_the_blocks(request):
    frame = FRAME.assign(label=FRAME.label.mask(FRAME.index % 100 == 0, "rare"))
    held, *folds = splits(frame, cv=3, holdout=0.2)
    counts = pd.DataFrame([frame.label[fold].value_counts() for fold in folds])
    assert (np.sum([held, *folds], axis=0) == 1).all() and (counts.max() - counts.min() <= 1).all()
    request.getfixturevalue("small_blocks")
    np.testing.assert_array_equal(splits(frame, cv=3, holdout=0.2)[1:], folds)


def test_tuning_equals_scikit_learns_on_the_same_folds_with_preparation_inside_each(monkeypatch):
    frame = FRAME.assign(b=(FRAME.b**3).mask(FRAME.index % 4 == 0))
    X, y, alphas = frame[NUMERIC].to_numpy(), frame.amount.to_numpy(), [300.0, 1.0, 30.0]
    errors = []
    for alpha in alphas:
        steps = make_pipeline(SimpleImputer(), StandardScaler(), linear_model.Ridge(alpha))
        errors.append(
            [
                np.abs(steps.fit(X[~fold], y[~fold]).predict(X[fold]) - y[fold]).mean()
                for fold in splits(frame, "amount", cv=4)[1:]
            ]
        )
    reads, read = [], MemorySource.read
    monkeypatch.setattr(MemorySource, "read", lambda *args: reads.append(1) or read(*args))
    options = {"features": NUMERIC, "missing": "impute", "scale": "standard"}
    model = Ridge(7).fit(frame, "amount", **options, cv=4, tune={"alpha": np.array(alphas), "metric": "mae"})
    assert len(reads) == 1
    order, board = np.argsort(np.mean(errors, axis=1)), model.table("leaderboard").to_pandas()
    assert board.candidate.tolist() == [f"alpha={alphas[i]}" for i in order]
    np.testing.assert_allclose(
        board[["score", "std"]].T, [np.mean(errors, axis=1)[order], np.std(errors, axis=1, ddof=1)[order]]
    )
    np.testing.assert_allclose(
        model.table("folds").filter("name = 'mae'").to_pandas().value, errors[order[0]]
    )
    assert (model.best_params_, model.alpha, model.report_.metrics["mae"]) == (
        {"alpha": alphas[order[0]]},
        7,
        pytest.approx(board.score[0]),
    )
    assert_same(model, Ridge(alphas[order[0]]).fit(frame, "amount", **options), names=["coefficients"])


def test_cross_validation_exposes_what_only_memorises():
    frame = pd.DataFrame({"id": np.arange(400) // 4}).assign(
        y=lambda f: f.id * 7919 % 5 < 2, name=lambda f: f.id.astype(str)
    )
    by_row, by_key = (
        LogisticRegression(C=100).fit(frame, "y", features=["name"], cv=cv)
        for cv in (4, {"folds": 4, "key": "id"})
    )
    assert by_row.report_.metrics["roc_auc"] > 0.95 and by_key.report_.metrics["roc_auc"] == 0.5
    assert (
        by_key.table("confusion").to_pandas()["count"].sum() == 400
        and by_key.report_.measured_on == "4 folds"
    )


def test_best_of_chooses_without_the_holdout_and_is_the_winner():
    X = np.random.default_rng(0).normal(size=(600, 2))
    y = X[:, 0] * (X[:, 1] + 0.3) > 0
    model = BestOf([LogisticRegression(), ("kernel", dalgo.SVC()), {"algorithm": "gaussian_nb"}], "f1").fit(
        X, y, holdout=0.25
    )
    board, alone = model.table("leaderboard").to_pandas(), dalgo.SVC().fit(X, y, holdout=0.25, cv=5)
    assert board.candidate[0] == "kernel" and board.score.is_monotonic_decreasing and "log_loss" not in board
    assert board.score[0] == pytest.approx(
        alone.table("folds").filter("name = 'f1'").to_pandas().value.mean()
    )
    assert_same(model, alone, names=["confusion", "roc", "folds"])
    np.testing.assert_array_equal(model.decision_function(X), alone.decision_function(X))
    regressions = BestOf([Ridge(1e5), LinearRegression()]).fit(FRAME, "amount", features=FEATURES)
    assert (regressions.best_name_, regressions.table_names()) == (
        "linear_regression",
        ["leaderboard", "folds", "metrics"],
    )


def test_self_training_equals_scikit_learn():
    X, y = blobs(1500, 3, 3, apart=1.5)
    known = np.arange(len(y)) < 30
    model = SelfTraining(LogisticRegression(tol=1e-8), 0.9).fit(
        X, pd.array(np.where(known, y, None), "Int64")
    )
    theirs = semi_supervised.SelfTrainingClassifier(
        linear_model.LogisticRegression(solver="newton-cholesky", tol=1e-10), threshold=0.9
    ).fit(X, np.where(known, y, -1))
    assert model.report_.metrics["pseudo_labelled"] == (theirs.labeled_iter_ > 0).sum() > 1000
    np.testing.assert_allclose(model.predict_proba(X), theirs.predict_proba(X), atol=1e-5)
    assert model.table("confusion").to_pandas()["count"].sum() == 30
    tuned = SelfTraining().fit(X, np.where(known, y, np.nan), cv=3, tune={"estimator__C": [1e-6, 1.0]})
    assert tuned.best_params_ == {"estimator__C": 1.0}


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        (Ridge(), {"holdout": {"key": "customer"}}, r"\{fraction, key\}.*found \{key\}"),
        (Ridge(), {"holdout": {"fraction": 0.2, "key": "custmer"}}, "Did you mean 'customer'"),
        (Ridge(), {"holdout": {"time": "colour", "last": 5}}, "'colour' is text"),
        (Ridge(), {"holdout": {"time": "day", "last": "a while"}}, "a span such as `30 days`"),
        (Ridge(), {"holdout": {"time": "day", "last": 700}}, "no row is left to train on"),
        (
            Ridge(),
            {"holdout": {"table": FRAME.drop(columns="b")}},
            "in the holdout's table: unknown column 'b'",
        ),
        (Ridge(), {"refit": True}, "needs a `holdout`"),
        (Ridge(), {"cv": 1}, "a whole number >= 2"),
        (Ridge(), {"cv": {"folds": 5, "key": "flag"}}, "a key with more values"),
        (Ridge(), {"tune": {"alpah": [1]}}, "Did you mean 'alpha'"),
        (Ridge(), {"tune": {"alpha": [1, -1]}}, "for `alpha`, found -1"),
        (Ridge(), {"tune": {"alpha": [1], "metric": "roc_auc"}}, "unknown metric to choose by"),
        (
            Ridge(),
            {"tune": {"alpha": range(1, 50), "max_iter": range(1, 50)}},
            "2,401 candidates; the limit is 1,000",
        ),
        (Ridge(), {"positive": 1}, "ridge takes no `positive`"),
        (BestOf([Ridge(), LogisticRegression()]), {}, "logistic_regression is a classifier"),
        (BestOf([linear_model.Ridge()]), {}, "expected a dalgo estimator"),
        (SelfTraining(dalgo.LinearSVC()), {}, "linear_svc gives none"),
    ],
)
def test_mistakes_are_named(model, options, message):
    with pytest.raises(dalgo.DalgoError, match=message):
        model.fit(FRAME, "amount", features=NUMERIC, **options)


def test_a_pipeline_has_them_all_and_places_their_mistakes(tmp_path):
    FRAME.to_parquet(tmp_path / "rows.parquet")
    text = """
    sources: {rows: rows.parquet}
    tables:
      early: {from: rows, steps: [filter: customer < 60]}
      late: {from: rows, steps: [filter: customer >= 60]}
      scored: {from: late, steps: [predict: {model: best, probability: p}]}
    models:
      best:
        from: early
        algorithm: best_of
        features: [a, b, colour]
        target: label
        holdout: {table: late}
        cv: 3
        params:
          metric: log_loss
          candidates:
            - {algorithm: logistic_regression, params: {C: 0.001}, name: timid}
            - {algorithm: naive_bayes}
      line: {from: rows, algorithm: ridge, features: [a], target: amount, tune: {alpha: [1, 10]}}
    outputs: {best.leaderboard: board.csv, line.folds: folds.csv, scored: scored.csv}
    """
    result = dalgo.run(write_text(tmp_path / "p.yaml", text))
    scored = pd.read_csv(tmp_path / "scored.csv")
    assert pd.read_csv(tmp_path / "board.csv").candidate.tolist() == ["naive_bayes", "timid"]
    assert result.nodes["best"].metrics["accuracy"] == pytest.approx(
        (scored.prediction == scored.label).mean()
    )
    for old, new, message in [
        ("C: 0.001", "C: -1", r"p.yaml:17: .*for `C`"),
        ("table: late", "table: lat", r"p.yaml:12: .*Did you mean 'late'"),
        ("alpha: [1, 10]", "alpha: [1, x]", "p.yaml:19: "),
    ]:
        with pytest.raises(dalgo.UsageError, match=message):
            dalgo.run(write_text(tmp_path / "p.yaml", text.replace(old, new)))
