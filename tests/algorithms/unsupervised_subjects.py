from tests.subjects import Subject

_LEAVES = {"weights_equal_repeated_rows": "each copy of a row is a leaf; test_hierarchies compares the trees"}

SUBJECTS = {
    "kcenter": Subject({"n_clusters": 5}),
    "kmedian": Subject({"n_clusters": 4}),
    "gaussian_mixture": Subject({"n_components": 3}),
    "agglomerative_clustering": Subject({"n_clusters": 4}, exempt=_LEAVES),
    "divisive_clustering": Subject({"n_clusters": 4}, exempt=_LEAVES),
    "self_organizing_map": Subject({"n_rows": 3, "n_columns": 4, "epochs": 5}),
    "pca": Subject({"n_components": 3}, step="transform"),
    "locally_linear_embedding": Subject({"n_neighbors": 30}, step="transform"),
    "chain": Subject({"steps": [{"algorithm": "pca", "params": {"n_components": 3}}, "logistic_regression"]}),
}
