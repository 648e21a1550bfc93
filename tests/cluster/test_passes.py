"""How a pass is laid out on a cluster, which must never show in its result."""

from contextlib import nullcontext
from functools import partial

import numpy as np
import pytest
from dask.task_spec import Task, TaskRef

import dalgo
from dalgo.engine.cluster import bundles
from dalgo.engine.exchange import BUCKETS, Bucketed, Exchange
from dalgo.engine.observer import Observer
from dalgo.engine.partitions import Partitions
from dalgo.engine.schedulers import Pass
from dalgo.engine.task import tally

VALUES = np.random.default_rng(0).normal(size=(70, 1, 40)) * np.logspace(-9, 9, 70)[:, None, None]


def numbers():
    return Partitions.from_readers(partial(list, blocks) for blocks in VALUES)


class Listener(Observer):
    def __init__(self):
        self.ended, self.rows = [], 0

    def watch_pass(self, label, tasks):
        return nullcontext(partial(self.ended.append, label))

    def tallied(self, event, rows):
        self.rows += rows


@pytest.mark.parametrize("room", [2**20, 100])
def test_bundles_add_in_the_order_of_threads_unless_summaries_are_large(room, encrypted, monkeypatch):
    def counted(block):
        tally("seen", len(block))
        return block

    monkeypatch.setattr(bundles, "_GATHERED_BYTES", room)
    listener, sizes, expected = Listener(), [], numbers().total()
    with encrypted.session(observer=listener) as session, numbers().cache() as cached:
        submit = session.client.get
        session.client.get = lambda graph, *more, **options: (
            sizes.append(len(graph)) or submit(graph, *more, **options)
        )
        for _ in range(2):
            np.testing.assert_array_equal(cached.reduce(counted, label="sum"), expected)
    assert (listener.ended.count("sum"), listener.rows) == (140, 2 * VALUES.size)
    assert [size < 10 for size in sizes] == ([True, True] if room > 100 else [True, False, False])


def test_a_large_argument_is_sent_once(encrypted):
    """Dask warns of a graph over 10 MB."""
    with encrypted.session(), numbers()[:24].cache() as cached:
        assert cached.reduce(lambda block, model: len(model), np.ones(500_000)) == 24 * 500_000


def test_an_error_in_a_bundle_is_the_tasks_own(encrypted):
    def refuse(block):
        raise dalgo.DataError("no good")

    with (
        encrypted.session(),
        numbers()[:4].cache() as cached,
        pytest.raises(dalgo.DataError, match="no good"),
    ):
        cached.reduce(refuse)


@pytest.mark.parametrize(
    ("held", "threads", "expected"),
    [
        ("a b a b a b", {"a": 1, "b": 1}, [[0, 2, 4], [1, 3, 5]]),
        ("a a a a b b", {"a": 2, "b": 1}, [[0, 2], [1, 3], [4, 5]]),
        ("ab ab ab ab ab ab", {"a": 1, "b": 1}, [[0, 2, 4], [1, 3, 5]]),
        ("a a a a a a", {"a": 1}, [[0, 2, 4], [1, 3, 5]]),
        ("a b a b a b", {"a": 1, "b": 1, "newcomer": 1}, []),
        ("a b a b a c", {"a": 1, "b": 1}, []),
    ],
)
def test_bundles_follow_the_data_and_leave_no_thread_idle(held, threads, expected):
    graph = {leaf: Task(leaf, len, TaskRef(f"kept{leaf}")) for leaf in range(6)}
    holders = {f"kept{leaf}": list(workers) for leaf, workers in enumerate(held.split())}
    assert bundles.by_holder(Pass(graph, None, (), range(6), None, 0), holders, threads, 4) == expected


def test_an_exchange_takes_a_task_for_many_writers(encrypted):
    def by_sign(block):
        starts = np.append(0, np.full(BUCKETS, len(block)))
        starts[1] = (block < 0).sum()
        return Bucketed(block[np.argsort(block >= 0, kind="stable")], starts)

    with encrypted.session():
        read = Exchange(numbers().map(by_sign), np.concatenate, "send").read([range(1), range(1, 2)])
        found = np.concatenate(read.collect())
    assert len(read.graph) == 2 * 5
    np.testing.assert_array_equal(found, np.append(VALUES[VALUES < 0], VALUES[VALUES >= 0]))
