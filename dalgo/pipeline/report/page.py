"""A run's record, gathered for the template."""

import math
from collections import Counter
from collections.abc import Sequence
from importlib.metadata import version
from typing import Any, NamedTuple

import pyarrow as pa
from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from dalgo.algorithms.catalogue import load
from dalgo.errors import DalgoError, counted, without_secrets
from dalgo.learning.wording import format_metric
from dalgo.pipeline import exhibits
from dalgo.pipeline.history import Run
from dalgo.pipeline.report import structures, words
from dalgo.pipeline.report.pictures import Gallery, gallery
from dalgo.pipeline.report.plotting import with_unique_ids
from dalgo.pipeline.results import MODEL_FILE, NodeResult
from dalgo.pipeline.state import State

_MOST_GALLERIES, _MOST_TRENDS = 20, 60


class Trend(NamedTuple):
    """A metric over the runs that have it."""

    #: Each point's place across and down, in percent, and its words.
    points: list[tuple[float, float, str]]
    change: str


class Metric(NamedTuple):
    name: str
    text: str
    description: str
    trend: Trend | None


class Section(NamedTuple):
    name: str
    node: NodeResult
    metrics: list[Metric]
    gallery: Gallery
    #: Why there are no pictures.
    absence: str


def render(state: State, runs: Sequence[Run]) -> str:
    """For the first of the runs; the others came before it."""
    result = runs[0].result
    models = [name for name, node in result.nodes.items() if node.kind == "model" and _has_model(node)]
    rows = {name: f"node-{index}" for index, name in enumerate(result.nodes)}
    links = rows | {name: f"model-{index}" for index, name in enumerate(models)}
    checks = [(name, check) for name, node in result.nodes.items() for check in node.checks]
    page = _environment().get_template("page.html")
    return page.render(
        run=runs[0],
        runs=runs,
        result=result,
        rows=rows,
        links=links,
        graph=structures.pipeline(result.nodes, links),
        statuses=Counter(node.status for node in result.nodes.values()),
        checks=sorted(checks, key=lambda pair: (pair[1].status == "passed", pair[1].status != "failed")),
        verdicts=Counter(check.status for _, check in checks),
        sections=[_section(state, runs, name, place) for place, name in enumerate(models)],
        version=version("dalgo"),
    )


def _has_model(node: NodeResult) -> bool:
    """A fit that failed its checks has metrics all the same."""
    return bool(node.metrics) or node.status not in ("waiting", "failed")


def _environment() -> Environment:
    def finalize(value: Any) -> Any:
        return words.printable(value) if isinstance(value, str) and not isinstance(value, Markup) else value

    environment = Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        undefined=StrictUndefined,
        finalize=finalize,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "counted": counted,
        "duration": words.duration,
        "shortened": words.shortened,
        "size": words.size,
        "without_secrets": without_secrets,
        "own_ids": with_unique_ids(),
    }
    return environment


def _section(state: State, runs: Sequence[Run], name: str, place: int) -> Section:
    node = runs[0].result.nodes[name]
    shown, absence, descriptions = Gallery([], []), "", {}
    if node.entry is None:
        absence = "The run kept no copy of this model, so it has no pictures."
    elif place >= _MOST_GALLERIES:
        absence = f"Only the first {_MOST_GALLERIES} models are drawn."
    elif not (folder := state.cache / node.entry).joinpath(MODEL_FILE).exists():
        absence = "This model is no longer in the cache, so it has no pictures."
    else:
        try:
            model, sketches = load(folder / MODEL_FILE), exhibits.load(folder)
        except (DalgoError, OSError, pa.ArrowException) as error:
            absence = f"This model cannot be read from the cache, so it has no pictures: {error}"
        else:
            shown, descriptions = gallery(model, sketches), dict(model.metrics)
    metrics = [
        Metric(
            metric,
            format_metric(metric, value),
            descriptions.get(metric, "").replace("`", ""),
            _trend(runs if place < _MOST_TRENDS else runs[:2], name, metric),
        )
        for metric, value in node.metrics.items()
    ]
    return Section(name, node, metrics, shown, absence)


def _trend(runs: Sequence[Run], name: str, metric: str) -> Trend | None:
    values = {
        run.result.number: value
        for run in reversed(runs)
        if (node := run.result.nodes.get(name)) and math.isfinite(value := node.metrics.get(metric, math.nan))
    }
    if len(values) < 2 or runs[0].result.number not in values:
        return None
    low, high = min(values.values()), max(values.values())
    points = [
        (
            round(100 * index / (len(values) - 1), 1),
            round(100 * (high - value) / (high - low), 1) if high > low else 50,
            f"run {number}: {format_metric(metric, value)}",
        )
        for index, (number, value) in enumerate(values.items())
    ]
    *_, (before, earlier), (_, latest) = values.items()
    if latest == earlier:
        return Trend(points, f"as in run {before}")
    return Trend(points, f"{format_metric(metric, earlier)} in run {before}")
