"""How work scales from one worker to two, and what the scheduler costs. Each worker has one thread."""

import time
import zlib
from contextlib import contextmanager
from dataclasses import replace
from functools import partial

import numpy as np

from benchmarks import models, patterns, supervised, trees
from benchmarks.harness import Workload


@contextmanager
def on_workers(count, contender, path):
    """`--workers 1` would give its worker a thread for each core."""
    from distributed import LocalCluster

    import dalgo

    with (
        LocalCluster(
            n_workers=count,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address=None,
            scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
            silence_logs="CRITICAL",
        ) as cluster,
        dalgo.session(scheduler=cluster.scheduler_address),
        contender(path) as job,
    ):
        yield job


@contextmanager
def on_one_thread(contender, path):
    """Beside two threads, it shows what the second core can give with no scheduler at all."""
    import dask

    with dask.config.set(num_workers=1), contender(path) as job:
        yield job


def checksum(_, answer):
    """Of the centres or coefficients, to show that they have the same bits wherever they were fitted."""
    parts = (answer.coef_, answer.intercept_) if hasattr(answer, "coef_") else answer
    return zlib.crc32(b"".join(np.asarray(part).tobytes() for part in parts)) % 10**8


BITS = {"quality": checksum, "quality_name": "checksum of the model"}


def scaling(title, workload, **changes):
    """Another section's work, on the same data."""
    local = workload.contenders["dalgo"]
    contenders = {
        "dalgo": partial(on_workers, 2, local),
        "on 1 worker": partial(on_workers, 1, local),
        "on 2 threads": local,
        "on 1 thread": partial(on_one_thread, local),
    }
    return replace(workload, title=f"{title}; 2 workers", contenders=contenders, repeats=3, **changes)


def one_row():
    return [np.ones(1)]


@contextmanager
def empty_pass(tasks, is_cached=False):
    """Gives the milliseconds of processor time that the driver and its scheduler spend on a partition."""
    from dalgo.engine.partitions import Partitions

    blocks = Partitions.from_readers([one_row] * tasks)
    blocks = blocks.hold() if is_cached else blocks

    def job():
        started = time.process_time()
        assert blocks.reduce(len) == tasks
        return 1000 * (time.process_time() - started) / tasks, 1

    yield job


def overhead(title, tasks, repeats, **options):
    return Workload(
        f"{title}; 2 workers",
        lambda _, scale: max(int(tasks * scale), 16),
        {"dalgo": partial(on_workers, 2, partial(empty_pass, **options))},
        lambda _, milliseconds: round(milliseconds, 3),
        "scheduler's and driver's ms a partition",
        repeats,
    )


WORKLOADS = {
    "scaling-kmeans": scaling("k-means, k=64, 20 iterations; 4M x 32", models.WORKLOADS["kmeans-20"], **BITS),
    "scaling-logistic": scaling("Logistic regression; 4M x 32", models.WORKLOADS["logistic"], **BITS),
    "scaling-sgd": scaling("SGD, 5 epochs; 4M x 32", supervised.WORKLOADS["sgd"], **BITS),
    "scaling-itemsets": scaling("Itemsets; T10I4D100K ten times over", patterns.WORKLOADS["itemsets"]),
    "scaling-experts": scaling("Multiplicative weights; 2M rounds x 32", patterns.WORKLOADS["experts"]),
    "scaling-boosting": scaling("Boosting, 10 trees; 10M x 4", trees.WORKLOADS["boosting-narrow"]),
    "pass-16": overhead("An empty pass over 16 partitions", 16, 51),
    "pass-16-cached": overhead("An empty pass over 16 cached partitions", 16, 51, is_cached=True),
    "pass-10000": overhead("An empty pass over 10,000 partitions of a block", 10_000, 1),
    "pass-10000-cached": overhead("An empty pass over 10,000 cached partitions", 10_000, 3, is_cached=True),
}
