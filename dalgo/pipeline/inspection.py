"""Looking at a pipeline without publishing anything: `check` and `preview`."""

from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa

from dalgo.engine.session import session
from dalgo.errors import DataError
from dalgo.pipeline import destinations
from dalgo.pipeline.definitions import Pipeline
from dalgo.pipeline.fingerprints import Fingerprints
from dalgo.pipeline.fitting import fitted
from dalgo.pipeline.increments import Increments
from dalgo.pipeline.plan import Plan
from dalgo.pipeline.results import NodeResult, RunObserver
from dalgo.pipeline.spec import ModelSpec
from dalgo.pipeline.working import working
from dalgo.tables.node import Node, RowForRow
from dalgo.tables.outputs.destination import Destination
from dalgo.tables.sources.parquet import ParquetSource
from dalgo.tables.table import Table, table

SAMPLE_ROWS = 1000


class Checked(NamedTuple):
    plan: Plan
    destinations: dict[str, Destination]
    #: The outputs that take only an incremental source's new files.
    appended: list[str]
    #: What only a run can tell.
    not_checked: list[str]


def check(path: Path, params: Mapping[str, Any]) -> Checked:
    """Plan the pipeline, then try its steps on the first rows of each source. No model is fitted."""
    pipeline = Pipeline(path, params)
    with session(observer=RunObserver()):
        plan = Plan(pipeline, sampled=True)
        plan.include(pipeline.nodes)
        found, unfit = destinations.destinations_of(pipeline), []
        inputs = Fingerprints(pipeline, pipeline.nodes, {}).inputs()
        for name, output in pipeline.outputs.items():
            destinations.require_safe(output, found[name], inputs)
            if reason := destinations.require_fits(output, found[name], plan):
                unfit.append(f"output {name}: {reason}")
        appended = list(Increments(pipeline, found).outputs)
        return Checked(plan, found, appended, unfit + _try_on_samples(plan))


def _try_on_samples(plan: Plan) -> list[str]:
    """Gives what is left unchecked."""
    text_sources, nodes = [], plan.pipeline.nodes.values()
    for node in nodes:
        if node.name in plan.unchecked or node.kind == "model":
            continue
        with node.placing(), plan.pipeline.placing_upstream(node.name):
            if node.kind == "source":
                source = plan.tables[node.name]
                text_sources += [node.name] if _is_text(source.node) else []
                sample = source.head(SAMPLE_ROWS)
                if not len(sample):
                    raise DataError("it has no rows")
                plan.tables[node.name] = Table(table(sample).node, source.scope)
            elif not any(
                plan.pipeline.nodes[name].kind == "model" for name in plan.pipeline.lineage(node.name)
            ):
                plan.build(node)
                plan.tables[node.name].head(SAMPLE_ROWS)

    not_checked = [f"{name}: {reason}" for name, reason in plan.unchecked.items()]
    not_checked += [
        f"{name}: types come from the start of each file, and later rows may change them"
        for name in text_sources
    ]
    if models := [node.name for node in nodes if isinstance(node.spec, ModelSpec) and not node.spec.load]:
        not_checked.append(
            f"{', '.join(models)}: nulls, labels, convergence and checks on metrics need a fit"
        )
    if checked := [node.name for node in nodes if node.kind != "model" and node.spec.checks]:
        not_checked.append(f"{', '.join(checked)}: whether the checks hold")
    not_checked.append(f"values past the first {SAMPLE_ROWS:,} rows of each source")
    return not_checked


def _is_text(node: Node) -> bool:
    return _is_text(node.parent) if isinstance(node, RowForRow) else not isinstance(node, ParquetSource)


def preview(path: Path, name: str, params: Mapping[str, Any], rows: int, observer: RunObserver) -> pa.Table:
    """A table's first rows. Models that it needs are fitted; a model's own name gives its metrics."""
    pipeline = Pipeline(path, params)
    node = pipeline.nodes[pipeline.node_of(name)]
    name += ".metrics" if node.kind == "model" and name == node.name else ""
    with session(observer=observer):
        plan, lineage = Plan(pipeline), pipeline.needed_by([node.name])
        plan.readers = Counter(used for each in lineage for *_, used in each.uses())
        plan.include([node.name])
        observer.result.nodes = {each.name: NodeResult(each.kind) for each in lineage}
        if "." in name and node.name in plan.models:
            plan.model(node.name).table_schema(name.partition(".")[2])
        for each in lineage:
            if isinstance(each.spec, ModelSpec) and not each.spec.load:
                with working(observer, pipeline, each, "fitting"):
                    plan.settle(each.name, fitted(plan, each))
        with node.placing(), pipeline.placing_upstream(node.name):
            return plan.table(name).head(rows)
