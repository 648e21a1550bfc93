"""Numbers and users' text, as the page writes them."""

import math
import re
from typing import Any
from unicodedata import east_asian_width

_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], text)


def number(value: float, digits: int = 3) -> str:
    if math.isnan(value):
        return "undefined"
    return f"{value:,.0f}" if 10**digits - 1 <= abs(value) < 1e10 else f"{value + 0.0:,.{digits}g}"


def label(value: Any) -> str:
    """Any cell of a table."""
    if isinstance(value, list):
        return ", ".join(map(label, value))
    if value is None or isinstance(value, bool):
        return {None: "null", True: "true", False: "false"}[value]
    return number(value, 6) if isinstance(value, float) else str(value) or "''"


def shortened(text: str, width: int) -> str:
    """To about that many narrow letters. The middle goes, since long names often differ only at the end."""
    text = text if len(text) <= 2 * width else text[:width] + text[-width:]
    widths = [_width(letter) for letter in text]
    if sum(widths) <= width:
        return text

    def fitting(widths: list[float], room: float) -> int:
        return next(count for count in range(len(widths)) if sum(widths[: count + 1]) > room)

    head, tail = fitting(widths, (width - 2) * 0.6), fitting(widths[::-1], (width - 2) * 0.4)
    return f"{text[:head]}…{text[len(text) - tail :]}"


def _width(letter: str) -> float:
    if east_asian_width(letter) in "WF" or letter in "MWmw@%":
        return 1.8
    return 0.6 if letter in " iljtfr.,:;'()[]|" else 1.25 if letter.isupper() else 1.05


def duration(seconds: float) -> str:
    if seconds < 0.9995:
        return f"{seconds * 1000:.0f} ms"
    if seconds < 59.95:
        return f"{seconds:.1f} s"
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes} min {rest} s" if minutes < 60 else f"{minutes // 60} h {minutes % 60} min"


def size(count: float) -> str:
    power = min(int(math.log10(max(count, 1) / 0.9995)) // 3, 4)
    return f"{count / 1000**power:.3g} {('bytes', 'kB', 'MB', 'GB', 'TB')[power]}"


def some_of(shown: int, total: int, which: str, things: str) -> str:
    """A note on what a picture leaves out, if anything."""
    return f"The {which} {shown:,} of {total:,} {things}. " if shown < total else ""
