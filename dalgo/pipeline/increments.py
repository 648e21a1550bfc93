"""Which outputs and models take just an incremental source's new files, and which files those are.

A spine is such a source and the row-wise tables after it. What its end has taken so far is a list of
batches. A batch stands until one of its files changes, or anything else that it followed from.
"""

import os
from collections.abc import Collection, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

from dalgo.errors import DataError, UsageError, without_secrets
from dalgo.pipeline.definitions import NodeDefinition, Pipeline
from dalgo.pipeline.parameters import mentioned
from dalgo.pipeline.spec import ModelSpec, SourceSpec, TableSpec
from dalgo.pipeline.stamps import digest, listed
from dalgo.tables import storage
from dalgo.tables.outputs.destination import Destination
from dalgo.tables.sources.files import File, root_of
from dalgo.tables.sources.reading import source_files


class Batch(NamedTuple):
    #: Of all that it followed from, but for its files.
    fingerprint: str
    #: From the digest of each file's path, which may hold a secret, to the path as it is shown and its stamp.
    files: dict[str, tuple[str, str, int]]
    #: The output's files that hold its rows.
    parts: list[str] = []


class Feed:
    """An incremental source's files, as they were when the run first looked."""

    def __init__(self, node: NodeDefinition, spec: SourceSpec) -> None:
        self._node, self._spec = node, spec
        #: Whether rows outlast their files and their definitions.
        self.appends = spec.incremental == "append"

    @cached_property
    def _listing(self) -> tuple[str, dict[str, File]]:
        with self._node.placing():
            location = self._node.path(self._spec.path)
            if self.appends and storage.exists(root_of(location)) and not listed(location):
                return "parquet", {}  # all that arrived has been taken away
            format, files = source_files(location, self._spec.format)
            if format == "delta":
                raise UsageError(
                    "a Delta table cannot be `incremental`; filter it by $start and $end",
                    about=("incremental",),
                )
            for file in (file for file in files if file.stamp is None):
                raise UsageError(
                    f"the store of {file.path} does not say when a file changes", about=("incremental",)
                )
        return format, {digest(self._name(file)): file for file in files}

    @property
    def format(self) -> str:
        return self._listing[0]

    @property
    def files(self) -> dict[str, File]:
        return self._listing[1]

    def batch(self, fingerprint: str, keys: Collection[str]) -> Batch:
        files = {key: self.files[key] for key in keys}
        return Batch(
            fingerprint,
            {key: (without_secrets(self._name(f)), *f.stamp) for key, f in files.items() if f.stamp},
        )

    def standing(self, batches: Sequence[Batch], fingerprint: str, force: bool) -> list[Batch]:
        """Those that need not, or cannot, be made again."""
        return [batch for batch in batches if self._stands(batch, fingerprint, force)]

    def pending(self, standing: Sequence[Batch]) -> list[str]:
        taken = {key for batch in standing for key in batch.files}
        return [key for key in self.files if key not in taken]

    def outlives_files(self, batch: Batch) -> bool:
        return self.appends and not batch.files.keys() <= self.files.keys()

    def _stands(self, batch: Batch, fingerprint: str, force: bool) -> bool:
        now = self.batch(fingerprint, batch.files.keys() & self.files.keys()).files
        changed = [name for key, (name, *stamp) in now.items() if self._differs(stamp, batch.files[key][1:])]
        if not self.outlives_files(batch):
            return (
                not (changed or force)
                and len(now) == len(batch.files)
                and (self.appends or batch.fingerprint == fingerprint)
            )
        if changed:
            gone = next(name for key, (name, *_) in batch.files.items() if key not in now)
            raise DataError(
                f"{changed[0]} has changed since it was processed, and cannot be taken again, "
                "since its rows are "
                f"stored with those of {gone}, which is gone; restore that, or give new rows a new file name"
            )
        return True

    def _differs(self, now: Sequence[object], then: Sequence[object]) -> bool:
        # A change of owner or of mode is no reason to give up rows that may be their files' only trace.
        return now[0] != then[0] or (now[1] != then[1] and not self.appends)

    def _name(self, file: File) -> str:
        """It holds when the pipeline moves with its data, and when a URL is signed anew."""
        if storage.is_url(file.path):
            return file.path.partition("?")[0]
        folder = str(self._node.document.path.parent.absolute())
        return (
            file.path
            if os.path.isabs(os.path.expanduser(self._spec.path))
            else os.path.relpath(file.path, folder)
        )


class Spine(NamedTuple):
    feed: Feed
    #: The source first.
    names: list[str]


class Increments:
    """Making it finds the mistakes that the definitions show."""

    def __init__(self, pipeline: Pipeline, destinations: Mapping[str, Destination]) -> None:
        self._pipeline = pipeline
        self._feeds = {
            node.name: Feed(node, node.spec)
            for node in pipeline.nodes.values()
            if isinstance(node.spec, SourceSpec) and node.spec.incremental
        }
        #: The outputs that are added to, and the models that resume, by way of a spine.
        self.outputs = {
            name: spine
            for name, output in pipeline.outputs.items()
            if destinations[name].is_folder and not output.spec.replace_where and (spine := self._spine(name))
        }
        self.models: dict[str, Spine] = {}
        for node in pipeline.nodes.values():
            if isinstance(node.spec, ModelSpec) and node.spec.resume:
                self._add_model(node, node.spec)
        self._require_whole_rows()

    def _spine(self, name: str) -> Spine | None:
        names = [name]
        while (node := self._pipeline.nodes.get(names[-1])) and isinstance(node.spec, TableSpec):
            if not all(step.is_row_wise for step in node.spec.steps):
                return None
            names.append(node.spec.from_)
        return Spine(self._feeds[names[-1]], names[::-1]) if names[-1] in self._feeds else None

    def _add_model(self, node: NodeDefinition, spec: ModelSpec) -> None:
        assert spec.from_ is not None
        if spine := self._spine(spec.from_):
            self.models[node.name] = spine
            return
        lineage = self._pipeline.lineage(self._pipeline.node_of(spec.from_))
        if not self._pipeline.interval or not any(
            mentioned(self._pipeline.nodes[each].written, ["start"]) for each in lineage
        ):
            with node.placing("resume"):
                raise UsageError(
                    "`resume` needs rows that come only once: filter them by $start and $end, "
                    "or take them by row-wise steps from a source with `incremental: true`"
                )

    def _require_whole_rows(self) -> None:
        """What reads all of a source would quietly lose the rows of files that `append` lets go."""
        for node in (each for each in self._pipeline.nodes.values() if self._feeds):
            is_on_spine = node.name in self.models or self._spine(node.name)
            for keys, _, name in node.uses():
                if keys[0] != "checks" and not (keys == ("from",) and is_on_spine):
                    with node.placing(*keys):
                        self._refuse_appended(name, "this needs all of its rows")
        for output in self._pipeline.outputs.values():
            if output.name not in self.outputs:
                with output.placing():
                    self._refuse_appended(
                        output.name, "only a folder or a Delta table with no `replace_where` is added to"
                    )

    def _refuse_appended(self, name: str, cause: str) -> None:
        if (spine := self._spine(name)) and spine.feed.appends:
            raise UsageError(
                f"with `incremental: append`, earlier files of {spine.names[0]} may be gone, and {cause}; "
                "read the appended output in a second pipeline, or set `incremental: true`"
            )
