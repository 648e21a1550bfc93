import shutil
from functools import partial
from pathlib import Path

import dask
import pytest
from distributed import Client

import dalgo
from dalgo.engine.partitions import Partitions
from dalgo.tables.visibility import require_visible
from tests.cluster.processes import Processes, become_worker, wait_until, with_dalgo_from, with_private


def total():
    return Partitions.from_readers([lambda: [1, 2], lambda: [3]]).total()


def test_a_cluster_with_no_workers_is_asked_for_one(empty):
    with (
        dask.config.set({"dalgo.timeouts.workers": "100ms"}),
        pytest.raises(dalgo.DalgoError, match="has no workers.*DASK_DALGO__TIMEOUTS__WORKERS"),
        empty.session(),
    ):
        pass
    empty.start(_adapt, empty.address, empty.folder)
    with empty.session():
        assert total() == 6


def _adapt(address, folder):
    """Becomes a worker only once the scheduler wants one, as an adaptive cluster would."""
    with Client(address) as client:
        wait_until(lambda: client.sync(client.scheduler.adaptive_target))
    become_worker(address, folder)


def test_a_worker_with_no_dalgo_or_another(empty, tmp_path):
    bare = empty.start_worker(partial(with_dalgo_from, tmp_path))
    with (
        pytest.raises(dalgo.DalgoError, match="worker tcp://.* has no dalgo, but this is dalgo"),
        empty.session(),
    ):
        pass
    bare.kill()
    bare.join()
    shutil.copytree(Path(dalgo.__file__).parent, tmp_path / "dalgo", ignore=shutil.ignore_patterns("__py*"))
    empty.start_worker(partial(with_dalgo_from, tmp_path))
    with empty.session() as session:  # the same code in another place
        with open(tmp_path / "dalgo/errors.py", "a") as file:
            file.write("# altered\n")
        empty.start_worker(partial(with_dalgo_from, tmp_path))
        session.client.wait_for_workers(2)
        with pytest.raises(dalgo.DalgoError, match=r"worker tcp://\S* has dalgo .*source.*but this is dalgo"):
            total()


def test_a_scheduler_with_no_dalgo(tmp_path):
    with (
        Processes(tmp_path, prepare=partial(with_dalgo_from, tmp_path)) as bare,
        pytest.raises(dalgo.DalgoError, match="scheduler tcp://.* has no dalgo"),
        bare.session(),
    ):
        pass


def test_workers_must_share_the_drivers_files(empty, tmp_path):
    shared, private = tmp_path / "shared", tmp_path / "private"
    for folder, text in ((shared, "a\n1\n"), (private, "a\n2\n")):
        (folder / "out").mkdir(parents=True)
        (folder / "differs.csv").write_text(text)
        (folder / "copied.csv").write_text("a\n3\n")
    (shared / "only.csv").write_text("a\n4\n")
    before = sorted(tmp_path.rglob("*"))
    empty.start_worker()
    with empty.session() as session:
        with dalgo.session():
            require_visible([f"{shared}/*.csv", str(shared)], [f"{shared}/out/a", f"{shared}/new/deep/b"])
            assert total() == 6
            empty.start_worker(partial(with_private, shared, private))
            session.client.wait_for_workers(2)
            with pytest.raises(dalgo.DalgoError, match=r"worker \S* found other contents in .*differs.csv"):
                total()
        require_visible([f"{shared}/copied.csv"], [])
        with pytest.raises(dalgo.DalgoError, match="cannot read .*only.csv: there is no such file"):
            require_visible([f"{shared}/on*"], [])
        with pytest.raises(dalgo.DalgoError, match="cannot see a file that was just written in .*shared/out"):
            require_visible([], [f"{shared}/out/a"])
    assert sorted(tmp_path.rglob("*")) == before


def test_threads_need_no_proof(tmp_path):
    (tmp_path / "file").touch()
    with dalgo.session() as session:
        require_visible([], [f"{tmp_path}/file/cannot/be/made"])
        assert not session.requirements
