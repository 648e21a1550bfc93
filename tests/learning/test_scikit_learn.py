"""The estimators inside scikit-learn: its tools, and its own checks."""

import numpy as np
import pytest
from sklearn import linear_model
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

import dalgo
from tests.helpers import blobs
from tests.subjects import subject_named

CHECKED = [
    "linear_regression", "ridge", "lasso", "elastic_net", "bayesian_linear_regression", "logistic_regression",
    "linear_svc", "svc", "sgd_classifier", "sgd_regressor", "mlp_classifier", "mlp_regressor", "gaussian_nb",
    "multinomial_nb", "bernoulli_nb", "categorical_nb", "naive_bayes", "self_training", "kmeans", "id3",
    "decision_tree_classifier", "decision_tree_regressor", "gradient_boosting_classifier",
    "ada_boost_classifier", "voting_classifier",
]  # fmt: skip
WORDING = "it is refused, but in other words than scikit-learn's"
BATCHES = dict.fromkeys(
    [f"check_sample_weight_equivalence_on_{kind}_data" for kind in ("dense", "sparse")],
    "batches are drawn by position",
)
FEW_ROWS = "eight clusters of four distinct rows are refused"
#: Each check that fails, with the reason: for all, for a kind of model, or for one.
EXPECTED = {
    "all": {
        "check_complex_data": WORDING,
        "check_estimators_empty_data_messages": WORDING,
        "check_fit2d_predict1d": WORDING,
        "check_n_features_in_after_fitting": WORDING,
        "check_estimators_unfitted": "NotFittedError is dalgo's own, since scikit-learn is no dependency",
    },
    "supervised": {
        "check_requires_y_none": WORDING,
        "check_supervised_y_2d": "a target of one column is taken without a warning",
    },
    "classes": {"check_classifiers_regression_target": "labels may be of any type, floats too"},
    **dict.fromkeys(["sgd_classifier", "sgd_regressor", "mlp_classifier", "mlp_regressor"], BATCHES),
    "multinomial_nb": {"check_decision_proba_consistency": "the check gives it negative counts"},
    "self_training": {
        "check_non_transformer_estimators_n_iter": "with every row labelled, it makes no round"
    },
    "kmeans": {"check_sample_weights_shape": FEW_ROWS, "check_sample_weights_not_overwritten": FEW_ROWS},
}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", CHECKED)
def test_its_own_checks(name):
    model = subject_named(name).new()
    target = model.with_params({}).traits.target
    groups = ["all", name, *(["supervised", target] if target else [])]
    results = check_estimator(model, on_fail=None, on_skip=None)
    failed = {each["check_name"]: each["exception"] for each in results if each["status"] == "failed"}
    assert failed.keys() == {check for group in groups for check in EXPECTED.get(group, ())}, failed


def test_pipelines_searches_and_cross_validation_give_what_they_do_with_its_own():
    X, y = blobs(300, 3, 3, apart=1)

    def scores(model, grid):
        steps = make_pipeline(StandardScaler(), model)
        grid = {f"{steps.steps[-1][0]}__{name}": values for name, values in grid.items()}
        return [
            *cross_val_score(steps, X, y),
            *GridSearchCV(steps, grid).fit(X, y).cv_results_["mean_test_score"],
        ]

    strengths = {"alpha": [1, 1000]}
    for name, grid in [("Ridge", strengths), ("LogisticRegression", {"C": [1, 1e-3]})]:
        np.testing.assert_allclose(
            scores(getattr(dalgo, name)(), grid), scores(getattr(linear_model, name)(), strengths)
        )
    nested = GridSearchCV(
        dalgo.SelfTraining(dalgo.LogisticRegression()), {"estimator__C": [1e-9, 1]}, scoring="roc_auc_ovr"
    )
    assert nested.fit(X, y).best_params_ == {"estimator__C": 1}
