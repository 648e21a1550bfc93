import os
import pickle
import threading
import time
from functools import partial

import numpy as np
import pytest
from distributed import Client, get_worker

import dalgo
from dalgo.engine import memory, sizing, store
from dalgo.engine.observer import Observer
from dalgo.engine.partitions import Partitions
from dalgo.engine.task import tally


def numbers(partitions=20, blocks=3, rows=50):
    def reader(index):
        generator = np.random.default_rng(index)
        return [generator.normal(size=rows) * 10.0 ** generator.integers(-8, 8) for _ in range(blocks)]

    return Partitions.from_readers(partial(reader, index) for index in range(partitions))


def test_blocks_keep_their_order_and_their_row_numbers():
    data = Partitions.from_readers(partial(np.array_split, np.arange(i * 7, i * 7 + 7), 3) for i in range(70))
    assert np.concatenate(data.map(np.multiply, 2).collect()).tolist() == list(range(0, 980, 2))
    assert all(first == block[0] for first, block in data.numbered().collect())


def test_a_sum_has_the_same_bits_on_one_thread_on_many_and_on_a_cluster(on_cluster):
    import dask

    expected = numbers().reduce(np.sum)
    assert expected == pytest.approx(np.sum(numbers().collect()))
    for threads in (1, 7):
        with dask.config.set(num_workers=threads):
            assert numbers().reduce(np.sum) == expected
    with on_cluster():
        assert numbers().reduce(np.sum) == expected


def test_an_active_client_is_used(cluster):
    with Client(cluster):
        assert set(numbers().map(lambda _: get_worker().address).collect()) <= set(cluster.scheduler.workers)
    assert set(numbers().map(lambda _: os.getpid()).collect()) == {os.getpid()}


def test_a_cache_reads_once_and_ends_with_its_block():
    reads = []
    with numbers().map(lambda block: reads.append(1) or block).cache() as cached:
        assert cached.reduce(len) == cached.reduce(len) == 3000
    assert len(reads) == 60
    with pytest.raises(RuntimeError, match="after their cache had ended"):
        cached.reduce(len)


def test_blocks_past_the_budget_go_to_disk_and_come_back_the_same(monkeypatch, tmp_path):
    import dask

    monkeypatch.setattr(store, "resident_bytes", lambda: float("inf"))
    data = Partitions.from_readers([lambda: [np.arange(9.0), np.empty(0), np.ones((3, 5000))]] * 3)
    with dask.config.set({"temporary-directory": str(tmp_path)}), data.cache() as cached:
        blocks = cached.collect()
        assert not any(tmp_path.iterdir()), "the spill file has no name to leave behind"
    assert not blocks[0].flags.writeable, "it is mapped from the file"
    for found, expected in zip(blocks, data.collect(), strict=True):
        np.testing.assert_array_equal(found, expected)


def test_one_large_partition_is_shared_out_once_cached():
    with Partitions.from_readers([lambda: [np.zeros(2**18)] * 16]).cache() as cached:
        assert len(cached) > 4
        assert sum(cached.lengths) == cached.reduce(len) == 2**22


@pytest.mark.parametrize("largest", [0, 10**9])
def test_a_stored_partition_can_move_between_processes(monkeypatch, largest):
    monkeypatch.setattr(store, "_LARGEST_SENT", largest)
    reread = partial(map, np.ones, [2000, 3000, 4000, 5000])
    sent = pickle.dumps(store.Stored("name", reread).fill(reread()))
    assert (len(sent) < 1000) == (largest == 0), "a large one travels as its recipe"
    assert [block.sum() for block in pickle.loads(sent).blocks(1, 3)] == [3000, 4000]  # noqa: S301


def test_cached_blocks_survive_a_lost_worker():
    with dalgo.session(workers=2) as session, numbers().cache() as cached:
        expected = cached.reduce(np.sum)
        os.kill(cached.map(lambda _: os.getpid()).collect()[0], 9)
        assert cached.reduce(np.sum) == expected
        assert all("127.0.0.1" in address for address in session.client.scheduler_info()["workers"])


def test_an_error_stops_the_other_tasks():
    import dask

    running = threading.Event()
    stopped = threading.Event()

    def endless():
        try:
            while True:
                running.set()
                yield time.sleep(0.001)
        finally:
            stopped.set()

    def failing():
        running.wait(30)
        raise dalgo.DataError("bad block")

    with dask.config.set(num_workers=2), pytest.raises(dalgo.DataError, match="bad block"):
        Partitions.from_readers([endless, failing]).reduce(lambda _: 1)
    assert stopped.wait(30)


def test_progress_and_tallies_reach_the_observer_from_threads_and_workers(on_cluster):
    from contextlib import nullcontext

    class Listening(Observer):
        def watch_pass(self, label, tasks):
            return nullcontext(lambda: heard.append(label))

        def tallied(self, event, rows):
            heard.append((event, rows))

    for where in (nullcontext, on_cluster):
        heard = []
        with where(), dalgo.session(observer=Listening()):
            numbers().reduce(lambda block: tally("odd", 2), label="look")
        assert heard == ["look"] * 20 + [("odd", 120)]


@pytest.mark.parametrize(("text", "size"), [("2GB", 2 * 10**9), ("1.5 GiB", 3 * 2**29), ("600m", 6 * 10**8)])
def test_memory_limits_are_read(text, size):
    assert memory.parse_limit(text) == size


@pytest.mark.parametrize("text", ["lots", "2", "10MB", "-1GB"])
def test_impossible_memory_limits_are_refused(text):
    with pytest.raises(dalgo.UsageError, match="expected a memory limit"):
        memory.parse_limit(text)


def test_a_containers_limit_is_found_in_either_version_of_control_groups(tmp_path):
    for name, text in {
        "proc/self/cgroup": "0::/pod/app\n4:memory:/old\n3:cpu:/other\n",
        "sys/fs/cgroup/pod/app/memory.max": "max\n",
        "sys/fs/cgroup/pod/memory.max": "1000\n",
        "sys/fs/cgroup/memory/memory.limit_in_bytes": "2000\n",
    }.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert memory.control_group_limits(tmp_path) == [1000, 2000]


def test_runs_cover_every_piece_once():
    assert sizing.runs([], 10) == [range(0)]
    assert sizing.runs([4, 4, 4, 50, 1, 0, 1], 10) == [range(3), range(3, 4), range(4, 7)]
