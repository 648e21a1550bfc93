"""Looking at a pipeline without publishing anything: `check` and `preview`."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa

from dalgo.engine.session import session
from dalgo.errors import DataError
from dalgo.pipeline.definitions import Pipeline
from dalgo.pipeline.plan import Plan
from dalgo.pipeline.results import RunObserver
from dalgo.pipeline.runner import Runner
from dalgo.tables.node import Node, RowForRow
from dalgo.tables.sources.parquet import ParquetSource
from dalgo.tables.table import Table, table

SAMPLE_ROWS = 1000


class Checked(NamedTuple):
    plan: Plan
    #: What only a run can tell.
    not_checked: list[str]


def check(path: Path, params: Mapping[str, Any]) -> Checked:
    """Plan the pipeline, then try its steps on the first rows of each source. No model is fitted."""
    with session(observer=RunObserver()):
        return _checked(Plan(Pipeline(path, params), sampled=True))


def _checked(plan: Plan) -> Checked:
    text_sources = []
    for node in plan.nodes:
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
    if plan.metric_checks:
        not_checked.append(
            f"{', '.join(plan.metric_checks)}: nulls, labels, convergence and checks on metrics need a fit"
        )
    if checked := [node.name for node in plan.nodes if node.kind != "model" and node.spec.checks]:
        not_checked.append(f"{', '.join(checked)}: whether the checks hold")
    not_checked.append(f"values past the first {SAMPLE_ROWS:,} rows of each source")
    return Checked(plan, not_checked)


def _is_text(node: Node) -> bool:
    return _is_text(node.parent) if isinstance(node, RowForRow) else not isinstance(node, ParquetSource)


def preview(path: Path, name: str, params: Mapping[str, Any], rows: int, observer: RunObserver) -> pa.Table:
    """A table's first rows. Models that it needs are fitted; a model's own name gives its metrics."""
    pipeline = Pipeline(path, params)
    node = pipeline.nodes[pipeline.node_of(name)]
    name += ".metrics" if node.kind == "model" and name == node.name else ""
    with session(observer=observer):
        plan = Plan(pipeline, only=node.name)
        if "." in name and node.name in plan.models:
            plan.model(node.name).table_schema(name.partition(".")[2])
        Runner(plan, observer).compute(enforce=False)
        with node.placing(), pipeline.placing_upstream(node.name):
            return plan.table(name).head(rows)
