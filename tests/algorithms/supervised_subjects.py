from tests.subjects import Subject, make_frame


def counts(rows):
    frame = make_frame(rows)
    return frame.assign(**{name: (frame[name].abs() / frame[name].std() * 3).round() for name in "abc"})


REPEATS = "weights_equal_repeated_rows"
INDICATORS = "text_features_equal_indicator_columns"
SHIFT = "shift_and_units_do_not_change_the_predictions"
DRAWN = {
    REPEATS: "batches are drawn by position",
    INDICATORS: "indicators are not centred, so the steps differ",
}
STEPPED = {"tol": 0.05, "n_iter_no_change": 2, "batch_size": 32}
LISTED = {REPEATS: "each repeat is a support vector of its own"}

SUBJECTS = {
    "bernoulli_nb": Subject(exempt={SHIFT: "its threshold is in the features' units"}),
    "multinomial_nb": Subject(frame=counts, exempt={SHIFT: "counts have an origin"}),
    "categorical_nb": Subject(
        frame=lambda rows: counts(rows).assign(**{name: counts(rows)[name] % 3 for name in "abc"}),
        exempt={
            INDICATORS: "an indicator would be a feature of two categories",
            "gaps_are_dropped_or_imputed": "a mean is no category",
        },
    ),
    "lasso": Subject({"alpha": 0.05}),
    "linear_svc": Subject(exempt=LISTED, tolerance=1e-5),
    "svc": Subject({"tol": 1e-8}, exempt=LISTED, tolerance=1e-4),
    "sgd_classifier": Subject({"loss": "log_loss"} | STEPPED, exempt=DRAWN, tolerance=1e-3),
    "sgd_regressor": Subject(STEPPED, exempt=DRAWN, tolerance=1e-3),
    "mlp_classifier": Subject(
        {"hidden_layer_sizes": [6, 5], "learning_rate_init": 0.02} | STEPPED, exempt=DRAWN, tolerance=1e-3
    ),
    "mlp_regressor": Subject(
        {"hidden_layer_sizes": [6], "learning_rate_init": 0.02} | STEPPED, exempt=DRAWN, tolerance=1e-3
    ),
    "best_of": Subject(
        {"candidates": ["gaussian_nb", "bernoulli_nb"], "metric": "log_loss"},
        exempt={
            REPEATS: "folds are dealt by position",
            SHIFT: "a candidate has a threshold",
            "gaps_are_dropped_or_imputed": "each fold has means of its own",
        },
    ),
    "naive_bayes": Subject(exempt={INDICATORS: "an indicator would be a feature of two categories"}),
    "self_training": Subject(exempt={REPEATS: "it counts rows"}),
}
