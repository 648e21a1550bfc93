"""Running a plan: fit the models, stage every output, and only then publish."""

import os
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from urllib.parse import quote

from filelock import FileLock, Timeout

from dalgo.engine.session import session
from dalgo.errors import CheckError, DalgoError, DataError
from dalgo.learning import saving
from dalgo.learning.inputs import Input
from dalgo.pipeline.counting import Counted
from dalgo.pipeline.definitions import Definition, NodeDefinition, Pipeline
from dalgo.pipeline.plan import Plan
from dalgo.pipeline.results import NodeResult, Published, RunObserver, RunResult
from dalgo.pipeline.spec import ModelSpec, OutputSpec
from dalgo.tables.outputs.publication import Publication


def run(
    path: str | os.PathLike[str],
    params: Mapping[str, Any] | None = None,
    *,
    force: bool = False,
    workers: int | None = None,
    scheduler: str | None = None,
    memory_limit: str | int | None = None,
    state_dir: str | os.PathLike[str] | None = None,
    observer: RunObserver | None = None,
) -> RunResult:
    """Run a pipeline file and publish its outputs. If it raises, no output has changed.

    The keywords are the options of `dalgo run`. Every node runs, with or without `force`.
    """
    started, observer = time.perf_counter(), observer or RunObserver()
    result = observer.result
    try:
        pipeline = Pipeline(path, params)
        result.name = pipeline.name
        with (
            _sole_run(pipeline, Path(state_dir or Path(path).parent / ".dalgo")) as journal,
            Publication(journal) as publication,
            session(workers=workers, scheduler=scheduler, memory_limit=memory_limit, observer=observer),
        ):
            runner = Runner(Plan(pipeline), observer)
            runner.compute()
            staged = {name: runner.stage(output, publication) for name, output in pipeline.outputs.items()}
            runner.count_rows()
            publication.commit()
        result.status, result.outputs = "done", staged
        return result
    finally:
        result.seconds = time.perf_counter() - started


class Runner:
    def __init__(self, plan: Plan, observer: RunObserver) -> None:
        self.plan, self._observer, self._result = plan, observer, observer.result
        self._result.nodes = {
            node.name: NodeResult(node.kind, seconds=plan.seconds[node.name]) for node in plan.nodes
        }

    def compute(self, *, enforce: bool = True) -> None:
        """Fit each model, rebuild the tables that use it, and `enforce` the checks of both."""
        for node in self.plan.nodes:
            is_fitted = isinstance(node.spec, ModelSpec) and node.spec.load is None
            with self._working(node.name, "fitting" if is_fitted else "", node):
                if node.kind == "source":
                    if not self.plan.tables[node.name].count():
                        raise DataError("it has no rows; the outputs are left as they were")
                elif node.kind == "table" or is_fitted:
                    self.plan.build(node)
                if isinstance(node.spec, ModelSpec):
                    self._fit(node, node.spec, enforce)
            if enforce and not isinstance(node.spec, ModelSpec) and node.spec.checks:
                with self._working(node.name, "checking", node):
                    self.plan.plan_checks(node, node.spec)  # the tables that they refer to are now final
                    self._check(node)

    def stage(self, output: Definition[OutputSpec], publication: Publication) -> Published:
        destination = self.plan.destinations[output.name]
        with self._working(
            self.plan.pipeline.node_of(output.name),
            f"writing {os.path.basename(destination.location)}",
            output,
        ):
            if destination.format == "model":
                saving.write(self.plan.model(output.name).saved(), publication.stage(destination.location))
                return Published(destination.location, None)
            rows = self.plan.table(output.name)
            destination.require_fits(rows.schema)
            return Published(destination.location, destination.write(rows.node, publication))

    def count_rows(self) -> None:
        """Most counts are known by now, from footers, fits and writes."""
        for node in self.plan.nodes:
            if node.kind != "model":
                with self._working(node.name, "", node):
                    rows = self.plan.tables[node.name].node
                    if isinstance(rows, Counted):
                        rows.settle(self._observer.partitions_read)
                    self._result.nodes[node.name].rows = rows.count()

    def _fit(self, node: NodeDefinition, spec: ModelSpec, enforce: bool) -> None:
        model, result = self.plan.models[node.name], self._result.nodes[node.name]
        if spec.from_ is None:
            self._result.models.known[node.name] = model
            return
        model = model.fitted_to(
            Input(self.plan.table(spec.from_), spec.target, spec.weight, False), self.plan.options(spec)
        )
        self.plan.models[node.name] = self._result.models.known[node.name] = model
        report = model.report_
        result.rows, result.passes, result.metrics = report.training_rows, report.passes, report.metrics
        result.measured_on = report.measured_on or None
        result.notes += report.remarks()
        if enforce:
            self.plan.metric_checks[node.name].enforce(report.metrics)

    def _check(self, node: NodeDefinition) -> None:
        failures = self.plan.table_checks[node.name].failures()
        self._result.nodes[node.name].notes += [each.message for each in failures if each.warns]
        if fatal := [each for each in failures if not each.warns]:
            raise CheckError("\n  ".join(each.message for each in fatal), about=("checks", fatal[0].position))

    @contextmanager
    def _working(self, name: str, action: str, definition: Definition[Any]) -> Iterator[None]:
        result, started = self._result.nodes[name], time.perf_counter()
        self._observer.started(name, action)
        result.status = "failed"
        try:
            with definition.placing(), self.plan.pipeline.placing_upstream(name):
                yield
            result.status = "ran"
        finally:
            result.seconds += time.perf_counter() - started


@contextmanager
def _sole_run(pipeline: Pipeline, state: Path) -> Iterator[Path]:
    """Hold the pipeline's lock, which the system frees if the process dies. Gives the journal's path."""
    stem = quote(pipeline.name, safe="")[:200]
    state.mkdir(parents=True, exist_ok=True)
    lock = FileLock(state / f"{stem}.lock")
    try:
        held = lock.acquire(timeout=0)
    except Timeout:
        raise DalgoError(f"another run of {pipeline.name} is in progress") from None
    with held:
        yield state / f"{stem}.journal"
