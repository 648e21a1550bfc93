"""Choosing a text column's type from all of its cells. Where they allow two readings, it is an error."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dalgo.errors import DataError
from dalgo.tables.sources.csv_cells import as_null
from dalgo.tables.sources.spellings import MOMENTS, NUMBERS, TRUTH, Spelling, formatted
from dalgo.tables.sources.text_options import TextOptions
from dalgo.tables.types import is_number, type_name

_NUMERAL = r"^[+-]?(\d[\d.,]*\d|\d|[.,]\d+)([eE][+-]?\d+)?$"
# A spreadsheet's error, or a number with its sign or its digits written another way.
_DRESSED = re.compile(r"#[A-Z/0]+[!?]|\([\d.,]+\)|[\d.,]+-|[\u2212\u2013][\d.,]+|[\uff0d-\uff19]+")
_PROBED = 32
_EXACT_IN_FLOAT = 2**53


class Cell(NamedTuple):
    text: str
    where: Any  # its chunk, for a message to find the line


@dataclass(frozen=True)
class Evidence:
    """About one column, from some of its chunks."""

    first: Cell | None = None
    #: For each spelling that does not fit, a cell that it refuses, or at least that cell's chunk.
    refused: Mapping[str, Cell] | None = None
    #: It holds a numeral that a number would not preserve: 007, 0x1F, or one of very many digits.
    has_code: bool = False
    has_long_integer: bool = False
    has_fraction: bool = False
    numerals: int = 0
    others: int = 0
    first_other: Cell | None = None

    def __add__(self, later: Evidence) -> Evidence:
        return Evidence(
            self.first or later.first,
            {**(later.refused or {}), **(self.refused or {})},
            self.has_code or later.has_code,
            self.has_long_integer or later.has_long_integer,
            self.has_fraction or later.has_fraction,
            self.numerals + later.numerals,
            self.others + later.others,
            self.first_other or later.first_other,
        )

    def fitting(self, spellings: Sequence[Spelling]) -> list[Spelling]:
        return [each for each in spellings if each.name not in (self.refused or {})]


def candidates(options: TextOptions) -> list[Spelling]:
    """In order of preference."""
    numbers = [
        each for each in NUMBERS if options.decimal is None or each.convention in (None, options.decimal)
    ]
    if options.date_format is None:
        return [*numbers, TRUTH, *MOMENTS]
    return [formatted(options.date_format), *numbers, TRUTH, *(each for each in MOMENTS if each.strict)]


def read_as(spelling: Spelling, cells: pa.Array, nulls: Sequence[str]) -> pa.Array | None:
    """A marker in quotes is text in a column of text, and null in any other."""
    values = spelling.read(cells)
    if values is None and (cleaned := as_null(cells, nulls)) is not cells:
        return spelling.read(cleaned)
    return values


def examine(cells: pa.Array, spellings: Sequence[Spelling], nulls: Sequence[str], where: Any) -> Evidence:
    cells = cells.drop_null()
    shortest, longest = pc.min_max(pc.binary_length(cells)).as_py().values()
    if shortest == 0:
        cells = as_null(cells, [""]).drop_null()
    if len(cells) and cells[0].as_py() in nulls:
        cells = as_null(cells, nulls).drop_null()
    if not len(cells):
        return Evidence()
    # A few cells from all over rule out most spellings, at no cost.
    probes = [text for text in cells[:: max(1, len(cells) // _PROBED)].to_pylist() if text not in nulls]
    first = Cell(probes[0], where)
    refused: dict[str, Cell] = {}
    values: dict[str, pa.Array] = {}
    for spelling in spellings:
        if _follows(spelling, values):
            continue
        if odd := next((text for text in probes if not spelling.could_spell(text)), None):
            refused[spelling.name] = Cell(odd, where)
        elif (read := read_as(spelling, cells, nulls)) is None:
            refused[spelling.name] = Cell("", where)
        else:
            values[spelling.name] = read

    if numbers := next((array for array in values.values() if is_number(array.type)), None):
        is_float = pa.types.is_floating(numbers.type)
        long = (
            longest >= 16
            and pc.max(pc.abs(numbers.cast(pa.float64(), safe=False))).as_py() >= _EXACT_IN_FLOAT
        )
        long = long and bool(pc.match_substring_regex(cells, r"^[+-]?\d{16,}$").true_count)
        return Evidence(first, refused, _has_padded_numeral(cells), long, is_float, len(cells))
    if values or not any(re.match(_NUMERAL, text) for text in probes):
        return Evidence(first, refused, others=len(cells), first_other=first)
    cells = as_null(cells, nulls).drop_null()
    is_numeral = pc.match_substring_regex(cells, _NUMERAL)
    numerals, others = cells.filter(is_numeral), cells.filter(pc.invert(is_numeral))
    return Evidence(
        first,
        refused,
        _has_padded_numeral(numerals),
        has_fraction=bool(pc.match_substring_regex(numerals, r"^[+-]?\d*[.,]\d+$").true_count),
        numerals=len(numerals),
        others=len(others),
        first_other=Cell(others[0].as_py(), where) if len(others) else None,
    )


def _follows(spelling: Spelling, fitted: Mapping[str, pa.Array]) -> bool:
    """Whether it must fit, since a narrower spelling does."""
    if spelling in NUMBERS:
        return "integer" in fitted or (spelling.name == "grouped float." and "float" in fitted)
    return "date" in fitted and spelling.name == str(pa.timestamp("us"))


def _has_padded_numeral(cells: pa.Array) -> bool:
    """Whether any starts as 007 or 0x1F do. On the bytes, since this is asked of every number."""
    if not len(cells):
        return False
    offsets = np.frombuffer(cells.buffers()[1], np.int32, len(cells) + 1, 4 * cells.offset)
    data = np.frombuffer(cells.buffers()[2], np.uint8)
    zeros = np.flatnonzero(data.take(offsets[:-1], mode="clip") == ord("0"))
    seconds = offsets[zeros] + 1
    return bool(np.isin(data[seconds[seconds < offsets[zeros + 1]]], list(b"0123456789xX")).any())


class Chooser:
    """Gives each column its spelling, or None for text. One file keeps to one convention."""

    def __init__(
        self,
        evidence: Mapping[str, Evidence],
        options: TextOptions,
        delimiter: str,
        locate: Callable[[str, Cell, Spelling | None], tuple[str, str]],
    ) -> None:
        """`locate` gives the place and text of a column's cell, or of the first that a spelling refuses."""
        self._evidence, self._delimiter, self._locate = evidence, delimiter, locate
        self._spellings = candidates(options)
        unmixed = (
            self._conventions(each.fitting(self._spellings)) for each in evidence.values() if each.first
        )
        self._settled = {next(iter(found)) for found in unmixed if len(found) == 1}

    def inferred(self, name: str) -> Spelling | None:
        evidence = self._evidence[name]
        fitting = evidence.fitting(self._spellings)
        if evidence.first is None or (evidence.has_code and (not fitting or fitting[0] in NUMBERS)):
            return None
        if not fitting:
            self._refuse_stray(name, evidence)
            return None
        spelling = self._among(name, fitting)
        return None if evidence.has_long_integer and pa.types.is_floating(spelling.type) else spelling

    def declared(self, name: str, target: pa.DataType) -> Spelling | None:
        """The spelling from which a cast can make `target`."""
        evidence = self._evidence[name]
        if is_number(target):
            family = [each for each in self._spellings if is_number(each.type)]
        elif pa.types.is_date(target) or pa.types.is_timestamp(target):
            family = [
                each
                for each in self._spellings
                if pa.types.is_date(each.type) or pa.types.is_timestamp(each.type)
            ]
        else:
            return None
        if evidence.first is None:
            return None
        if fitting := evidence.fitting(family):
            return self._among(name, fitting)
        likeliest = next((each for each in family[::-1] if each.could_spell(evidence.first.text)), family[0])
        likeliest = next((each for each in family if each.name == "float"), likeliest)
        where, text = self._locate(name, (evidence.refused or {})[likeliest.name], likeliest)
        fix = "`decimal`" if is_number(target) else "`date_format`"
        raise DataError(
            f"{where}: expected {type_name(target)} in the column {name!r}, found {text!r}; "
            f"set `nulls` or {fix}"
        )

    @staticmethod
    def _conventions(fitting: Sequence[Spelling]) -> dict[str | None, Spelling]:
        """The preferred spelling under each convention; just one if the cells depend on none."""
        if not fitting or fitting[0].convention is None:
            return {None: fitting[0]} if fitting else {}
        return {each.convention: each for each in reversed(fitting) if each.convention}

    def _among(self, name: str, fitting: Sequence[Spelling]) -> Spelling:
        options = self._conventions(fitting)
        if len(options) > 1 and fitting[0].name == "float" and self._delimiter == ",":
            # Between commas 1.234 is a fraction, unless some "1,5", which may be a list, puts that in doubt.
            options = options if "," in self._settled and "." not in self._settled else {".": fitting[0]}
        else:
            options = {key: each for key, each in options.items() if key in self._settled} or options
        if len(options) == 1:
            return next(iter(options.values()))
        if fitting[0].name == "float" and self._delimiter not in ";,":
            return fitting[0]
        first = self._evidence[name].first
        assert first is not None
        where, text = self._locate(name, first, None)
        if fitting[0] in NUMBERS:
            choices = 'the mark may be decimal or for thousands; set `decimal: "."` or `decimal: ","`'
        else:
            choices = "the order of day and month is ambiguous; set `date_format` to " + " or ".join(
                f'"{order}"' for order in sorted(map(str, options))
            )
        raise DataError(
            f"{where}: in the column {name!r} (such as {text!r}) {choices}, or make it text in `types`"
        )

    def _refuse_stray(self, name: str, evidence: Evidence) -> None:
        """Measurements with a few other cells, or a row of units or totals, must not pass as text."""
        stray = evidence.first_other
        if stray is None or not evidence.numerals:
            return
        is_heading = evidence.others == 1 < evidence.numerals and stray.text == (evidence.first or stray).text
        if (
            is_heading
            or _DRESSED.fullmatch(stray.text)
            or (evidence.has_fraction and evidence.others <= evidence.numerals)
        ):
            where, text = self._locate(name, stray, None)
            raise DataError(
                f"{where}: the column {name!r} holds numbers, but here {text!r}. Mend the line, "
                f"add the value to `nulls`, or make the column text in `types`"
            )
