import csv
import datetime as dt

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

import dalgo
from dalgo.engine.sizing import BLOCK_BYTES
from dalgo.tables.blocks import decoded_block
from dalgo.tables.sql.hints import hints_from
from tests.helpers import oracle, write_files


def write(path, **columns):
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table(columns), path)


def rows(table):
    return table.to_arrow().to_pydict()


def test_columns_are_matched_by_name_over_all_files(tmp_path):
    write(
        tmp_path / "1.parquet",
        id=pa.array([1], pa.int8()),
        note=pa.array([np.nan], from_pandas=True, type=pa.float64()),
    )
    write(
        tmp_path / "2.parquet", note=pa.array(["a"]).dictionary_encode(), id=[9007199254740993], x=pa.nulls(1)
    )
    write(tmp_path / "3.parquet", id=pa.array([], pa.string()))
    write(tmp_path / "10.parquet", x=[1.5], note=pa.array(["b"], pa.large_string()))
    (tmp_path / "_SUCCESS").touch()
    (tmp_path / "README.md").write_text("notes")
    assert rows(dalgo.read(tmp_path)) == {
        "id": [1, 9007199254740993, None],
        "note": [None, "a", "b"],
        "x": [None, None, 1.5],
    }
    assert dalgo.read(tmp_path).to_pandas().id.tolist() == [1, 9007199254740993, pd.NA]
    assert dalgo.read(tmp_path / "1*.parquet").count() == 2


def test_a_real_clash_names_the_files_and_the_column(tmp_path):
    write(tmp_path / "a.parquet", id=[9007199254740993])
    write(tmp_path / "b.parquet", id=["x"])
    with pytest.raises(dalgo.DataError, match=r"'id' is integer in .*a.parquet but text in .*b.parquet"):
        dalgo.read(tmp_path)
    write(tmp_path / "b.parquet", id=[0.5])
    with pytest.raises(dalgo.DataError, match=r"'id' of .*a.parquet does not fit float"):
        dalgo.read(tmp_path).to_arrow()


def test_hive_folders_are_typed_and_ordered(tmp_path):
    for month, code in [(10, "007"), (2, "__HIVE_DEFAULT_PARTITION__"), (1, "a%2Fb"), (-3, "")]:
        write(tmp_path / f"month={month}" / f"code={code}" / "000000_0", v=[month])
    assert rows(dalgo.read(tmp_path)) == {
        "v": [-3, 1, 2, 10],
        "month": [-3, 1, 2, 10],
        "code": ["", "a/b", None, "007"],
    }
    assert rows(dalgo.read(tmp_path / "month=1*", types={"month": "text"}).select("month")) == {
        "month": ["1", "10"]
    }


def test_nothing_to_read_is_an_error(tmp_path):
    for path, message in [
        ("*.parquet", "no file matches"),
        ("absent", "there is no file"),
        (".", "no file is in"),
    ]:
        with pytest.raises(dalgo.UsageError, match=message):
            dalgo.read(tmp_path / path)
    (tmp_path / "bad.parquet").write_text("not parquet")
    with pytest.raises(dalgo.DataError, match=r"cannot read .*bad.parquet as Parquet"):
        dalgo.read(tmp_path)


def test_only_the_needed_columns_and_row_groups_are_read(tmp_path):
    path = write_files(
        tmp_path,
        {"n": np.arange(1000), "junk": np.arange(1000.0)},
        row_group_size=100,
        write_page_checksum=True,
    )
    file = path / "part-0.parquet"
    data, metadata = bytearray(file.read_bytes()), pq.read_metadata(file)
    for group, column in [(0, 0), *((group, 1) for group in range(10))]:
        chunk = metadata.row_group(group).column(column)
        data[chunk.dictionary_page_offset + chunk.total_compressed_size - 3] ^= 0xFF
    file.write_bytes(data)
    table = dalgo.read(path).derive(unused="junk + 1").rename(n="m")
    assert rows(table.filter("m >= 998").select("m")) == {"m": [998, 999]}
    with pytest.raises(dalgo.DataError, match="checksum"):
        table.select("m").to_arrow()


CONDITIONS = [
    "n > 150", "150 >= n", "n = 7 OR n = 390", "n BETWEEN 90 AND 110.5", "n IN (1, 399)", "n NOT IN (1, 399)",
    "NOT n < 300", "n < -1", "x > 0.9", "x IS NULL", "x <> 0.5", "s >= 'k300'", "s = 'K5' COLLATE nocase",
    "s::VARCHAR < 'k1'", "d > DATE '2020-12-01' - INTERVAL 3 DAY",
    "d = '2020-01-05'", "d < TIMESTAMP '2020-02-19 12:00'",
    "t < '2020-01-03 02:00'", "t >= '2020-01-15'::DATE", "n > $low", "part = 1",
    "part IS NULL", "part % 2 = 0", "u > 9223372036854775900", "n > x",
]  # fmt: skip


@pytest.fixture(scope="module")
def grouped(tmp_path_factory):
    folder, n = tmp_path_factory.mktemp("grouped"), np.arange(400)
    whole = pa.table(
        {
            "n": n,
            "x": np.where(n % 7 == 0, np.nan, n / 400),
            "s": [f"k{i}" for i in n],
            "d": [dt.date(2020, 1, 1) + dt.timedelta(int(i)) for i in n],
            "t": pa.array(pd.date_range("2020-01-01", periods=400, freq="h", tz="Asia/Tokyo")),
            "u": n.astype(np.uint64) + np.uint64(2**63 - 200),
        }
    )
    for index, part in enumerate(["0", "1", "2", "__HIVE_DEFAULT_PARTITION__"]):
        write_files(
            folder / f"part={part}",
            whole[index * 100 : index * 100 + 100],
            row_group_size=25,
            write_statistics=index != 1,
        )
    return dalgo.read(folder, timezone="America/New_York").bind(low=333)


@pytest.mark.parametrize("condition", CONDITIONS)
def test_skipping_row_groups_never_changes_a_filter(grouped, condition):
    connection = oracle("America/New_York")
    connection.register("whole", grouped.to_arrow())
    expected = connection.sql(f"SELECT n FROM whole WHERE {condition.replace('$low', '333')}").fetchall()
    assert rows(grouped.filter(condition))["n"] == [n for (n,) in expected]


@given(st.lists(st.sampled_from(CONDITIONS), min_size=2, max_size=3), st.sampled_from([" AND ", " OR "]))
def test_nor_does_it_change_a_combination(grouped, conditions, joiner):
    condition = joiner.join(f"({each})" for each in conditions)
    in_memory = dalgo.table(grouped.to_arrow(), timezone="America/New_York").bind(low=333)
    assert rows(grouped.filter(condition)) == rows(in_memory.filter(condition))


@pytest.mark.parametrize(
    ("condition", "groups"),
    [("n > $low", 7), ("part % 2 = 0", 8), ("d = '2020-01-05'", 5), ("t < '2020-01-02'", 6)],
)
def test_row_groups_are_skipped(grouped, condition, groups):
    hints = hints_from(grouped.filter(condition).node.condition, grouped.schema)
    assert len(grouped.node.row_groups(hints)) == groups


def test_a_tiny_file_that_decodes_large_comes_in_bounded_blocks(tmp_path):
    text = pa.DictionaryArray.from_arrays(np.zeros(50_000, np.int32), ["x" * 4000])
    pq.write_table(pa.table({"s": text}), tmp_path / "a.parquet", store_schema=False)
    sizes = dalgo.read(tmp_path).node.read(["s"]).map(lambda block: decoded_block(block).nbytes).collect()
    assert sum(sizes) >= 200e6 and max(sizes) <= 4.1 * BLOCK_BYTES


@pytest.mark.parametrize(
    "columns",
    [
        {"n": [1, 2, 3], "m": [4, 5, 6]},
        {"m": [3, 4], "n": [1, 2]},
        {"n": [1, 2], "other": [3, 4]},
        {"first": [0, 0], "n": [1, 2], "m": [3, 4]},
    ],
)
def test_a_file_replaced_after_opening_is_an_error(tmp_path, columns):
    write(tmp_path / "a.parquet", n=[1, 2], m=[3, 4])
    table = dalgo.read(tmp_path)
    write(tmp_path / "a.parquet", **columns)
    with pytest.raises(dalgo.DataError, match="has changed since"):
        table.to_arrow()


def test_apaches_sample_files_read_as_arrow_reads_them_and_write_back(known_data, tmp_path):
    files = sorted((known_data / "parquet").glob("*.parquet"))
    assert len(files) >= 25
    for file in files:
        table = dalgo.read(file)
        found = table.to_arrow()
        expected = pq.read_table(file, coerce_int96_timestamp_unit="us").cast(found.schema)
        for name in found.column_names:
            if pa.types.is_floating(found[name].type):
                assert found[name].to_pylist() == [
                    None if v != v else v for v in expected[name].to_pylist()
                ], file
            elif file.stem != "int96_from_spark":
                assert found[name].equals(expected[name]), file
        table.write(tmp_path / "copy")
        assert dalgo.read(tmp_path / "copy").to_arrow().equals(found), file


@pytest.mark.parametrize("name", ["delta_binary_packed", "delta_encoding_optional_column"])
def test_their_published_values(known_data, name):
    with open(known_data / f"parquet/{name}_expect.csv", newline="") as file:
        _, *expected = csv.reader(file)
    found = dalgo.read(known_data / f"parquet/{name}.parquet").to_arrow().to_pylist()
    assert [["" if value is None else str(value) for value in row.values()] for row in found] == expected


def test_sparks_timestamps_beyond_nanoseconds(known_data):
    found = dalgo.read(known_data / "parquet/int96_from_spark.parquet").to_arrow().column(0).cast(pa.int64())
    assert found.to_pylist() == [
        1704141296123456,
        1704070800000000,
        253402225200000000,
        1735599600000000,
        None,
        9089380393200000000,
    ]
