"""Files by location: an absolute local path, or a URL that fsspec can open."""

import os
import re
import shutil
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import IO, Any, NamedTuple

import pyarrow as pa
lazy import fsspec

from dalgo.errors import DalgoError, UsageError

_SCHEME = re.compile(r"[a-z][a-z0-9+]+://", re.IGNORECASE)
_MARKS = ("etag", "generation", "lastmodified", "mtime", "updated", "created")  # as stores name them
_COARSEST_TICK = 2


class Stamp(NamedTuple):
    """What tells that a file has been written, without reading it."""

    #: Its size, and its time or its store's tag. A link or a faithful copy has the same.
    written: str
    #: When its entry last changed, which no program can set back.
    touched: int = 0


def local_stamp(status: os.stat_result) -> Stamp:
    if not status.st_ctime_ns % 10**9:
        # Where times are whole seconds, a second write in the same tick would leave no trace.
        time.sleep(min(max(status.st_ctime + _COARSEST_TICK - time.time(), 0), _COARSEST_TICK))
    return Stamp(f"{status.st_size} {status.st_mtime_ns}", status.st_ctime_ns)


def remote_stamp(details: Mapping[str, Any]) -> Stamp | None:
    known = {key.lower().replace("_", "").replace("-", ""): value for key, value in details.items()}
    mark = next((known[key] for key in _MARKS if known.get(key)), None)
    return None if mark is None else Stamp(f"{details['size']} {mark}")


def is_url(location: str) -> bool:
    return bool(_SCHEME.match(location))


def locate(path: str | os.PathLike[str], base: str | os.PathLike[str] = "") -> str:
    """The location that a user means; a relative path starts from `base`."""
    text = os.fspath(path).removeprefix("file://")
    return text.rstrip("/") if is_url(text) else os.path.abspath(os.path.join(base, os.path.expanduser(text)))


def real(location: str) -> str:
    """With links followed."""
    return location if is_url(location) else os.path.realpath(location)


def is_within(location: str, folder: str) -> bool:
    return (location + "/").startswith(folder.rstrip("/") + "/")


@contextmanager
def remote(url: str) -> Iterator[tuple[Any, str]]:
    """The URL's file system, and its path there. Each store has errors of its own, which leave as OSError."""
    try:
        system, path = fsspec.url_to_fs(url, use_listings_cache=False)
    except (ImportError, ValueError) as error:
        extra = "install dalgo[s3]" if url.startswith("s3") else error
        raise UsageError(f"cannot open {url}: {extra}", about=("path",)) from None
    try:
        yield system, path
    except DalgoError, pa.ArrowException, UnicodeError, FileNotFoundError:
        raise
    except Exception as error:
        if type(error).__module__ == "builtins" and not isinstance(error, OSError):
            raise
        raise DalgoError(f"cannot use {url}: {type(error).__name__}: {error}") from error


@contextmanager
def reading(location: str, *, scattered: bool = False) -> Iterator[pa.NativeFile]:
    """`scattered` reads jump about, so reading ahead of them would be wasted."""
    if not is_url(location):
        with pa.OSFile(location) as file:
            yield file
        return
    with (
        remote(location) as (system, path),
        system.open(path, "rb", cache_type="none" if scattered else "readahead") as file,
    ):
        yield pa.PythonFile(file, "r")


@contextmanager
def writing(location: str, *, durable: bool = True) -> Iterator[IO[bytes]]:
    """Unless it is `durable`, a power cut could leave the file empty, even after it has been renamed."""
    if is_url(location):
        with remote(location) as (system, path), system.open(path, "wb", block_size=16 * 2**20) as file:
            yield file
        return
    with open(location, "wb") as file:
        yield file
        if durable:
            file.flush()
            os.fsync(file.fileno())


def read_bytes(location: str) -> bytes:
    with reading(location) as file:
        return file.read()


def link(source: str, target: str) -> None:
    """Give a local file a second name, or where there are no hard links a copy."""
    os.makedirs(os.path.dirname(target), exist_ok=True)
    try:
        os.link(source, target)
    except OSError:
        shutil.copy2(source, target)


def exists(location: str) -> bool:
    if not is_url(location):
        return os.path.exists(location)
    with remote(location) as (system, path):
        return system.exists(path)


def is_file(location: str) -> bool:
    if not is_url(location):
        return os.path.isfile(location)
    with remote(location) as (system, path):
        return system.isfile(path)


def size(location: str) -> int:
    if not is_url(location):
        return os.path.getsize(location)
    with remote(location) as (system, path):
        return system.size(path)


def children(location: str) -> list[str]:
    """The names in a folder; none if it is absent."""
    with suppress(FileNotFoundError, NotADirectoryError):
        if not is_url(location):
            return os.listdir(location)
        with remote(location) as (system, path):
            return [
                name.rstrip("/").rsplit("/", 1)[-1]
                for name in system.ls(path, detail=False)
                if name.rstrip("/") != path
            ]
    return []


def move(source: str, target: str) -> None:
    """A reader of `target` finds the old file or the new, never part of one."""
    if not is_url(source):
        os.makedirs(os.path.dirname(target), exist_ok=True)
        os.replace(source, target)
        return
    with remote(source) as (system, path), remote(target) as (_, new_path):
        system.cp_file(path, new_path)
        system.rm_file(path)


def remove_file(location: str) -> None:
    with suppress(FileNotFoundError):
        if not is_url(location):
            os.remove(location)
            return
        with remote(location) as (system, path):
            system.rm_file(path)


def remove_folder(location: str) -> None:
    if not is_url(location):
        shutil.rmtree(location, ignore_errors=True)
        return
    with suppress(FileNotFoundError), remote(location) as (system, path):
        for file in system.find(path):
            system.rm_file(file)
