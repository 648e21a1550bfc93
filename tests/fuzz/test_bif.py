"""Networks in the Bayesian Interchange Format."""

from itertools import product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import dalgo
from dalgo.algorithms.networks.bif import read_bif
from tests.fuzz.inputs import damaged, or_refusal, written

BIF = """network "n" { property a = "b; }"; }
variable rain { type discrete [ 2 ] { yes, no }; } // a comment
variable wet { type discrete [ 3 ] { dry, damp, "very wet" }; property p; }
variable mud { type discrete[2] { a, b }; }
probability ( rain ) { table 0.2, 0.8; }
probability ( wet | rain ) { (yes) 0.1, 0.2, 0.7; default 1, 0, 0; }
probability ( mud | rain ) { table 0.5 0.25 0.5 0.75; }
"""
BIF_TOKENS = [
    *'{}();|,"[]\n ',
    "/*",
    "//",
    "table",
    "default",
    "rain",
    "wet",
    "nan",
    "inf",
    "1e308",
    "0",
    "type",
]


@given(damaged([BIF], BIF_TOKENS))
def test_damaged_bif_is_a_distribution_or_is_refused(content):
    with or_refusal(), written("n.bif", content) as path:
        network = dalgo.BayesianNetwork.from_bif(path)
        assert network.table("joint").to_pandas()["probability"].sum() == pytest.approx(1)


NAMES = st.sampled_from(
    ["a", "B_1", "0", "<5", "table", "x-y", '"two words"', '"a, b"', '"{"', '";"', '"//"', '"|"', "é"]
)


@given(
    st.dictionaries(NAMES, st.lists(NAMES, min_size=1, max_size=3, unique=True), min_size=1, max_size=3),
    st.sampled_from([" ", "\r\n", " /* } */ ", " // ;\n"]),
    st.booleans(),
)
def test_bif_gives_back_what_was_written(states, gap, as_table):
    """Each variable's parents are all those before it, last first."""
    generator, words, expected = np.random.default_rng(0), [], {}
    for name, own in states.items():
        words += ["variable", name, "{", f"type discrete [ {len(own)} ]", "{", ", ".join(own), "};", "}"]
    for index, (name, own) in enumerate(states.items()):
        parents = list(states)[:index][::-1]
        contexts = list(product(*(states[parent] for parent in parents)))
        lines = generator.dirichlet(np.ones(len(own)), len(contexts))
        words += ["probability (", name, "|" * bool(parents), ", ".join(parents), ") {"]
        if as_table or not parents:
            words += ["table", *map(str, lines.T.ravel()), ";"]
        else:
            for context, line in list(zip(contexts, lines, strict=True))[::-1]:
                words += ["(", ", ".join(context), ")", ", ".join(map(str, line)), ";"]
        words.append("}")
        expected[name.strip('"')] = {
            "states": [state.strip('"') for state in own],
            "parents": [parent.strip('"') for parent in parents],
            "probabilities": lines,
        }
    found, wanted = (
        dalgo.BayesianNetwork.from_tables(each).table("probabilities").to_arrow()
        for each in (read_bif(gap.join(words), "n.bif"), expected)
    )
    assert found.drop_columns("probability").equals(wanted.drop_columns("probability"))
    np.testing.assert_allclose(found["probability"], wanted["probability"])
