"""Saved models, and networks in BIF."""

import io
import json
import zipfile
from itertools import product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import dalgo
from dalgo.algorithms.networks.bif import read_bif
from tests.fuzz.inputs import damaged, or_refusal, places, written
from tests.helpers import ROOT

SAVED = [
    (ROOT / f"tests/fixtures/{name}.dalgo").read_bytes()
    for name in ("kmeans-v1", "ridge-v2", "apriori-v2", "bagging_regressor-v2", "bayesian_network-v2")
]
VALUES = st.recursive(
    st.sampled_from([None, True, -1, 0.5, 10**400, "", "x", "arrays/0.npy", "arrays/0.arrow", "model.json"]),
    lambda inner: (
        st.lists(inner, max_size=2)
        | st.dictionaries(
            st.sampled_from(
                ["a", "$array", "$labels", "$type", "$label", "$model", "$pairs", "$tuple", "$float"]
            ),
            inner,
            max_size=1,
        )
    ),
    max_leaves=3,
)


def loaded(content):
    with written("m.dalgo", content) as path:
        return dalgo.load(path)


def members_of(content):
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def zipped(members):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return buffer.getvalue()


@given(st.sampled_from(SAVED), st.integers(0, 5000), st.integers(1, 255), st.booleans())
def test_a_model_with_a_damaged_byte_is_unchanged_or_refused(content, place, flipped, cut):
    place %= len(content)
    changed = content[:place] + bytes([content[place] ^ flipped]) + (b"" if cut else content[place + 1 :])
    with or_refusal():
        found, expected = loaded(changed), loaded(content)
        assert all(
            found.table(n).to_pandas().equals(expected.table(n).to_pandas()) for n in found.table_names()
        )


@given(st.sampled_from(SAVED), st.integers(0, 1000), st.just(...) | VALUES)
def test_a_model_with_an_edited_index_loads_or_is_refused(content, place, value):
    members = members_of(content)
    index = json.loads(members["model.json"])
    every = list(places(index))
    container, key = every[place % len(every)]
    if value is ...:
        del container[key]
    else:
        container[key] = value
    with or_refusal():
        assert loaded(zipped(members | {"model.json": json.dumps(index)})).is_fitted


@given(st.sampled_from(SAVED), st.data())
def test_a_model_with_an_edited_member_loads_or_is_refused(content, data):
    members = members_of(content)
    name = data.draw(st.sampled_from(sorted(members)))
    members[name] = data.draw(damaged([members[name]], ["[" * 2000, "9" * 12, "(", "'", "O", ","]))
    with or_refusal():
        assert loaded(zipped(members)).is_fitted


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
