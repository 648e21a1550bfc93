import csv
import datetime as dt
import errno
import os

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import dalgo
from dalgo.tables.outputs import parquet, swapping
from tests.helpers import oracle, snapshot, write_files

ROWS = pa.table(
    {
        "key": ["007", "a/b", "", None, "..", "x=y %41", "__HIVE_DEFAULT_PARTITION__", "é"],
        "id": [9007199254740993, None, 3, 4, 5, 6, 7, 8],
        "day": [dt.date(2024, 1, 1), None] * 4,
        "small": pa.array([1, -1] * 4, pa.int8()),
        "x": [2.0, 1e-7, None, 1e300, 5, 6, 7, 8],
        "at": pa.array([0, 1_500_000] * 4, pa.timestamp("us", "UTC")),
    }
)


@pytest.mark.parametrize("keys", [[], ["key"], ["day", "small"], ["id"]])
def test_every_row_reads_back_with_its_value_and_type(tmp_path, keys):
    assert dalgo.table(ROWS).write(tmp_path / "out", partition_by=keys) == len(ROWS)
    assert dalgo.read(tmp_path / "out").to_arrow().sort_by("id").equals(ROWS.sort_by("id"))
    assert [path.name for path in tmp_path.iterdir()] == ["out"]


@pytest.mark.parametrize("name", ["out", "out.parquet", "out.csv"])
@pytest.mark.parametrize("condition", ["true", "n % 1000 > 900", "false"])
def test_rows_keep_their_order_from_many_tasks(tmp_path, small_blocks, on_cluster, name, condition):
    table = dalgo.table({"n": np.arange(3000)}).filter(condition)
    with on_cluster():
        table.write(tmp_path / name)
    assert dalgo.read(tmp_path / name).to_arrow()["n"].to_pylist() == table.to_arrow()["n"].to_pylist()


def test_small_scraps_are_gathered_and_large_runs_are_not_lost(tmp_path, small_blocks, monkeypatch):
    n = np.arange(20_000)
    table = dalgo.table({"n": n, "k": np.where(n % 5000 < 4000, 0, n % 7)})
    table.write(tmp_path / "few", partition_by="k")
    assert len(list((tmp_path / "few").rglob("*.parquet"))) == 7
    monkeypatch.setattr(parquet, "_ROW_GROUP", 3000)
    monkeypatch.setattr(parquet, "_LARGEST_FILE", 9000)
    table.write(tmp_path / "many", partition_by="k")
    assert len(list((tmp_path / "many/k=0").iterdir())) > 5
    assert dalgo.read(tmp_path / "many").to_arrow().equals(table.to_arrow().sort_by("k"))


@pytest.mark.parametrize("rows", [20_000, 200_000])
def test_a_small_table_is_cut_into_a_few_files(tmp_path, small_blocks, monkeypatch, rows):
    table = dalgo.table({"n": np.arange(rows)})
    table.write(tmp_path / "tiny")
    assert len(list((tmp_path / "tiny").glob("*.parquet"))) == 1
    monkeypatch.setattr(parquet, "_SMALL_FILE", 2000)
    table.write(tmp_path / "small")
    assert 2 <= len(list((tmp_path / "small").glob("*.parquet"))) <= 24
    assert dalgo.read(tmp_path / "small").to_arrow().equals(table.to_arrow())


def test_others_read_what_dalgo_writes(tmp_path):
    frame = pd.DataFrame({"x": [0.5, 1.5, 2.5], "s": ["a,b", 'say "hi"\n', "é"], "k": ["a/b", "a/b", "c d"]})
    table = dalgo.table(frame)
    table.write(tmp_path / "folder", partition_by="k")
    table.write(tmp_path / "one.csv")
    for found in (
        pd.read_parquet(tmp_path / "folder"),
        pd.read_csv(tmp_path / "one.csv"),
        oracle().sql(f"FROM '{tmp_path}/folder/**/*.parquet'").df(),
        oracle().sql(f"FROM '{tmp_path}/one.csv'").df(),
    ):
        assert found.to_dict("list") == frame.to_dict("list")


def test_csv_keeps_values_and_rows_of_nulls(tmp_path):
    rows = ROWS.drop_columns("small").append_column(
        "s", pa.array(["NA", " a", "a;b", "a\r\nb", '"', "-5", "x", None])
    )
    dalgo.table(rows).write(tmp_path / "a.csv")
    assert dalgo.read(tmp_path / "a.csv").to_arrow().equals(rows)
    dalgo.table({"a": [1, None, 2]}).write(tmp_path / "b.csv")
    assert dalgo.read(tmp_path / "b.csv").to_arrow()["a"].to_pylist() == [1, None, 2]


def test_csv_does_not_turn_text_into_a_formula(tmp_path):
    dalgo.table({"=h": ["=1+1", "@a", "-2+3", "+x", "\t=1", "-2.5", "a=b"], "n": [-1] * 7}).write(
        tmp_path / "a.csv"
    )
    with open(tmp_path / "a.csv", newline="") as file:
        texts, numbers = zip(*csv.reader(file), strict=True)
    assert texts == ("'=h", "'=1+1", "'@a", "'-2+3", "'+x", "'\t=1", "-2.5", "a=b")
    assert numbers[1] == "-1"


@pytest.mark.parametrize("can_exchange", [True, False])
def test_a_rerun_leaves_exactly_its_own_rows(tmp_path, monkeypatch, can_exchange):
    if not can_exchange:
        monkeypatch.setattr(swapping, "_exchange", lambda *_: False)
    table = dalgo.table(ROWS)
    table.write(tmp_path / "out", partition_by="id")
    (tmp_path / "out").chmod(0o700)
    table.filter("id = 3").write(tmp_path / "out", partition_by="small")
    assert dalgo.read(tmp_path / "out").to_arrow()["id"].to_pylist() == [3]
    assert (os.listdir(tmp_path), (tmp_path / "out").stat().st_mode & 0o777) == (["out"], 0o700)


@pytest.mark.parametrize("name", ["out", "out.parquet", "out.csv"])
def test_a_failed_write_leaves_the_old_output_and_nothing_else(tmp_path, small_blocks, monkeypatch, name):
    table = dalgo.table({"n": np.arange(3000)})
    table.write(tmp_path / name)
    before = snapshot(tmp_path)
    with pytest.raises(dalgo.DataError, match="late"):
        table.derive(n="CASE WHEN n = 2900 THEN error('late') ELSE n END").write(tmp_path / name)

    def full_disk(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(OSError, match="No space"):
        table.filter("n < 5").write(tmp_path / name)
    assert (snapshot(tmp_path), os.listdir(tmp_path)) == (before, [name])


def test_outputs_that_would_destroy_something_are_refused(tmp_path):
    data = write_files(tmp_path / "project/data", ROWS)
    (tmp_path / "link").symlink_to(data)
    os.link(data / "part-0.parquet", tmp_path / "hard.parquet")
    write_files(tmp_path / "theirs", ROWS)
    before = snapshot(tmp_path)
    for source, target, message in [
        (data, data, "is also an input|holds the input"),
        (data, "link", "is also an input|holds the input"),
        (data, "hard.parquet", "is also an input"),
        (data, "project", "holds the input"),
        (data, "project/data/more", "lies inside the input"),
        (data / "*.parquet", "project/data/new.parquet", "matches the input"),
        (data, "theirs", "part-0.parquet, which dalgo did not write"),
        (data, "hard.parquet/x", "is a file"),
    ]:
        with pytest.raises(dalgo.UsageError, match=message):
            dalgo.read(source).write(tmp_path / target)
    assert snapshot(tmp_path) == before
    assert (
        dalgo.read(data / "part-*.parquet").write(data / "other.parquet")
        == pq.read_metadata(data / "other.parquet").num_rows
    )


def test_what_a_format_cannot_hold_is_refused(tmp_path):
    table = dalgo.table(ROWS)
    for write, message in [
        (lambda: table.derive(l="[1]").write(tmp_path / "a.csv"), "CSV cannot hold the column 'l'"),
        (lambda: table.derive(i="INTERVAL 1 DAY").write(tmp_path / "a"), "cannot hold the interval 'i'"),
        (lambda: table.write(tmp_path / "a", partition_by="x"), "'x' is float"),
        (lambda: table.write(tmp_path / "a.csv", partition_by="key"), "needs a folder"),
    ]:
        with pytest.raises(dalgo.UsageError, match=message):
            write()
