"""The algorithms' reference, made from their declarations, for the terminal and for the docs."""

import inspect
import json
import sys
from collections.abc import Sequence

from dalgo.algorithms.catalogue import ALGORITHMS, find_algorithm
from dalgo.cli.terminal import print_grid, say
from dalgo.learning.model import Model

_Section = tuple[list[str], Sequence[Sequence[str]]]


def print_reference(name: str | None) -> None:
    if name is None:
        print_grid([], [(each, _paragraphs(find_algorithm(each))[0]) for each in ALGORITHMS])
        return
    algorithm = find_algorithm(name)
    say(f"{name} (dalgo.{algorithm.__name__})", "bold")
    say("\n" + "\n\n".join(_paragraphs(algorithm)))
    for headings, rows in _sections(algorithm):
        say()
        print_grid(headings, rows)


def as_markdown(name: str | None) -> str:
    lines = [
        "# Algorithms",
        "",
        "`dalgo algorithms --markdown` writes this page from the algorithms' own declarations.",
    ]
    for algorithm in map(find_algorithm, [name] if name else ALGORITHMS):
        lines += ["", f"## `{algorithm.algorithm()}`", "", f"In Python, `dalgo.{algorithm.__name__}`."]
        lines += [line for paragraph in _paragraphs(algorithm) for line in ("", paragraph)]
        for headings, rows in _sections(algorithm):
            table = [[heading.capitalize() for heading in headings], ["---"] * len(headings)]
            table += [[f"`{first}`", *rest] for first, *rest in rows]
            lines += [
                "",
                *("| " + " | ".join(cell.replace("|", "\\|") for cell in row) + " |" for row in table),
            ]
    return "\n".join(lines) + "\n"


def _paragraphs(algorithm: type[Model]) -> list[str]:
    """The class's description, then its module's method, guarantee and cost."""
    own, module = (
        inspect.cleandoc(each.__doc__ or "").split("\n\n")
        for each in (algorithm, sys.modules[algorithm.__module__])
    )
    return [" ".join(paragraph.split()) for paragraph in (*own, *module[1:])]


def _sections(algorithm: type[Model]) -> list[_Section]:
    parameters = [
        (p.name, p.allowed, json.dumps(p.default).strip('"'), p.description) for p in algorithm.parameters()
    ]
    return [
        (["parameter", "allowed", "default", "meaning"], parameters),
        (["metric", "meaning"], list(algorithm.metrics.items())),
        (["table", "contents"], list(algorithm.tables.items())),
    ]
