"""Finding the files of a source, in a fixed order."""

import glob
import os
import re
import stat
from collections.abc import Iterator
from fnmatch import fnmatch
from pathlib import Path
from typing import NamedTuple

from dalgo.errors import UsageError
from dalgo.tables import storage


class File(NamedTuple):
    path: str
    size: int
    #: The names of the folders between the source's root and the file, which may be `key=value`.
    folders: tuple[str, ...]
    #: Changes whenever the file is written. None where its store cannot tell.
    stamp: storage.Stamp | None = None


def is_pattern(path: str) -> bool:
    if storage.is_url(path):
        return "*" in path.partition("?")[0]
    return any(mark in path for mark in "*?[") and not os.path.exists(path)


def root_of(path: str) -> str:
    """The file or folder itself; for a pattern, the folder in which its matches lie."""
    while is_pattern(path):
        path = os.path.dirname(path)
    return path


def would_match(pattern: str, file: str) -> bool:
    """Whether the pattern would find this file, which need not exist, or a folder above it."""

    def matches(wanted: list[str], names: list[str]) -> bool:
        if not wanted or not names:
            return not wanted
        if wanted[0] == "**":
            return matches(wanted[1:], names) or matches(wanted, names[1:])
        return fnmatch(names[0], wanted[0]) and matches(wanted[1:], names[1:])

    root = root_of(pattern)
    real = storage.real(root)
    return storage.is_within(file, real) and matches(_below(root, pattern), _below(real, file))


def find_files(path: str) -> list[File]:
    """The files at a path, under a folder or matching a pattern, with numbers in their names in order.

    Names that start with `_` or `.` are passed over, as writers keep markers and scratch files there.
    """
    root = root_of(path)
    if root == path and not storage.exists(path):
        raise UsageError(f"there is no file or folder {path}", about=("path",))
    found = _remote_files(path, root) if storage.is_url(path) else _local_files(path, root)
    files = [
        File(file, found[file][0], tuple(_below(root, file)[:-1]), found[file][1])
        for file in sorted(found, key=natural_order)
        if not any(map(_is_hidden, _below(root, file)))
    ]
    if not files:
        raise UsageError(f"no file {'is in' if root == path else 'matches'} {path}", about=("path",))
    return files


def natural_order(path: str) -> list[tuple[list[str | int], str]]:
    """Sorts `month=2` before `month=10`, and `offset=-2` before `offset=1`."""
    names = ((re.split(r"((?<==)-\d+|\d+)", name, flags=re.ASCII), name) for name in path.split("/"))
    return [
        ([int(part) if index % 2 else part for index, part in enumerate(parts)], name)
        for parts, name in names
    ]


def _below(folder: str, path: str) -> list[str]:
    return [name for name in path[len(folder) :].split("/") if name]


def _local_files(path: str, root: str) -> dict[str, tuple[int, storage.Stamp | None]]:
    matches = [""] if root == path else glob.glob("/".join(_below(root, path)), root_dir=root, recursive=True)
    found = (each for match in matches for each in _files_under(str(Path(root, match))))
    return {file: (status.st_size, storage.local_stamp(status)) for file, status in found}


def _remote_files(url: str, root: str) -> dict[str, tuple[int, storage.Stamp | None]]:
    with storage.remote(root) as (system, base):
        if root == url and system.isfile(base):
            listed = {url: system.info(base)}
        else:
            found = {root + name[len(base) :]: each for name, each in system.find(base, detail=True).items()}
            listed = {
                file: each
                for file, each in found.items()
                if not file.endswith("/") and would_match(url, file)
            }
    return {file: (each["size"], storage.remote_stamp(each)) for file, each in listed.items()}


def _files_under(
    path: str, above: frozenset[tuple[int, int]] = frozenset()
) -> Iterator[tuple[str, os.stat_result]]:
    status = os.stat(path)
    if not stat.S_ISDIR(status.st_mode):
        yield path, status
    elif (real := (status.st_dev, status.st_ino)) not in above:  # a link back to a parent would never end
        for name in os.listdir(path):
            if not _is_hidden(name):
                yield from _files_under(os.path.join(path, name), above | {real})


def _is_hidden(name: str) -> bool:
    return name.startswith((".", "_")) and "=" not in name
