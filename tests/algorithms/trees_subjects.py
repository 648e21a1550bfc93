"""Small trees and ensembles for the contract tests."""

from tests.subjects import Subject


def nested(algorithm, **params):
    return {"algorithm": algorithm, "params": params}


NATIVE = {"text_features_equal_indicator_columns": "trees split on sets of categories, and name the feature"}
DRAWN = NATIVE | {"weights_equal_repeated_rows": "each copy of a row would be drawn or dealt by itself"}

BOOSTED = {"n_estimators": 4, "max_leaf_nodes": 5, "min_samples_leaf": 1}
BAGGED = {"n_estimators": 4, "oob_score": True}
CLASSIFIERS = [nested("decision_tree_classifier", max_depth=3), "logistic_regression"]
REGRESSIONS = [nested("decision_tree_regressor", max_depth=3), "linear_regression"]

SUBJECTS = {
    "id3": Subject({"max_depth": 4}, exempt=NATIVE),
    "decision_tree_classifier": Subject({}, exempt=NATIVE),
    "decision_tree_regressor": Subject({"max_depth": 4}, exempt=NATIVE),
    "random_forest_classifier": Subject(BAGGED, exempt=DRAWN),
    "random_forest_regressor": Subject(BAGGED | {"max_depth": 5}, exempt=DRAWN),
    "gradient_boosting_classifier": Subject(BOOSTED, exempt=NATIVE),
    "gradient_boosting_regressor": Subject(BOOSTED, exempt=NATIVE),
    "ada_boost_classifier": Subject({"n_estimators": 5}, exempt=NATIVE),
    "bagging_classifier": Subject(BAGGED, exempt=DRAWN),
    "bagging_regressor": Subject(
        BAGGED | {"estimator": "linear_regression", "n_estimators": 2},
        exempt={"weights_equal_repeated_rows": DRAWN["weights_equal_repeated_rows"]},
    ),
    "voting_classifier": Subject({"estimators": CLASSIFIERS, "voting": "soft"}, exempt=NATIVE),
    "voting_regressor": Subject({"estimators": REGRESSIONS, "weights": [1, 2]}, exempt=NATIVE),
    "stacking_classifier": Subject({"estimators": CLASSIFIERS[:1], "cv": 2}, exempt=DRAWN),
    "stacking_regressor": Subject({"estimators": REGRESSIONS, "cv": 2}, exempt=DRAWN),
}
