"""Doing what a run has to do: check tables, fit models, stage every output, and only then publish."""

import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any, NoReturn

from dalgo.engine.observer import Observer
from dalgo.engine.session import current_session, session
from dalgo.errors import CheckError, DalgoError, DataError, without_secrets
from dalgo.pipeline import appending, destinations, production
from dalgo.pipeline.cache import Cache
from dalgo.pipeline.changes import Changes
from dalgo.pipeline.checks import as_check
from dalgo.pipeline.counting import Counted
from dalgo.pipeline.definitions import Definition, NodeDefinition, Pipeline
from dalgo.pipeline.increments import Increments, Spine
from dalgo.pipeline.modelling import Modelling
from dalgo.pipeline.plan import Plan
from dalgo.pipeline.receipt import Receipt
from dalgo.pipeline.results import NodeResult, Published, RunObserver
from dalgo.pipeline.spec import OutputSpec, SourceSpec, TableSpec
from dalgo.pipeline.stamps import listed, stamp
from dalgo.pipeline.stash import Stashed
from dalgo.pipeline.state import State
from dalgo.pipeline.working import working
from dalgo.tables.node import Node
from dalgo.tables.outputs import replacing
from dalgo.tables.outputs.publication import Publication
from dalgo.tables.table import Table
from dalgo.tables.visibility import require_visible


class Execution:
    def __init__(
        self,
        pipeline: Pipeline,
        state: State,
        observer: RunObserver,
        publication: Publication,
        force: bool,
        only: Sequence[str],
    ) -> None:
        self._pipeline, self._observer, self._publication = pipeline, observer, publication
        self._changes = changes = Changes(pipeline, state, force, only)
        self._results = observer.result.nodes = {node.name: self._waiting(node) for node in changes.nodes}
        self._cache, self._plan = Cache(state.cache, pipeline.keep.cache_bytes), Plan(pipeline)
        self._increments = Increments(pipeline, changes.destinations)
        self._models = Modelling(
            changes, self._increments, self._plan, self._cache, state, observer, self._part
        )
        spines = [spine for name, spine in self._increments.outputs.items() if name in changes.outputs]
        spines += [spine for name, spine in self._increments.models.items() if name in self._results]
        #: The tables that are computed for just the files that an output or a model has yet to take.
        self._on_spine = {name for spine in spines for name in spine.names}
        #: Those of them whose checks are left for those files.
        self._unchecked: set[str] = set()
        self._parts: dict[tuple[str, tuple[str, ...]], Table] = {}
        #: The rows of each table that has run and passed its checks.
        self._finished: dict[str, Table | None] = {}

    def run(self, where: Mapping[str, Any]) -> None:
        """`where` are the session's options."""
        self._plan.stash, self._plan.listed = self._stashed, self._changes.prints.files
        self._models.foresee()
        self._models.require_tables()
        has_work = bool(self._models.to_fit or self._changes.stale_tables() or self._changes.stale_outputs())
        inputs = self._changes.prints.inputs()
        for output in self._changes.stale_outputs():
            destinations.require_safe(output, self._changes.destinations[output.name], inputs)
        with session(observer=self._observer, **(where if has_work else {})) as started:
            self._observer.dashboard_at(started.dashboard_link)
            is_published = False
            try:
                if has_work:
                    self._find_mistakes()
                self._compute_and_publish()
                is_published = True
            finally:
                self._remember(is_published)

    def _find_mistakes(self) -> None:
        """In all that may have to run, before any of it does."""
        plan, changes = self._plan, self._changes
        sources = [node.path(node.spec.path) for node in changes.nodes if isinstance(node.spec, SourceSpec)]
        written = [changes.destinations[output.name] for output in self._changes.stale_outputs()]
        require_visible(
            filter(changes.prints.files.get, sources),
            [each.location for each in written if each.format != "model"],
        )
        plan.include(name for name in self._changes.stale_tables() if name not in self._on_spine)
        self._models.outline()
        for output in self._changes.stale_outputs():
            if output.name not in self._increments.outputs:
                destinations.require_fits(output, changes.destinations[output.name], plan)
        for name, seconds in plan.seconds.items():
            self._results[name].seconds += seconds

    def _compute_and_publish(self) -> None:
        changes = self._changes
        for node in changes.nodes:
            if node.kind == "model":
                self._models.bring_up_to_date(node, self._publication)
            elif reason := changes.table_reason(node.name):
                self._run_table(node, reason)
            else:
                self._results[node.name].take_over(changes.last_result(node.name))
        written = dict(self._models.written)
        for output in self._changes.stale_outputs():
            if output.name not in written and output.name not in self._models.held_back:
                written[output.name] = self._stage(output)
        self._count_tables()
        self._publication.commit()
        self._models.tidy()
        changes.record_outputs(written)
        published = written | self._models.held_back
        self._observer.result.outputs = {
            name: published.get(name) or changes.last_published(name) for name in changes.outputs
        }

    # Tables

    def _run_table(self, node: NodeDefinition, reason: str) -> None:
        result = self._results[node.name]
        result.status, result.reason = "ran", reason
        checks = map(as_check, node.spec.checks)
        if node.name in self._on_spine and not (
            node.spec.checks
            and (self._changes.checks_reason(node.name) or not all(each.is_row_wise for each in checks))
        ):
            self._finished[node.name] = None
            self._unchecked.add(node.name)
            return
        with working(self._observer, self._pipeline, node):
            rows = self._plan.table(node.name)
            if node.kind == "source" and not rows.count():
                raise DataError("it has no rows; the outputs are left as they were")
        self._check(node, rows)
        self._finished[node.name] = rows

    def _part(self, spine: Spine, keys: list[str]) -> list[Table]:
        """Each table of the spine over just these files, checked."""
        tables: list[Table] = []
        for node in (self._pipeline.nodes[name] for name in spine.names):
            if (key := (node.name, tuple(keys))) not in self._parts:
                with working(self._observer, self._pipeline, node):
                    files = [spine.feed.files[each] for each in keys]
                    rows = self._plan.part(node, tables[-1] if tables else None, spine.feed.format, files)
                if node.name in self._unchecked:
                    self._check(node, rows)
                    self._finished[node.name] = rows
                self._parts[key] = rows
            tables.append(self._parts[key])
        return tables

    def _check(self, node: NodeDefinition, rows: Table) -> None:
        if not node.spec.checks:
            return
        with working(self._observer, self._pipeline, node, "checking"):
            result = self._results[node.name]
            result.checks = self._plan.checks(node, rows).results()
            result.notes += [each.message for each in result.checks if each.status == "warned"]
            if fatal := {
                index: each.message for index, each in enumerate(result.checks) if each.status == "failed"
            }:
                raise CheckError("\n  ".join(fatal.values()), about=("checks", min(fatal)))

    def _stashed(self, node: NodeDefinition, rows: Node) -> Node:
        """Only where its own steps are costly, and another node reads it."""
        assert isinstance(node.spec, TableSpec)
        running = current_session()
        if running.where and not running.owns_cluster:  # its workers need not see the cache
            return rows
        prints = self._changes.prints
        is_read = self._plan.readers[node.name] > (node.name in self._pipeline.outputs)
        if not (is_read and self._cache.limit and any(step.is_costly for step in node.spec.steps)):
            return rows
        if prints.volatile and not prints.volatile.isdisjoint(self._pipeline.lineage(node.name)):
            return rows
        return Stashed(rows, self._cache.table(prints.of(node.name)), self._cache.limit // 2)

    def _count_tables(self) -> None:
        """The last first, since a pass that counts it also counts those that it reads through."""
        for rows in self._finished.values():
            if rows and isinstance(rows.node, Counted):
                rows.node.settle(self._observer.partitions_read)
                rows.node.insist()
        for name, rows in reversed(self._finished.items()):
            with working(self._observer, self._pipeline, self._pipeline.nodes[name]):
                self._results[name].rows = self._count(rows) if rows else 0

    def _count(self, rows: Table) -> int:
        """Most counts are known by now, from footers, fits and writes."""
        if isinstance(rows.node, Counted):
            rows.node.settle(self._observer.partitions_read)
        return rows.count()

    # Outputs

    def _stage(self, output: Definition[OutputSpec]) -> Published:
        changes, name = self._changes, output.name
        destination = changes.destinations[name]
        with working(
            self._observer, self._pipeline, output, f"writing {os.path.basename(destination.location)}"
        ):
            if destination.format == "model":
                production.stage_copy(
                    self._models.entries[name].file, destination.location, self._publication
                )
                return Published(destination.location, None)
            if spine := self._increments.outputs.get(name):
                fingerprint = changes.prints.of_spine(spine.names)
                force = not changes.forced.isdisjoint(spine.names)
                count, detail = appending.append(
                    destination, spine, fingerprint, force, self._part, self._publication
                )
                return Published(
                    destination.location, count or 0, "cached" if count is None else "written", detail
                )
            rows = self._plan.table(name)
            destination.require_fits(rows.schema)
            if (condition := output.spec.replace_where) is None:
                return Published(destination.location, destination.write(rows.node, self._publication))
            if changes.was_removed(name):
                self._results[self._pipeline.node_of(name)].notes.append(
                    f"{name} had been removed, and now holds only this run's rows; backfill the others."
                )
            count = replacing.replace_where(destination, rows.node, condition, rows.scope, self._publication)
            return Published(destination.location, count, "written", f"in place of those where {condition}")

    # The record

    def _waiting(self, node: NodeDefinition) -> NodeResult:
        result = NodeResult(node.kind, parents=self._pipeline.parents[node.name])
        if path := node.spec.path if isinstance(node.spec, SourceSpec) else getattr(node.spec, "load", None):
            files = self._changes.prints.files[node.path(path)]
            result.input = {
                "path": without_secrets(path),
                "files": len(files),
                "bytes": sum(each.size for each in files),
            }
        return result

    def _remember(self, is_published: bool) -> None:
        """After a failure, a table counts as done only if something has read it to its end."""
        done = {
            name: self._results[name]
            for name in self._models.entries
            if self._results[name].status != "failed"
        }
        for name, rows in self._finished.items():
            if is_published:
                done[name] = self._results[name]
            elif rows and name not in self._on_spine and self._results[name].status != "failed":
                with suppress(DalgoError), session(observer=_NoPasses()):
                    self._results[name].rows, done[name] = self._count(rows), self._results[name]
        self._changes.record_nodes(done)
        current = {*map(self._changes.prints.of, self._results), *self._changes.model_keys.values()}
        is_whole = len(self._results) == len(self._pipeline.nodes)
        self._cache.prune(
            [each.folder.name for each in self._models.entries.values()], current if is_whole else None
        )

    def receipt(self) -> Receipt | None:
        """None if the same call, with nothing changed, would have work to do."""
        pipeline, prints, result = self._pipeline, self._changes.prints, self._observer.result
        if prints.volatile or prints.volatile_checks:
            return None
        stamps = {location: stamp(files) for location, files in prints.files.items()}
        stamps |= {
            self._changes.destinations[name].location: each for name, each in self._changes.stamps.items()
        }
        stamps |= {each: stamp(listed(each)) for each in self._models.own_files()}
        periods, period = pipeline.periods, pipeline.period_of_clock
        return Receipt(
            list(pipeline.variables.values()),
            prints.contents,
            stamps,
            period and (periods.cron, periods.timezone, periods.lookback, str(period)),
            result.to_json(),
            self._models.locations,
            pipeline.keep.runs,
        )


class _NoPasses(Observer):
    def watch_pass(self, label: str, tasks: int) -> NoReturn:
        raise DalgoError("it would take a pass")
