"""Itemsets, experts and Bayesian networks.

The FIMI itemset files and the alarm network are not shipped: they are read from the folder DALGO_TEST_DATA.
At the tiny scale, generated data stands in for them.
"""

import gc
import math
import os
from contextlib import contextmanager, nullcontext
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.datasets import generated
from benchmarks.harness import Workload
from benchmarks.sessions import dask_cluster, spark_session


def _known(name):
    path = Path(os.environ.get("DALGO_TEST_DATA", ""), name)
    if not path.is_file():
        raise SystemExit(f"this work needs {name} in the folder DALGO_TEST_DATA")
    return path


def _frame(path):
    import polars as pl

    return pl.read_parquet(path / "*.parquet")


def _rows(path):
    return sum(pq.read_metadata(file).num_rows for file in path.glob("*.parquet"))


def _with(contenders, **settings):
    return {name: partial(contender, **settings) for name, contender in contenders.items()}


# Itemsets


def shop(rows, seed):
    """Baskets that each join a few of 3,000 bundles, and some loose items of very unequal popularity."""
    fixed, generator = np.random.default_rng(0), np.random.default_rng([1, seed])
    bundles = (5000 * fixed.random((3000, 4)) ** 2).astype(np.int32)
    chosen = bundles[(3000 * generator.random((rows, 3)) ** 2).astype(int)].reshape(rows, -1)
    items = np.hstack([chosen, (5000 * generator.random((rows, 6)) ** 4).astype(np.int32)])
    kept = generator.random(items.shape) < 0.7
    starts = np.append(0, np.cumsum(kept.sum(axis=1))).astype(np.int32)
    return {"items": pa.ListArray.from_arrays(starts, items[kept])}


def shop_baskets(folder, scale):
    rows = max(int(32_000 * scale), 500)
    return generated(folder / f"shop-{rows}", (shop(rows, seed) for seed in range(16)))


def fimi(name, copies, folder, scale):
    import dalgo

    if scale < 1:
        return shop_baskets(folder, scale)
    tables = (dalgo.read(_known(f"itemsets/{name}"), format="baskets").to_arrow() for _ in range(copies))
    return generated(folder / f"{name.partition('.')[0]}-{copies}", tables)


@contextmanager
def dalgo_itemsets(path, support, where=nullcontext):
    import dalgo

    def job():
        model = dalgo.Apriori(min_support=support).fit(dalgo.read(path))
        return len(model.table("itemsets").to_arrow()), model.report_.passes

    with where():
        yield job


@contextmanager
def pyfim_itemsets(path, support, method):
    import fim

    gc.disable()  # collections would take longer than the mining, as the lists are made
    count = math.ceil(round(support * _rows(path), 6))
    yield lambda: (len(getattr(fim, method)(_frame(path)["items"].to_list(), supp=-count)), None)


@contextmanager
def spark_itemsets(path, support):
    from pyspark.ml.fpm import FPGrowth

    with spark_session() as spark:
        yield lambda: (
            FPGrowth(minSupport=support).fit(spark.read.parquet(str(path))).freqItemsets.count(),
            None,
        )


MINERS = {
    "dalgo": dalgo_itemsets,
    "pyfim FP-growth": partial(pyfim_itemsets, method="fpgrowth"),
    "pyfim Eclat": partial(pyfim_itemsets, method="eclat"),
}


def _itemsets(title, data, support, repeats=3, contenders=MINERS):
    contenders = _with(contenders, support=support)
    return Workload(title, data, contenders, lambda _, count: count, "itemsets", repeats, ("Spark",))


# Experts


def losses(rounds, experts, folder, scale):
    def files(rows):
        generator = np.random.default_rng(0)
        skill = generator.uniform(0.9, 1.1, (experts, 1))
        for _ in range(count):
            yield {f"e{index}": line for index, line in enumerate(generator.random((experts, rows)) ** skill)}

    count = 16 if rounds * experts > 10**6 else 1
    rows = max(int(rounds * scale), 1000) // count
    return generated(folder / f"losses-{rows * count}-{experts}", files(rows))


@contextmanager
def dalgo_experts(path):
    import dalgo

    def job():
        report = dalgo.MultiplicativeWeights().fit(dalgo.read(path)).report_
        return report.metrics["loss"], report.passes

    yield job


@contextmanager
def numpy_experts(path):
    def job():
        found = _frame(path).to_numpy()
        epsilon = math.sqrt(math.log(found.shape[1]) / len(found))
        weights = np.cumsum(found, axis=0)
        weights -= found
        weights -= weights.min(axis=1, keepdims=True)
        weights *= math.log1p(-epsilon)
        np.exp(weights, out=weights)
        return float((np.einsum("ij,ij->i", weights, found) / weights.sum(axis=1)).sum()), None

    yield job


def _experts(title, rounds, experts, repeats=3):
    contenders = {"dalgo": dalgo_experts, "NumPy": numpy_experts}
    data = partial(losses, rounds, experts)
    return Workload(title, data, contenders, lambda _, loss: loss, "total loss", repeats)


@contextmanager
def dalgo_packing(path):
    import dalgo

    def job():
        model = dalgo.LinearProgram().fit(dalgo.read(path))
        return model.solution_, model.report_.passes

    yield job


@contextmanager
def highs_packing(path):
    from scipy.optimize import linprog

    def job():
        matrix = _frame(path).to_numpy()
        return linprog(-np.ones(matrix.shape[1]), matrix, np.ones(len(matrix))).x, None

    yield job


def packed(path, solution):
    """The objective, after scaling the solution to fit its tightest constraint."""
    return solution.sum() / (_frame(path).to_numpy() @ solution).max()


# Networks


def alarm(rows, folder, scale):
    import dalgo

    if scale < 1:
        walk = np.cumsum(np.random.default_rng(0).random((6, 1000)) < 0.2, axis=0) % 2
        return generated(
            folder / "walk", [{f"v{index}": line.astype(str) for index, line in enumerate(walk)}]
        )
    network = partial(dalgo.BayesianNetwork.from_bif, _known("bayesnets/alarm.bif"))
    return generated(folder / f"alarm-{rows}", (network().sample(rows).to_arrow() for _ in range(1)))


def bic(path, edges):
    frame, total = _frame(path), 0.0
    for child in frame.columns:
        parents = [parent for parent, each in edges if each == child]
        for names, sign in (([*parents, child], 1), (parents, -1)):
            counts = frame.group_by(names).len()["len"].to_numpy() if names else np.array([len(frame)])
            total += sign * (counts * np.log(counts.astype(float))).sum()
        free = (frame[child].n_unique() - 1) * math.prod(frame[parent].n_unique() for parent in parents)
        total -= free * math.log(len(frame)) / 2
    return float(total)


@contextmanager
def dalgo_network(path):
    import dalgo

    def job():
        model = dalgo.BayesianNetwork().fit(dalgo.read(path))
        return model.edges_, model.report_.passes

    yield job


@contextmanager
def pyagrum_network(path):
    import tempfile

    import pyagrum

    def job():
        _frame(path).write_csv(file)  # it reads only CSV, and does the same with a DataFrame
        learner = pyagrum.BNLearner(str(file))
        learner.useGreedyHillClimbing().useScoreBIC().useNoPrior().setNumberOfThreads(os.cpu_count())
        return [tuple(map(learner.nameFromId, arc)) for arc in learner.learnDAG().arcs()], None

    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "rows.csv")
        yield job


@contextmanager
def pgmpy_network(path):
    import polars as pl
    from pgmpy.causal_discovery import HillClimbSearch

    def job():
        search = HillClimbSearch("bic-d", return_type="dag", show_progress=False)
        return list(search.fit(_frame(path).cast(pl.Categorical).to_pandas()).causal_graph_.edges()), None

    yield job


def _network(title, rows, repeats=3, **more):
    contenders = {"dalgo": dalgo_network, "pyAgrum": pyagrum_network, **more}
    return Workload(title, partial(alarm, rows), contenders, bic, "BIC", repeats, ("pgmpy",))


T10 = partial(fimi, "T10I4D100K.dat.gz", 10)
RETAIL = partial(fimi, "retail.dat.gz", 1)
DISTRIBUTED = {"dalgo": partial(dalgo_itemsets, where=dask_cluster), "Spark": spark_itemsets}

WORKLOADS = {
    "itemsets": _itemsets("Itemsets, support 0.1%; T10I4D100K ten times over", T10, 0.001),
    "itemsets-cluster": _itemsets("The same; 2 workers", T10, 0.001, contenders=DISTRIBUTED),
    "itemsets-shop": _itemsets(
        "Itemsets, support 0.05%; 512k generated baskets of 5,000 items", shop_baskets, 5e-4
    ),
    "itemsets-retail": _itemsets("Itemsets, support 0.1%; retail", RETAIL, 0.001, 7),
    "itemsets-retail-low": _itemsets("Itemsets, support 0.01%; retail", RETAIL, 0.0001, 5),
    "itemsets-chess": _itemsets("Itemsets, support 60%; chess", partial(fimi, "chess.dat", 1), 0.6, 9),
    "itemsets-mushroom": _itemsets(
        "Itemsets, support 10%; mushroom", partial(fimi, "mushroom.dat", 1), 0.1, 9
    ),
    "experts": _experts("Multiplicative weights; 2M rounds x 32", 2_000_000, 32),
    "experts-narrow": _experts("Multiplicative weights; 10M rounds x 3", 10_000_000, 3),
    "experts-wide": _experts("Multiplicative weights; 40k rounds x 500", 40_000, 500),
    "experts-small": _experts("Multiplicative weights; 10k rounds x 8", 10_000, 8, 21),
    "packing": Workload(
        "Packing program, within 0.1%; 20k constraints x 40",
        partial(losses, 20_000, 40),
        {"dalgo": dalgo_packing, "SciPy HiGHS (exact)": highs_packing},
        packed,
        "objective",
    ),
    "network": _network("Network structure; 100k samples of alarm", 100_000, pgmpy=pgmpy_network),
    "network-small": _network("Network structure; 5,000 samples of alarm", 5_000, 11, pgmpy=pgmpy_network),
}
