"""A YAML file as plain values that remember their lines."""

import hashlib
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError
from ruamel.yaml.nodes import MappingNode, ScalarNode

from dalgo.errors import DalgoError, UsageError

Keys = tuple[Any, ...]

LARGEST_FILE = 2**20
MOST_VALUES = 100_000
DEEPEST = 32

_MERGE = "tag:yaml.org,2002:merge"
_SCALAR_TAGS = re.compile(r"tag:yaml\.org,2002:(str|int|float|bool|null|timestamp|value)")
# What ruamel lets through, as for `%YAML 1.3`, `!!bool 2` or a moment after the year 9999.
_UNWRAPPED = (ValueError, LookupError, OverflowError, AssertionError, TypeError)


class Document:
    """With `text`, that one value is read in place of the file."""

    def __init__(self, path: Path, text: str | None = None) -> None:
        self.path, self._is_file = path, text is None
        #: For the keys and indices that lead to each value, its line and the value.
        self._entries: dict[Keys, tuple[int, Any]] = {}
        self._values = 0
        self._yaml = YAML(typ="safe", pure=True)
        self._yaml.max_depth = DEEPEST
        root = self._compose(self._read() if text is None else text)
        if self._is_file and not isinstance(root, MappingNode):
            raise self.error("expected a mapping with keys such as `sources`, `tables` and `outputs`", 1)
        self.data: dict[str, Any] = root and self._convert(root, (), 1)

    def error(self, message: str, line: int) -> UsageError:
        error = UsageError(message)
        error.place = f"{self.path}:{line}"
        return error

    def place(self, error: DalgoError, keys: Keys, title: str = "") -> None:
        """Point the error at what it is about, among the values under `keys`."""
        for wanted in error.about:
            keys = (*keys, wanted) if (*keys, wanted) in self._entries else self.search(keys, wanted) or keys
        while keys not in self._entries:
            keys = keys[:-1]
        error.place = f"{self.path}:{self._entries[keys][0]}" + (f": {title}" if title else "")

    def search(self, under: Keys, wanted: object, *, exactly: bool = False) -> Keys | None:
        """The first key or value that is `wanted`, or failing that an expression that has it as a word."""
        entries = [(keys, value) for keys, (_, value) in self._entries.items() if keys[: len(under)] == under]
        word = re.compile(rf"(?<!\w){re.escape(str(wanted))}(?!\w)")
        equal = (keys for keys, value in entries if wanted in (value, *keys[len(under) :][-1:]))
        within = (
            keys for keys, value in entries if not exactly and isinstance(value, str) and word.search(value)
        )
        return next(equal, None) or next(within, None)

    def _read(self) -> bytes:
        try:
            with self.path.open("rb") as file:
                text = file.read(LARGEST_FILE + 1)
        except OSError as error:
            raise UsageError(f"cannot read the pipeline file {self.path}: {error.strerror}") from None
        #: Of the bytes that were read.
        self.digest = hashlib.sha256(text).hexdigest()
        if len(text) > LARGEST_FILE:
            raise self.error(f"a pipeline file is at most {LARGEST_FILE // 2**20} MiB", 1)
        return text

    def _compose(self, text: bytes | str) -> Any:
        try:
            return self._yaml.compose(text)
        except YAMLError as error:
            mark = getattr(error, "problem_mark", None)
            problem = (
                getattr(error, "problem", None)
                or f"the file is not UTF-8 text: {getattr(error, 'reason', error)}"
            )
            if "maximum depth" in problem:
                problem = f"values are nested more than {DEEPEST} deep"
            elif "'\\t'" in problem:
                problem = "found a tab; YAML is indented with spaces"
            elif mark:
                problem += (
                    ". Check the indentation, and quote any expression that holds `: ` or starts with a quote"
                )
            raise self.error(problem, mark.line + 1 if mark else 1) from None
        except _UNWRAPPED as error:
            raise self.error(f"cannot read this as YAML: {error}", self._yaml.reader.line + 1) from None

    def _convert(self, node: Any, keys: Keys, line: int) -> Any:
        # Counted as they are expanded, since a few aliases can stand for millions of values.
        self._values += 1
        if self._values > MOST_VALUES or len(keys) > DEEPEST:
            raise self.error(
                f"the file expands to more than {MOST_VALUES:,} values, or more than {DEEPEST} levels", line
            )
        if isinstance(node, ScalarNode):
            value = self._scalar(node)
            self._entries[keys] = line, value
            return value
        self._entries[keys] = line, None
        if not isinstance(node, MappingNode):
            self._refuse_split_expressions(node, node.value)
            return [
                self._convert(item, (*keys, i), item.start_mark.line + 1) for i, item in enumerate(node.value)
            ]
        self._refuse_split_expressions(node, [part for pair in node.value for part in pair])
        return {
            key.value: self._convert(item, (*keys, key.value), key.start_mark.line + 1)
            for key, item in self._pairs(node, 0)
        }

    def _pairs(self, node: Any, depth: int) -> Iterator[tuple[Any, Any]]:
        """Keys are always text. Those merged in with `<<` give way to the mapping's own."""
        own: dict[str, tuple[Any, Any]] = {}
        merged: dict[str, tuple[Any, Any]] = {}
        for key, item in node.value:
            line = key.start_mark.line + 1
            self._values += 1
            if not isinstance(key, ScalarNode):
                raise self.error("expected text as a key; a parameter is written $name, without braces", line)
            key.value = self._text(key)
            if key.tag == _MERGE:
                for other in [item] if isinstance(item, MappingNode) else item.value:
                    if not isinstance(other, MappingNode) or depth > DEEPEST or self._values > MOST_VALUES:
                        raise self.error("expected a few other mappings to merge with `<<`", line)
                    merged = {pair[0].value: pair for pair in self._pairs(other, depth + 1)} | merged
            elif key.value in own:
                first = own[key.value][0].start_mark.line + 1
                raise self.error(f"the key {key.value!r} is given twice, first on line {first}", line)
            else:
                own[key.value] = key, item
        yield from (merged | own).values()

    def _scalar(self, node: Any) -> Any:
        line = node.start_mark.line + 1
        if not _SCALAR_TAGS.fullmatch(str(node.tag)):
            raise self.error(
                f"the YAML tag {node.tag} is not allowed; quote a value that starts with `!`", line
            )
        if str(node.tag).endswith(("value", "str")):
            return self._text(node)
        try:
            return self._yaml.constructor.construct_object(node)
        except (YAMLError, *_UNWRAPPED) as error:
            raise self.error(f"cannot read {node.value!r}: {error}", line) from None

    def _text(self, node: Any) -> str:
        """JSON escapes a rare character as two halves. No path or query can hold one half, or a NUL."""
        with suppress(UnicodeError):
            if "\0" not in node.value:
                return node.value.encode("utf-16", "surrogatepass").decode("utf-16")
        raise self.error(f"{node.value[:60]!a} holds an escape that is not text", node.start_mark.line + 1)

    def _refuse_split_expressions(self, node: Any, children: Sequence[Any]) -> None:
        """Between brackets, YAML ends a value at any comma, even one inside `round(x, 2)`."""
        for child in children if node.flow_style and self._is_file else ():
            if isinstance(child, ScalarNode) and not child.style:
                unquoted = re.sub(r"'[^']*'", "", child.value)
                if unquoted.count("(") > unquoted.count(")") or "'" in unquoted:
                    message = f"YAML ends {child.value!r} at the comma after it; quote this expression"
                    raise self.error(message, child.start_mark.line + 1)


def read_value(text: str) -> Any:
    """A value typed on the command line, as a file's would be read."""
    try:
        return Document(Path(), text).data
    except UsageError:
        return text
