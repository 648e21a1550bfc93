"""Past each limit there is a refusal that names it, and up to it the work is done."""

import json
import re
from functools import reduce

import numpy as np
import pyarrow as pa
import pytest

import dalgo
from dalgo.engine.partitions import logged_passes
from dalgo.pipeline.document import Document
from dalgo.tables import node
from dalgo.tables.sources import footer
from dalgo.tables.steps import derive
from tests.helpers import ROOT, write_files

ROWS = dalgo.table({"a": [1, 2, 3]})


def repeated(step, times):
    return reduce(lambda rows, _: step(rows), range(times), ROWS)


def test_columns_that_depend_on_one_another_count_as_steps():
    chained = {"c0": "a"} | {f"c{index + 1}": f"c{index} + 1" for index in range(250)}
    with pytest.raises(dalgo.UsageError, match="more than 250 steps"):
        ROWS.derive(chained)


def test_an_array_or_a_line_of_too_many_columns_is_refused(tmp_path):
    with pytest.raises(dalgo.UsageError, match="500,001 columns, and the limit is 500,000"):
        dalgo.KMeans(2).fit(np.zeros((2, 500_001)))
    (tmp_path / "line.csv").write_text(",".join("a" * 500_001))
    with pytest.raises(dalgo.UsageError, match="line.csv has 500,001 columns"):
        dalgo.read(tmp_path / "line.csv")


def test_files_and_steps_have_the_same_limit_on_columns(tmp_path, monkeypatch):
    write_files(tmp_path / "rows", {"a": [1], "b": [2]})
    (tmp_path / "rows.jsonl").write_text('{"a": 1, "b": 2}')
    monkeypatch.setattr(node, "MOST_COLUMNS", 1)
    for name in ("rows", "rows.jsonl"):
        with pytest.raises(dalgo.UsageError, match=f"{name}.* has 2 columns"):
            dalgo.read(tmp_path / name)
    with pytest.raises(dalgo.UsageError, match="the table has 2 columns"):
        ROWS.derive(b="a")


def test_independent_columns_are_one_step_and_one_query(monkeypatch):
    queries, evaluate = [], derive.evaluate
    monkeypatch.setattr(derive, "evaluate", lambda *args: queries.append(1) or evaluate(*args))
    rows = reduce(lambda rows, index: rows.derive({f"c{index}": f"a + {index}"}), range(260), ROWS)
    assert rows.to_arrow()["c259"].to_pylist() == [260, 261, 262] and len(queries) == 1


def test_uniting_a_table_with_itself_again_and_again_does_not_double_the_reads(tmp_path):
    write_files(tmp_path / "rows", {"a": [1, 2, 3]})
    tables = {
        f"t{index + 1}": {"from": f"t{index}", "steps": [{"limit": 0}, {"union": f"t{index}"}]}
        for index in range(10)
    }
    pipeline = {"sources": {"t0": "rows"}, "tables": tables, "outputs": {"t10": "out"}}
    (tmp_path / "p.yaml").write_text(json.dumps(pipeline))
    with logged_passes() as passes:
        assert dalgo.run(tmp_path / "p.yaml").outputs["t10"].rows == 3
    assert len(passes) < 100


@pytest.mark.parametrize(
    "text, cause",
    [
        ("a: " + "x" * 2**20, "at most 1 MiB"),
        ("a: " + "[" * 33 + "]" * 33, "more than 32 deep"),
        ("a: &a [" + "1, " * 400 + "]\nb: [" + "*a, " * 400 + "]", "more than 100,000 values"),
        ("%YAML 1.3\n---\na: 1", "cannot read this as YAML"),
        ('a: "\\ud800"', "an escape that is not text"),
        ('"\\0": 1', "an escape that is not text"),
    ],
    ids=["size", "depth", "values", "version", "escape", "NUL"],
)
def test_a_document_past_its_limits_is_refused(tmp_path, text, cause):
    (tmp_path / "p.yaml").write_text(text)
    with pytest.raises(dalgo.UsageError, match=cause):
        Document(tmp_path / "p.yaml")


def test_types_nest_as_deep_as_parquet_can_hold(tmp_path):
    def nested(levels):
        (tmp_path / "a.jsonl").write_text('{"a": ' + "[" * levels + "1" + "]" * levels + "}")
        return dalgo.read(tmp_path / "a.jsonl")

    nested(30).write(tmp_path / "a.parquet")
    assert dalgo.read(tmp_path / "a.parquet").to_arrow().to_pylist() == nested(30).to_arrow().to_pylist()
    with pytest.raises(dalgo.DataError, match="in 'a', values are nested more than 30 deep"):
        nested(31)
    with pytest.raises(dalgo.UsageError, match="at most 30 levels"):
        ROWS.cast(a="list of " * 31 + "integer")


def test_the_page_gives_the_limits_that_the_code_has():
    """Each public constant named MOST_... appears there."""
    page = (ROOT / "docs/limits.md").read_text()
    found = [
        (file.name, name, int(value))
        for file in (ROOT / "dalgo").rglob("*.py")
        for name, value in re.findall(r"(?m)^(MOST_\w+) = ([\d_]+)\b", file.read_text())
        if "numerics" not in file.parts and "report" not in file.parts and name != "MOST_CELLS"
    ]
    assert len(found) > 15
    assert [each for each in found if not re.search(rf"(?<![\d,]){each[2]:,}(?!,?\d)", page)] == []


def test_a_long_run_of_digits_is_examined_in_one_go(tmp_path):
    """A pattern that backtracked would take hours."""
    cell = "9" * 500_000 + "x"
    (tmp_path / "a.csv").write_text(f"a\n{cell}\n")
    assert dalgo.read(tmp_path / "a.csv").to_arrow()["a"].to_pylist() == [cell]


def test_footers_that_are_packed_to_save_memory_still_skip_row_groups(tmp_path, monkeypatch):
    monkeypatch.setattr(footer, "_CHUNKS_KEPT_PARSED", 0)
    rows = pa.table({"a": range(40), "b": list("wxyz") * 10, "c": pa.array(range(40), pa.timestamp("us"))})
    write_files(tmp_path, rows, [10, 20], row_group_size=5)
    source = dalgo.read(tmp_path)
    assert [isinstance(each._metadata, bytes) for each in source.node.footers] == [False, True, True]
    assert source.filter("a >= 17").to_arrow().equals(rows[17:])
    assert source.node.footers[2].bounds("a", pa.int64())[0].to_pylist() == [20, 25, 30, 35]
