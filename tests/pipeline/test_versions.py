import json
import os
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import root_mean_squared_error

import dalgo
from tests.helpers import ROOT, snapshot, write_text

PIPELINE = """
params: {features: [a], margin: 0, holdout: {time: t, last: 100}, missing: error}
keep: {versions: 3}
sources: {rows: rows.parquet}
tables:
  scored: {from: rows, steps: [predict: line]}
models:
  line:
    from: rows
    algorithm: linear_regression
    features: $features
    target: y
    holdout: $holdout
    missing: $missing
outputs:
  line:
    path: models/line
    versioned: true
    publish_if: {beats: production, metric: rmse, margin: $margin}
  scored: scored.parquet
  line.coefficients: terms.csv
"""


@pytest.fixture
def rows(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(400, 6)), columns=[*"abcde", "y"])
    frame = frame.assign(y=frame[[*"abcde"]] @ [5, 4, 3, 2, 1] + frame.y / 10, t=range(400))
    frame.to_parquet("rows.parquet")
    write_text(Path("p.yaml"), PIPELINE)
    return frame


def run(features, **params):
    return dalgo.run("p.yaml", {"features": list(features), **params})


def in_use(rows):
    """The features of the model in production, which the tables must have used too."""
    model = dalgo.load("models/line")
    np.testing.assert_array_equal(pd.read_parquet("scored.parquet").prediction, model.predict(rows))
    assert list(pd.read_csv("terms.csv").term[1:]) == list(model.feature_names_in_)
    return "".join(model.feature_names_in_)


def test_a_model_replaces_productions_only_if_it_beats_it_by_the_margin(rows, cli):
    assert run("ab").outputs["line"][2:] == ("written", "version 1") and in_use(rows) == "ab"
    before = snapshot(Path("models"))
    lost = cli("run", "p.yaml", "--json")
    assert lost.exit_code == 0 and json.loads(lost.stdout)["outputs"]["line"]["status"] == "kept"
    assert json.loads(lost.stdout)["nodes"]["scored"]["status"] == "cached"
    assert run("abc", margin=5).outputs["line"].status == "kept"
    assert snapshot(Path("models")) == before and in_use(rows) == "ab"
    assert run("abc").outputs["line"].detail.startswith("version 2: rmse") and in_use(rows) == "abc"


def test_production_is_scored_on_the_new_holdout_and_not_by_its_old_metrics(rows):
    run("abcde")
    old = dalgo.load("models/line")
    rows = rows.assign(y=-rows.y)
    rows.to_parquet("rows.parquet")
    result = run("ab")
    expected = root_mean_squared_error(rows.y[300:], old.predict(rows[300:]))
    assert result.nodes["line"].metrics["rmse"] > old.report_.metrics["rmse"]
    assert f"beats production's {expected:.5g}" in result.outputs["line"].detail


def test_a_model_cannot_win_by_dropping_the_hard_rows(rows):
    rows = rows.assign(z=np.where(rows.e.abs() < 0.1, rows.t, np.nan))
    rows.to_parquet("rows.parquet")
    first = run("abcd", missing="drop")
    old, result = dalgo.load("models/line"), run("abcdz", missing="drop", margin=0.5)
    assert result.nodes["line"].metrics["rmse"] < first.nodes["line"].metrics["rmse"] - 0.5
    easy = rows[300:].dropna()
    assert result.outputs["line"].status == "kept"
    assert (
        f"production's {root_mean_squared_error(easy.y, old.predict(easy)):.5g}"
        in result.outputs["line"].detail
    )


def test_a_hashed_holdout_is_the_same_rows_for_both(rows):
    write_text(
        Path("p.yaml"), PIPELINE.replace("{time: t, last: 100}", "0.3").replace("    versioned: true\n", "")
    )
    rmse = run("abc").nodes["line"].metrics["rmse"]
    assert f"does not beat production's {rmse:.5g}" in run("ab").outputs["line"].detail
    assert Path("models/line").is_file() and in_use(rows) == "abc"


def test_a_rollback_holds_until_a_new_model_wins(rows, cli):
    assert cli("rollback", "p.yaml").exit_code == 2
    run("a")
    assert "replaced no other" in cli("rollback", "p.yaml").stderr
    run("ab")
    assert "Version 1" in cli("rollback", "p.yaml").stdout
    for force in (False, True):
        result = dalgo.run("p.yaml", {"features": ["a", "b"]}, force=force)
        assert result.outputs["line"].status == "kept" and in_use(rows) == "a"
    run("abc")
    assert "Version 1" in cli("rollback", "p.yaml", "line").stdout  # not the one that was found wanting
    assert "Version 3" in cli("rollback", "p.yaml", "--to", 3).stdout
    run("abcd"), run("abcde")
    assert sorted(os.listdir("models/line")) == ["v3.dalgo", "v4.dalgo", "v5.dalgo", "versions.json"]
    assert "those kept are 3, 4, 5" in cli("rollback", "p.yaml", "--to", 1).stderr
    os.remove("models/line/v5.dalgo")
    assert run("abcde").outputs["line"].status == "written" and in_use(rows) == "abcde"


def test_a_model_that_cannot_be_scored_is_not_replaced(rows):
    run("ab")
    before = snapshot(Path("models"))
    rows.drop(columns="b").to_parquet("rows.parquet")
    with pytest.raises(dalgo.DalgoError, match="cannot score the model in production.*'b'"):
        run("acde")
    assert snapshot(Path("models")) == before


def test_a_failed_run_publishes_no_version_and_a_users_folder_is_refused(rows):
    write_text(Path("p.yaml"), PIPELINE.replace("[predict: line]", "[predict: line], checks: [y > 0]"))
    with pytest.raises(dalgo.CheckError):
        run("a")
    assert not Path("models").exists()
    write_text(Path("models/line/notes.txt"), "mine")
    with pytest.raises(dalgo.UsageError, match="holds notes.txt"):
        run("a")


def test_the_example_retrains_behind_its_gate_and_scores_each_night(tmp_path, cli):
    cli("example", "scheduled", tmp_path)
    weekly, nightly = tmp_path / "pipeline.yaml", tmp_path / "nightly.yaml"
    assert cli("backfill", weekly, "--from", "2013-01-28", "--to", "2013-02-18").exit_code == 0
    statuses = [
        run["outputs"]["lateness"]["status"] for run in json.loads(cli("history", weekly, "--json").stdout)
    ]
    assert statuses == ["written", "kept", "written"]
    assert cli("backfill", nightly, "--from", "2013-02-18", "--to", "2013-02-21").exit_code == 0
    flights = pd.read_parquet(ROOT / "pipelines/data/flights").query("month == 2 and 18 <= day < 21")
    assert dalgo.read(tmp_path / "out/scored").count() == len(flights)
    shutil.rmtree(tmp_path / "out")
    assert "backfill the others" in cli("run", nightly).stdout
