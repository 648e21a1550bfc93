import gzip

import pyarrow as pa
import pytest

import dalgo
from dalgo.tables.sources import text_chunks


def read(tmp_path, data, name="b.dat", **options):
    (tmp_path / name).write_bytes(data)
    table = dalgo.read(tmp_path / name, format="baskets", **options)
    found = table.to_arrow()["items"].to_pylist()
    assert table.count() == len(found)
    return found


@pytest.mark.parametrize(
    "data, options, expected",
    [
        (b"1 2  3 \r\n\r\n \n-4\t5\n6", {}, [[1, 2, 3], [-4, 5], [6]]),
        (b"\xef\xbb\xbfwhole milk, rolls,,\r,,\rtea\r", {}, [["whole milk", "rolls"], ["tea"]]),
        (b"007 1\n2\n", {}, [["007", "1"], ["2"]]),
        (b"1 99999999999999999999\n", {}, [["1", "99999999999999999999"]]),
        (b"1,2\n", {"types": {"items": "list of text"}}, [["1", "2"]]),
        (b'a, b;5" pipe\n', {"delimiter": ";"}, [["a, b", '5" pipe']]),
        ("crème,thé\n".encode("cp1252"), {"encoding": "cp1252"}, [["crème", "thé"]]),
        (b"", {}, []),
        (b"whole milk;tea\njam\n", {}, [["whole milk", "tea"], ["jam"]]),
        (b"whole milk\ttea\njam\n", {}, [["whole milk", "tea"], ["jam"]]),
        (b"a,b\n" * 9 + b"m&amp;s,b\n", {}, [["a", "b"]] * 9 + [["m&amp;s", "b"]]),
    ],
)
def test_lines_become_lists(tmp_path, data, options, expected):
    assert read(tmp_path, data, **options) == expected


def test_a_late_word_makes_all_the_items_text_across_chunks(tmp_path, monkeypatch):
    monkeypatch.setattr(text_chunks, "_CHUNK_BYTES", 64)
    data = b"10 20 30\n" * 100 + b"jam\n"
    expected = [["10", "20", "30"]] * 100 + [["jam"]]
    assert read(tmp_path, data) == read(tmp_path, gzip.compress(data), "b.dat.gz") == expected


def test_folders_give_columns_and_the_ending_gives_the_format(tmp_path):
    for shop in (10, 2):
        (tmp_path / f"shop={shop}").mkdir()
        (tmp_path / f"shop={shop}/day.baskets").write_text(f"{shop} 1\n")
    expected = pa.table({"items": [[2, 1], [10, 1]], "shop": [2, 10]})
    assert dalgo.read(tmp_path).to_arrow().to_pydict() == expected.to_pydict()


def test_what_cannot_be_read_rightly_is_refused(tmp_path, monkeypatch):
    with pytest.raises(dalgo.DataError, match="line 2: items cannot be quoted"):
        read(tmp_path, b'tea\n"salt, fine",jam\n')
    with pytest.raises(dalgo.DataError, match="commas or by semicolons; set `delimiter`"):
        read(tmp_path, b"milk 1,5%;tea\n")
    with pytest.raises(dalgo.UsageError, match="`header` is for delimited text"):
        read(tmp_path, b"1\n", header=True)
    monkeypatch.setattr(text_chunks, "_HEAD_BYTES", 16)
    with pytest.raises(dalgo.DataError, match="line 51: found a comma.*`delimiter`"):
        read(tmp_path, b"tea\n" * 50 + b"tea,jam\n")
