"""Printing. Whatever users' text holds, it is shown as text: never as markup or as control codes."""

import re
import sys
from collections.abc import Collection, Sequence

from rich.console import Console
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

_CONTROL = re.compile("[\x00-\x09\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_WIDTH_OF_A_PIPE = 10_000


def console(*, stderr: bool = False) -> Console:
    is_terminal = (sys.stderr if stderr else sys.stdout).isatty()
    return Console(
        stderr=stderr,
        markup=False,
        highlight=False,
        emoji=False,
        width=None if is_terminal else _WIDTH_OF_A_PIPE,
    )


def plain(value: object, style: str = "", *, one_line: bool = True) -> Text:
    text = _CONTROL.sub(lambda match: ascii(match[0])[1:-1], str(value))
    encoding = sys.stdout.encoding or "utf-8"
    text = text.encode(encoding, "backslashreplace").decode(encoding)
    return Text(text.replace("\n", "\\n") if one_line else text, style)


def say(message: object = "", style: str = "") -> None:
    console().print(plain(message, style, one_line=False))


def complain(message: str) -> None:
    console(stderr=True).print(Text("error: ", "bold red") + plain(message, one_line=False), soft_wrap=True)


def print_grid(
    headings: Sequence[str], rows: Sequence[Sequence[object]], right: Collection[int] = ()
) -> None:
    """Aligned columns, indented; those in `right` hold numbers."""
    if not rows and not headings:
        return
    grid = Table(box=None, show_header=bool(headings), header_style="dim", pad_edge=False)
    for index in range(len(headings or rows[0])):
        heading = plain(headings[index], one_line=False) if headings else ""
        grid.add_column(heading, justify="right" if index in right else "left", overflow="fold")
    for row in rows:
        grid.add_row(*(cell if isinstance(cell, Text) else plain(cell) for cell in row))
    screen = console()
    with screen.capture() as captured:
        screen.print(Padding(grid, (0, 0, 0, 2), expand=False))
    print("\n".join(line.rstrip() for line in captured.get().splitlines()))


def print_section(title: str, rows: Sequence[Sequence[object]]) -> None:
    if rows:
        say(f"\n{title}", "bold")
        print_grid([], rows)
