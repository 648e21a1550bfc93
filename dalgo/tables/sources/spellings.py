"""The ways in which a text file may spell a number, a truth value or a moment."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import pyarrow as pa
import pyarrow.compute as pc

from dalgo.tables.sql.database import query


@dataclass(frozen=True)
class Spelling:
    name: str
    type: pa.DataType
    pattern: str
    convert: Callable[[pa.Array], pa.Array]
    #: The decimal mark or the order of a date's parts, where another spelling differs in just that.
    convention: str | None = None
    #: Whether `convert` by itself refuses what the pattern would; matching is the slower of the two.
    strict: bool = False

    def read(self, cells: pa.Array) -> pa.Array | None:
        """The values, or None unless every cell is spelled this way."""
        try:
            if not self.strict and self.matches(cells).false_count:
                return None
            values = self.convert(cells)
        except pa.ArrowInvalid:
            return None
        return values if values.null_count == cells.null_count else None

    def matches(self, cells: pa.Array) -> pa.Array:
        return pc.match_substring_regex(cells, f"^(?:{self.pattern})$")

    def could_spell(self, cell: str) -> bool:
        return re.fullmatch(self.pattern, cell) is not None


def _cast(target: pa.DataType, cells: pa.Array) -> pa.Array:
    return cells.cast(target)


def plain_digits(decimal: str, cells: pa.Array) -> pa.Array:
    """Numerals without their thousands marks, and with a decimal point."""
    marks = "[.\\x{a0}\\x{202f} ']" if decimal == "," else "[,\\x{a0}\\x{202f} ']"
    return pc.replace_substring(pc.replace_substring_regex(cells, marks + "|^\\+", ""), ",", ".")


def _grouped(decimal: str, target: pa.DataType, cells: pa.Array) -> pa.Array:
    return plain_digits(decimal, cells).cast(target)


def _truth(cells: pa.Array) -> pa.Array:
    return pc.equal(pc.ascii_lower(cells), "true")


def _time_of_day(cells: pa.Array) -> pa.Array:
    return query(
        "SELECT TRY_CAST(cell AS TIME) FROM _cells", {"_cells": pa.table({"cell": cells})}, {}
    ).column(0)


def _by_format(formats: list[str], cast: str, cells: pa.Array) -> pa.Array:
    # Arrow's strptime lets the 31st of February pass.
    sql = f"SELECT try_strptime(cell, $formats){cast} FROM _cells"
    return query(sql, {"_cells": pa.table({"cell": cells})}, {"formats": formats}).column(0)


def _numbers() -> list[Spelling]:
    exponent = r"([eE][+-]?\d+)?"
    plain = rf"[+-]?((\d+(\.\d*)?|\.\d+){exponent}|(?i:inf|infinity|nan))"
    spellings = [
        Spelling("integer", pa.int64(), r"-?\d+", partial(_cast, pa.int64()), strict=True),
        Spelling("signed integer", pa.int64(), r"[+-]?\d+", partial(_grouped, ".", pa.int64())),
        Spelling(
            "float",
            pa.float64(),
            plain,
            partial(_cast, pa.float64()),
            ".",
            True,
        ),
    ]
    for decimal, thousands in ((".", ","), (",", ".")):
        whole = rf"[+-]?(\d+|[1-9]\d{{0,2}}([{thousands}" + "\u00a0\u202f']" + r"\d{3})+)"
        # With a point, it takes in all that a plain float does.
        number = rf"{whole}([{decimal}]\d+)?{exponent}" + (f"|{plain}" if decimal == "." else "")
        spellings += [
            Spelling(
                f"grouped integer{decimal}",
                pa.int64(),
                whole,
                partial(_grouped, decimal, pa.int64()),
                decimal,
            ),
            Spelling(
                f"grouped float{decimal}",
                pa.float64(),
                number,
                partial(_grouped, decimal, pa.float64()),
                decimal,
            ),
        ]
    return spellings


def _moments() -> list[Spelling]:
    day, clock = r"\d{4}-\d\d-\d\d", r"[T ]\d\d:\d\d(:\d\d(\.\d+)?)?"
    spellings = [Spelling("date", pa.date32(), day, partial(_cast, pa.date32()), strict=True)]
    for zone, pattern in ((None, f"{day}({clock})?"), ("UTC", rf"{day}{clock}(Z|[+-]\d\d(:?\d\d)?)")):
        for unit in ("us", "ns"):
            target = pa.timestamp(unit, zone)
            spellings.append(Spelling(str(target), target, pattern, partial(_cast, target), strict=True))
    before_midnight = r"([01]\d|2[0-3]):\d\d:\d\d(\.\d{1,6})?"  # DuckDB has a 24:00, which Arrow lacks
    spellings.append(Spelling("time", pa.time64("us"), before_midnight, _time_of_day))

    clocks = ["", " %H:%M", " %H:%M:%S", " %H:%M:%S.%f", "T%H:%M:%S", " %I:%M %p", " %I:%M:%S %p"]
    for order, pattern, formats in (
        ("%d/%m/%Y", r"\d\d?[/.-]\d\d?[/.-]\d{4}", ["%d/%m/%Y", "%d-%m-%Y", "%d.%m.%Y"]),
        ("%m/%d/%Y", r"\d\d?[/-]\d\d?[/-]\d{4}", ["%m/%d/%Y", "%m-%d-%Y"]),
        ("%d/%m/%y", r"\d\d?/\d\d?/\d\d", ["%d/%m/%y"]),
        ("%m/%d/%y", r"\d\d?/\d\d?/\d\d", ["%m/%d/%y"]),
        ("%y/%m/%d", r"\d\d/\d\d/\d\d", ["%y/%m/%d"]),
        (None, r"\d{4}/\d\d?/\d\d?", ["%Y/%m/%d"]),
        (None, r"\d\d?[ -][A-Za-z]{3,9}[ -]\d{4}", ["%d %b %Y", "%d-%b-%Y", "%d %B %Y"]),
        (None, r"[A-Za-z]{3,9} \d\d?, \d{4}", ["%b %d, %Y", "%B %d, %Y"]),
    ):
        timed = [each + clock for each in formats for clock in clocks]
        with_clock = pattern + r"([ T]\d\d?:\d\d[\d:.]*( [APap][Mm])?)?"
        spellings += [
            Spelling(formats[0], pa.date32(), pattern, partial(_by_format, formats, "::DATE"), order),
            Spelling(
                f"{formats[0]} time", pa.timestamp("us"), with_clock, partial(_by_format, timed, ""), order
            ),
        ]
    return spellings


def formatted(date_format: str) -> Spelling:
    """The spelling that a user's `date_format` describes."""
    if re.search("%[zZ]", date_format):
        target, cast = pa.timestamp("us", "UTC"), ""
    else:
        target, cast = (
            (pa.timestamp("us"), "") if re.search("%-?[HIMSXc]", date_format) else (pa.date32(), "::DATE")
        )
    return Spelling("date_format", target, r"\D*\d.*", partial(_by_format, [date_format], cast))


NUMBERS = _numbers()
MOMENTS = _moments()
TRUTH = Spelling("boolean", pa.bool_(), "(?i:true|false)", _truth)
