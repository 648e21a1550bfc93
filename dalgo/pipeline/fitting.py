"""Fitting a pipeline's model, from nothing or from a stored state, with checkpoints."""

import os
from collections.abc import Callable
from pathlib import Path

import pyarrow as pa

from dalgo.algorithms.catalogue import load
from dalgo.engine.session import current_session
from dalgo.errors import DataError, listing
from dalgo.learning.inputs import Input
from dalgo.learning.model import Incremental, Model
from dalgo.learning.options import Holdout
from dalgo.pipeline.cache import Cache
from dalgo.pipeline.checkpoints import apart, checkpointed
from dalgo.pipeline.definitions import NodeDefinition
from dalgo.pipeline.plan import Plan
from dalgo.pipeline.results import NodeResult
from dalgo.pipeline.resuming import Resumption, States
from dalgo.pipeline.spec import ModelSpec, SourceSpec
from dalgo.pipeline.stamps import digest, listed
from dalgo.tables.table import Table


def fitted(plan: Plan, node: NodeDefinition, rows: Table | None = None, before: Model | None = None) -> Model:
    """On its table, or on other `rows`; going on from `before`, if that is given."""
    spec = node.spec
    assert isinstance(spec, ModelSpec) and spec.from_ is not None
    given = Input(apart(rows or plan.table(spec.from_)), spec.target, spec.weight, False)
    options = spec
    if spec.test_table is not None:
        options = spec.model_copy(update={"holdout": Holdout(table=apart(plan.table(spec.test_table)))})
    if not isinstance(before, Incremental):
        classes = None if spec.classes is None else pa.array(spec.classes)
        return plan.unfitted(node, spec).fitted_to(
            given._replace(classes=classes, is_part=spec.resume), options
        )
    try:
        return before.continued_on(given, options)
    except DataError:
        if given.table.count():
            raise
        return before  # a day with no rows teaches nothing


def with_checkpoints(cache: Cache, key: str, result: NodeResult, fit: Callable[[], Model]) -> Model:
    # How a fit divides its work into passes may follow from these, though its result does not.
    session = current_session()
    threads = sorted(session.cluster.link.admit().values()) if session.cluster else os.cpu_count()
    with checkpointed(cache.checkpoint(key, digest(session.memory_limit, threads)), cache.limit) as log:
        model = fit()
    if log.recalled:
        result.reason += f"; {log.recalled:,} of its passes came from a checkpoint"
    return model


def resumed(
    plan: Plan,
    node: NodeDefinition,
    states: States,
    resumption: Resumption,
    rows: Table | None,
    cache: Cache,
    result: NodeResult,
) -> tuple[Model, dict[str, Path]]:
    """Also gives the files of the states on the way to it, by key."""
    model, files = load(states.file(resumption.base)) if resumption.base else None, {}
    assert isinstance(node.spec, ModelSpec) and node.spec.from_ is not None
    absent = []
    for learned, period in resumption.gaps:
        earlier = Plan(plan.pipeline.during(period))
        earlier.fitted = {name: each for name, each in plan.fitted.items() if name != node.name}
        lineage = earlier.pipeline.needed_by([node.name])
        if not all(
            listed(each.path(each.spec.path)) for each in lineage if isinstance(each.spec, SourceSpec)
        ):
            absent.append(period)  # or a day that never had a file would hold up every later one
        elif model or earlier.table(node.spec.from_).count():
            model = fitted(earlier, earlier.pipeline.nodes[node.name], before=model)
            files[learned.key] = cache.add_model(learned.key, model, NodeResult("model")).file
    result.notes += [f"It learned nothing from {listing(absent)}, for which a source has no file."] * bool(
        absent
    )
    return fitted(plan, node, rows, model), files


def describe(model: Model, result: NodeResult) -> None:
    report = model.report_
    result.rows, result.passes, result.metrics = report.training_rows, report.passes, report.metrics
    result.algorithm, result.guarantee, result.statement = (
        report.algorithm,
        report.guarantee,
        report.statement,
    )
    result.measured_on = report.measured_on or None
    result.notes += report.remarks()
