import json
import math
from pathlib import Path

import pytest

import dalgo
from dalgo.algorithms.catalogue import ALGORITHMS
from dalgo.algorithms.trees import training
from dalgo.engine import sizing
from dalgo.pipeline import checkpoints, summaries
from dalgo.pipeline.results import RunObserver
from tests.helpers import assert_same, snapshot
from tests.subjects import subject_named


class Passes(RunObserver):
    """Counts a node's passes, and interrupts the run at one of them."""

    def __init__(self, node=None, stop_at=None):
        super().__init__()
        self.node, self.stop_at, self.count = node, stop_at, 0

    def watch_pass(self, label, tasks):
        self.count += self.current == self.node
        if self.count == self.stop_at:
            raise KeyboardInterrupt
        return super().watch_pass(label, tasks)


@pytest.fixture(autouse=True)
def every_pass_is_logged(monkeypatch):
    monkeypatch.setattr(checkpoints, "PATIENCE_SECONDS", 0)
    monkeypatch.setattr(checkpoints, "BYTES_A_SECOND", math.inf)


@pytest.mark.parametrize("algorithm", list(ALGORITHMS))
def test_a_fit_that_is_cut_off_goes_on_to_the_same_bits(algorithm, tmp_path, small_blocks, monkeypatch):
    if "boosting" in algorithm or "forest" in algorithm:  # grown by passes, as on large tables
        monkeypatch.setattr(training, "FEW_BYTES", 0)
        monkeypatch.setattr(sizing, "WHOLE_BYTES", 500)
    tested = subject_named(algorithm)
    rows = dalgo.table(tested.subject.frame(200))
    with pytest.raises(KeyboardInterrupt), checkpoints.checkpointed(tmp_path / "log", 10**9):
        whole = tested.fit(checkpoints.apart(rows))
        raise KeyboardInterrupt
    logged = (tmp_path / "log/passes").read_bytes()
    (tmp_path / "log/passes").write_bytes(logged[: len(logged) * 2 // 3])
    with checkpoints.checkpointed(tmp_path / "log", 10**9) as log:
        resumed = tested.fit(checkpoints.apart(rows))
    assert log.recalled or whole.report_.passes <= 4
    assert_same(resumed, whole, 0)
    assert resumed.report_.passes == whole.report_.passes and not (tmp_path / "log").exists()


def test_a_run_resumes_a_fit_from_its_checkpoint_unless_anything_changed(project):
    project("tol: 1e-6", "tol: 1e-12", "      - derive:", "      - sort: a\n      - derive:")
    dalgo.run("p.yaml", observer=(whole := Passes("rule")))
    expected = snapshot(Path("out"))
    for params in ({}, {"cut": 1}):
        with pytest.raises(KeyboardInterrupt):
            dalgo.run("p.yaml", force=True, observer=Passes("rule", whole.count))
        result = dalgo.run("p.yaml", params, observer=(rest := Passes("rule")))
        assert ("from a checkpoint" in result.nodes["rule"].reason) == (not params)
        assert params or (rest.count <= 3 < whole.count and snapshot(Path("out")) == expected)
    assert not list(Path(".dalgo").glob("*/checkpoint-*"))


@pytest.mark.parametrize(
    "named", [("os", "system"), ("dalgo.pipeline.runner", "run"), ("dalgo.pipeline.state", "Path")]
)
def test_a_checkpoint_can_name_only_dalgos_own_classes(named):
    with pytest.raises(ValueError, match="not a class of dalgo"):
        summaries.from_bytes(json.dumps(["record", *named, ["tuple", []]]).encode() + b"\n")
