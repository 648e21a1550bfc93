"""Processes are killed from inside the tasks, so each fault falls in the middle of its pass."""

import os
import signal
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import dask
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import dalgo
from dalgo.engine import sizing
from dalgo.engine.carried import Carried, in_few_tasks
from dalgo.engine.cluster.timeouts import Timeout
from dalgo.engine.partitions import Partitions
from tests.cluster.processes import Processes, wait_until
from tests.helpers import snapshot, write_files, write_text

BLOCKS = np.random.default_rng(0).normal(size=(12, 2, 50)) * 10.0 ** np.arange(-25, 25)  # order shows in sums
ROWS = pa.table({"id": np.arange(3000), "key": np.random.default_rng(0).permutation(3000) % 7})


@dataclass(frozen=True)
class Trap:
    """Passes its argument through. Once armed, its next call signals some processes, or else its own."""

    file: Path

    def arm(self, *processes, number=signal.SIGKILL):
        self.file.write_text(" ".join(map(str, [int(number), *(each.pid for each in processes)])))

    def __call__(self, value):
        with suppress(FileNotFoundError):
            number, *pids = map(int, self.file.rename(self.file.with_suffix(".sprung")).read_text().split())
            for pid in sorted(pids or [os.getpid()], key=lambda pid: pid == os.getpid()):
                os.kill(pid, number)
        return value

    def late(self, block):
        """By this block, its worker holds results that are lost with it."""
        return self(block) if block[0] == BLOCKS[9, 1, 0] else block

    @property
    def has_sprung(self):
        return self.file.with_suffix(".sprung").exists()


@pytest.fixture
def trap(tmp_path):
    return Trap(tmp_path / "trap")


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    with Processes(tmp_path_factory.mktemp("faults")) as processes:
        yield processes


@pytest.fixture
def pair(shared):
    """The shared cluster, with its dead workers replaced."""
    shared.keep_workers(2)
    return shared


def numbers():
    return Partitions.from_readers(partial(list, partition) for partition in BLOCKS)


def reducing(trap, arm):
    arm()
    return numbers().map(trap.late).total()


def filling_a_cache(trap, arm):
    arm()
    with numbers().map(trap.late).cache() as cached:
        return cached.total()


def reading_a_cache(trap, arm):
    with numbers().cache() as cached:
        arm()
        return cached.map(trap.late).total(), cached.total()


def scanning(trap, arm):
    arm()
    return numbers().scan(trap.late, np.zeros(50))[0].map(np.array).collect()


def scanning_in_one_pass(trap, arm):
    arm()
    return numbers().reduce_scanned(np.abs, np.zeros(50), lambda pair: pair[0] * trap.late(pair[1]))


def folding(trap, arm):
    arm()
    return numbers().fold(lambda state, block: state / 2 + trap.late(block), np.zeros(50))


def carrying_state(trap, arm):
    def step(block, state):
        after = trap.late(block) + (0 if state is None else state[0] / 2)
        return (after,), after

    with numbers().cache() as cached, in_few_tasks(cached) as few:
        carried = Carried(few)
        sums = [carried.advance(step) for _ in range(3)]
        arm()
        return sums + [carried.advance(step) for _ in range(2)]


@pytest.mark.parametrize(
    "work",
    [reducing, filling_a_cache, reading_a_cache, scanning, scanning_in_one_pass, folding, carrying_state],
)
def test_a_killed_worker_changes_no_bit(work, pair, trap):
    expected = work(trap, lambda: None)
    with pair.session():
        np.testing.assert_array_equal(work(trap, trap.arm), expected)
    assert trap.has_sprung


def trapped(batch, file):
    return Trap(Path(file))(batch) if 2500 in batch["id"].to_pylist() else batch


@pytest.fixture
def rows(tmp_path, small_blocks, monkeypatch):
    monkeypatch.setattr(sizing, "whole_share", lambda total: total / 6)
    return dalgo.read(write_files(tmp_path / "in", ROWS, range(300, 3000, 300)))


@pytest.mark.parametrize("side", ["sending", "receiving"])
def test_a_worker_killed_in_an_exchange(side, pair, trap, rows):
    def passing(table, place):
        return (
            table.python(trapped, batches="arrow", params={"file": str(trap.file)})
            if place == side
            else table
        )

    trap.arm()
    with pair.session():
        found = passing(passing(rows, "sending").sort("key"), "receiving").to_arrow()
    assert trap.has_sprung and found.equals(ROWS.sort_by("key"))


@pytest.mark.parametrize("name", ["folder/", "file.csv"])
def test_a_worker_killed_in_a_write(name, pair, trap, rows, tmp_path):
    table = rows.python(trapped, batches="arrow", params={"file": str(trap.file)})
    table.write(f"{tmp_path}/expected/{name}")
    trap.arm()
    with pair.session():
        table.write(f"{tmp_path}/found/{name}")
    assert trap.has_sprung and snapshot(tmp_path / "found") == snapshot(tmp_path / "expected")


def test_a_worker_that_joins_takes_a_share(pair, tmp_path):
    def held_for_the_newcomer(block):
        if os.getpid() not in founders:
            (tmp_path / "joined").touch()
        wait_until((tmp_path / "joined").exists)
        return block

    founders = [worker.pid for worker in pair.workers]
    pair.start_worker(partial(wait_until, (tmp_path / "begun").exists))
    with pair.session():
        begun = numbers().map(lambda block: (tmp_path / "begun").touch() or block)
        found = begun.map(held_for_the_newcomer).total()
    np.testing.assert_array_equal(found, numbers().total())


@pytest.fixture
def pipeline(tmp_path, trap, rows):
    """Published once. The trap lies in its second output, so the first is staged by then."""
    file = write_text(
        tmp_path / "p.yaml",
        f"""
        params: {{least: 0}}
        sources: {{rows: in/}}
        tables:
          first: {{from: rows, steps: [filter: id >= $least]}}
          second:
            from: first
            steps:
              - python: {{function: "{__name__}:trapped", batches: arrow, params: {{file: "{trap.file}"}}}}
        outputs: {{first: out/first.parquet, second: out/second/}}
        """,
    )
    dalgo.run(file)
    return file


def run_anew(file, address):
    dalgo.run(file, {"least": 100}, scheduler=address)


@pytest.mark.parametrize(
    ("victim", "number", "limit", "message"),
    [
        ("workers", signal.SIGKILL, "workers", "has lost all its workers"),
        ("scheduler", signal.SIGKILL, "workers", "lost the connection to the Dask scheduler"),
        ("scheduler", signal.SIGTERM, "connect", "the Dask scheduler at"),
        ("scheduler", signal.SIGSTOP, "silence", "has stopped answering"),
    ],
)
def test_a_lost_cluster_leaves_the_old_outputs(
    victim, number, limit, message, empty, pipeline, trap, monkeypatch
):
    before = snapshot(pipeline.parent / "out")
    empty.keep_workers(1)
    trap.arm(*(empty.workers if victim == "workers" else [empty.scheduler]), number=number)
    monkeypatch.setattr(
        Timeout, "seconds", property(lambda self: 0.2 if trap.has_sprung and self.name == limit else 60)
    )
    with pytest.raises(dalgo.DalgoError, match=message):
        run_anew(pipeline, empty.address)
    assert trap.has_sprung and snapshot(pipeline.parent / "out") == before


def test_a_killed_driver_leaves_the_old_outputs_and_a_free_cluster(pair, pipeline, trap):
    def published():
        return {name: data for name, data in snapshot(out).items() if not name.startswith(".")}

    out = pipeline.parent / "out"
    before = published()
    driver = pair.start(_run_when_armed, trap, pipeline, pair.address)
    trap.arm(driver)
    driver.join()
    assert driver.exitcode == -signal.SIGKILL and published() == before
    with pair.session() as session:
        wait_until(
            lambda: not session.client.run_on_scheduler(lambda dask_scheduler: len(dask_scheduler.tasks))
        )
    run_anew(pipeline, pair.address)
    assert sorted(os.listdir(out)) == ["first.parquet", "second"]
    for name in os.listdir(out):
        assert pq.read_table(out / name).equals(ROWS[100:])


def _run_when_armed(trap, pipeline, address):
    wait_until(trap.file.exists)
    run_anew(pipeline, address)


def test_a_task_that_kills_every_worker_is_given_up(tmp_path):
    strict = partial(dask.config.set, {"distributed.scheduler.allowed-failures": 0})
    with Processes(tmp_path, prepare=strict) as processes:
        processes.keep_workers(1)
        with processes.session(), pytest.raises(dalgo.DalgoError, match="workers died on one task"):
            numbers().map(lambda _: os.kill(os.getpid(), signal.SIGKILL)).total()
