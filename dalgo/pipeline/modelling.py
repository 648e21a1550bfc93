"""A run's models: which are in the cache, fitting the others, and which of each the tables then use."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from dalgo.algorithms.catalogue import load
from dalgo.errors import DataError
from dalgo.learning.checks import MetricChecks
from dalgo.learning.model import Model
from dalgo.pipeline import fitting, production
from dalgo.pipeline.appending import PartOf
from dalgo.pipeline.cache import Cache, Entry
from dalgo.pipeline.changes import Changes
from dalgo.pipeline.definitions import Definition, NodeDefinition
from dalgo.pipeline.increments import Increments
from dalgo.pipeline.plan import Plan
from dalgo.pipeline.results import CheckResult, Published, RunObserver
from dalgo.pipeline.resuming import Resumption, States
from dalgo.pipeline.spec import ModelSpec, OutputSpec
from dalgo.pipeline.stamps import unrepeatable
from dalgo.pipeline.state import State
from dalgo.pipeline.working import working
from dalgo.tables.outputs.publication import Publication


class Modelling:
    def __init__(
        self,
        changes: Changes,
        increments: Increments,
        plan: Plan,
        cache: Cache,
        state: State,
        observer: RunObserver,
        part_of: PartOf,
    ) -> None:
        self._changes, self._increments, self._plan, self._cache = changes, increments, plan, cache
        self._pipeline, self._observer, self._part_of = plan.pipeline, observer, part_of
        self._specs = {node.name: node.spec for node in changes.nodes if isinstance(node.spec, ModelSpec)}
        self._states = {
            name: States(state, self._pipeline.nodes[name])
            for name, spec in self._specs.items()
            if spec.resume
        }
        self._tidying: list[Callable[[], None]] = []
        #: The models whose saved form lacks a table that this run has to read.
        self._lacking: dict[str, str] = {}
        self._keys = changes.model_keys
        #: Of each model that is up to date.
        self.entries: dict[str, Entry] = {}
        #: Of the model that the tables use, which behind a gate may be an earlier one.
        self.locations: dict[str, str] = {}
        #: As far as can be told beforehand.
        self.to_fit: list[str] = []
        #: The gated and versioned outputs that have been decided.
        self.written: dict[str, Published] = {}
        #: The outputs that a past interval must not set back.
        self.held_back: dict[str, Published] = {}

    # Before anything runs

    def foresee(self) -> None:
        """What follows a gate that has yet to be decided counts as changed."""
        for name in self._specs:
            self._find_key(name)
            if stored := self._stored(name):
                self._plan.fitted[name] = str(stored)
            else:
                self.to_fit.append(name)
            if output := self._guarded_output(name):
                is_open = name in self._changes.outputs and self._changes.output_reason(output)
                with output.placing():
                    present = None if is_open else production.production_digest(output)
                self._changes.prints.settle(name, present or unrepeatable())

    def require_tables(self) -> None:
        """A table as long as the data is not saved, so the model is fitted again for whatever reads it."""
        stale = [
            *self._changes.stale_tables(),
            *(each.name for each in self._changes.stale_outputs()),
            *self.to_fit,
        ]
        while stale:
            nodes = self._pipeline.needed_by(
                (name for name in stale if "." not in name), ends=self._plan.fitted
            )
            references = [
                *stale,
                *(used for node in nodes if node.name not in self._plan.fitted for *_, used in node.uses()),
            ]
            stale = []
            for name, _, table in (each.partition(".") for each in references):
                if (
                    table
                    and name in self._plan.fitted
                    and not self._specs[name].load
                    and table not in self._plan.model(name).table_names()
                ):
                    del self._plan.fitted[name], self._plan.models[name]
                    self._lacking[name] = table
                    self.to_fit.append(name)
                    stale.append(name)

    def outline(self) -> None:
        for name in self.to_fit:
            if name in self._increments.models:
                with (node := self._pipeline.nodes[name]).placing():
                    self._plan.unfitted(node, self._specs[name])
            else:
                self._plan.include([name])

    # The run

    def bring_up_to_date(self, node: NodeDefinition, publication: Publication) -> None:
        name, result = node.name, self._observer.result.nodes[node.name]
        resumption = self._find_key(name)
        model, passed = None, dict[str, Path]()
        if name in self.to_fit and name not in self._lacking and (found := self._stored(name)):
            self.to_fit.remove(name)  # a gate before it has kept its model
            self._plan.settle(name, str(found))
            self.require_tables()
        stored = None if name in self._lacking else self._stored(name)
        entry = self._cache.model(self._keys[name]) if stored else None
        with working(
            self._observer, self._pipeline, node, "" if stored or self._specs[name].load else "fitting"
        ):
            if entry:
                result.take_over(entry.result)
            else:
                result.status, result.reason = ("cached", "") if stored else ("ran", self._reason(name))
                model, passed = (load(stored), {}) if stored else self._fit(node, resumption)
                fitting.describe(model, result)
                result.passes = None if self._specs[name].load else result.passes
                result.notes += [resumption.note] if resumption and resumption.note else []
                entry = self._cache.add_model(self._keys[name], model, result)
            self.entries[name] = entry
            self._enforce_checks(name)
        self.locations[name] = str(entry.file)
        if resumption:
            self._states[name].stage(resumption, passed | {resumption.final.key: entry.file}, publication)
        if resumption and resumption.others is None:
            self._hold_back(name)
        elif (output := self._guarded_output(name)) and not self._is_in_production(
            output, entry, publication
        ):
            model, self.locations[name] = None, output.path(output.spec.path)
        self._observer.result.models.known[name] = model or self.locations[name]
        self._plan.settle(name, model or self.locations[name])

    def tidy(self) -> None:
        """Once the outputs are in place."""
        for action in self._tidying:
            action()

    def own_files(self) -> list[str]:
        return [
            *(str(each.file) for each in self.entries.values()),
            *(str(each.folder) for each in self._states.values()),
        ]

    def _find_key(self, name: str) -> Resumption | None:
        prints, force, resumption = self._changes.prints, name in self._changes.forced, None
        with self._pipeline.nodes[name].placing():
            if spine := self._increments.models.get(name):
                resumption = self._states[name].by_files(spine, prints, force)
            elif name in self._states:
                resumption = self._states[name].by_interval(self._pipeline, prints, force)
        self._keys[name] = resumption.final.key if resumption else prints.of(name)
        prints.settle(name, self._keys[name])
        return resumption

    def _stored(self, name: str) -> Path | None:
        if entry := self._cache.model(self._keys[name]):
            return entry.file
        states = self._states.get(name)
        return (
            next((states.file(each) for each in states.all if each.key == self._keys[name]), None)
            if states
            else None
        )

    def _reason(self, name: str) -> str:
        if reason := self._changes.node_reason(name):
            return reason
        return (
            f"its table {self._lacking[name]} is needed, and is not saved"
            if name in self._lacking
            else "it is not in the cache"
        )

    def _fit(self, node: NodeDefinition, resumption: Resumption | None) -> tuple[Model, dict[str, Path]]:
        name, spec, result = node.name, self._specs[node.name], self._observer.result.nodes[node.name]
        if spec.load:
            return self._plan.model(name), {}
        if resumption is None:
            return fitting.with_checkpoints(
                self._cache, self._keys[name], result, partial(fitting.fitted, self._plan, node)
            ), {}
        rows = None
        if spine := self._increments.models.get(name):
            if not set(resumption.files or ()) <= spine.feed.files.keys():
                raise DataError(
                    f"its table {self._lacking[name]} cannot be made again, since its last files are gone"
                )
            rows = self._part_of(spine, resumption.files or [])[-1]
        return fitting.resumed(self._plan, node, self._states[name], resumption, rows, self._cache)

    def _enforce_checks(self, name: str) -> None:
        """They are cheap, so a cached model meets them as they are now."""
        result, texts = self._observer.result.nodes[name], self._specs[name].checks
        checks = MetricChecks.over(result.metrics, texts, self._pipeline.scope)
        faults = checks.faults(result.metrics) if texts else []
        result.checks = [
            CheckResult(text, "failed" if fault else "passed", fault)
            for text, fault in zip(texts, faults, strict=True)
        ]
        if any(faults):
            checks.enforce(result.metrics)

    def _guarded_output(self, name: str) -> Definition[OutputSpec] | None:
        output = self._pipeline.outputs.get(name)
        return output if output and (output.spec.versioned or output.spec.publish_if) else None

    def _is_in_production(
        self, output: Definition[OutputSpec], entry: Entry, publication: Publication
    ) -> bool:
        """Whether the new model is, or is about to be."""
        name, key = output.name, self._keys[output.name]
        if name in self._changes.outputs and self._changes.output_reason(output):
            with working(self._observer, self._pipeline, output, "judging" if output.spec.publish_if else ""):
                published, present, tidy = production.offer(output, entry, key, self._plan, publication)
            self.written[name] = published
            self._tidying.append(tidy)
        else:
            present = production.production_digest(output) or entry.digest
        self._changes.prints.settle(name, present)
        return present == entry.digest

    def _hold_back(self, name: str) -> None:
        for output in self._changes.outputs.values():
            if self._pipeline.node_of(output.name) == name and not output.spec.replace_where:
                location = self._changes.destinations[output.name].location
                self.held_back[output.name] = Published(
                    location, None, "kept", "it has learned from later rows"
                )
