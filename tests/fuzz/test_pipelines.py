"""Pipeline files and their parameters."""

import json

from hypothesis import given
from hypothesis import strategies as st
from ruamel.yaml import YAML

from dalgo.pipeline.definitions import Pipeline
from dalgo.pipeline.document import Document
from dalgo.pipeline.parameters import with_overrides
from tests.fuzz.inputs import damaged, or_refusal, places, soup, written

PIPELINE = """name: p
params: {k: 2, day: 2024-01-02, names: [a]}
sources:
  s: &source {path: data/$day.csv, types: {a: int}}
  other: {<<: *source, checks: [{not_null: $names}]}
tables:
  t:
    from: s
    steps:
      - filter: a > $k
      - join: {with: other, on: a}
models:
  m: {from: t, algorithm: kmeans, features: $names, params: {n_clusters: $k}}
outputs: {m.centres: out/c.csv}
"""
TOKENS = [
    *"[]{}:,-#'\"\n\t $.|>?!%~=",
    *[
        ": ",
        "- ",
        "\n  ",
        "&a ",
        "*a",
        "*source",
        "<<: ",
        "---\n",
        "%YAML 1.1\n---\n",
        "%YAML 1.3\n---\n",
        "[" * 2000,
    ],
    *[
        "!!int ",
        "!!float ",
        "!!bool ",
        "!!timestamp ",
        "!!binary ",
        "!!set ",
        "!!omap ",
        "!!str ",
        "!!python/name:a ",
    ],
    *[
        "1",
        "0x",
        "0o",
        "_",
        ".inf",
        "2024-13-01",
        "9999-12-31 23:59:59.9999999",
        "null",
        "$k",
        '"\\ud800"',
        '"\\0"',
    ],
    *['"\\UFFFFFFFF"', "include: ", "timezone: ", "a"],
]
WORDS = soup(TOKENS, 2).filter(lambda text: "\0" not in text)  # a NUL is refused
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | WORDS,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(WORDS, inner, max_size=3),
    max_leaves=6,
)


@given(VALUES)
def test_a_document_gives_back_what_was_dumped(value):
    with written("p.yaml", "") as path:
        yaml = YAML(typ="safe", pure=True)
        yaml.default_flow_style, yaml.width = False, 10**6
        yaml.dump({"a": value}, path)
        assert Document(path).data == {"a": value}


@given(damaged([PIPELINE], TOKENS) | soup(TOKENS, 6) | soup(TOKENS, 3).map(lambda text: f"{PIPELINE}{text}"))
def test_a_damaged_pipeline_is_read_or_refused(content):
    with or_refusal(), written("p.yaml", content) as path:
        assert Pipeline(path).nodes


@given(st.integers(0, 100), VALUES)
def test_a_pipeline_with_any_value_anywhere_is_read_or_refused(place, value):
    data = json.loads(json.dumps(YAML(typ="safe").load(PIPELINE), default=str)) | {
        "include": [],
        "timezone": "UTC",
    }
    every = list(places(data))
    container, key = every[place % len(every)]
    container[key] = value
    with or_refusal(), written("p.yaml", json.dumps(data)) as path:
        assert Pipeline(path).nodes


@given(soup(TOKENS, 4), st.sampled_from([1, True, "x", [1], {"a": 1}, None]))
def test_an_override_has_its_defaults_kind_or_is_refused(text, default):
    with or_refusal():
        found = with_overrides({"p": default}, {"p": text})["p"]
        json.dumps(found, default=lambda day: day.isoformat())
        if isinstance(default, str):
            assert found == text
        elif default is not None and found is not None:
            assert type(found) in ((int, float) if type(default) is int else (type(default),))
