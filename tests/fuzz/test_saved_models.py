"""Saved models that were damaged or edited."""

import io
import json
import zipfile

from hypothesis import given
from hypothesis import strategies as st

import dalgo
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
