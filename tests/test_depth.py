"""Long chains of steps and deep expressions work up to their limits, on a cluster too."""

import json
from functools import reduce

import pytest

import dalgo
from dalgo.engine.partitions import logged_passes
from tests.helpers import write_files

ROWS = dalgo.table({"a": [1, 2, 3], "b": [4, 5, 6]})
KEYS = dalgo.table({"a": [1, 2, 3]})


@pytest.mark.parametrize(
    "step, most",
    [(lambda rows: rows.rename(a="b", b="a"), 250), (lambda rows: rows.join(KEYS, on="a"), 125)],
    ids=["rename", "join"],
)
def test_the_longest_chain_of_steps_runs_and_one_more_is_refused(step, most, on_cluster):
    rows = reduce(lambda each, _: step(each), range(most), ROWS)
    assert rows.to_arrow().equals(ROWS.to_arrow())
    with pytest.raises(dalgo.UsageError, match="more than 250 steps"):
        step(rows)
    with on_cluster():
        assert rows.to_arrow().equals(ROWS.to_arrow())


def test_the_deepest_expression_runs_and_a_deeper_one_is_refused():
    assert ROWS.derive(c="+".join("a" * 250)).to_arrow()["c"].to_pylist() == [250, 500, 750]
    for terms in (251, 900, 5000):
        with pytest.raises(dalgo.UsageError, match="^.{0,300}more than 250 operations deep"):
            ROWS.derive(c="+".join("a" * terms))


@pytest.mark.parametrize("terms", [49, 53, 54, 101, 240])
def test_a_deep_aggregate_is_taken_apart_like_any_other(terms):
    inside, outside = f"sum({'-'.join('a' * terms)})", "-".join(["sum(b)"] * terms)
    found = ROWS.aggregate(inside=inside, outside=outside).to_arrow().to_pylist()
    assert found == [{"inside": 6 * (2 - terms), "outside": 15 * (2 - terms)}]


def test_the_longest_chain_of_filtering_tables_is_counted_in_one_pass(tmp_path):
    write_files(tmp_path / "rows", {"a": list(range(300))}, [100, 200])
    tables = {f"t{n + 1}": {"from": f"t{n}", "steps": [{"filter": f"a > {n}"}]} for n in range(250)}
    pipeline = {"sources": {"t0": "rows"}, "tables": tables, "outputs": {"t250": "out"}}
    (tmp_path / "p.yaml").write_text(json.dumps(pipeline))
    with logged_passes() as passes:
        nodes = dalgo.run(tmp_path / "p.yaml").nodes
    assert [nodes[f"t{n}"].rows for n in range(251)] == list(range(300, 49, -1))
    assert passes.count("count") == 1
