"""Long chains of steps and deep expressions work up to their limits, on a cluster too."""

from functools import reduce

import pytest

import dalgo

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
