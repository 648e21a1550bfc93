import datetime as dt

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import dalgo
from dalgo.tables.steps.comparisons import comparisons_in
from tests.helpers import oracle

TABLE = dalgo.table({"n": [1, 2, None], "s": ["007", "x", None], 'odd "name"': [0.5, np.nan, 2.0]})


def rows(table):
    return table.to_arrow().to_pydict()


def test_columns_are_chosen_and_renamed():
    assert TABLE.select("s", "n").columns == TABLE.select(["s", "n"]).columns == ["s", "n"]
    assert rows(TABLE.drop('odd "name"').rename(n="s", s="n")) == {"s": [1, 2, None], "n": ["007", "x", None]}


def test_an_expression_sees_the_columns_before_it_and_nan_is_null():
    derived = TABLE.derive(n="n * 10", m="N + 1", one="1", ratio='0 / ("odd ""name""" - 2) -- a comment')
    assert derived.columns == [*TABLE.columns, "m", "one", "ratio"]
    assert rows(derived.select("m", "one", "ratio")) == {
        "m": [11, 21, None],
        "one": [1, 1, 1],
        "ratio": [0, None, None],
    }
    assert rows(derived.select("one")) == {"one": [1, 1, 1]}
    assert TABLE.filter('"odd ""name""" > 1').count() == 1


def test_a_step_never_sees_rows_that_an_earlier_filter_removed():
    assert rows(TABLE.filter("s <> 'x'").cast(s="integer").filter("s > 3").select("s")) == {"s": [7]}


def test_columns_that_a_step_does_not_name_keep_their_types():
    original = pa.table(
        {
            "a": [1, 2],
            "A": [3, 4],
            "zoned": pa.array([1, 2], pa.timestamp("ns", "Asia/Tokyo")),
            "span": pa.array([1, 2], pa.duration("ns")),
            "nested": [{"k": [1]}, None],
        }
    )
    found = dalgo.table(original).filter("a > 0").derive(b='"A" + 1', c="a + 1").to_arrow()
    assert found.select(original.column_names).equals(original)
    assert (found["b"].to_pylist(), found["c"].to_pylist()) == ([4, 5], [2, 3])


def test_parameters_are_bound_and_never_pasted():
    assert TABLE.bind(s="x' OR '1'='1").filter("s = $s").count() == 0
    assert TABLE.bind(wanted=[2, 3], unused=1).filter("n IN $wanted").count() == 1
    assert rows(TABLE.bind(k=1).derive(a="$k").bind(k=2).derive(b="$k").select("a", "b")) == {
        "a": [1] * 3,
        "b": [2] * 3,
    }


def test_expressions_use_the_tables_time_zone():
    moment = {"t": [dt.datetime(2020, 1, 1, 2, tzinfo=dt.UTC)]}
    assert rows(dalgo.table(moment).derive(t="hour(t)")) == {"t": [2]}
    assert rows(dalgo.table(moment, timezone="America/New_York").derive(t="hour(t)")) == {"t": [21]}


@pytest.mark.parametrize(
    ("values", "type_name", "message"),
    [
        ([1.6], "integer", "1.6 is not a whole"),
        (["1.6"], "int", "1.6 is not a whole"),
        (["x"], "date", '"x"'),
        ([300], "int8", "300"),
    ],
)
def test_a_cast_that_would_change_a_value_is_an_error(values, type_name, message):
    with pytest.raises(dalgo.DataError, match=f"cast v to {type_name}.*{message}"):
        dalgo.table({"v": values}).cast(v=type_name).to_arrow()


@pytest.mark.parametrize(
    ("step", "message"),
    [
        (lambda: TABLE.select("m"), "unknown column 'm'"),
        (lambda: TABLE.drop(TABLE.columns), "at least one column"),
        (lambda: TABLE.rename(n="s"), "two columns would be named 's'"),
        (lambda: TABLE.cast(n="txt"), "Did you mean 'text'"),
        (lambda: TABLE.filter("nn > 1"), "unknown column 'nn'. Did you mean 'n'"),
        (lambda: TABLE.filter("n + 1"), "true or false, found integer"),
        (lambda: TABLE.filter("s = 7"), "'s' is text but is compared with a number"),
        (lambda: TABLE.filter("n > $m"), "unknown parameter 'm'"),
        (lambda: TABLE.filter("n >"), "cannot read the expression"),
        (lambda: TABLE.filter("true; SELECT 1"), "one SQL expression"),
        (lambda: TABLE.filter("true) OR (true"), "cannot read the expression"),
        (lambda: TABLE.derive(m="n FROM t"), "one SQL expression"),
        (lambda: TABLE.derive(m="n - avg(n)"), "use an `aggregate` step"),
        (lambda: TABLE.derive(m="lag(n) OVER ()"), "use a `window` step"),
        (lambda: TABLE.derive(m="(SELECT 1)"), "use a `join` step"),
        (lambda: TABLE.derive(m="unnest([1, 2])"), "use an `explode` step"),
        (lambda: TABLE.derive(m="s + n"), "No function matches"),
        (lambda: dalgo.table({"a": [1], "A": [2]}).derive(b='a + "A"'), "cannot tell the columns"),
        (lambda: dalgo.table({"a": [1]}, timezone="Europe/Pari"), "Did you mean 'Europe/Paris'"),
    ],
)
def test_mistakes_are_found_before_anything_runs(step, message):
    with pytest.raises(dalgo.UsageError, match=message):
        step()


def test_the_database_cannot_reach_files(tmp_path):
    from dalgo.tables.sql.database import query

    (tmp_path / "a.csv").write_text("a\n1\n")
    for sql in (f"SELECT * FROM read_csv('{tmp_path}/a.csv')", "SET enable_external_access = true"):
        with pytest.raises(dalgo.DalgoError, match=r"disabled|locked"):
            query(sql, {}, {})


def test_results_in_each_form(small_blocks):
    frame = pd.DataFrame(
        {
            "n": pd.array([None, *range(2**60, 2**60 + 999)], "Int64"),
            "s": ["a", None] * 500,
            "x": np.arange(1000.0),
        }
    )
    table = dalgo.table(frame)
    pd.testing.assert_frame_equal(table.to_pandas(), frame)
    pd.testing.assert_frame_equal(table.to_dask().compute().reset_index(drop=True), frame)
    assert dalgo.table(table.to_dask()).filter("x >= 10").count() == 990
    assert table.filter("x > 700").head(3)["x"].to_pylist() == [701, 702, 703]
    assert table.filter("x < 0").head().schema == table.schema


@pytest.mark.parametrize(
    ("text", "is_simple"),
    [
        ("n > 2 AND n <> 100 AND (x <= 0.07)", True),
        ("x BETWEEN 0.05 AND 0.01 * 7", True),
        ("x = 0 AND tiny >= -1", True),
        ("n = 9007199254740993", True),
        ("day < '2024-03-01' AND day >= DATE '2024-02-29'", True),
        ("x >= $least", True),
        ("n >= 2.5", False),
        ("n = 9007199254740992::DOUBLE", False),
        ("tiny < 300", False),
        ("day < TIMESTAMP '2024-02-29 12:00'", False),
        ("x < 'nan'::DOUBLE", False),
        ("n > NULL", False),
        ("n NOT BETWEEN 2 AND 3", False),
        ("n > 2 OR x > 0", False),
        ("n > tiny", False),
    ],
)
def test_plain_comparisons_keep_the_rows_that_sql_would(text, is_simple):
    days = np.array(["2024-02-28", "2024-02-29", "2024-03-01", "NaT", "2024-02-29", "1969-12-31"], "M8[D]")
    given = pa.table(
        {
            "n": [2, 3, None, 2**53, 2**53 + 1, 100],
            "tiny": pa.array([-128, 127, 0, None, -1, 5], pa.int8()),
            "x": [0.05, 0.07, -0.0, 0.07000000000000002, None, np.inf],
            "day": days,
        }
    )
    kept, database = dalgo.table(given).bind(least=0.07).filter(text), oracle()
    database.register("given", given)
    expected = database.sql(f"FROM given WHERE {text.replace('$least', '0.07::DOUBLE')}").to_arrow_table()
    assert kept.to_arrow().to_pydict() == expected.to_pydict()
    assert bool(comparisons_in(kept.node.condition, kept.schema)) == is_simple
