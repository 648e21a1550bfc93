"""Trees and ensembles: from Parquet on disk to a fitted model, and from a model to predictions.

Quality is measured on rows that no contender saw.
"""

import json
import tempfile
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from pathlib import Path

import numpy as np
import pyarrow.compute as pc
import pyarrow.parquet as pq

from benchmarks.datasets import Points, generated
from benchmarks.harness import Workload
from benchmarks.models import ALL_BUT_Y, DENSE, LARGE, NARROW, SMALL, WIDE, load_points
from benchmarks.sessions import dask_cluster, run_command, spark_session

FLIGHTS = Path(__file__).parents[1] / "pipelines/data/flights"


def _test_folder(path):
    return path.with_name(path.name + "-test")


@dataclass(frozen=True)
class WithTest:
    """The points, and beside them one more file from the same source."""

    points: Points

    def __call__(self, folder, scale):
        path = self.points(folder, scale)
        rows = pq.read_metadata(next(path.glob("*.parquet"))).num_rows
        more = replace(self.points, files=self.points.files + 1)._files(rows)
        generated(_test_folder(path), islice(more, self.points.files, None))
        return path


def flights(folder, scale):
    """Arrival delays, from three text and five numeric features. Every fifth flight is for the test."""
    rows = pq.read_table(FLIGHTS).filter(pc.field("arr_delay").is_valid())
    features = ["month", "day", "hour", "distance", "dep_delay", "carrier", "origin", "dest"]
    rows = rows.select([*features, "arr_delay"]).rename_columns([*features, "y"])
    rows = rows[: max(int(len(rows) * scale), 1000)]
    is_test, path = np.arange(len(rows)) % 5 == 0, folder / f"flights-{len(rows)}"
    generated(_test_folder(path), [rows.filter(is_test)])
    return generated(path, [rows.filter(~is_test)])


def _load_any(path):
    """An array; or where there is text, a frame with categories."""
    import polars as pl

    if pl.String not in pl.read_parquet_schema(next(path.glob("*.parquet"))).values():
        return load_points(path)
    frame = pl.read_parquet(path / "*.parquet").with_columns(pl.col(pl.String).cast(pl.Categorical))
    return frame.drop("y").to_pandas(), frame["y"].to_numpy()


def _predictions(model, path):
    if type(model).__module__.startswith("dalgo"):
        import dalgo

        rows = dalgo.read(path).predict(model).select("prediction")
        return rows.to_arrow()["prediction"].to_numpy()
    return model.predict(_load_any(path)[0])


def _targets(path):
    return pq.read_table(path, columns=["y"])["y"].to_numpy()


def _test_predictions(path, answer):
    return answer if isinstance(answer, np.ndarray) else _predictions(answer, _test_folder(path))


def accuracy(path, answer):
    return round(float(np.mean(_test_predictions(path, answer) == _targets(_test_folder(path)))), 4)


def r_squared(path, answer):
    targets = _targets(_test_folder(path))
    return round(1 - float(np.mean(np.square(_test_predictions(path, answer) - targets)) / targets.var()), 4)


def accuracy_on_all(path, predictions):
    return round(float(np.mean(predictions == _targets(path))), 4)


def ours(name, **params):
    import dalgo

    return getattr(dalgo, name)(**params)


def sklearn(name, **params):
    from sklearn import ensemble, tree

    return getattr(ensemble if hasattr(ensemble, name) else tree, name)(**params)


def lightgbm(name, **params):
    import lightgbm

    return getattr(lightgbm, name)(verbose=-1, n_jobs=2, **params)


def _fitted(model, path):
    """The model and its passes."""
    if not type(model).__module__.startswith("dalgo"):
        return model.fit(*_load_any(path)), None
    import dalgo

    return model.fit(dalgo.read(path), "y"), model.report_.passes


@contextmanager
def fitting(make, path, where=nullcontext):
    model = make()
    with where():
        yield partial(_fitted, model, path)


@contextmanager
def predicting(make, path):
    model, _ = _fitted(make(), _test_folder(path))
    yield lambda: (_predictions(model, path), None)


@contextmanager
def by_command(make, path):
    import dalgo

    model = make()
    keys = {"algorithm": model.algorithm(), "params": model.get_params(deep=False), "features": ALL_BUT_Y}
    del keys["params"]["random_state"]
    pipeline = {"sources": {"rows": str(path)}, "models": {"m": keys | {"from": "rows", "target": "y"}}}
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "pipeline.yaml")
        file.write_text(json.dumps(pipeline | {"outputs": {"m": "m.dalgo"}}))

        def job():
            printed, peak = run_command("run", file, "--force", "--json", "--memory-limit", "1GB")
            return dalgo.load(file.with_name("m.dalgo")), json.loads(printed)["nodes"]["m"]["passes"], peak

        yield job


@contextmanager
def spark_tree(path):
    """Its model cannot leave its process, so it predicts the test rows within the time."""
    from pyspark.ml.classification import DecisionTreeClassifier
    from pyspark.ml.feature import VectorAssembler

    def assembled(folder):
        frame = spark.read.parquet(str(folder))
        return VectorAssembler(inputCols=frame.drop("y").columns, outputCol="features").transform(frame)

    def job():
        model = DecisionTreeClassifier(labelCol="y", maxDepth=10, maxBins=255).fit(assembled(path))
        found = model.transform(assembled(_test_folder(path))).select("prediction").toArrow()
        return found["prediction"].to_numpy(), None

    with spark_session() as spark:
        yield job


def _models(name, rival, rival_name, extra=(), **params):
    """Ours and the rival's, with the same parameters but for the rival's `extra`."""
    title = "LightGBM" if rival is lightgbm else "scikit-learn"
    return {
        "dalgo": partial(ours, name, **params),
        title: partial(rival, rival_name, **params, **dict(extra)),
    }


def _work(title, data, models, how=fitting, quality=(accuracy, "test accuracy"), **options):
    contenders = {name: partial(how, make) for name, make in models.items()}
    return Workload(
        title, WithTest(data) if isinstance(data, Points) else data, contenders, *quality, **options
    )


def _boosting(kind="Classifier", **params):
    return _models(f"GradientBoosting{kind}", lightgbm, f"LGBM{kind}", **params)


def _forest(**params):
    return _models("RandomForestClassifier", sklearn, "RandomForestClassifier", {"n_jobs": 2}, **params)


def _beyond(title, models):
    title = f"{title}; 16M x 32 (4.1 GB), `--memory-limit 1GB`"
    return _work(title, LARGE, {"dalgo": models["dalgo"]}, by_command, once=("dalgo",))


def _prediction(title, models):
    title = f"Predicting 4M x 32 with {title}"
    return _work(title, DENSE, models, predicting, (accuracy_on_all, "accuracy"))


ONE_TREE = {"n_estimators": 1, "num_leaves": 1024, "learning_rate": 1, "min_child_samples": 1}
TREE = _models("DecisionTreeClassifier", lightgbm, "LGBMClassifier", ONE_TREE, max_depth=10)
FOREST = _forest(n_estimators=10, max_depth=10)
STUMPS = _models("AdaBoostClassifier", sklearn, "AdaBoostClassifier", n_estimators=10)
WHOLE_TREE = _models("DecisionTreeClassifier", sklearn, "DecisionTreeClassifier")
MEDIUM, MODEST = Points(250_000, 32), Points(30_000, 16, files=1)

WORKLOADS = {
    "tree": _work("One tree, depth 10; 4M x 32", DENSE, TREE),
    "boosting": _work(
        "Boosting, 100 trees of 31 leaves; 4M x 32", DENSE, _boosting(), repeats=1, once=("LightGBM",)
    ),
    "forest": _work("Forest, 10 trees of depth 10; 250k x 32", MEDIUM, FOREST),
    "adaboost": _work("AdaBoost, 10 stumps; 250k x 32", MEDIUM, STUMPS, once=("scikit-learn",)),
    "tree-whole": _work("One tree, no depth limit; 30k x 16", MODEST, WHOLE_TREE),
    "forest-defaults": _work("Forest, defaults; 30k x 16", MODEST, _forest()),
    "boosting-small": _work("Boosting; 2,000 x 8", SMALL, _boosting(), repeats=11),
    "boosting-flights": _work(
        "Boosting of flight delays, with text; 262k x 8",
        flights,
        _boosting("Regressor"),
        quality=(r_squared, "test R²"),
    ),
    "boosting-narrow": _work("Boosting, 10 trees; 10M x 4", NARROW, _boosting(n_estimators=10)),
    "boosting-wide": _work(
        "Boosting, 10 trees; 200k x 500 float32", WIDE, _boosting(n_estimators=10), once=("LightGBM",)
    ),
    "boosting-10": _work(
        "Boosting, 10 classes, 10 rounds; 250k x 32",
        Points(250_000, 32, classes=10),
        _boosting(n_estimators=10),
    ),
    "predict-tree": _prediction("a tree of depth 10", TREE),
    "predict-forest": _prediction("10 trees of depth 10", FOREST),
    "predict-boosting": replace(_prediction("100 boosted trees", _boosting()), once=("LightGBM",)),
    "tree-cluster": Workload(
        "One tree, depth 10; 4M x 32; 2 workers",
        WithTest(DENSE),
        {"dalgo": partial(fitting, TREE["dalgo"], where=dask_cluster), "Spark": spark_tree},
        accuracy,
        "test accuracy",
        once=("Spark",),
    ),
    "tree-beyond-memory": _beyond("One tree, depth 10", TREE),
    "forest-beyond-memory": _beyond("Forest, 10 trees of depth 10", FOREST),
    "boosting-beyond-memory": _beyond("Boosting, 10 trees", _boosting(n_estimators=10)),
}
