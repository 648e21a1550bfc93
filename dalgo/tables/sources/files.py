"""Finding the files of a source, in a fixed order."""

import glob
import os
import re
from collections.abc import Iterator
from fnmatch import fnmatch
from pathlib import Path
from typing import NamedTuple

from dalgo.errors import UsageError


class File(NamedTuple):
    path: str
    size: int
    #: The names of the folders between the source's root and the file, which may be `key=value`.
    folders: tuple[str, ...]


def is_pattern(path: str) -> bool:
    return any(mark in path for mark in "*?[") and not os.path.exists(path)


def root_of(path: str) -> Path:
    """The file or folder itself; for a pattern, the folder in which its matches lie."""
    root = Path(path)
    while is_pattern(str(root)):
        root = root.parent
    return root


def would_match(pattern: str, file: Path) -> bool:
    """Whether the pattern would find this file, which need not exist, or a folder above it."""

    def matches(wanted: tuple[str, ...], names: tuple[str, ...]) -> bool:
        if not wanted or not names:
            return not wanted
        if wanted[0] == "**":
            return matches(wanted[1:], names) or matches(wanted, names[1:])
        return fnmatch(names[0], wanted[0]) and matches(wanted[1:], names[1:])

    root = root_of(pattern)
    inside = file.is_relative_to(root.resolve())
    return inside and matches(Path(pattern).relative_to(root).parts, file.relative_to(root.resolve()).parts)


def find_files(path: str) -> list[File]:
    """The files at a path, under a folder or matching a pattern, with numbers in their names in order.

    Names that start with `_` or `.` are passed over, as writers keep markers and scratch files there.
    """
    root = root_of(path)
    if is_pattern(path):
        matches = glob.glob(str(Path(path).relative_to(root)), root_dir=root, recursive=True)
        found = {file for match in matches for file in _files_under(root / match)}
        found = {file for file in found if not any(map(_is_hidden, file.relative_to(root).parts))}
    elif root.exists():
        found = set(_files_under(root))
    else:
        raise UsageError(f"there is no file or folder {path}", about=("path",))
    if not found:
        raise UsageError(f"no file {'matches' if is_pattern(path) else 'is in'} {path}", about=("path",))
    return [
        File(str(file), file.stat().st_size, file.relative_to(root).parts[:-1])
        for file in sorted(found, key=lambda file: [_natural(part) for part in file.parts])
    ]


def _files_under(path: Path, above: frozenset[Path] = frozenset()) -> Iterator[Path]:
    if not path.is_dir():
        yield path
    elif (real := path.resolve()) not in above:  # a link back to a parent would never end
        for child in path.iterdir():
            if not _is_hidden(child.name):
                yield from _files_under(child, above | {real})


def _is_hidden(name: str) -> bool:
    return name.startswith((".", "_")) and "=" not in name


def _natural(name: str) -> tuple[list[str | int], str]:
    """Sorts `month=2` before `month=10`, and `offset=-2` before `offset=1`."""
    parts = re.split(r"((?<==)-\d+|\d+)", name, flags=re.ASCII)
    return [int(part) if index % 2 else part for index, part in enumerate(parts)], name
