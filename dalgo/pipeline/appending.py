"""An output that takes an incremental source's new files. Its manifest is published with its rows."""

from collections.abc import Callable, Collection, Mapping
from typing import Any, NamedTuple

from dalgo.errors import DataError, counted
from dalgo.pipeline.increments import Batch, Spine
from dalgo.pipeline.stamps import digest
from dalgo.tables.outputs import replacing
from dalgo.tables.outputs.destination import Destination
from dalgo.tables.outputs.publication import Publication
from dalgo.tables.table import Table

MANIFEST_VERSION = 1

#: From the keys of some files to each table of the spine over just those, checked.
PartOf = Callable[[Spine, list[str]], list[Table]]


class Appended(NamedTuple):
    #: None if there was nothing to do.
    rows: int | None
    detail: str


def append(
    destination: Destination,
    spine: Spine,
    fingerprint: str,
    force: bool,
    part_of: PartOf,
    publication: Publication,
) -> Appended:
    feed, before = spine.feed, destination.contents()
    if feed.appends and before.parts and not before.manifest:
        raise DataError(
            f"{destination.location} does not say which files its rows are from; "
            "move it away, or add to another path"
        )
    manifest = before.manifest or {"version": MANIFEST_VERSION, "batches": [], "parts": {}, "columns": None}
    if manifest["version"] > MANIFEST_VERSION:
        raise DataError(f"{destination.location} was written by a newer dalgo; upgrade to add to it")
    fingerprint = digest(fingerprint, destination.partition_by)
    batches = [Batch(**each) for each in manifest["batches"]]
    is_intact = manifest["parts"] == before.parts
    if not is_intact:  # then no part can be traced to its files
        batches = [_as_one(batches, list(before.parts))] if any(map(feed.outlives_files, batches)) else []
    standing = feed.standing(batches, fingerprint, force)
    pending = feed.pending(standing)
    if not pending and standing and len(standing) == len(batches) and is_intact:
        return Appended(None, "no new file")

    tables = part_of(spine, pending) if pending else []
    if tables and standing and not feed.appends and _columns(tables[0]) != manifest["columns"]:
        # With these files among them, the others may be read as other types.
        standing, pending = [], list(feed.files)
        tables = part_of(spine, pending)
    if not standing and not (tables and tables[0].count()):
        raise DataError(f"{spine.names[0]} has no rows; the output is left as it was")

    def describe(parts: Mapping[str, str], filled: list[str], is_merged: bool) -> dict[str, Any]:
        new = [feed.batch(fingerprint, pending)._replace(parts=filled)] if pending else []
        after = [_as_one([*standing, *new], filled)] if is_merged else [*standing, *new]
        return {
            "version": MANIFEST_VERSION,
            "columns": _columns(tables[0]) if tables else manifest["columns"],
            "parts": dict(parts),
            "batches": [batch._asdict() for batch in after],
        }

    kept = [part for batch in standing for part in batch.parts]
    node = tables[-1].node if tables else None
    rows = replacing.add(destination, node, before, kept, describe, publication)
    return Appended(rows, _told(batches, standing, pending, feed.files.keys()))


def _told(before: list[Batch], standing: list[Batch], pending: list[str], present: Collection[str]) -> str:
    earlier = {key for batch in before for key in batch.files}
    left = earlier.difference(present, *(batch.files for batch in standing))
    again = len(earlier.intersection(pending))
    counts = ((len(pending) - again, "new"), (again, "taken again"), (len(left), "removed"))
    return ", ".join(f"{counted(count, 'file')} {what}" for count, what in counts if count)


def _as_one(batches: list[Batch], parts: list[str]) -> Batch:
    files = {key: file for batch in batches for key, file in batch.files.items()}
    return Batch(batches[-1].fingerprint, files, parts)


def _columns(source: Table) -> str:
    return digest([(field.name, str(field.type)) for field in source.schema])
