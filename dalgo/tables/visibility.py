"""Proof that a cluster's workers read the files that this process does, and write where it can see."""

import hashlib
import os
from collections.abc import Iterable
from functools import partial

from dalgo.engine.cluster.admission import Ask
from dalgo.engine.session import current_session
from dalgo.errors import DalgoError, UsageError, listing
from dalgo.tables import storage
from dalgo.tables.outputs.publication import Publication
from dalgo.tables.sources.files import File, find_files

_FILES_SAMPLED = 8
_BYTES_COMPARED = 4096
_ADVICE = "Every worker needs the same files at the same path: use a shared file system or an object store"


def require_visible(inputs: Iterable[str], outputs: Iterable[str]) -> None:
    """Check an existing cluster's workers now, and until the session ends any that join.

    `inputs` are files, folders, patterns or URLs. `outputs` are the locations to be published.
    """
    one_a_folder = {os.path.dirname(target): target for target in map(storage.real, outputs)}
    current_session().require_of_workers(partial(_check, list(inputs), list(one_a_folder.values())))


def _check(inputs: list[str], outputs: list[str], ask: Ask) -> set[str]:
    answered = [_check_inputs(inputs, ask), *(_check_output(target, ask) for target in outputs)]
    return set.intersection(*answered)


def _check_inputs(inputs: list[str], ask: Ask) -> set[str]:
    endings = {file: _ending(file) for location in inputs for file in _sample(location)}
    return _require_no_complaint(ask(_read_inputs, endings))


def _check_output(target: str, ask: Ask) -> set[str]:
    folder, name = target.rsplit("/", 1)
    # Never committed, so it is removed with any folders made for it, by the next run if this one is killed.
    with Publication() as trial:
        staging = trial.staging_for(f"{folder}/probe-{name}")
        with storage.writing(f"{staging}/driver", durable=False):
            pass
        replies = ask(_reply, staging)
        complaints = {
            worker: complaint
            or (None if storage.exists(reply) else f"cannot share what it writes in {folder}")
            for worker, (reply, complaint) in replies.items()
        }
    return _require_no_complaint(complaints)


def _require_no_complaint(complaints: dict[str, str | None]) -> set[str]:
    if first := next(filter(None, complaints.values()), None):
        workers = [worker for worker, complaint in complaints.items() if complaint == first]
        raise DalgoError(f"the worker{'s' * (len(workers) > 1)} {listing(workers)} {first}. {_ADVICE}")
    return set(complaints)


def _sample(location: str) -> list[File]:
    try:
        files = find_files(location)
    except UsageError:  # with no files there is nothing for a worker to read
        return []
    last = len(files) - 1
    return [
        files[at] for at in sorted({last * step // (_FILES_SAMPLED - 1) for step in range(_FILES_SAMPLED)})
    ]


def _ending(file: File) -> bytes:
    """A hash of the last bytes, where Parquet keeps its sizes and statistics."""
    count = min(file.size, _BYTES_COMPARED)
    with storage.reading(file.path, scattered=True) as opened:
        opened.seek(min(file.size - count, opened.size()))
        return hashlib.sha256(opened.read(count)).digest()


def _read_inputs(endings: dict[File, bytes]) -> str | None:
    for file, ending in endings.items():
        try:
            if _ending(file) != ending:
                return f"found other contents in {file.path}"
        except (OSError, DalgoError) as error:
            return f"cannot read {file.path}: {_reason(error)}"
    return None


def _reply(staging: str) -> tuple[str, str | None]:
    """The file that this worker wrote, and its complaint."""
    folder, reply = os.path.dirname(staging), f"{staging}/{os.urandom(8).hex()}"
    try:
        if not storage.exists(f"{staging}/driver"):
            return reply, f"cannot see a file that was just written in {folder}"
        with storage.writing(reply):
            return reply, None
    except (OSError, DalgoError) as error:
        return reply, f"cannot write in {folder}: {_reason(error)}"


def _reason(error: Exception) -> str:
    if isinstance(error, FileNotFoundError):
        return "there is no such file"
    return os.strerror(error.errno) if isinstance(error, OSError) and error.errno else str(error)
