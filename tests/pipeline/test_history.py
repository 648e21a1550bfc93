import json
import sqlite3
import subprocess
from contextlib import closing
from pathlib import Path

import pytest

import dalgo
from tests.helpers import COMMAND, wait_for, write_files, write_text


def test_history_has_each_runs_inputs_parameters_rows_metrics_checks_and_errors(project, cli):
    assert "no run on record" in cli("history", "p.yaml").stdout and not Path(".dalgo").exists()
    cli("run", "p.yaml"), cli("run", "p.yaml")
    project("accuracy > 0.9", "accuracy > 1")
    cli("run", "p.yaml", "--set", "k=3")
    project("from: points", "from: pints")
    cli("run", "p.yaml")
    mistaken, failed, cached, first = json.loads(cli("history", "p.yaml", "--json").stdout)
    assert (first["status"], first["params"], first["nodes"]["points"]["input"]["files"]) == (
        "done",
        {"cut": "0", "k": "2"},
        2,
    )
    assert first["nodes"]["scored"]["rows"] == cached["nodes"]["scored"]["rows"] == 600
    assert (
        first["nodes"]["rule"]["metrics"]
        == cached["nodes"]["rule"]["metrics"]
        == failed["nodes"]["rule"]["metrics"]
    )
    assert [run["nodes"]["rule"]["checks"][0]["status"] for run in (first, failed)] == ["passed", "failed"]
    assert (
        failed["params"]["k"] == "3" and "accuracy > 1" in failed["error"] and "'pints'" in mistaken["error"]
    )
    assert (
        "5 cached" in cli("history", "p.yaml").stdout
        and "Checks" in cli("history", "p.yaml", "--run", 3).stdout
    )
    assert cli("history", "p.yaml", "--run", 9).exit_code == 2


def test_history_is_bounded_and_has_a_version(project, cli):
    project("name: demo", "name: demo\nkeep: {runs: 3}")
    numbers = [dalgo.run("p.yaml").number for _ in range(5)]
    assert [run["number"] for run in json.loads(cli("history", "p.yaml", "--json").stdout)] == numbers[:1:-1]
    with closing(sqlite3.connect(".dalgo/demo.sqlite")) as database:
        assert database.execute("PRAGMA user_version").fetchone() == (1,)
        database.execute("PRAGMA user_version = 2")
    assert "newer dalgo" in cli("run", "p.yaml").stderr


def test_the_environment_fills_parameters_and_none_of_its_values_is_kept_or_shown(project, cli, monkeypatch):
    edits = (
        "params:",
        "env: {k: CLUSTERS, salt: SALT}\nparams:\n  api_token: s3cr3t-none",
        "high: a",
        "tag: md5($salt || $api_token)\n          high: a",
    )
    project(*edits)
    assert "SALT is not set" in cli("run", "p.yaml").stderr
    monkeypatch.setenv("SALT", "s3cr3t-one")
    monkeypatch.setenv("CLUSTERS", "3")
    shown = [cli("run", "p.yaml", "--json", "--set", "api_token=s3cr3t-two")]
    assert json.loads(shown[0].stdout)["outputs"]["groups.centers"]["rows"] == 3
    monkeypatch.setenv("SALT", "s3cr3t-three")
    assert dalgo.run("p.yaml", {"api_token": "s3cr3t-two"}).nodes["labelled"].reason == "$salt changed"
    assert dalgo.run("p.yaml", {"k": 4}).outputs["groups.centers"].rows == 4
    project(*edits, "md5($salt || $api_token)", "($salt || $api_token)::INTEGER")
    shown += [cli("run", "p.yaml", "--json", "--set", "api_token=s3cr3t-two"), cli("check", "p.yaml")]
    assert shown[1].exit_code == 1 and "$SALT$api_token" in shown[1].stderr
    project(*edits, "points: data", "points: data/$salt")
    shown += [cli("run", "p.yaml"), cli("history", "p.yaml", "--json")]
    assert not any("s3cr3t" in each.output for each in shown)
    assert not any(b"s3cr3t" in file.read_bytes() for file in Path(".dalgo").rglob("*") if file.is_file())


def test_users_text_is_plain_in_the_terminal(project, cli):
    project(
        "  scored:\n    from",
        "    checks: [{accepted: {column: kind, values: ['[bold]', '<script>']}, warn: true}]\n"
        "  '[red]x':\n    from",
        "  scored: out",
        "  '[red]x': out",
    )
    printed = cli("run", "p.yaml").stdout + cli("history", "p.yaml", "--run", 1).stdout
    assert printed.count("[red]x") == 4 and "['[bold]', '<script>']" in printed


WAITING = """
import os, time

def wait(rows, folder):
    open(os.path.join(folder, f"inside-{os.getpid()}"), "w").close()
    while not os.path.exists(os.path.join(folder, "go")):
        time.sleep(0.01)
    return rows
"""


def test_of_two_runs_started_together_one_writes_and_a_killed_one_leaves_no_lock(tmp_path, cli):
    write_files(tmp_path / "data", {"x": [1, 2]})
    write_text(tmp_path / "steps.py", WAITING)
    step = f"python: {{function: 'steps:wait', batches: arrow, params: {{folder: {tmp_path}}}}}"
    file = write_text(
        tmp_path / "p.yaml",
        f"{{sources: {{a: data}}, tables: {{b: {{from: a, steps: [{step}]}}}}, outputs: {{b: out}}}}",
    )
    runs = [subprocess.Popen([*COMMAND, "run", file], stderr=subprocess.PIPE, text=True) for _ in range(2)]
    try:
        wait_for(lambda: any(tmp_path.glob("inside-*")) and any(run.poll() is not None for run in runs))
        assert "running" in cli("history", file).stdout
    finally:
        for run in runs:
            run.kill()
        errors = "".join(run.communicate()[1] for run in runs)
    assert errors.count("another run of p is in progress") == 1 and len(list(tmp_path.glob("inside-*"))) == 1
    assert "killed" in cli("history", file).stdout and not (tmp_path / "out").exists()
    (tmp_path / "go").touch()
    assert dalgo.run(file).outputs["b"].rows == 2


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("name: demo", "keep: {cache: lots}", "p.yaml:1: expected a size"),
        ("holdout: 0.2", "resume: true", "has no `partial_fit`"),
        ("holdout: 0.2", "classes: [1]", "`classes` is for a model with `resume"),
        ("scored: out/scored", "scored: {path: out/scored, versioned: true}", "`versioned` is for a model"),
        ("scored: out/scored", "scored: {path: s.csv, replace_where: a > 0}", "needs a folder"),
        ("scored: out/scored", "scored: {path: s, replace_where: c > 0}", "unknown column 'c'"),
        (
            "scored: out/scored",
            "scored: {path: s, replace_where: a > year(now())}",
            "the same rows each time",
        ),
        ("rule: out/rule.dalgo", "rule: {path: m, publish_if: {metric: auc}}", "Did you mean 'roc_auc'"),
        ("rule: out/rule.dalgo", "groups: {path: m, publish_if: {metric: inertia}}", "needs a `holdout`"),
        ("rule: out/rule.dalgo", "rule: {path: data/m, versioned: true}", "lies inside the input"),
    ],
)
def test_a_mistake_in_the_keys_of_repeated_runs_is_found_before_a_fit(project, cli, old, new, message):
    project(old, new)
    result = cli("check", "p.yaml")
    assert result.exit_code == 2 and message in result.stderr
    result = cli("run", "p.yaml")
    assert result.exit_code == 2 and "fitting" not in result.stderr and "p.yaml:" in result.stderr
