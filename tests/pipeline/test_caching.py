import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

import dalgo
from dalgo.pipeline.results import RunObserver
from tests.helpers import snapshot, write_text


def ran(*arguments, **options):
    nodes = dalgo.run(*arguments or ["p.yaml"], **options).nodes
    return {name: node.reason for name, node in nodes.items() if node.status != "cached"}


def identities(folder="out"):
    return {path: path.stat().st_ino for path in Path(folder).rglob("*") if path.is_file()}


def test_an_unchanged_run_touches_no_output_and_loads_no_engine(project):
    first, before = dalgo.run("p.yaml"), identities()
    code = (
        "import sys; from dalgo.cli.main import app\n"
        "app(['run', 'p.yaml', '--json'], standalone_mode=False)\n"
        "assert not {'dask', 'duckdb', 'numba', 'pandas'} & set(sys.modules)"
    )
    again = json.loads(subprocess.check_output([sys.executable, "-c", code]))
    assert {node["status"] for node in again["nodes"].values()} == {"cached"}
    project("name: demo", "name: demo # a comment changes no node")
    for result in (dalgo.run("p.yaml"), dalgo.run("p.yaml")):
        assert {node.status for node in result.nodes.values()} == {"cached"}
        assert (
            result.nodes["rule"].metrics == first.nodes["rule"].metrics and result.nodes["scored"].rows == 600
        )
        assert result.outputs["scored"][1:3] == (600, "cached")
        np.testing.assert_array_equal(result.models["rule"].coef_, first.models["rule"].coef_)
    assert identities() == before


def test_a_change_reruns_only_what_depends_on_it_and_says_why(project):
    assert set(ran().values()) == {"it has not run before"}
    rule = Path("out/rule.dalgo").stat().st_ino
    assert ran("p.yaml", {"k": 3}) == {"groups": "$k changed", "scored": "groups changed"}
    assert Path("out/rule.dalgo").stat().st_ino == rule
    assert ran() == {"scored": "groups changed"}  # the earlier fit is still in the cache
    project("C: 10", "C: 20")
    assert ran() == {"rule": "its definition changed", "scored": "rule changed"}
    project("C: 10", "C: 20", "accuracy > 0.9", "accuracy > 0.8")
    assert ran() == {}
    project("C: 10", "C: 20", "accuracy > 0.9", "accuracy > 1")
    with pytest.raises(dalgo.CheckError):
        ran()
    project("C: 10", "C: 20", "  scored:\n    from", "    checks: [a < 100]\n  scored:\n    from")
    assert ran() == {"labelled": "its checks changed"}
    assert set(ran(force=True).values()) == {"--force"} and ran() == {}


def test_a_file_rewritten_with_its_size_and_time_is_seen(project):
    ran()
    file = min(Path("data").iterdir())
    before = file.stat()
    file.write_bytes(file.read_bytes())
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert ran()["points"] == "its files changed"


def test_another_version_of_the_code_reruns_everything(project, monkeypatch):
    ran()
    for module in ("fingerprints", "receipt"):
        monkeypatch.setattr(f"dalgo.pipeline.{module}.code_version", lambda: "next")
    reasons = ran()
    assert len(reasons) == 5 and all("the version of dalgo" in reason for reason in reasons.values())


def test_a_deleted_or_altered_output_is_rebuilt_and_no_model_is_fitted(project):
    ran()
    whole = snapshot(Path("out"))
    shutil.rmtree("out/scored")
    Path("out/rule.dalgo").write_text("broken")
    Path("out/centers.csv").write_text("mine")
    assert ran() == {"scored": "its output is missing"} and snapshot(Path("out")) == whole
    next(Path("out/scored").iterdir()).write_text("broken")
    assert ran() == {"scored": "its output was altered"} and snapshot(Path("out")) == whole
    next(Path(".dalgo").glob("*.cache/*/model.dalgo")).write_text("broken")
    assert list(ran().values()) == ["it is not in the cache"]


@pytest.mark.parametrize("sql", ["random()", "now()", "current_date", "age(TIMESTAMP '2000-01-01')::TEXT"])
def test_the_clock_and_chance_are_never_cached(project, sql):
    project("high: a + b > $cut", f"high: a + b > $cut\n          drawn: {sql}")
    ran()
    assert ran().keys() == {"labelled", "rule", "scored"}


def test_a_check_on_the_time_runs_each_time_but_what_follows_does_not(project):
    project(
        "  scored:\n    from",
        "    checks: [year(now()) > 2000]\n  scored:\n    from",
        "high: a",
        "uuid: 1\n          high: uuid * a",
    )
    ran()
    assert ran() == {"labelled": "its checks depend on the time"}


STEPS = """
from pathlib import Path
from helper import FACTOR

def scale(rows, folder):
    with open(Path(folder, "calls"), "a") as calls:
        calls.write(".")
    return rows.assign(a=rows.a * FACTOR + float(Path(folder, "offset.txt").read_text()))
"""


def test_a_python_step_follows_its_source_and_its_files_and_is_not_run_twice(project, tmp_path):
    step = f"      - python: {{function: 'steps:scale', reads: offset.txt, params: {{folder: {tmp_path}}}}}\n"
    project("      - derive:", step + "      - derive:")
    write_text(Path("steps.py"), STEPS)
    write_text(Path("helper.py"), "FACTOR = 1")
    write_text(Path("offset.txt"), "0")
    ran()
    calls = Path("calls").read_text()
    assert ran("p.yaml", {"k": 3}).keys() == {"groups", "scored"} and Path("calls").read_text() == calls
    from_the_cache = snapshot(Path("out"))
    ran("p.yaml", {"k": 3}, force=True)
    assert Path("calls").read_text() != calls and snapshot(Path("out")) == from_the_cache
    write_text(Path("helper.py"), "FACTOR = 2")
    assert ran()["labelled"] == "its Python source changed"
    write_text(Path("offset.txt"), "1")
    assert ran()["labelled"] == "a file that it reads changed"
    np.testing.assert_allclose(pq.read_table("out/scored")["a"], 2 * np.array(pq.read_table("data")["a"]) + 1)


@pytest.mark.parametrize(
    ("folder", "top", "inner"),
    [
        (".", "lazy from factors import FACTOR\nlazy import absent_and_unused", "pass"),
        ("elsewhere", "lazy from factors import FACTOR", "pass"),
        ("elsewhere", "from factors import FACTOR", "pass"),
        ("elsewhere", "", "from factors import FACTOR"),
    ],
)
def test_a_python_step_follows_each_kind_of_import(project, monkeypatch, folder, top, inner):
    project("      - derive:", "      - python: {function: 'steps:scale'}\n      - derive:")
    write_text(Path("steps.py"), f"{top}\ndef scale(rows):\n {inner}\n return rows.assign(a=rows.a * FACTOR)")
    Path("elsewhere").mkdir()
    monkeypatch.syspath_prepend(Path("elsewhere").absolute())
    write_text(Path(folder, "factors.py"), "lazy from settings import FACTOR")
    for factor in (1, 20):
        write_text(Path(folder, "settings.py"), f"FACTOR = {factor}")
        try:
            reasons = ran()
        finally:
            sys.modules.pop("factors", None), sys.modules.pop("settings", None)
    assert reasons["labelled"] == "its Python source changed"
    np.testing.assert_allclose(pq.read_table("out/scored")["a"], 20 * np.array(pq.read_table("data")["a"]))


def test_a_python_step_may_import_a_submodule_lazily(project):
    project("      - derive:", "      - python: {function: 'steps:scale'}\n      - derive:")
    write_text(
        Path("steps.py"), "lazy import own.sub\ndef scale(rows): return rows.assign(a=rows.a * own.sub.A)"
    )
    Path("own").mkdir()
    write_text(Path("own/__init__.py"), "")
    write_text(Path("own/sub.py"), "A = 7.0")
    ran()
    np.testing.assert_allclose(pq.read_table("out/scored")["a"], 7 * np.array(pq.read_table("data")["a"]))


def test_a_lazy_import_that_a_python_step_lacks_is_named(project):
    project("      - derive:", "      - python: {function: 'steps:scale'}\n      - derive:")
    write_text(Path("steps.py"), "lazy import absent\ndef scale(rows): return absent.scale(rows)")
    with pytest.raises(dalgo.UsageError, match="cannot import 'steps'.*No module named 'absent'"):
        ran()


def test_a_loaded_model_is_followed(project):
    write_text(
        Path("score.yaml"),
        "{sources: {rows: data}, models: {m: {load: out/rule.dalgo}}, "
        "tables: {t: {from: rows, steps: [predict: m]}}}",
    )
    ran(), ran("score.yaml"), ran("p.yaml", {"k": 4})
    assert ran("score.yaml") == {}
    ran("p.yaml", {"cut": 1})
    assert ran("score.yaml") == {"m": "its files changed", "t": "m changed"}


def test_a_table_that_is_not_saved_has_its_model_fitted_again(project):
    panel = (
        "  panel: "
        "{from: points, algorithm: multiplicative_weights, features: [a, b], "
        "params: {rate: adahedge, loss_range: [-99, 99]}}\n"
    )
    project(
        "outputs:\n",
        panel + "outputs:\n  panel.predictions: out/rounds.parquet\n  panel.weights: out/w.csv\n",
    )
    ran()
    whole = snapshot(Path("out"))
    os.remove("out/w.csv")
    assert ran() == {}
    os.remove("out/rounds.parquet")
    assert ran() == {"panel": "its table predictions is needed, and is not saved"}
    assert snapshot(Path("out")) == whole


def test_only_runs_a_node_with_what_it_needs_and_publishes_its_own_outputs(project, cli):
    assert ran(only="groups").keys() == {"points", "groups"} and os.listdir("out") == ["centers.csv"]
    assert ran().keys() == {"labelled", "rule", "scored"}
    assert ran(only=["rule"], force=True) == {"rule": "--force"}
    assert ran() == {"scored": "rule changed"}
    assert "Did you mean 'rule'" in cli("run", "p.yaml", "--only", "rul").stderr


def test_a_failed_run_resumes_after_its_last_finished_model(project):
    failing = "prefix: to_}\n      - derive: {n: \"CAST(kind || 'x' AS INTEGER)\"}"
    project("prefix: to_}", failing)
    for _ in range(2):  # a table that failed is not taken for done
        with pytest.raises(dalgo.DataError):
            ran()
    project()
    assert ran().keys() == {"scored"}


def test_the_cache_is_bounded(project):
    project("name: demo", "name: demo\nkeep: {cache: 0}")
    for k in (2, 3, 4):
        ran("p.yaml", {"k": k})
    assert len(list(Path(".dalgo/demo.cache").iterdir())) == 2 and ran("p.yaml", {"k": 4}) == {}
    shutil.rmtree(".dalgo/demo.cache")
    assert ran("p.yaml", {"k": 4}).keys() == {"rule", "groups"}


def test_a_source_is_not_opened_unless_something_reads_it(project):
    class Passes(RunObserver):
        def watch_pass(self, label, tasks):
            seen.append(self.current)
            return super().watch_pass(label, tasks)

    write_text(Path("other.csv"), "x\n1\n2\n")
    project("sources:", "sources:\n  other: other.csv", "outputs:", "outputs:\n  other: out/other.parquet")
    ran()
    seen = []
    ran("p.yaml", {"k": 3}, observer=Passes())
    assert set(seen) == {"groups", "scored"}


EDITED = """
params: {{cut: 0, k: 1}}
timezone: {zone}
sources: {{rows: data, names: names.csv}}
tables:
  named:
    from: rows
    steps:
      - join: {{with: names, on: key}}
      - derive: {{y: {formula}, hour: hour(to_timestamp(0))}}
  kept: {{from: named, steps: [filter: x > $cut], checks: [{check}]}}
  sums: {{from: kept, steps: [{{predict: line}}, aggregate: {{by: [name, hour], values: {{p:
  sum(prediction)}}}}]}}
models:
  line: {{from: named, algorithm: ridge, features: [x], target: y, params: {{alpha: $k}}}}
outputs:
  kept: {{path: out/kept, partition_by: {partition}}}
  sums: out/sums.csv
  line.coefficients: out/line.csv
"""
CHOICES = {
    "zone": ["UTC", "Asia/Tokyo"],
    "formula": ["x * 2", "x * x + $cut"],
    "check": ["x > -99", "x < 12"],
    "partition": ["[]", "[name]"],
}
ACTIONS = [*CHOICES, "cut", "k", "add", "change", "remove", "names", "delete", "alter", "uncache", "only"]


@settings(max_examples=5)
@example([[action] for action in ACTIONS])
@given(st.lists(st.lists(st.sampled_from(ACTIONS), max_size=3), min_size=3, max_size=5))
def test_any_sequence_of_edits_and_runs_equals_a_run_from_nothing(rounds):
    def outcome(folder, **options):
        try:
            dalgo.run(folder / "p.yaml", {"cut": counts["cut"] % 2, "k": 1 + counts["k"] % 3}, **options)
        except dalgo.CheckError as error:
            return error.message
        return snapshot(folder / "out")

    def write_part(number, shift=0):
        pq.write_table(
            dalgo.table({"x": np.arange(6.0) + number + shift, "key": np.arange(6) % 2}).to_arrow(),
            here / f"data/{number}.parquet",
        )

    with tempfile.TemporaryDirectory() as folder:
        here, fresh, counts = Path(folder, "a"), Path(folder, "b"), dict.fromkeys(ACTIONS, 0)
        (here / "data").mkdir(parents=True)
        write_part(0)
        for actions in [["names"], *rounds]:
            for action in actions:
                counts[action] += 1
                if action == "add":
                    write_part(4 * counts["add"])
                elif action == "change":
                    write_part(0, counts["change"])
                elif action == "remove":
                    (here / f"data/{4 * counts['add'] or 'none'}.parquet").unlink(missing_ok=True)
                elif action == "names":
                    write_text(here / "names.csv", f"key,name\n0,a{counts['names']}\n1,b\n")
                elif action in ("delete", "uncache"):
                    shutil.rmtree(
                        here / ("out/kept" if action == "delete" else ".dalgo/p.cache"), ignore_errors=True
                    )
                elif action == "alter":
                    write_text(here / "out/sums.csv", "altered")
            write_text(
                here / "p.yaml",
                EDITED.format(**{key: each[counts[key] % 2] for key, each in CHOICES.items()}),
            )
            if "only" in actions:
                outcome(here, only="line")
                continue
            shutil.rmtree(fresh, ignore_errors=True)
            shutil.copytree(here, fresh, ignore=shutil.ignore_patterns("out", ".dalgo"))
            assert outcome(here) == outcome(fresh, force=True)
