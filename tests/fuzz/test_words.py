"""The small languages: types, sort keys, folders' names and memory sizes."""

from urllib.parse import unquote_to_bytes

import pyarrow as pa
from dask.utils import parse_bytes
from hypothesis import given
from hypothesis import strategies as st

import dalgo
from dalgo.engine.memory import describe, parse_limit
from dalgo.tables.hive import folder_name, partition_columns
from dalgo.tables.ordering import SortKey
from dalgo.tables.steps.sort import sort_keys
from dalgo.tables.types import parse_type, type_name
from tests.fuzz.inputs import or_refusal, soup
from tests.helpers import oracle

TYPE_WORDS = ["list of ", "list of " * 2000, "int", "Text", "date", "time", "timestamp", " ", "8", "32"]
DIGITS = soup(["0", "1", "3", "8", " "], 2)


@given(soup(TYPE_WORDS, 3) | st.builds("decimal({},{})".format, DIGITS, DIGITS))
def test_a_type_is_the_same_to_duckdb_and_prints_back(text):
    with or_refusal():
        found = parse_type(text)
        assert parse_type(type_name(found.arrow)) == found
        with oracle() as connection:
            assert connection.sql(f"SELECT NULL::{found.sql}").to_arrow_table().schema.types == [found.arrow]


KEY_WORDS = ["a", "b", " ", '"', "desc", " DESC", " asc", " nulls", " first", " last", "\n", "   "]


@given(soup(KEY_WORDS, 4), st.booleans(), st.booleans())
def test_any_column_can_be_a_sort_key(name, descending, first):
    text = f'"{name}"' + " desc" * descending + " nulls first" * first
    assert sort_keys(pa.schema({name: pa.int8()}), [text]) == [SortKey(name, descending, first)]


@given(soup(KEY_WORDS, 6))
def test_a_sort_key_names_a_column_or_is_refused(text):
    with or_refusal():
        found = dalgo.table({"a": [2, None, 1]}).sort(text).to_arrow()["a"].to_pylist()
        order = " ".join(text.split())
        with oracle() as connection:
            expected = connection.sql(f"FROM (VALUES (2), (NULL), (1)) t(a) ORDER BY {order}").fetchall()
        assert found == [value for (value,) in expected]


FOLDER_WORDS = [*"0127-=%/ a", "%2F", "%FF", "true", "2024-02-29", "2023-02-29", "__HIVE_DEFAULT_PARTITION__"]


@given(
    st.text(min_size=1, max_size=4),
    st.lists(st.none() | soup(FOLDER_WORDS, 3) | st.text(), min_size=1, max_size=3),
)
def test_folders_give_back_their_values_whatever_type_they_are_taken_for(key, values):
    with or_refusal():
        names = [folder_name(key, value) for value in values]
        assert not any("/" in name or "\0" in name for name in names)
        for types in ({}, {key: pa.string()}):
            found = partition_columns([[name] for name in names], types)
            assert found[key].cast(pa.string()).to_pylist() == values


@given(
    st.lists(soup([*FOLDER_WORDS, "\udcff"], 3), min_size=1, max_size=3),
    st.sampled_from([None, pa.int8(), pa.date32(), pa.list_(pa.int8())]),
)
def test_folders_of_other_writers_stay_distinct_or_are_refused(values, known):
    with or_refusal():
        found = partition_columns([[f"k={value}"] for value in values], {"k": known} if known else {})["k"]
        distinct = {unquote_to_bytes(value.encode(errors="surrogateescape")) for value in values}
        assert len(found) == len(values) and (known or len(found.unique()) == len(distinct))


@given(
    st.tuples(soup([*"0159."], 4), soup([" ", "k", "M", "G", "t", "i", "B", "b", "\u212a", "\u0131"], 3)).map(
        "".join
    )
)
def test_a_memory_size_is_what_dask_takes_it_for(text):
    with or_refusal():
        size = parse_limit(text)
        assert abs(size - parse_bytes(text.strip())) <= 1 + size / 1e15
        assert describe(size)
