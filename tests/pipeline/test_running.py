import json
import os
import shutil
from pathlib import Path

import jsonschema
import pandas as pd
import pyarrow.parquet as pq
import pytest
from filelock import FileLock
from ruamel.yaml import YAML

import dalgo
from dalgo.tables.outputs import publication
from tests.helpers import ROOT, snapshot, write_files, write_text


def test_a_pipeline_gives_what_python_gives(project):
    result = dalgo.run("p.yaml", params={"cut": 0.5, "k": 3}, force=True)
    points = dalgo.read("data")
    labelled = points.derive(high="a + b > 0.5")
    rule = dalgo.LogisticRegression(C=10).fit(labelled, "high", holdout=0.2)
    groups = dalgo.KMeans(3, random_state=3).fit(points, features=["a", "b"])
    expected = labelled.predict(rule, "guess", "p").transform(groups, "to_")
    assert dalgo.read("out/scored").to_arrow().equals(expected.to_arrow())
    assert dalgo.load("out/rule.dalgo").report_ == result.models["rule"].report_ == rule.report_
    pd.testing.assert_frame_equal(
        pd.read_csv("out/centers.csv"), groups.table("centers").to_pandas(), check_dtype=False
    )


def test_the_summary_and_the_json(project, cli):
    summary = cli("run", "p.yaml")
    assert summary.exit_code == 0 and "rule: fitting" in summary.stderr and "\x1b" not in summary.output
    assert all(
        text in summary.stdout
        for text in ("demo: done", "600", "accuracy", "inertia", "out/centers.csv  2 rows")
    )
    result = json.loads(cli("run", "p.yaml", "--json", "--force", "--set", "k=4").stdout)
    assert (result["status"], result["outputs"]["groups.centers"]["rows"]) == ("done", 4)
    assert {node["status"] for node in result["nodes"].values()} == {"ran"}
    assert result["nodes"]["scored"]["rows"] == 600 and result["nodes"]["rule"]["metrics"]["accuracy"] > 0.9


def test_a_failed_check_exits_3_and_publishes_nothing(project, cli):
    cli("run", "p.yaml")
    before = snapshot(Path("out"))
    project("accuracy > 0.9", "accuracy > $cut")
    result = cli("run", "p.yaml", "--json", "--set", "cut=1", "--set", "k=3")
    assert (
        result.exit_code == 3
        and "p.yaml:26: model rule: the check `accuracy > $cut` failed: accuracy is" in result.stderr
    )
    assert (json.loads(result.stdout)["status"], json.loads(result.stdout)["nodes"]["rule"]["status"]) == (
        "failed",
        "failed",
    )
    assert snapshot(Path("out")) == before


def test_an_empty_source_is_an_error_and_the_last_output_stays(project, cli):
    cli("run", "p.yaml")
    before, empty = snapshot(Path("out")), pq.read_table("data")[:0]
    shutil.rmtree("data")
    write_files(Path("data"), empty)
    result = cli("run", "p.yaml")
    assert result.exit_code == 1 and "source points: it has no rows" in result.stderr
    assert snapshot(Path("out")) == before


def test_a_run_cut_off_between_two_swaps_is_completed_by_the_next(project, monkeypatch):
    dalgo.run("p.yaml")
    swap_in, swaps = publication.swap_in, []

    def dying(*paths):
        if swaps:
            raise OSError("cut off")
        swaps.append(swap_in(*paths))

    with monkeypatch.context() as patch, pytest.raises(OSError, match="cut off"):
        patch.setattr(publication, "swap_in", dying)
        dalgo.run("p.yaml", {"k": 5})
    assert len(pd.read_csv("out/centers.csv")) == 2
    with pytest.raises(dalgo.DataError):
        dalgo.run("p.yaml", {"k": 9999})
    assert len(pd.read_csv("out/centers.csv")) == 5 and "to_distance_4" in dalgo.read("out/scored").columns
    dalgo.run("p.yaml")
    assert sorted(os.listdir("out")) == ["centers.csv", "rule.dalgo", "scored"]


def test_a_journal_of_format_1_is_completed(project):
    new = write_text(Path(".late.csv.staging-0/new"), "x\n1\n").absolute()
    swap = {
        "kind": "swap",
        "staging": str(new.parent),
        "target": os.path.abspath("late.csv"),
        "inode": new.stat().st_ino,
    }
    write_text(Path(".dalgo/demo.journal"), json.dumps({"version": 1, "changes": [swap]}))
    dalgo.run("p.yaml", only="points")
    assert Path("late.csv").read_text() == "x\n1\n"


def test_two_runs_do_not_overlap(project, cli):
    Path("state").mkdir()
    with FileLock("state/demo.lock"):
        result = cli("run", "p.yaml", "--state-dir", "state")
    assert result.exit_code == 1 and "another run of demo is in progress" in result.stderr


def test_a_saved_model_result_tables_and_included_files(project):
    dalgo.run("p.yaml")
    write_text(Path("shared/sources.yaml"), "params: {code: '007'}\nsources: {points: ../data}")
    write_text(
        Path("score.yaml"),
        """
        include: shared/sources.yaml
        models:
          rule: {load: out/rule.dalgo}
        tables:
          scored: &base
            from: points
            steps: [{derive: {kind: $code, on: 1, NO: 'true'}}, {predict: rule}]
          terms:
            <<: *base
            from: rule.coefficients
            steps: [{filter: "term LIKE 'kind=%'"}]
        outputs:
          terms: terms-$code.csv
          scored: scored.parquet
        """,
    )
    result = dalgo.run("score.yaml", {"code": "010"})
    assert len(pd.read_csv("terms-010.csv")) == 4
    assert pq.read_table("scored.parquet").select(["kind", "on", "NO"]).to_pylist()[0] == {
        "kind": "010",
        "on": 1,
        "NO": True,
    }
    assert (
        "training did not see" in result.nodes["scored"].notes[0]
        and "600 rows" in result.nodes["scored"].notes[0]
    )


def test_check_prints_the_plan_and_what_it_could_not_check(project, cli):
    project("{except: [kind]}", "[a, kind]")
    result = cli("check", "p.yaml")
    assert result.exit_code == 0 and "labelled > predict rule > transform groups" in result.stdout
    assert "the columns of groups.centers depend on what the model learns" in result.stdout
    assert sorted(os.listdir()) == ["data", "p.yaml"]
    assert cli("run", "p.yaml").exit_code == 0


def test_preview_shows_users_text_as_text(project, cli):
    project("high: a + b > $cut", "high: a + b > $cut\n          '[bold]x': \"'[red]' || chr(27) || '[2J'\"")
    result = cli("preview", "p.yaml", "scored", "-n", "2")
    assert all(text in result.stdout for text in ("[bold]x", r"[red]\x1b[2J", "boolean", "guess"))
    assert len(result.stdout.splitlines()) == 4 and not Path("out").exists()
    assert "inertia" in cli("preview", "p.yaml", "groups").stdout
    assert cli("preview", "p.yaml", "score").exit_code == cli("preview", "p.yaml", "groups.x").exit_code == 2


def test_the_schema_accepts_good_files_and_refuses_bad_ones(project, cli):
    schema = json.loads(cli("schema").stdout)
    jsonschema.Draft202012Validator.check_schema(schema)
    validator = jsonschema.Draft202012Validator(schema)
    for path in (Path("p.yaml"), *(ROOT / "pipelines").glob("*.yaml")):
        validator.validate(YAML(typ="safe", pure=True).load(path))
    for edit in (("C: 10", "C: -1"), ("n_clusters", "clusters"), ("derive", "derve"), ("kmeans", "k_means")):
        with pytest.raises(jsonschema.ValidationError):
            validator.validate(YAML(typ="safe", pure=True).load(project(*edit)))


def test_algorithms_are_described(cli):
    assert "logistic_regression" in cli("algorithms").stdout
    assert all(text in cli("algorithms", "kmeans").stdout for text in ("n_clusters", "centers", "inertia"))
    assert cli("algorithms", "kmean").exit_code == 2


def test_an_example_never_replaces_a_users_file(project, cli):
    assert "flights" in cli("example").stdout
    assert cli("example", "flights").exit_code == cli("example", "flights").exit_code == 0
    Path("flights/pipeline.yaml").write_text("mine")
    assert cli("example", "flights").exit_code == 2 and Path("flights/pipeline.yaml").read_text() == "mine"
