"""Short texts that change whenever files, values or the code do. Nothing heavy is imported."""

import hashlib
import json
import os
import re
import sys
from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from dalgo.engine.version import source_digest
from dalgo.errors import UsageError
from dalgo.tables import delta
from dalgo.tables.sources.files import File, find_files, is_pattern

MISSING = "missing"

_COMPUTING = re.compile(r"(chardet|deltalake|duckdb|llvmlite|numba|numpy|pandas|pyarrow|scipy|tzdata)-")


def digest(*values: Any) -> str:
    return hashlib.sha256(json.dumps(values, default=repr).encode()).hexdigest()[:32]


def unrepeatable() -> str:
    return os.urandom(16).hex()


def listed(location: str) -> list[File]:
    """The files of a source or an output; none if it is absent. A Delta table's log stands for it."""
    is_delta = not is_pattern(location) and delta.is_table(location)
    try:
        return find_files(f"{location}/{delta.LOG}/*.json" if is_delta else location)
    except UsageError, FileNotFoundError:
        return []


def stamp(files: Iterable[File]) -> str:
    """Where a store cannot tell whether a file has changed, it is never the same twice."""
    stamps = [(file.path, file.stamp or unrepeatable()) for file in files]
    return digest(stamps) if stamps else MISSING


def content_digest(path: str | os.PathLike[str]) -> str:
    try:
        with open(path, "rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError:
        return MISSING


@cache
def code_version() -> str:
    """Of dalgo, and of the libraries that it computes with."""
    return digest(
        source_digest(), sys.version_info[:2], [each for each in installed() if _COMPUTING.match(each)]
    )


@cache
def installed() -> list[str]:
    """Each package with its version, from the folders' names, which is far quicker than reading them."""
    names: set[str] = set()
    for folder in sys.path:
        with suppress(OSError):
            names.update(each.name.lower() for each in Path(folder).iterdir() if each.suffix == ".dist-info")
    return sorted(names)
