"""A pipeline's files in the state folder: its lock, its journal, its database and its cache."""

import json
import os
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any
from urllib.parse import quote

from filelock import FileLock, Timeout

from dalgo.errors import DalgoError

VERSION = 1

_TABLES = """
CREATE TABLE IF NOT EXISTS runs (
    number INTEGER PRIMARY KEY AUTOINCREMENT, started TEXT NOT NULL, trigger TEXT NOT NULL,
    status TEXT NOT NULL, result TEXT NOT NULL
);
CREATE TABLE IF NOT EXISTS records (
    kind TEXT NOT NULL, name TEXT NOT NULL, value TEXT NOT NULL, PRIMARY KEY (kind, name)
);
"""


class Busy(DalgoError):
    """Another process holds the pipeline's lock."""


def state_folder(file: str | os.PathLike[str], folder: str | os.PathLike[str] | None) -> Path:
    return Path(folder or Path(file).parent / ".dalgo").absolute()


class State:
    def __init__(
        self, file: str | os.PathLike[str], name: str, folder: str | os.PathLike[str] | None = None
    ) -> None:
        """For the pipeline of that `name`, in `folder` or else beside its `file`."""
        self.name, self.folder = name, state_folder(file, folder)
        self.journal, self.cache = self.path("journal"), self.path("cache")

    def path(self, ending: str) -> Path:
        return self.folder / f"{quote(self.name, safe='')[:200]}.{ending}"

    @contextmanager
    def locked(self, ending: str = "lock", holder: str = "run") -> Iterator[None]:
        """The system frees the lock if the process dies."""
        self.folder.mkdir(parents=True, exist_ok=True)
        try:
            held = FileLock(self.path(ending)).acquire(timeout=0.1)  # `dalgo history` holds it for an instant
        except Timeout:
            raise Busy(f"another {holder} of {self.name} is in progress") from None
        with held:
            yield

    @contextmanager
    def database(self) -> Iterator[sqlite3.Connection]:
        """One transaction."""
        self.folder.mkdir(parents=True, exist_ok=True)
        path = self.path("sqlite")
        try:
            with closing(sqlite3.connect(path, timeout=30)) as connection, connection:
                (version,) = connection.execute("PRAGMA user_version").fetchone()
                if version > VERSION:
                    raise DalgoError(f"{path} was written by a newer dalgo; upgrade to use it")
                if not version:
                    connection.executescript(f"{_TABLES} PRAGMA user_version = {VERSION};")
                yield connection
        except sqlite3.Error as error:
            raise DalgoError(f"cannot use {path}: {error}") from None

    def records(self, kind: str) -> dict[str, Any]:
        """What is remembered from run to run. Unlike history, it is never pruned by age."""
        with self.database() as database:
            rows = database.execute("SELECT name, value FROM records WHERE kind = ?", [kind])
            return {name: json.loads(value) for name, value in rows}

    def record(self, kind: str, values: dict[str, Any]) -> None:
        """Remember each value under its name, all or none. None forgets the name."""
        if not values:
            return
        with self.database() as database:
            for name, value in values.items():
                database.execute("DELETE FROM records WHERE kind = ? AND name = ?", [kind, name])
                if value is not None:
                    database.execute("INSERT INTO records VALUES (?, ?, ?)", [kind, name, json.dumps(value)])
