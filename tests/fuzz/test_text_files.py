import csv
import datetime
import io
import json
from unittest import mock

from hypothesis import example, given
from hypothesis import strategies as st

from dalgo.tables.sources import text_chunks
from tests.fuzz.inputs import damaged, or_refusal, read, soup

MARKS = [",", ";", "\t", "|", '"', '""', "\n", "\r\n", "\r", " "]
CELLS = [
    *["0", "1", "007", "-5", "+3", "1.5", "1,5", "1,234", "1.234,5", "1e5", "nan", "inf", ".", "0x1F", "(1)"],
    *[
        "NA",
        "null",
        "DE",
        "a",
        "Total",
        "true",
        "2024-02-29",
        "31/12/2024",
        "1/2/24",
        "3 May 2024",
        "0000-00-00",
    ],
    *["T", "12:30:00", "24:00:00", ".123456789", "Z", "+01:00", " PM", "9999-12-31", "1 000"],
]
TYPES = ["text", "integer", "float", "boolean", "date", "time", "timestamp", "decimal(9, 2)", "list of int"]
OPTIONS = st.fixed_dictionaries(
    {},
    optional={
        "delimiter": st.sampled_from([",", ";", " ", "\0", "1", "\\"]),
        "decimal": st.sampled_from([".", ","]),
        "header": st.booleans(),
        "columns": st.lists(st.sampled_from(["a", "b", "A", ""]), max_size=3),
        "skip": st.integers(0, 3),
        "nulls": st.lists(st.sampled_from(CELLS), max_size=2),
        "encoding": st.sampled_from(["utf-8", "cp1252", "utf-16", "ascii", "hex", "idna", "utf-7", "\0"]),
        "date_format": soup(["%d", "%m", "%Y", "%z", "%H", "%", "%Q", "/"], 5),
        "types": st.fixed_dictionaries({"a": st.sampled_from(TYPES)}),
    },
)
#: Tiny chunks put a boundary inside every kind of record.
CHUNKS = st.sampled_from([7, 50, 2**22])


def chunked(size):
    return mock.patch.object(text_chunks, "_CHUNK_BYTES", size)


def column_of(values):
    return st.lists(st.none() | values, min_size=4, max_size=4).filter(lambda cells: cells != [None] * 4)


WORDS = soup(["a", "7", *MARKS], 4).map(lambda text: f"w{text}w")
COLUMNS = st.lists(
    st.one_of(
        column_of(st.integers(-(2**63), 2**63 - 1)),
        column_of(st.floats(allow_nan=False)),
        column_of(st.booleans()),
        column_of(st.dates()),
        column_of(st.datetimes()),
        column_of(WORDS),
    ),
    min_size=1,
    max_size=3,
).map(lambda columns: {"id": [1, 2, 3, 4]} | {f"c{index}": cells for index, cells in enumerate(columns)})


@given(COLUMNS, st.sampled_from(",;\t|"), st.sampled_from(["\n", "\r\n"]), st.booleans(), CHUNKS)
def test_csv_gives_back_what_pythons_writer_wrote(columns, delimiter, ending, quoted, size):
    text = io.StringIO()
    quoting = csv.QUOTE_ALL if quoted else csv.QUOTE_MINIMAL
    writer = csv.writer(text, delimiter=delimiter, lineterminator="\r\n", quoting=quoting)
    lines = []
    for row in [columns, *zip(*columns.values(), strict=True)]:
        writer.writerow(row)
        lines.append(text.getvalue()[:-2] + ending)
        text.seek(text.truncate(0))
    with chunked(size):
        assert read("a.csv", "".join(lines), decimal=".", encoding="utf-8").to_pydict() == columns


@given(
    st.lists(st.integers(-(10**12), 10**12), min_size=1, max_size=5),
    st.sampled_from([",.", ".,", "\u00a0,", "'."]),
)
def test_grouped_numbers_are_read_rightly_or_refused(cents, marks):
    cells = (f"{each / 100:,.2f}".translate(str.maketrans(",.", marks)) for each in cents)
    with or_refusal():
        found = read("a.csv", "name;a\n" + "".join(f"x;{cell}\n" for cell in cells))
        assert found["a"].to_pylist() == [each / 100 for each in cents]


@given(
    st.lists(st.dates(datetime.date(1970, 1, 1), datetime.date(2060, 1, 1)), min_size=1, max_size=4),
    st.sampled_from(["%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%m/%d/%y", "%y/%m/%d", "%d %b %Y", "%B %d, %Y"]),
)
def test_dates_are_read_rightly_or_refused(days, form):
    text = "name;a\n" + "".join(f"x;{day:{form}}\n" for day in days)
    assert read("a.csv", text, date_format=form)["a"].to_pylist() == days
    with or_refusal():
        assert read("a.csv", text)["a"].to_pylist() == days


@given(st.lists(soup(CELLS, 3), min_size=1, max_size=4), st.none() | st.sampled_from(TYPES), CHUNKS)
@example(["24:00:00"], None, 50)
@example(["24:00:00"], "time", 50)
def test_any_cells_keep_their_rows_or_are_refused(cells, declared, size):
    text = "id;a\n" + "".join(f"{index};{cell}\n" for index, cell in enumerate(cells))
    with or_refusal(), chunked(size):
        found = read("a.csv", text, delimiter=";", encoding="utf-8", types=declared and {"a": declared})
        assert found["id"].to_pylist() == list(range(len(cells)))


CSV = ['a,b,c\n1,"x, ""y""",2024-01-02\n2.5,NA,\n', "Title\n\na;b\r\n1,5;DE\r\n2;NA\r\n", "a\n1\n2\n"]


@given(damaged(CSV, MARKS + CELLS) | soup(MARKS + CELLS[:8]), OPTIONS | st.just({}), CHUNKS)
def test_damaged_csv_does_not_depend_on_its_chunks(content, options, size):
    with or_refusal():
        whole = read("a.csv", content, **options)
        with chunked(size):
            assert read("a.csv", content, **options).equals(whole)


JSON_LEAVES = [
    st.integers(-(2**63), 2**63 - 1),
    st.floats(-1e300, 1e300),
    st.booleans(),
    WORDS,
    st.dates().map(str),
]
JSON_COLUMN = st.sampled_from(JSON_LEAVES).flatmap(
    lambda leaves: st.one_of(
        column_of(leaves),
        column_of(st.lists(leaves, max_size=2)),
        column_of(st.fixed_dictionaries({"k": leaves})),
    )
)


@given(st.dictionaries(WORDS, JSON_COLUMN, min_size=1, max_size=3), st.booleans(), CHUNKS)
def test_json_lines_give_back_what_was_written(columns, escaped, size):
    rows = [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
    text = "".join(json.dumps(row, ensure_ascii=escaped) + "\n" for row in rows)
    with chunked(size):
        assert read("a.jsonl", text, encoding="utf-8").to_pylist() == rows


NUMBERS = st.sampled_from([1, 0.5, 2**53 + 1, -(2**63) - 1, 2**63 + 1, 10**400, 1e300, None])


@given(st.lists(NUMBERS, min_size=1, max_size=3), st.sampled_from(["{}", "[{}]", '{{"k": {}}}']), CHUNKS)
@example([2**53 + 1, 0.5], "{}", 7)
@example([2**63 + 1], "[{}]", 50)
def test_json_numbers_are_exact_or_refused(numbers, form, size):
    lines = [f'{{"a": {form.format(json.dumps(number))}}}\n' for number in numbers]
    with or_refusal(), chunked(size):
        assert read("a.jsonl", "".join(lines)).to_pylist() == list(map(json.loads, lines))


JSON = ['{"a": 1, "b": [1.5, null], "c": {"d": "x"}}\n{"a": 1e17}\n', '{"a": "2024-01-02"}\r\n\r\n{}\r\n']
JSON_TOKENS = [
    *'{}[]":,\n\r ',
    "null",
    "NaN",
    '"a"',
    '"a":',
    "1",
    "{}",
    "\\ud800",
    "[" * 2000,
    '{"a":' * 2000,
]


@given(damaged(JSON, JSON_TOKENS) | soup(JSON_TOKENS), CHUNKS)
def test_damaged_json_lines_are_read_or_refused(content, size):
    with or_refusal(), chunked(size):
        assert read("a.jsonl", content).num_columns


ITEMS = st.integers(-9, 10**18 - 1).map(str) | st.sampled_from(["007", "milk", "é", "1.5", '5"', "+1", "-0"])


@given(
    st.lists(st.lists(ITEMS, max_size=3), min_size=1, max_size=5),
    st.sampled_from([" ", "\t", "  ", ",", " , "]),
    st.sampled_from(["\n", "\r\n", "\r"]),
    CHUNKS,
)
def test_baskets_give_back_what_was_written(baskets, separator, ending, size):
    with chunked(size):
        found = read("a.basket", ending.join(map(separator.join, baskets)), encoding="utf-8")
    assert [list(map(str, row)) for row in found["items"].to_pylist()] == [row for row in baskets if row]


@given(soup([*MARKS, "1", "a"]) | st.binary(max_size=8), st.sampled_from([None, " ", ";", "\t"]), CHUNKS)
def test_damaged_baskets_have_no_empty_item_or_are_refused(content, delimiter, size):
    with or_refusal(), chunked(size):
        rows = read("a.basket", content, delimiter=delimiter)["items"].to_pylist()
        assert all(row and "" not in row for row in rows)
