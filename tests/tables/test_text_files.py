import csv
import datetime as dt
import gzip
import io
from decimal import Decimal

import pytest
from hypothesis import given
from hypothesis import strategies as st

import dalgo
from dalgo.tables.sources import text_chunks

CLEAN = 'zip,name,day,amount,ok\n01234,Zoë,2024-01-13,1234.5,true\n99999,"Bob, Jr",2024-02-01,,false\n'
EXPECTED = {
    "zip": ["01234", "99999"],
    "name": ["Zoë", "Bob, Jr"],
    "day": [dt.date(2024, 1, 13), dt.date(2024, 2, 1)],
    "amount": [1234.5, None],
    "ok": [True, False],
}
SEMICOLONS = "zip;name;day;amount;ok\n01234;Zoë;13.01.2024;1.234,5;TRUE\n99999;Bob, Jr;01.02.2024;;FALSE\n"


@pytest.fixture
def read(tmp_path):
    def reading(content, name="data.csv", **options):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return dalgo.read(tmp_path / name, **options).to_arrow().to_pydict()

    return reading


@pytest.fixture
def small_chunks(monkeypatch, small_blocks):
    monkeypatch.setattr(text_chunks, "_CHUNK_BYTES", 64)


SAVED = {
    "clean": CLEAN,
    "semicolons and decimal commas": SEMICOLONS,
    "tabs": SEMICOLONS.replace(";", "\t"),
    "Excel's hint": "sep=;\n" + SEMICOLONS,
    "BOM": CLEAN.encode("utf-8-sig"),
    "cp1252": CLEAN.encode("cp1252"),
    "UTF-16": CLEAN.encode("utf-16"),
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "no last line end": CLEAN.rstrip(),
    "title": "Sales\n\n" + CLEAN,
    "padded title": "Sales,,,,\n,,,,\n" + CLEAN,
    "export details": "Exported,2024-01-01\nBy,me\n\n" + CLEAN,
    "blank rows": CLEAN.replace("true\n", "true\n\n  \n,,,,\n") + ",,,,\n\n",
    "NA": CLEAN.replace(",,", ",NA,"),
    "spaces": CLEAN.replace(",", ", ").replace("Bob,  Jr", "Bob, Jr").replace("Zoë", "Zoë  "),
    "trailing delimiter": CLEAN.replace("\n", ",\n"),
    "all quoted": "\n".join(
        ",".join(f'"{cell or "NA"}"' for cell in row) for row in csv.reader(CLEAN.splitlines())
    ),
    "month first": CLEAN.replace("2024-01-13", "1/13/2024").replace("2024-02-01", "2/1/2024"),
    "thousands": CLEAN.replace("1234.5", '"1,234.5"'),
}


@pytest.mark.parametrize("content", SAVED.values(), ids=SAVED)
def test_a_file_as_people_save_it_gives_the_clean_result(read, content):
    assert read(content) == EXPECTED


def test_compressed_files(read):
    assert read(gzip.compress(SEMICOLONS.encode("cp1252")), "data.CSV.gz") == EXPECTED
    with pytest.raises(dalgo.DataError, match="cannot read"):
        read(gzip.compress(CLEAN.encode())[:-12], "cut.csv.gz")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("d\n\n01/02/2024\n03/04/2024\n", "line 3: in the column 'd'.*ambiguous; set `date_format`"),
        ("d\n13/04/24\n", "line 2: .*ambiguous"),
        ('a,n\nx,"1,234"\n', "line 2: .*decimal or for thousands"),
        ('ids,lat\n"1,5",40.712\n', "line 2: in the column 'lat'.*decimal or for thousands"),
        ("a;n\nx;1.234\n", "line 2: .*decimal or for thousands"),
        ('a,b\n1,"x\ny"\n2,y\n3\n4,z\n', "line 5: expected 2 fields separated by ',', found 1"),
        ("a,b\n1,x\n2,y,z\n3,z\n", "line 3: expected 2 fields"),
        ("a,b\nx,1,2\ny,3,4\n", "line 2: expected 2 fields"),
        ('a,b\n1,x\n2,"y\n3,z\n', "line 3: a quote is never closed"),
        ("a,b\nx,1.5\ny,#DIV/0!\nz,2.5\n", "line 3: the column 'b' holds numbers, but here '#DIV/0!'"),
        ("a,b\nx,15\ny,(25)\n", r"line 3: the column 'b' holds numbers, but here '\(25\)'"),
        ("a,b\nname,kg\nx,1\ny,2\n", "line 2: the column 'b' holds numbers, but here 'kg'"),
        ("a,b\nx,1\ny,2\nTotal,3\n", "line 4: the last row looks like a row of totals"),
        ("x,1\ny,2\n", "line 1: expected column names"),
        ("a,a\n1,2\n", "line 1: two columns are named 'a'"),
        ("", "is empty"),
    ],
)
def test_what_is_ambiguous_or_broken_is_named_with_its_line(read, content, message):
    with pytest.raises(dalgo.DataError, match=f"data.csv.*{message}"):
        read(content)


def test_options_settle_it(read):
    assert read("d\n01/02/2024\n", date_format="%m/%d/%Y") == {"d": [dt.date(2024, 1, 2)]}
    assert read("a;n\nx;1.234\n", decimal=",")["n"] == [1234]
    assert read("a;n\nx;1.234\n", decimal=".")["n"] == [1.234]
    assert read("x 1\ny ?\n", delimiter=" ", columns=["s", "n"], nulls=["?"]) == {
        "s": ["x", "y"],
        "n": [1, None],
    }
    assert read("a,b\nc,d\nNA,1\n", skip=1, nulls=[]) == {"c": ["NA"], "d": [1]}
    assert read("s\nЖдли\n".encode("cp1251"), encoding="cp1251") == {"s": ["Ждли"]}
    types = {"a": "text", "b": "integer", "c": "decimal(20, 2)"}
    assert read("a;b;c\n1;007;12345678901234567,89\n", types=types) == {
        "a": ["1"],
        "b": [7],
        "c": [Decimal("12345678901234567.89")],
    }
    with pytest.raises(dalgo.DataError, match="line 3: expected integer in the column 'n', found 'x'"):
        read("n\n1\nx\n", types={"n": "integer"})


def test_other_columns_settle_it(read):
    assert read("a,b\n1.234,x\n")["a"] == read("a\tb\n1.234\tx\n")["a"] == [1.234]
    assert read("a;b\n1,234;2,5\n") == {"a": [1.234], "b": [2.5]}
    assert read("a,b\n01/02/2024,13/02/2024\n")["a"] == [dt.date(2024, 2, 1)]


@pytest.mark.parametrize(
    ("late", "first", "last"),
    [
        ("\n,x\n1.6", 1.0, 1.6),
        ("007", "1", "007"),
        ("0x1F", "1", "0x1F"),
        ("C53", "1", "C53"),
        ("1" * 23, "1", "1" * 23),
        ('"7"', 1, 7),
        ("+7", 1, 7),
    ],
)
def test_a_late_value_decides_the_type(read, late, first, last):
    body = "".join(f"{n},x\n" for n in range(1, 200_001))
    values = read(f"n,s\n{body}{late},x\n")["n"]
    assert (values[0], type(values[0]), values[-1]) == (first, type(first), last)


def test_values_that_a_guess_would_lose(read):
    assert read("country,2020\nDE,1\nNA,2\n") == {"country": ["DE", "NA"], "2020": [1, 2]}
    assert read("country,n\nDE,NA\nNA,2\n") == {"country": ["DE", None], "n": [None, 2]}
    assert read('s,n\n"NA",NA\n"",1\n" a ",2\n5" pipe,3\n') == {
        "s": ["NA", "", " a ", '5" pipe'],
        "n": [None, 1, 2, 3],
    }
    assert read("id\n9007199254740993\n0.5\n") == {"id": ["9007199254740993", "0.5"]}
    assert read("t\n2024-01-01T01:00:00+01:00\n") == {"t": [dt.datetime(2024, 1, 1, tzinfo=dt.UTC)]}
    assert read("d\n31/02/2024\n") == {"d": ["31/02/2024"]}
    assert read("a,b\n") == {"a": [], "b": []}


@given(
    st.lists(st.tuples(*[st.text('ab",\n\r é', max_size=9).map("x{}x".format)] * 2), min_size=1, max_size=60)
)
def test_quoted_line_breaks_survive_any_cut(read, small_chunks, records):
    text = io.StringIO(newline="")
    csv.writer(text).writerows([("a", "b"), *records])
    assert list(zip(*read(text.getvalue()).values(), strict=True)) == records


def test_a_large_file_is_shared_among_tasks_and_workers(tmp_path, on_cluster):
    (tmp_path / "a.csv").write_text("n,s\n" + "".join(f'{n},"line\n{"x" * 90}"\n' for n in range(200_000)))
    with on_cluster():
        table = dalgo.read(tmp_path / "a.csv")
        assert len(table.node.read(["n"])) > 1
        assert table.select("n").to_arrow()["n"].to_pylist() == list(range(200_000))


def test_files_of_a_folder_may_differ(tmp_path):
    for name, text in {"y=1/a.csv": "a,b\n1,x\n", "y=2/a.csv": "c;a\ntrue;2,5\n", "y=3/a.csv": ""}.items():
        (tmp_path / name).parent.mkdir()
        (tmp_path / name).write_text(text)
    assert dalgo.read(tmp_path).to_arrow().to_pydict() == {
        "a": [1, 2.5],
        "b": ["x", None],
        "c": [None, True],
        "y": [1, 2],
    }


def test_json_lines(read, small_chunks):
    lines = (
        '{"id": 9007199254740993, "x": 1, "d": "2024-01-01"}\n\n' * 3
        + '{"x": 1.5, "tags": ["a"], "d": "soon"}\n'
    )
    assert read(lines, "data.jsonl") == {
        "id": [9007199254740993] * 3 + [None],
        "x": [1, 1, 1, 1.5],
        "d": ["2024-01-01"] * 3 + ["soon"],
        "tags": [None] * 3 + [["a"]],
    }
    with pytest.raises(dalgo.DataError, match="line 8: expected one JSON object"):
        read(lines + "{oops}\n", "data.jsonl")
    with pytest.raises(dalgo.DataError, match="line 1: 'id' holds 12345678901234567890123"):
        read('{"id": 12345678901234567890123}\n', "data.jsonl")


def test_real_files(known_data):
    def nulls(table, *names):
        return [table.filter(f'"{name}" IS NULL').count() for name in names]

    flights = dalgo.read(known_data / "tabular/nycflights13/flights.csv.gz")
    assert (flights.count(), nulls(flights, "dep_delay", "tailnum")) == (336_776, [8255, 2512])
    penguins = dalgo.read(known_data / "quickstart/penguins-raw.csv")
    assert (penguins.count(), nulls(penguins, "Body Mass (g)", "Sex")) == (344, [2, 11])
    assert penguins.filter('year("Date Egg") = 2007').count() == 110
    for name, total, complete in (("adult.data.gz", 32_561, 30_162), ("adult.test.gz", 16_281, 15_060)):
        adult = dalgo.read(known_data / "tabular" / name, header=False, nulls=["?"]).to_arrow()
        assert (len(adult), len(adult.drop_null())) == (total, complete)
