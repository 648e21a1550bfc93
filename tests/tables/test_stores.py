"""Delta tables, and S3 as a moto server on loopback serves it."""

import datetime as dt
import os
import subprocess
import sys

import deltalake
import pyarrow as pa
import pytest

import dalgo
from dalgo.tables import storage
from tests.helpers import command, write_text

ROWS = pa.table(
    {
        "k": ["007", "a/b %20", None, "é", "007"],
        "id": [9007199254740993, None, 3, 4, 5],
        "day": [dt.date(2024, 1, 1)] * 5,
        "at": pa.array(range(5), pa.timestamp("us", "UTC")),
        "naive": pa.array(range(5), pa.timestamp("us")),
        "tags": [["a"], [], None, ["b"], ["c"]],
    }
)
SERVER = """
from moto.server import ThreadedMotoServer
server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
server.start()
print(server.get_host_and_port()[1], flush=True)
input()
"""


@pytest.fixture(scope="module")
def s3():
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with (
        subprocess.Popen([sys.executable, "-c", SERVER], **pipes) as server,
        pytest.MonkeyPatch.context() as patch,
    ):
        for name in [name for name in os.environ if name.startswith("AWS_")]:
            patch.delenv(name)
        for name, value in {
            "AWS_ENDPOINT_URL": f"http://127.0.0.1:{int(server.stdout.readline())}",
            "AWS_ACCESS_KEY_ID": "fake",
            "AWS_SECRET_ACCESS_KEY": "fake",
            "AWS_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
        }.items():
            patch.setenv(name, value)
        with storage.remote("s3://bucket") as (system, path):
            system.mkdir(path)
        yield system
        server.kill()


@pytest.fixture(params=["local", "s3"])
def place(request, tmp_path):
    if request.param == "local":
        return str(tmp_path)
    request.getfixturevalue("s3")
    return f"s3://bucket/{tmp_path.name}"


def their_table(location):
    return deltalake.DeltaTable(location, storage_options={"allow_http": "true"})


def by_id(rows):
    return rows.sort_by("id").to_pydict()


@pytest.mark.parametrize("keys", [[], ["k", "day"]])
def test_each_write_of_a_delta_table_is_one_commit_that_others_read(place, keys, small_blocks):
    location, table = f"{place}/t", dalgo.table(ROWS)
    assert table.write(location, format="delta", partition_by=keys) == 5
    assert by_id(dalgo.read(location).to_arrow()) == by_id(ROWS)
    assert by_id(their_table(location).to_pyarrow_table(engine="datafusion").cast(ROWS.schema)) == by_id(ROWS)

    for version, (changed, new_keys) in enumerate(
        [
            (table.filter("id = 4"), keys),
            (table.derive(more="1").drop("tags"), ["id"]),
            (table.filter("false"), []),
        ],
        1,
    ):
        changed.write(location, format="delta", partition_by=new_keys)
        assert by_id(dalgo.read(location).to_arrow()) == by_id(changed.to_arrow())
        assert their_table(location).version() == version
    assert not [name for name in storage.children(location) if "staging" in name]


def test_anothers_delta_table_is_read_by_its_log_and_never_replaced(tmp_path):
    deltalake.write_deltalake(tmp_path, pa.table({"k": ["gone"], "n": [0]}), partition_by=["k"])
    deltalake.write_deltalake(tmp_path, pa.table({"k": ["a b/%", None], "n": [1, 2]}), mode="overwrite")
    deltalake.write_deltalake(
        tmp_path, pa.table({"k": ["007"], "n": [3], "new": [True]}), mode="append", schema_mode="merge"
    )
    table = dalgo.read(tmp_path)
    assert table.sort("n").to_arrow().to_pydict() == {
        "k": ["a b/%", None, "007"],
        "n": [1, 2, 3],
        "new": [None, None, True],
    }
    assert table.filter("k = '007'").count() == 1
    with pytest.raises(dalgo.UsageError, match="is a Delta table"):
        dalgo.read(tmp_path, format="parquet")
    with pytest.raises(dalgo.UsageError, match="did not write"):
        dalgo.table(ROWS).write(tmp_path, format="delta")


def test_what_delta_would_alter_is_widened_or_refused(tmp_path):
    dalgo.table({"u": pa.array([2**64 - 1], pa.uint64())}).write(tmp_path / "t", format="delta")
    assert dalgo.read(tmp_path / "t").to_arrow()["u"].to_pylist() == [2**64 - 1]
    for rows, keys, message in [
        ({"t": pa.array([1], pa.timestamp("ns"))}, [], "to the microsecond"),
        ({"t": [dt.time(1)]}, [], "Delta cannot hold"),
        ({"k": [""], "n": [1]}, ["k"], "empty text"),
    ]:
        with pytest.raises(dalgo.DalgoError, match=message):
            dalgo.table(rows).write(tmp_path / "bad", format="delta", partition_by=keys)
    assert os.listdir(tmp_path) == ["t"]


def cut_off(file, committed):
    """Run it in a process that dies just before its commit, or just after."""
    code = f"""
import os, dalgo
from dalgo.tables import delta
commit = delta.commit
delta.commit = lambda *arguments: ({committed} and commit(*arguments), os._exit(9))
dalgo.run({str(file)!r}, {{"v": 1}})
"""
    assert subprocess.run([sys.executable, "-c", code]).returncode == 9


@pytest.mark.parametrize("committed", [False, True])
def test_a_commit_that_was_cut_off_is_made_once_by_the_next_run(place, tmp_path, committed):
    (tmp_path / "a.csv").write_text("n\n1\n2\n")
    steps = "[{derive: {v: $v}}, {filter: \"if(v >= 0, true, error('stop'))\"}]"
    text = f"params: {{v: 0}}\nsources: {{a: a.csv}}\ntables: {{t: {{from: a, steps: {steps}}}}}\n"
    file = write_text(tmp_path / "p.yaml", text + f"outputs: {{t: {{path: '{place}/t', format: delta}}}}")
    dalgo.run(file)
    cut_off(file, committed)
    assert dalgo.read(f"{place}/t").to_arrow()["v"].to_pylist() == [int(committed)] * 2
    with pytest.raises(dalgo.DataError, match="stop"):
        dalgo.run(file, {"v": -1})
    assert dalgo.read(f"{place}/t").to_arrow()["v"].to_pylist() == [1, 1]
    assert their_table(f"{place}/t").version() == 1
    assert not [name for name in storage.children(f"{place}/t") if "staging" in name]


def test_files_folders_and_patterns_at_urls(s3):
    import gzip

    plain = ROWS.drop_columns("tags")
    for name in ("f/m=10/a.parquet", "f/m=2/a.parquet", "one.csv"):
        dalgo.table(plain).write(f"s3://bucket/files/{name}")
    s3.pipe("bucket/files/z.csv.gz", gzip.compress(b"a;b\n1,5;x\n"))
    assert dalgo.read("s3://bucket/files/f/").to_arrow()["m"].to_pylist() == [2] * 5 + [10] * 5
    assert dalgo.read("s3://bucket/files/f/m=1*/*.parquet").count() == 5
    assert dalgo.read("s3://bucket/files/one.csv").to_arrow().equals(plain)
    assert dalgo.read("s3://bucket/files/z.csv.gz").to_arrow().to_pydict() == {"a": [1.5], "b": ["x"]}
    assert len(s3.find("bucket/files")) == 4
    for action, message in [
        (lambda: dalgo.read("s3://bucket/files/none"), "there is no file"),
        (lambda: dalgo.read("s3://bucket/files/f").write("s3://bucket/files"), "holds the input"),
        (lambda: dalgo.table(ROWS).write("s3://bucket/files/f"), "did not write"),
        (lambda: dalgo.table(ROWS).write("s3://bucket/x", format="parquet"), "use `format: delta`"),
    ]:
        with pytest.raises(dalgo.UsageError, match=message):
            action()


def test_a_pipeline_from_s3_to_s3_on_workers(s3, tmp_path):
    dalgo.table({"x": [0.0, 1, 8, 9]}).write("s3://bucket/run/in.parquet")
    write_text(
        tmp_path / "p.yaml",
        """
        sources: {points: "s3://bucket/run/in.parquet"}
        models:
          groups: {from: points, algorithm: kmeans, features: [x], params: {n_clusters: 2}}
        tables:
          scored: {from: points, steps: [{predict: groups}]}
        outputs:
          scored: {path: "s3://bucket/run/scored", partition_by: prediction}
          groups: s3://bucket/run/groups.dalgo
        """,
    )
    result = command("run", tmp_path / "p.yaml", "--workers", 2)
    assert result.returncode == 0, result.stderr
    assert their_table("s3://bucket/run/scored").metadata().partition_columns == ["prediction"]
    assert dalgo.read("s3://bucket/run/scored").to_arrow()["prediction"].to_pylist() == [0, 0, 1, 1]
    assert dalgo.load("s3://bucket/run/groups.dalgo").cluster_centers_.tolist() == [[0.5], [8.5]]


def test_a_secret_in_a_url_stays_out_of_messages():
    with pytest.raises(dalgo.UsageError) as error:
        dalgo.read("memory://me:hunter2@place/a.csv?signature=hunter2")
    assert "hunter2" not in str(error.value) and "place/a.csv" in str(error.value)


def test_a_pipeline_on_s3_is_cached_takes_new_files_and_versions_its_model(s3, tmp_path):
    file = write_text(
        tmp_path / "p.yaml",
        """
        sources: {rows: {path: "s3://bucket/arrivals", incremental: true}}
        models: {line: {from: rows, algorithm: linear_regression, features: [x], target: y}}
        outputs: {rows: "s3://bucket/taken", line: {path: "s3://bucket/line", versioned: true}}
        """,
    )
    for name, slope, detail in (("a", 2, "new"), ("b", 2, "new"), ("a", 4, "taken again")):
        dalgo.table({"x": [0.0, 1.0], "y": [0.0, slope]}).write(f"s3://bucket/arrivals/{name}.parquet")
        assert dalgo.run(file).outputs["rows"].detail == f"1 file {detail}"
    assert {node.status for node in dalgo.run(file).nodes.values()} == {"cached"}
    assert sorted(dalgo.read("s3://bucket/taken").to_arrow()["y"].to_pylist()) == [0, 0, 2, 4]
    assert dalgo.load("s3://bucket/line").coef_ == pytest.approx([3])
