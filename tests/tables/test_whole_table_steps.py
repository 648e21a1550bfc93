"""Random tables and chains of steps against DuckDB on the whole data: the same rows in the same order."""

import itertools
from contextlib import nullcontext

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import dalgo
from dalgo.engine import sizing
from dalgo.tables.steps import aggregate, join
from tests.helpers import oracle, write_files

ODD = 'odd "x", y'
X = '"odd ""x"", y"'


def random_table(generator, rows, key_type):
    def gappy(values, kind=None):
        return pa.array(values, kind, mask=generator.random(rows) < 0.15)

    return pa.table(
        {
            "k": gappy(np.minimum(generator.zipf(1.4, rows), 40) - 3, key_type),
            "s": gappy(generator.choice(["", "a", "A", "é", "long text " * 3], rows), pa.string()),
            "n": gappy(generator.integers(-9, 9, rows)),
            ODD: gappy(generator.integers(-40, 40, rows) / 4),
        }
    )


def joining(how, keys):
    def step(table, other):
        joined = table.join(other.rename(k="key").select(*keys.values(), "n"), keys, how, suffix="_r")
        return joined if how in ("semi", "anti") else joined.derive(n="coalesce(n_r, n)").drop("n_r")

    on = " AND ".join(f"t.{a} = o.{a}" for a in keys)
    if how in ("semi", "anti"):
        return step, f"SELECT t.* EXCLUDE (i) FROM t {how} JOIN o ON {on} ORDER BY t.i"
    s = "coalesce(t.s, o.s)" if "s" in keys else "t.s"
    return (
        step,
        f"SELECT coalesce(t.k, o.k) k, {s} s, coalesce(o.n, t.n) n, "
        f"t.{X} FROM t {how} JOIN o ON {on} ORDER BY t.i, o.i",
    )


def aggregating(by, n, x):
    rest = {name: sql for name, sql in {"k": "min(k)", "s": "max(s)"}.items() if name not in by}
    values = rest | {"n": f"({n})::BIGINT", ODD: f"round(({x})::DOUBLE, 6)"}
    keys = ", ".join(by)
    selected = ", ".join(
        f"{values.get(name, name)} AS {X if name == ODD else name}" for name in ("k", "s", "n", ODD)
    )
    sql = f"SELECT {selected} FROM t" + (f" GROUP BY {keys} ORDER BY {keys}" if by else "")
    return lambda table, _: table.aggregate(by, values).select("k", "s", "n", ODD), sql


def windowing(by, order, value, sql):
    return lambda table, _: table.window(
        by, order, n=f"({value})::BIGINT"
    ), f"SELECT k, s, ({sql})::BIGINT n, {X} FROM t ORDER BY i"


ALL = "SELECT * EXCLUDE (i) FROM t"
STEPS = {
    "filter": (lambda t, _: t.filter("n > -3 OR s = 'a'"), f"{ALL} WHERE n > -3 OR s = 'a' ORDER BY i"),
    "filter on a key": (lambda t, _: t.filter("k < 4"), f"{ALL} WHERE k < 4 ORDER BY i"),
    "nothing": (lambda t, _: t.filter("k > 1000"), f"{ALL} WHERE k > 1000"),
    "fill": (
        lambda t, _: t.fill({ODD: 2}, s="none"),
        f"SELECT k, coalesce(s, 'none') s, n, coalesce({X}, 2) {X} FROM t ORDER BY i",
    ),
    "sort": (lambda t, _: t.sort("s desc", ODD), f"{ALL} ORDER BY s DESC, {X}, i"),
    "sort nulls first": (lambda t, _: t.sort("k nulls first"), f"{ALL} ORDER BY k NULLS FIRST, i"),
    "limit": (lambda t, _: t.limit(130), f"{ALL} ORDER BY i LIMIT 130"),
    "top": (lambda t, _: t.sort("n desc").limit(7), f"{ALL} ORDER BY n DESC, i LIMIT 7"),
    "union": (
        lambda t, o: t.union(o.select("n", "k")),
        "SELECT * EXCLUDE (i) FROM (FROM t UNION ALL BY NAME SELECT n, k, i + 1e9 i FROM o) ORDER BY i",
    ),
    "explode": (
        lambda t, _: t.derive(n="range(n % 3)").explode("n", keep_empty=False),
        f"SELECT k, s, unnest(range(n % 3)) n, {X} FROM (FROM t ORDER BY i)",
    ),
    "distinct": (
        lambda t, _: t.distinct(),
        f"{ALL} QUALIFY row_number() OVER (PARTITION BY k, s, n, {X} ORDER BY i) = 1 ORDER BY i",
    ),
    "latest": (
        lambda t, _: t.distinct("k", order_by="n", keep="last"),
        f"{ALL} QUALIFY row_number() OVER (PARTITION BY k ORDER BY n DESC, i DESC) = 1 ORDER BY i",
    ),
    "cache": (lambda t, _: t.cache(), f"{ALL} ORDER BY i"),
    "sums": aggregating(["k"], "sum(n) - count(*) + count(s) FILTER (n > 0)", f"avg({X}) + max(n)"),
    "spread": aggregating(["s", "k"], "count_if(n > 0) + k", f"stddev({X}) + var_pop(n)"),
    "medians": aggregating(["s"], "count(DISTINCT n) + first(n)", f"median({X})"),
    "total": aggregating([], "count(*)", f"sum({X})"),
    "total median": aggregating([], "count(*)", "median(n)"),
    "lag": windowing(
        "k",
        "s desc",
        "lag(n) + row_number()",
        "lag(n) OVER w + row_number() OVER w".replace("OVER w", "OVER (PARTITION BY k ORDER BY s DESC, i)"),
    ),
    "running": windowing(
        ["k", "s"],
        ODD,
        "sum(n) + rank()",
        "sum(n) OVER w + rank() OVER w".replace("OVER w", f"OVER (PARTITION BY k, s ORDER BY {X})"),
    ),
    "moving": windowing(
        [],
        [],
        "sum(n) OVER (ROWS 2 PRECEDING) + count(*)",
        "sum(n) OVER (ORDER BY i ROWS 2 PRECEDING) + count(*) OVER ()",
    ),
    **{f"{how} join": joining(how, {"k": "key"}) for how in join.KINDS},
    **{f"{how} join on two": joining(how, {"k": "key", "s": "s"}) for how in join.KINDS},
}


@pytest.fixture
def small_shares(monkeypatch, small_blocks):
    monkeypatch.setattr(sizing, "whole_share", lambda total: max(total / 3, 1))


def agrees(folder, seed, rows, names, broadcast, monkeypatch):
    generator = np.random.default_rng(seed)
    expected, other = (
        random_table(generator, rows, pa.int64()),
        random_table(generator, rows // 20, pa.int16()),
    )
    other = other if seed % 2 else dalgo.table(other).distinct("k").to_arrow()
    cuts = sorted(generator.integers(rows + 1, size=4))
    table = dalgo.read(write_files(folder, expected, cuts, row_group_size=60, use_dictionary=bool(seed % 3)))
    monkeypatch.setattr(join, "LARGEST_BROADCAST", 10**9 if broadcast else 0)
    database = oracle()
    for name in names:
        step, sql = STEPS[name]
        table = step(table, dalgo.table(other))
        for alias, each in (("t", expected), ("o", other)):
            database.register(alias, each.append_column("i", pa.array(np.arange(len(each)))))
        expected = database.sql(sql).to_arrow_table()
    found = table.to_arrow()
    assert found.schema == table.schema
    assert found.to_pydict() == expected.to_pydict()
    assert table.select("s").to_arrow()["s"].to_pylist() == expected["s"].to_pylist()


@pytest.mark.parametrize("name", STEPS)
@pytest.mark.parametrize(
    ("seed", "rows", "broadcast"), [(1, 400, True), (2, 400, True), (3, 400, False), (4, 0, False)]
)
def test_each_step(tmp_path, small_shares, monkeypatch, name, seed, rows, broadcast):
    agrees(tmp_path, seed, rows, [name], broadcast, monkeypatch)


chains = (
    st.integers(0, 999),
    st.sampled_from([1, 30, 300]),
    st.lists(st.sampled_from(list(STEPS)), min_size=2, max_size=4),
    st.booleans(),
)


@settings(max_examples=50)
@given(*chains)
def test_chains_on_threads(tmp_path_factory, small_shares, monkeypatch, seed, rows, names, broadcast):
    agrees(tmp_path_factory.mktemp("chain"), seed, rows, names, broadcast, monkeypatch)


@settings(max_examples=12)
@given(*chains)
def test_chains_on_a_cluster(
    tmp_path_factory, small_shares, monkeypatch, on_cluster, seed, rows, names, broadcast
):
    with on_cluster():
        agrees(tmp_path_factory.mktemp("chain"), seed, rows, names, broadcast, monkeypatch)


@pytest.mark.parametrize("name", ["sort", "full join on two", "medians", "running", "latest"])
def test_with_everything_on_disk(tmp_path, small_shares, monkeypatch, name):
    from dalgo.engine import store

    monkeypatch.setattr(store, "resident_bytes", lambda: float("inf"))
    monkeypatch.setattr(sizing, "WHOLE_BYTES", 1)
    agrees(tmp_path, 5, 400, [name], False, monkeypatch)


@pytest.mark.parametrize("name", ["sort", "left join", "full join", "medians", "lag", "latest"])
def test_a_result_is_cut_alike_wherever_its_rows_have_been(tmp_path, monkeypatch, on_cluster, name):
    """Later sums have the same bits only if it is. Rows that travel or spill come back laid out anew."""
    from dalgo.engine import store

    generator = np.random.default_rng(6)
    rows, other = (random_table(generator, n, pa.int64()).drop_null() for n in (900, 60))
    write_files(tmp_path, rows, [100, 200, 300])

    def cuts():
        node = STEPS[name][0](dalgo.read(tmp_path), dalgo.table(other).distinct("k")).node
        held = node.read(node.schema.names).hold()
        return held.nbytes, held.lengths, held.map(len).collect()

    # Only what the driver decides is made small, since workers would not see the change.
    monkeypatch.setattr(join, "LARGEST_BROADCAST", 0)
    for share in ("task_share", "whole_share"):
        monkeypatch.setattr(sizing, share, lambda total: max(total / 4, 1))
    on_threads = cuts()
    with on_cluster():
        assert cuts() == on_threads
    monkeypatch.setattr(store, "resident_bytes", lambda: float("inf"))
    assert cuts() == on_threads


@pytest.mark.parametrize("name", ["sums", "spread", "total"])
def test_groups_too_many_to_sum_up_in_each_task(tmp_path, small_shares, monkeypatch, name):
    monkeypatch.setattr(aggregate, "_TELLING_ROWS", 0)
    monkeypatch.setattr(aggregate, "_HARDLY_FEWER", 0)
    monkeypatch.setattr(sizing, "block_rows", lambda _: 17)
    agrees(tmp_path, 6, 400, [name], True, monkeypatch)


@pytest.mark.parametrize("how", ["inner", "left"])
def test_rows_come_back_in_order_where_tasks_share_a_bucket_or_one_row_has_many_matches(
    tmp_path, small_blocks, monkeypatch, how
):
    monkeypatch.setattr(join, "LARGEST_BROADCAST", 0)
    monkeypatch.setattr(sizing, "whole_share", lambda total: max(total / 12, 1))
    generator = np.random.default_rng(0)
    left = pd.DataFrame({"k": generator.integers(1, 9000, 13_001), "i": np.arange(13_001)})
    left.loc[[5000, 5001, 5400, 6100], "k"] = 0
    right = pd.DataFrame({"k": np.append(np.zeros(3000, int), np.arange(4500)), "j": np.arange(7500.0)})
    files = write_files(tmp_path, left, [1, 2501, 2502, 4999, 7777])
    found = dalgo.read(files).join(right, "k", how).to_pandas()
    pd.testing.assert_frame_equal(
        found, left.merge(right, how, on="k").sort_values(["i", "j"], ignore_index=True)
    )


def rows(table):
    return table.to_arrow().to_pydict()


def test_large_ids_and_nulls_stay_exact_through_a_left_join_and_a_model():
    left = dalgo.table({"id": [9007199254740993, None, 9007199254740992], "x": [0.0, 1, 9]})
    right = {"id": [9007199254740993, None], "parent": [2**63 - 1, 5]}
    scored = left.join(right, "id", "left").predict(dalgo.KMeans(2).fit(left, features=["x"])).to_pandas()
    assert (scored.id.tolist(), scored.parent.tolist()) == (
        [9007199254740993, pd.NA, 9007199254740992],
        [2**63 - 1, pd.NA, pd.NA],
    )


@pytest.mark.parametrize("broadcast", [0, 10**9])
def test_keys_match_by_value_across_types(monkeypatch, small_shares, broadcast):
    monkeypatch.setattr(join, "LARGEST_BROADCAST", broadcast)
    for left, right, matched in [
        (pa.array([-1, 2], pa.int8()), [-1, 300], 1),
        ([0, None, 10**9, 5], np.arange(90_000).repeat(2) * 10**9, 4),
        ([1, 2, 0], [1.0, 2.5, -0.0], 2),
        ([-(2**63), 2**63 - 1, 3], [3, 4], 1),
        (pa.array([1], pa.timestamp("s", "Asia/Tokyo")), pa.array([10**9], pa.timestamp("ns", "UTC")), 1),
        (pa.array(["a", "b"]).dictionary_encode(), pa.array(["b"], pa.large_string()), 1),
    ]:
        assert dalgo.table({"k": left}).join({"k": right}, "k").count() == matched


def test_expect_is_checked():
    once, twice = dalgo.table({"k": [1, 2, None, None]}), dalgo.table({"k": [1, 1, 2]})
    assert (
        twice.join(once, "k", expect="many_to_one").count()
        == once.join(twice, "k", expect="one_to_many").count()
        == 3
    )
    with pytest.raises(dalgo.CheckError, match="right side repeats 1 key, such as k=1"):
        once.join(twice, "k", expect="many_to_one").count()
    with pytest.raises(dalgo.CheckError, match="left side repeats"):
        twice.join(once, "k", expect="one_to_one").to_arrow()


def test_sums_are_exact_integers_and_spreads_survive_a_shift(small_shares):
    table = dalgo.table(
        {"n": [2**53 + 1] * 999, "x": 1e9 + np.arange(999) % 3, "i": [np.inf, -np.inf, *[1.0] * 997]}
    )
    found = rows(table.aggregate(total="sum(n)", spread="var_pop(x)", undefined="sum(i)", every="list(x)[3]"))
    assert found == {
        "total": [999 * (2**53 + 1)],
        "spread": [pytest.approx(2 / 3, rel=1e-6)],
        "undefined": [None],
        "every": [1e9 + 2],
    }
    with pytest.raises(dalgo.DataError, match="'total' does not fit integer"):
        table.aggregate(total="sum(n * 2)").to_arrow()


def test_an_empty_list_keeps_its_row_by_default():
    table = dalgo.table({"id": [1, 2, 3], "items": [["a", None], [], None]})
    assert rows(table.explode("items")) == {"id": [1, 1, 2, 3], "items": ["a", None, None, None]}


PEOPLE = pd.DataFrame(
    {"id": np.arange(4000), "family": np.arange(4000) // 4, "rare": np.arange(4000) % 100 == 0}
)
PARTS = {"train": 0.75, "test": 0.25}


def test_samples(request):
    table = dalgo.table(PEOPLE)
    tenth = rows(table.sample(0.1))["id"]
    assert (
        320 < len(tenth) < 480 and tenth == sorted(tenth) and tenth != rows(table.sample(0.1, seed=1))["id"]
    )
    assert [table.sample(rows=n).count() for n in (0, 17, 5000)] == [0, 17, 4000]
    assert set(table.sample(0.3, key="family").to_pandas().family.value_counts()) == {4}
    assert table.sample(0.1, stratify="rare").to_pandas().rare.value_counts().tolist() == [396, 4]
    request.getfixturevalue("small_shares")
    assert rows(table.sample(0.1))["id"] == tenth


def test_a_split_holds_as_rows_come_go_and_move(small_shares):
    whole = dalgo.table(PEOPLE).split(PARTS).to_pandas()
    assert (whole.split == "test").mean() == pytest.approx(0.25, abs=0.025)
    moved = PEOPLE.sample(frac=0.5, random_state=0)[["rare", "id", "family"]].astype({"id": "int32"})
    assert dalgo.table(moved).split(PARTS).to_pandas().split.tolist() == whole.split[moved.index].tolist()


def test_splits_by_key_by_stratum_and_of_equal_rows():
    import hashlib

    by_key = dalgo.table(PEOPLE).split(PARTS, key="family", seed=7).to_pandas()
    draws = [
        int.from_bytes(hashlib.md5(f"7|,{family}".encode()).digest()[:8], "little") / 2**64
        for family in PEOPLE.family
    ]
    assert by_key.split.tolist() == ["train" if draw < 0.75 else "test" for draw in draws]
    even = dalgo.table(PEOPLE).split(PARTS, stratify="rare", as_="part").to_pandas()
    assert pd.crosstab(even.rare, even.part).to_numpy().tolist() == [[990, 2970], [10, 30]]
    alike = dalgo.table(PEOPLE[["rare"]]).split(PARTS).to_pandas()
    assert (alike.split == "test").mean() == pytest.approx(0.25, abs=0.005)


def test_python_functions(small_blocks, on_cluster):
    table = dalgo.table(PEOPLE)
    for where, batches in itertools.product((nullcontext, on_cluster), ("pandas", "arrow")):
        with where():
            function = (
                (lambda t, by: {"twice": np.asarray(t["id"]) * by})
                if batches == "arrow"
                else (lambda f, by: f[["id"]].rename(columns={"id": "twice"}) * by)
            )
            assert rows(
                table.python(function, columns={"twice": "integer"}, batches=batches, params={"by": 2})
            ) == {"twice": list(range(0, 8000, 2))}
    assert table.python(lambda f: f[f.rare].assign(tag="x"), adds={"tag": "text"}).count() == 40
    for function, message in [
        (lambda f: f.assign(extra=1), "returned the columns id, family, rare, extra"),
        (lambda f: f.assign(id=0.5), "'id' that are not integer"),
        (lambda f: f["nothing"], r"KeyError: 'nothing' \(.*test_whole_table_steps.py:\d+\)"),
        (lambda f: None, "found NoneType"),
    ]:
        with pytest.raises(dalgo.DataError, match=message):
            table.python(function).to_arrow()


TABLE = dalgo.table({"k": [1], "s": ["a"]})


@pytest.mark.parametrize(
    ("step", "message"),
    [
        (lambda: TABLE.join(TABLE, "k"), "both sides have 's'; give a `suffix`"),
        (lambda: TABLE.join(TABLE, {"k": "s"}), r"'k' \(integer\) with 's' \(text\)"),
        (lambda: TABLE.join(TABLE, "k", "outer"), "unknown kind of join"),
        (lambda: TABLE.union({"k": ["x"]}), "'k' is integer in table 1 but text in table 2"),
        (lambda: TABLE.aggregate("k", n="s"), "must appear in the GROUP BY"),
        (lambda: TABLE.aggregate("k", k="count(*)"), "two columns would be named 'k'"),
        (lambda: TABLE.aggregate(n="(SELECT count(*) FROM read_csv('x'))"), "cannot take a subquery"),
        (lambda: TABLE.window("k", n="lag(z)"), "unknown column 'z'"),
        (lambda: TABLE.sort("kk desc"), "unknown column 'kk'"),
        (lambda: TABLE.fill(k=0.5), "expected integer to fill 'k', found 0.5"),
        (lambda: TABLE.fill(s=0), "expected text"),
        (lambda: TABLE.explode("s"), "expected a list"),
        (lambda: TABLE.limit(-1), "rows >= 0"),
        (lambda: TABLE.sample(100), "give `rows`"),
        (lambda: TABLE.split({"a": 0.5, "b": 0.4}), "add up to 1"),
        (lambda: TABLE.python("no_such_module:f"), "cannot import 'no_such_module'"),
    ],
)
def test_mistakes_are_found_before_anything_runs(step, message):
    with pytest.raises(dalgo.UsageError, match=message):
        step()
