"""The shape of a delimited file, from its first lines: delimiter, title rows, header and null markers."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import NamedTuple

from dalgo.errors import DataError
from dalgo.tables.node import require_width
from dalgo.tables.sources.files import File
from dalgo.tables.sources.text_chunks import LONGEST_RECORD, Span, whole_file
from dalgo.tables.sources.text_options import NULL_MARKERS, TextOptions

# On a tie the comma loses, since it also appears inside numbers.
_DELIMITERS = ("\t", ";", "|", ",")
_SAMPLED_RECORDS = 200
_MOST_TITLE_ROWS = 30
_NUMERAL = re.compile(r"[+-]?\d[\d.,]*")
_YEAR = re.compile(r"(1[89]|2[01])\d\d")
_CODE = re.compile(r"[A-Z]{2,5}")


class Record(NamedTuple):
    cells: list[str]
    text: str
    line: int  # of its start, from 0

    @property
    def filled(self) -> int:
        return sum(map(bool, self.cells))


class Layout(NamedTuple):
    span: Span  # the rows
    delimiter: str
    names: list[str]
    unnamed: list[str]  # those of `names` that the header left blank
    nulls: Sequence[str]
    quotes_everything: bool  # so quotes do not make "NA" text
    code_columns: list[str]  # in which NA is a code like the others, such as Namibia's


def find_layout(file: File, options: TextOptions) -> Layout | None:
    """None for a file with nothing in it."""
    span = whole_file(file, options.encoding)
    # Bytes that are not UTF-8 keep their length here; reading the rows reports them with their line.
    lines = io.StringIO(span.head().decode(errors="surrogateescape"), newline="").readlines()
    skipped, lines = lines[: options.skip or 0], lines[options.skip or 0 :]
    delimiter = options.delimiter or max(_DELIMITERS, key=lambda each: _regularity(lines, each))
    sample = list(islice(records(lines, delimiter), _SAMPLED_RECORDS))
    if not any(record.filled for record in sample):
        return None
    width = _usual_width(sample) if options.columns is None else len(options.columns)
    require_width(width, file.path)
    top = _title_rows(sample, width, options)
    first, rest = sample[top], [record for record in sample[top + 1 :] if record.filled]
    where = f"{file.path}, line {len(skipped) + first.line + 1}"

    header = options.header
    if header is None and options.columns is not None:
        header = [cell.lower() for cell in first.cells] == [name.lower() for name in options.columns]
    elif header is None:
        header = True
        if _looks_like_data(first, rest):
            raise DataError(
                f"{where}: expected column names, but the line looks like data; "
                f"set `header: false` (with `columns` to name them), or `header: true`"
            )
    given = list(options.columns or (first.cells if header else [""] * len(first.cells)))
    names = [name or f"column_{index + 1}" for index, name in enumerate(given)]
    for name, count in Counter(names).items():
        if count > 1:
            raise DataError(
                f"{where}: two columns are named {name!r}; name them with `columns` and `header: true`"
            )
    if any("\udc80" <= letter <= "\udcff" for name in names for letter in name):
        raise DataError(f"{where}: the text is not {span.encoding}; set `encoding`")

    rows = rest if header else [first, *rest]
    before = "".join(skipped) + "".join(record.text for record in sample[: top + header])
    start = span.start + len(before.encode(errors="surrogateescape"))
    return Layout(
        span._replace(delimiter=delimiter, start=start),
        delimiter,
        names,
        [name for name, written in zip(names, given, strict=True) if header and not written],
        NULL_MARKERS if options.nulls is None else ["", *options.nulls],
        bool(rows) and all(_is_all_quoted(row, delimiter) for row in rows),
        _code_columns(names, rows) if options.nulls is None else [],
    )


def records(lines: Sequence[str], delimiter: str) -> Iterator[Record]:
    csv.field_size_limit(max(csv.field_size_limit(), LONGEST_RECORD))
    reader, start = csv.reader(lines, delimiter=delimiter, skipinitialspace=True), 0
    for cells in reader:
        yield Record([cell.strip(" ") for cell in cells], "".join(lines[start : reader.line_num]), start)
        start = reader.line_num


def _usual_width(sample: Sequence[Record]) -> int:
    widths = Counter(len(record.cells) for record in sample if record.filled)
    return max(widths, key=lambda width: (widths[width], width), default=1)


def _regularity(lines: Sequence[str], delimiter: str) -> tuple[float, bool]:
    """The share of records that the delimiter cuts alike. One column counts only for the comma."""
    sample = [record for record in islice(records(lines, delimiter), _SAMPLED_RECORDS) if record.filled]
    width = _usual_width(sample)
    if width == 1:
        return 0.0, delimiter == ","
    return sum(len(record.cells) == width for record in sample) / len(sample), False


def _title_rows(sample: Sequence[Record], width: int, options: TextOptions) -> int:
    """How many records stand above the table. In doubt a record is kept, and so is reported as ragged."""
    blank = next(index for index, record in enumerate(sample) if record.filled)
    if options.skip is not None:
        return blank
    fullest = max((record.filled for record in sample if len(record.cells) == width), default=0)
    has_header = options.header or (options.header is None and options.columns is None)
    top = blank
    for index, record in enumerate(sample[: min(_MOST_TITLE_ROWS, len(sample) - 1)]):
        if record.filled >= fullest or (record.filled > 2 and len(record.cells) == width):
            break
        lone = record.filled == 1 and bool(record.cells[0]) and (has_header or len(record.cells) < width)
        if (has_header and not record.filled) or (index == top and (lone or not record.filled)):
            top = index + 1
    return top if sample[top].filled else blank


def _looks_like_data(first: Record, rest: Sequence[Record]) -> bool:
    """Whether a number heads each column of numbers. Years, or 0, 1, 2..., are common as names."""
    columns = zip(first.cells, *(r.cells for r in rest if len(r.cells) == len(first.cells)), strict=True)
    heads = [
        head
        for head, *cells in columns
        if (values := [cell for cell in (head, *cells)[bool(cells) :] if cell not in NULL_MARKERS])
        and all(map(_NUMERAL.fullmatch, values))
        and head not in NULL_MARKERS
    ]
    if not heads or not all(map(_NUMERAL.fullmatch, heads)):
        return False
    return not all(map(_YEAR.fullmatch, heads)) and (
        len(heads) < 2 or heads != list(map(str, range(len(heads))))
    )


def _is_all_quoted(record: Record, delimiter: str) -> bool:
    quoted = ('"' + cell.replace('"', '""') + '"' for cell in record.cells)
    return record.text.rstrip("\r\n") == delimiter.join(quoted)


def _code_columns(names: list[str], rows: Sequence[Record]) -> list[str]:
    """Columns of capital codes, unless another column shows that this file marks nulls with NA."""
    columns = zip(names, *(row.cells for row in rows if len(row.cells) == len(names)), strict=True)
    codes = []
    for name, *cells in columns:
        values = set(cells) - {"", "NA"}
        if values and all(map(_CODE.fullmatch, values)):
            codes.append(name)
        elif "NA" in cells:
            return []
    return codes
