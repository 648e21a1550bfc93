"""Reading the Bayesian Interchange Format, as the mapping that `Network.given` takes."""

import re
from collections.abc import Iterator
from typing import Any

import numpy as np

from dalgo.errors import DataError

_COMMENT = re.compile(r'("[^"]*")|//[^\n]*|/\*.*?(?:\*/|\Z)', re.DOTALL)
_TOKEN = re.compile(r'"[^"]*"|[{}();|]|[^\s{}();|,"]+')
_TYPE = re.compile(r"discrete\[(\d{1,9})\]")


def read_bif(text: str, path: str) -> dict[str, dict[str, Any]]:
    return _Parser(text, path).variables()


class _Parser:
    def __init__(self, text: str, path: str) -> None:
        self._text = _COMMENT.sub(lambda found: found[1] or " " + "\n" * found[0].count("\n"), text)
        self._tokens, self._path, self._offset = _TOKEN.finditer(self._text), path, 0

    def variables(self) -> dict[str, dict[str, Any]]:
        found: dict[str, dict[str, Any]] = {}
        for token in self._tokens:
            keyword, self._offset = token[0], token.start()
            if keyword == "network":
                self._until("{")
                list(self._statements(()))
            elif keyword == "variable":
                name = " ".join(self._until("{"))
                if name in found:
                    raise self._error(f"the variable {name!r} is declared twice")
                found[name] = {"states": self._states(name)}
            elif keyword == "probability":
                self._probability(found)
            else:
                raise self._error(f"expected `network`, `variable` or `probability`, found {keyword[:40]!r}")
        for name in (name for name, entry in found.items() if "probabilities" not in entry):
            raise DataError(f"{self._path}: the variable {name!r} has no `probability`")
        return found

    def _states(self, name: str) -> list[str]:
        states: list[str] = []
        for _ in self._statements(("type",)):
            declared, states = _TYPE.fullmatch("".join(self._until("{"))), self._until("}")
            if not declared or int(declared[1]) != len(states) or self._until(";"):
                raise self._error(f"expected {name!r} to be `discrete [ n ]`, with n states")
        return states

    def _probability(self, variables: dict[str, dict[str, Any]]) -> None:
        self._until("(")
        names = self._until(")", "|")
        for name in (name for name in names or [""] if name not in variables):
            raise self._error(f"the variable {name!r} has not been declared")
        entry, lines = variables[names[0]], dict[Any, Any]()
        if self._until("{") or "probabilities" in entry:
            raise self._error(f"expected one `probability` for {names[0]!r}, followed by `{{`")
        for keyword in self._statements(("(", "table", "default")):
            key = tuple(self._until(")")) if keyword == "(" else ... if keyword == "default" else keyword
            if key in lines or "table" in lines or (key == "table" and lines):
                raise self._error(f"a line of the table of {names[0]!r} is given twice")
            lines[key] = self._numbers()
        entry["parents"], entry["probabilities"] = names[1:], lines
        if "table" in lines:  # in which the variable's own state changes slowest
            width = len(entry["states"])
            is_whole = width and len(lines["table"]) % width == 0
            entry["probabilities"] = np.reshape(lines["table"], (width, -1)).T if is_whole else []

    def _numbers(self) -> list[float]:
        texts = self._until(";")
        try:
            return [float(text) for text in texts]
        except ValueError:
            raise self._error(
                f"expected probabilities and then `;`, found {' '.join(texts)[:60]!r}"
            ) from None

    def _statements(self, keywords: tuple[str, ...]) -> Iterator[str]:
        """The first token of each statement in a block. Properties are passed over."""
        while (keyword := self._next("}")) != "}":
            if keyword == "property":
                self._until(";")
            elif keyword in keywords:
                yield keyword
            else:
                raise self._error(f"did not expect {keyword[:40]!r}")

    def _until(self, end: str, separator: str = "") -> list[str]:
        return [token.strip('"') for token in iter(lambda: self._next(end), end) if token != separator]

    def _next(self, awaited: str) -> str:
        if not (token := next(self._tokens, None)):
            raise self._error(f"expected `{awaited}`, but the file ends")
        self._offset = token.start()
        return token[0]

    def _error(self, cause: str) -> DataError:
        line = self._text.count("\n", 0, self._offset) + 1
        return DataError(f"{self._path}, line {line}: {cause}")
