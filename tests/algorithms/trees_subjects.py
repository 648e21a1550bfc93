"""Small trees and ensembles for the contract tests."""

import numpy as np

from tests.subjects import Subject, make_frame


def frame(rows):
    """With a colour that says nothing, so that no single split settles the label."""
    return make_frame(rows).assign(colour=np.random.default_rng(7).choice(["red", "green", "blue"], rows))


def nested(algorithm, **params):
    return {"algorithm": algorithm, "params": params}


NATIVE = {"text_features_equal_indicator_columns": "trees split on sets of categories, and name the feature"}
DRAWN = NATIVE | {"weights_equal_repeated_rows": "each copy of a row would be drawn or dealt by itself"}

BOOSTED = {"n_estimators": 4, "max_leaf_nodes": 5, "min_samples_leaf": 1}
BAGGED = {"n_estimators": 4, "oob_score": True}
CLASSIFIERS = [nested("decision_tree_classifier", max_depth=3), "logistic_regression"]
REGRESSIONS = [nested("decision_tree_regressor", max_depth=3), "linear_regression"]

SUBJECTS = {
    "id3": Subject({"max_depth": 4}, frame, exempt=NATIVE),
    "decision_tree_classifier": Subject({}, frame, exempt=NATIVE),
    "decision_tree_regressor": Subject({"max_depth": 4}, frame, exempt=NATIVE),
    "random_forest_classifier": Subject(BAGGED, frame, exempt=DRAWN),
    "random_forest_regressor": Subject(BAGGED | {"max_depth": 5}, frame, exempt=DRAWN),
    "gradient_boosting_classifier": Subject(BOOSTED, frame, exempt=NATIVE),
    "gradient_boosting_regressor": Subject(BOOSTED, frame, exempt=NATIVE),
    "ada_boost_classifier": Subject({"n_estimators": 5}, frame, exempt=NATIVE),
    "bagging_classifier": Subject(BAGGED, frame, exempt=DRAWN),
    "bagging_regressor": Subject(
        BAGGED | {"estimator": "linear_regression", "n_estimators": 2},
        frame,
        exempt={"weights_equal_repeated_rows": DRAWN["weights_equal_repeated_rows"]},
    ),
    "voting_classifier": Subject({"estimators": CLASSIFIERS, "voting": "soft"}, frame, exempt=NATIVE),
    "voting_regressor": Subject({"estimators": REGRESSIONS, "weights": [1, 2]}, frame, exempt=NATIVE),
    "stacking_classifier": Subject({"estimators": CLASSIFIERS[:1], "cv": 2}, frame, exempt=DRAWN),
    "stacking_regressor": Subject({"estimators": REGRESSIONS, "cv": 2}, frame, exempt=DRAWN),
}
