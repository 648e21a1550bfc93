import os
import shutil
import subprocess
import sys
from datetime import UTC, date, datetime, timedelta
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from deltalake import DeltaTable

import dalgo
from dalgo.tables.outputs.publication import Publication
from tests.helpers import ROOT, snapshot, write_text

FORMATS = pytest.mark.parametrize("format", ["parquet", "delta"])


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def day(number):
    return date(2013, 1, 1) + timedelta(days=number - 1)


def during(first, last):
    return {"start": day(first), "end": day(last + 1)}


def deliver(number, name=None, rows=4, seed=0):
    """A file of that day's rows."""
    values = np.random.default_rng([number, seed]).uniform(size=(rows, 3))
    frame = pd.DataFrame(values, columns=["a", "b", "y"]).assign(
        date=day(number), kind=(["a/b", "007", None, "%41"] * rows)[:rows]
    )
    Path("data").mkdir(exist_ok=True)
    frame.to_parquet(f"data/{name or number}.parquet")


def rows_at(path):
    return dalgo.read(path).to_pandas().sort_values("a", ignore_index=True)


def assert_same_rows(path, expected):
    pd.testing.assert_frame_equal(rows_at(path), expected)
    if Path(path, "_delta_log").exists():  # as another reader sees it
        assert sorted(DeltaTable(path).to_pyarrow_dataset().to_table(columns=["a"])["a"].to_pylist()) == list(
            expected.a
        )


def files_of(path):
    return {file: file.stat().st_ino for file in Path(path).rglob("*.parquet")}


WINDOWED = """
sources: {{all: data}}
tables:
  days: {{from: all, steps: [filter: date >= $start AND date < $end{steps}]}}
outputs:
  days: {{path: out, format: {format}, partition_by: {by}, replace_where: date >= $start AND date < $end}}
"""


def windowed(format="parquet", by="[date]", steps=""):
    write_text(Path("p.yaml"), WINDOWED.format(format=format, by=by, steps=steps))


@FORMATS
@pytest.mark.parametrize("by", ["[date]", "[kind]", "[]"])
def test_replace_where_replaces_just_its_rows_however_they_are_stored(format, by):
    windowed(format, by)
    for number in range(1, 7):
        deliver(number)
    dalgo.run("p.yaml", during(1, 4))
    first = files_of("out")
    dalgo.run("p.yaml", during(5, 6))
    others = {file: inode for file, inode in files_of("out").items() if file not in first}
    deliver(2, rows=2, seed=1)
    os.remove("data/3.parquet")
    assert dalgo.run("p.yaml", during(2, 3)).outputs["days"].rows == 2
    assert_same_rows("out", rows_at("data"))
    os.remove("data/4.parquet")
    assert dalgo.run("p.yaml", during(4, 4)).outputs["days"].rows == 0
    assert_same_rows("out", rows_at("data"))
    assert (others or by == "[]") and others.items() <= files_of("out").items()


@FORMATS
def test_replace_where_keeps_old_rows_through_new_columns_and_partitions_and_refuses_a_clash(format):
    for number in (1, 2, 3):
        deliver(number)
    for number, by, steps in ((1, "[date]", ""), (2, "[kind]", ", derive: {c: 1}"), (3, "[kind]", "")):
        windowed(format, by, steps)
        dalgo.run("p.yaml", during(number, number))
    found = rows_at("out")
    pd.testing.assert_frame_equal(found.drop(columns="c"), rows_at("data"))
    assert list(found.c.notna()) == list(found.date == day(2))
    windowed(format, "[kind]", ", cast: {b: text}")
    with pytest.raises(dalgo.DataError, match="'b' is float in the output but text in the new rows"):
        dalgo.run("p.yaml", during(3, 3))
    pd.testing.assert_frame_equal(rows_at("out"), found)


@FORMATS
def test_rows_that_another_writer_adds_meanwhile_are_not_lost(format, monkeypatch):
    windowed(format)
    deliver(1), deliver(2), deliver(3)
    dalgo.run("p.yaml", during(1, 1))
    commit = Publication.commit

    def overtaken(publication):
        monkeypatch.setattr(Publication, "commit", commit)
        dalgo.run("p.yaml", during(3, 3), state_dir="elsewhere")
        commit(publication)

    monkeypatch.setattr(Publication, "commit", overtaken)
    with pytest.raises(dalgo.DalgoError, match="another writer"):
        dalgo.run("p.yaml", during(2, 2))
    dalgo.run("p.yaml", during(2, 2))
    assert_same_rows("out", rows_at("data"))


@pytest.mark.parametrize("moved", ["date + 1", "NULL::DATE"])
def test_a_row_outside_replace_where_fails_the_run(moved, cli):
    deliver(1)
    windowed()
    dalgo.run("p.yaml", during(1, 1))
    before = snapshot(Path("out"))
    windowed(steps=f", derive: {{date: '{moved}'}}")
    result = cli("run", "p.yaml", "--set", "start=2013-01-01", "--set", "end=2013-01-02")
    assert result.exit_code == 1 and "a row lies outside `replace_where`" in result.stderr
    assert snapshot(Path("out")) == before
    assert (
        "`start` before `end`"
        in cli("run", "p.yaml", "--set", "start=2013-01-02", "--set", "end=2013-01-02").stderr
    )
    assert "expected a date" in cli("run", "p.yaml", "--set", "start=yesterday").stderr


def test_beside_an_instant_a_day_begins_at_the_schedules_midnight():
    times = pd.date_range("2012-12-31", periods=72, freq="h", tz="UTC")
    pd.DataFrame({"at": times, "date": times.date}).to_parquet("rows.parquet")
    write_text(
        Path("p.yaml"),
        """
        schedule: {cron: "0 3 * * *", timezone: Asia/Tokyo}
        sources: {rows: rows.parquet}
        tables:
          timed: {from: rows, steps: [filter: '"at" >= $start AND $end > "at"']}
          dated: {from: rows, steps: [filter: date >= $start AND date < $end]}
        outputs: {timed: timed.parquet, dated: dated.parquet}
        """,
    )
    dalgo.run("p.yaml", during(1, 1))
    assert list(pd.read_parquet("timed.parquet")["at"]) == list(times[15:39])
    assert list(pd.read_parquet("dated.parquet")["at"]) == list(times[24:48])
    today = datetime.now(UTC).date()
    assert abs(date.fromisoformat(dalgo.run("p.yaml").params["end"]) - today).days <= 1


BY_FILES = """
params: {{factor: 1}}
sources:
  new: {{path: data, incremental: {mode}}}
tables:
  rows:
    from: new
    steps: [derive: {{b: b * $factor}}]
    checks: [{checks}]
outputs:
  rows: {{path: out, format: {format}, partition_by: [kind]}}
  {more}
"""


def by_files(mode="true", format="parquet", checks="a < 1", more=""):
    write_text(Path("p.yaml"), BY_FILES.format(mode=mode, format=format, checks=checks, more=more))
    return lambda **params: dalgo.run("p.yaml", params).outputs["rows"]


@FORMATS
def test_an_incremental_source_takes_late_changed_and_removed_files_once(format):
    run = by_files(format=format)
    deliver(5), deliver(6)
    assert run().detail == "2 files new"
    first = files_of("out")
    for change, rows, detail in (
        (lambda: deliver(7), 4, "1 file new"),
        (lambda: deliver(1), 4, "1 file new"),
        (lambda: deliver(7, rows=3, seed=1), 3, "1 file taken again"),
        (lambda: os.remove("data/1.parquet"), 0, "1 file removed"),
        (lambda: deliver(8, rows=0), None, None),
    ):
        assert first.items() <= files_of("out").items()
        change()
        published = run()
        assert rows is None or (published.rows, published.detail) == (rows, detail)
        assert_same_rows("out", rows_at("data"))
        assert run().status == "cached"
    run(factor=2)
    assert_same_rows("out", rows_at("data").eval("b = 2 * b"))


def test_a_lost_part_or_state_folder_loses_and_repeats_no_row():
    run = by_files()
    deliver(1), run(), deliver(2), run()
    shutil.rmtree(".dalgo")
    deliver(3)
    assert run().rows == 4
    next(Path("out").rglob("*.parquet")).unlink()
    assert run().rows == 12
    assert_same_rows("out", rows_at("data"))


def test_a_text_file_that_changes_a_columns_type_has_all_read_again():
    write_text(Path("p.yaml"), "{sources: {rows: {path: data, incremental: true}}, outputs: {rows: out}}")
    for number, code in enumerate(["12", "13", "007"]):
        write_text(Path(f"data/{number}.csv"), f"a,code\n{number},{code}\n")
        assert dalgo.run("p.yaml").outputs["rows"].rows == [1, 1, 3][number]
    assert list(rows_at("out").code) == ["12", "13", "007"]


def test_checks_see_the_new_rows_and_those_on_the_whole_table_see_all():
    run = by_files(checks="a < 1, unique: a", more="new: all.parquet")
    deliver(1), run(), deliver(1, "again")
    before = snapshot(Path("out"))
    with pytest.raises(dalgo.CheckError, match="unique a"):
        run()
    run = by_files(more="new: all.parquet")
    os.remove("data/again.parquet"), run()
    pd.read_parquet("data/1.parquet").assign(a=2.0).to_parquet("data/2.parquet")
    for _ in range(2):
        with pytest.raises(dalgo.CheckError, match="4 rows"):
            run()
    assert snapshot(Path("out")) == before
    deliver(2)
    assert run().rows == 4 and len(pd.read_parquet("all.parquet")) == 8


@FORMATS
def test_appended_rows_outlast_their_files_and_their_definitions(format):
    run = by_files("append", format)
    deliver(1), deliver(2), run()
    expected = rows_at("data")
    os.remove("data/1.parquet"), os.chmod("data/2.parquet", 0o600), deliver(3)
    assert run(factor=2).detail == "1 file new"
    expected = pd.concat([expected, rows_at("data/3.parquet").eval("b = 2 * b")]).sort_values(
        "a", ignore_index=True
    )
    assert dalgo.run("p.yaml", {"factor": 2}, force=True).outputs["rows"].detail == "1 file taken again"
    assert_same_rows("out", expected)
    if format == "delta":
        DeltaTable("out").optimize.compact()
    deliver(4)
    write_text(Path("p.yaml"), Path("p.yaml").read_text().replace("{b: b", "{c: 1, b: b"))
    run()
    assert len(rows_at("out")) == 16 and rows_at("out").c.count() == 4
    for file in Path("data").iterdir():
        file.unlink()
    assert run().status == "cached" and len(rows_at("out")) == 16
    deliver(2, seed=1)
    with pytest.raises(dalgo.DataError, match="data/2.parquet has changed.*data/1.parquet, which is gone"):
        run()
    by_files("append", format, more="new: all.parquet")
    with pytest.raises(dalgo.UsageError, match="earlier files of new may be gone"):
        run()


RESUMED = """
params: {{rate: adahedge}}
{schedule}
sources:
  all: {{path: data, incremental: {mode}}}
tables:
  days: {{from: all, steps: [{steps}]}}
models:
  panel:
    from: days
    algorithm: multiplicative_weights
    features: [a, b]
    target: y
    order_by: date
    params: {{loss: squared, rate: $rate}}
    resume: true
    checks: [rounds < 1000]
outputs:
  panel: out/panel.dalgo
  panel.predictions: {rounds}
"""


def resumed(mode="false", schedule=""):
    is_windowed = mode == "false"
    text = RESUMED.format(
        mode=mode,
        schedule=schedule,
        steps="filter: date >= $start AND date < $end" * is_windowed,
        rounds="{path: out/rounds, replace_where: date >= $start AND date < $end}"
        if is_windowed
        else "out/rounds",
    )
    write_text(Path("p.yaml"), text)


def assert_has_learned(rows, path="out/panel.dalgo"):
    options = {"features": ["a", "b"], "order_by": "date"}
    expected = dalgo.MultiplicativeWeights(loss="squared", rate="adahedge").fit(rows, "y", **options)
    found = dalgo.load(path)
    assert found.report_.metrics == pytest.approx(expected.report_.metrics, nan_ok=True)
    return expected


def test_a_model_that_resumes_by_interval_counts_no_row_twice():
    resumed()
    for number in (1, 2, 3, 5, 6, 7, 8):
        deliver(number)
    for first, last in (
        (1, 1),
        (2, 2),
        (2, 2),
        (1, 3),
        (2, 4),
        (4, 4),
        (7, 7),
    ):  # retries, lookback and a gap
        dalgo.run("p.yaml", during(first, last))
        dalgo.run("p.yaml", during(first, last), force=first == 2)
        assert_has_learned(dalgo.read("data").filter(f"day(date) <= {last}"))
    past = dalgo.run("p.yaml", during(5, 6))
    assert past.outputs["panel"].status == "kept" and past.outputs["panel.predictions"].rows == 8
    shutil.rmtree(".dalgo/p.cache")
    everything = dalgo.table(dalgo.read("data").to_arrow())
    os.rename("data/1.parquet", "1.parquet")  # the state stands for rows that are gone
    assert dalgo.run("p.yaml", during(8, 8)).nodes["panel"].rows == 4
    expected = assert_has_learned(everything).table("predictions").to_pandas()
    pd.testing.assert_frame_equal(dalgo.read("out/rounds").sort("round").to_pandas(), expected)
    os.rename("1.parquet", "data/1.parquet")
    deliver(2, seed=1)
    dalgo.run("p.yaml", during(2, 2), force=True), dalgo.run("p.yaml", during(8, 8))
    assert_has_learned(dalgo.read("data"))


def test_a_model_that_resumes_by_files_equals_one_fit_and_a_failed_run_teaches_it_nothing():
    resumed("true")
    for change, rows in (
        (lambda: deliver(2), 4),
        (lambda: deliver(4), 4),
        (lambda: deliver(3), 12),
        (lambda: deliver(5), 4),
        (lambda: deliver(4, seed=1), 16),
        (lambda: os.remove("data/2.parquet"), 12),
        (lambda: deliver(6, rows=2), 2),
        (lambda: shutil.rmtree("out"), 2),
    ):
        change()
        assert dalgo.run("p.yaml").outputs["panel.predictions"].rows == rows
        assert_has_learned(dalgo.read("data"))
    deliver(7, rows=1000)
    with pytest.raises(dalgo.CheckError):
        dalgo.run("p.yaml")
    deliver(7)
    assert dalgo.run("p.yaml").nodes["panel"].rows == 4
    assert_has_learned(dalgo.read("data"))


def test_a_classifier_resumes_as_partial_fit_does():
    write_text(
        Path("p.yaml"),
        """
        sources: {new: {path: data, incremental: append}}
        tables: {rows: {from: new, steps: [derive: {label: "(y * (1 + day(date)))::INT // 2"}]}}
        models:
          m: {from: rows, algorithm: sgd_classifier, features: [a, b], target: label, resume: true,
          classes: [0, 1, 2]}
        outputs: {m: m.dalgo}
        """,
    )
    expected = dalgo.SGDClassifier()
    for number in (1, 2, 3):
        shutil.rmtree("data", ignore_errors=True)
        deliver(number, rows=40)
        dalgo.run("p.yaml"), dalgo.run("p.yaml")
        rows = dalgo.read("data").derive(label="(y * (1 + day(date)))::INT // 2")
        expected.partial_fit(rows, "label", classes=[0, 1, 2], features=["a", "b"])
    np.testing.assert_array_equal(dalgo.load("m.dalgo").coef_, expected.coef_)
    write_text(Path("p.yaml"), Path("p.yaml").read_text().replace(", incremental: append", ""))
    with pytest.raises(dalgo.UsageError, match="rows that come only once"):
        dalgo.run("p.yaml")


def test_what_the_first_release_of_these_formats_stored_goes_on(cli):
    """A database, a resumed model, a manifest and model versions, after two days whose files are gone."""
    shutil.unpack_archive(ROOT / "tests/fixtures/state-v1.zip")
    deliver(3)
    result = dalgo.run("p.yaml")
    assert (result.number, result.outputs["panel"].detail) == (3, "version 3")
    assert (
        "2 ran" in cli("history", "p.yaml").stdout
        and dalgo.load("models/v1.dalgo").report_.metrics["rounds"] == 4
    )
    deliver(1), deliver(2)
    assert_same_rows("rows", rows_at("data"))
    assert_has_learned(dalgo.read("data"), "models")


def test_a_month_with_retries_late_files_and_kills_equals_the_month_at_once():
    result = subprocess.run(
        [sys.executable, ROOT / "tests/pipeline/month.py"], capture_output=True, text=True, timeout=500
    )
    assert result.returncode == 0, result.stderr
