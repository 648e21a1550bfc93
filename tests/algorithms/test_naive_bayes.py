import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import scipy.special
from sklearn import naive_bayes

import dalgo
from tests.helpers import blobs, write_files


def counts(rows=900, classes=3):
    generator = np.random.default_rng(0)
    y = generator.integers(classes, size=rows)
    return generator.binomial(3, generator.uniform(0.1, 0.6, (classes, 5))[y]).astype(float), y


@pytest.mark.parametrize("classes", [2, 4])
@pytest.mark.parametrize(
    ("name", "params"),
    [
        ("GaussianNB", {}),
        ("MultinomialNB", {"alpha": 0.3}),
        ("MultinomialNB", {"fit_prior": False}),
        ("BernoulliNB", {}),
        ("BernoulliNB", {"binarize": 1.5}),
        ("CategoricalNB", {"alpha": 2.0}),
    ],
    ids=str,
)
def test_each_equals_scikit_learn_with_one_class_a_file(name, params, classes, tmp_path, small_blocks):
    X, y = counts(classes=classes)
    weights, order = np.random.default_rng(1).random(len(y)), np.argsort(-y, kind="stable")
    frame = pd.DataFrame(X[order]).add_prefix("x").assign(y=y[order], w=weights[order])
    rows = dalgo.read(write_files(tmp_path, frame, np.flatnonzero(np.diff(frame.y)) + 1))
    ours, theirs = (
        getattr(dalgo, name)(**params).fit(rows, "y", "w"),
        getattr(naive_bayes, name)(**params).fit(X, y, weights),
    )
    np.testing.assert_allclose(ours.predict_proba(X), theirs.predict_proba(X), rtol=1e-6)
    assert ours.report_.passes == 2


@pytest.mark.parametrize("name", ["MultinomialNB", "BernoulliNB"])
def test_sparse_equals_dense(name, small_blocks):
    X, y = counts()
    sparse, model = scipy.sparse.coo_array(X), getattr(dalgo, name)
    np.testing.assert_allclose(
        model().fit(sparse, y).predict_proba(sparse), model().fit(X, y).predict_proba(X)
    )


def test_mixed_columns_multiply_their_likelihoods():
    (X, y), (levels, _) = blobs(900, 2, 3, apart=1), counts()
    shop, flag = (levels[:, :1] + y[:, None]) % 4, (X[:, :1] + levels[:, 1:2] > 1)
    frame = pd.DataFrame(X).add_prefix("x").assign(shop=shop.astype(str)[:, 0], flag=flag[:, 0])
    parts = [
        (naive_bayes.GaussianNB(), X),
        (naive_bayes.CategoricalNB(), shop),
        (naive_bayes.BernoulliNB(), flag),
    ]
    joint = sum(model.fit(part, y).predict_joint_log_proba(part) for model, part in parts) - 2 * np.log(
        np.bincount(y)
    )
    model = dalgo.NaiveBayes().fit(frame, y)
    np.testing.assert_allclose(model.predict_proba(frame), scipy.special.softmax(joint, axis=1), rtol=1e-5)
    table = model.table("likelihoods").to_pandas()
    np.testing.assert_allclose(
        table[table.term.str.startswith("shop=")].groupby("class").probability.sum(), 1
    )
    np.testing.assert_allclose(table[table.term == "x0"]["mean"], frame.x0.groupby(y).mean())


def test_a_feature_in_tiny_units_still_counts_beside_one_in_huge_units():
    X, y = blobs(500, 2, 2, apart=1)
    moved = X * [1e-9, 1e9] + [0, 1e15]
    np.testing.assert_allclose(
        dalgo.GaussianNB().fit(moved, y).predict_proba(moved),
        dalgo.GaussianNB().fit(X, y).predict_proba(X),
        atol=1e-6,
    )


def test_adult_scores_as_well_as_scikit_learns_parts_together(census):
    training, test = census
    numbers, texts = training.select_dtypes("number").columns, training.select_dtypes("str").columns
    codes = pd.concat(census)[texts].apply(lambda column: column.factorize()[0]).to_numpy()
    joint = (
        naive_bayes.GaussianNB(var_smoothing=0)
        .fit(training[numbers], training.rich)
        .predict_joint_log_proba(test[numbers])
    )
    joint += (
        naive_bayes.CategoricalNB(fit_prior=False)
        .fit(codes[: len(training)], training.rich)
        .predict_joint_log_proba(codes[len(training) :])
    )
    found = dalgo.NaiveBayes().fit(training, "rich", holdout={"table": test}).report_.metrics["accuracy"]
    assert found == pytest.approx(np.mean(joint.argmax(axis=1) == test.rich), abs=1e-4)


def test_mistakes_are_named():
    X, y = counts()
    with pytest.raises(dalgo.DataError, match="counts of 0 or more in x1"):
        dalgo.MultinomialNB().fit(X - [0, 1, 0, 0, 0], y)
    with pytest.raises(dalgo.UsageError, match="a prior for each of 0, 1, 2"):
        dalgo.GaussianNB(priors=[0.5, 0.5]).fit(X, y)
    with pytest.raises(dalgo.DataError, match="its mean is none of its categories"):
        dalgo.CategoricalNB().fit(np.where(X == 3, np.nan, X), y, missing="impute")
    with pytest.warns(dalgo.DalgoWarning, match=r"'x0' has values that training did not see.*\(2 rows\)"):
        dalgo.CategoricalNB().fit(X, y).predict(X[:2] + np.array([0.5, 0, 0, 0, 0]))
