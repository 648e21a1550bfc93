"""Cross-validation, and choosing among candidates by it.

The data is read once. Each fold learns its own preparation, which all the candidates then share.
"""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import product
from math import prod
from typing import Any

import numpy as np
import pyarrow as pa

from dalgo.errors import DataError, UsageError, counted, unknown_name
from dalgo.learning.dataset import Dataset
from dalgo.learning.folds import Folds
from dalgo.learning.options import FitOptions
from dalgo.learning.parameters import plain
from dalgo.learning.report import Quality
from dalgo.numerics.randomness import Generator
lazy from dalgo.learning.estimator import Estimator

MOST_CANDIDATES = 1000

FOLDS_SCHEMA = pa.schema({"fold": pa.int32(), "name": pa.string(), "value": pa.float64()})


@dataclass(frozen=True)
class Selection:
    name: str
    winner: Estimator  # not fitted
    #: The winner's: its metrics' means over the folds, and its tables over all the rows.
    quality: Quality
    tables: dict[str, pa.Table]
    folds: int
    metric: str
    candidates: int
    unconverged: int

    @property
    def description(self) -> str:
        return f"{self.folds} folds"

    def notes(self, has_holdout: bool) -> list[str]:
        notes = []
        if self.candidates > 1:
            caution = (
                ""
                if has_holdout
                else " The folds that chose it also measured it; add a `holdout` for a fair figure."
            )
            notes.append(
                f"{self.name} has the best {self.metric} of {self.candidates} over {self.folds} "
                f"folds.{caution}"
            )
        if self.unconverged:
            notes.append(f"{counted(self.unconverged, 'fit')} on the folds did not converge.")
        return notes


def leaderboard_schema(directions: Mapping[str, int]) -> pa.Schema:
    keys = {"rank": pa.int32(), "candidate": pa.string(), "score": pa.float64(), "std": pa.float64()}
    return pa.schema(keys | dict.fromkeys(directions, pa.float64()))


def schemas(model: Estimator, options: FitOptions) -> dict[str, pa.Schema]:
    """Of the tables that `cv` and `tune` will give. A mistake in the grid is found here."""
    if options.tune:
        directions = shared_directions(_grid(model, options), _metric(options))
        return {"folds": FOLDS_SCHEMA, "leaderboard": leaderboard_schema(directions)}
    return {"folds": FOLDS_SCHEMA} if options.cv else {}


def tuned(model: Estimator, data: Dataset, options: FitOptions) -> Selection | None:
    if not (options.tune or options.cv):
        return None
    candidates = _grid(model, options) if options.tune else {model.algorithm(): model}
    chosen = compare(candidates, data, _metric(options), model._generator("folds"))
    if not options.tune:
        del chosen.tables["leaderboard"]
    return chosen


def settings_of(winner: Estimator, options: FitOptions) -> dict[str, Any]:
    return {
        name: winner.get_params()[name]
        for name in _axes(options)
        if not hasattr(winner.get_params()[name], "fit")
    }


def shared_directions(candidates: Mapping[str, Estimator], metric: str | None) -> dict[str, int]:
    """The metrics of quality that every candidate gives, among which `metric` must be."""
    first, *others = (each.directions() for each in candidates.values())
    shared = {name: sign for name, sign in first.items() if all(name in each for each in others)}
    if metric is not None and metric not in shared:
        raise unknown_name("metric to choose by", metric, shared)
    if not shared:
        raise UsageError("there is no metric of quality to choose by")
    return shared


def compare(
    candidates: Mapping[str, Estimator], data: Dataset, metric: str | None, generator: Generator
) -> Selection:
    """Of equally good candidates, the first wins."""
    directions = shared_directions(candidates, metric)
    metric = metric or next(iter(directions))
    folds, unconverged = Folds(data, data.options.folds.folds, generator), 0
    found: list[list[Quality]] = [[] for _ in candidates]
    for index in range(folds.count):
        try:
            training, test = folds.split(index)
            for results, candidate in zip(found, candidates.values(), strict=True):
                fitted = candidate.fitted_on(training)
                unconverged += not fitted.report_.metrics.get("converged", True)
                results.append(fitted._evaluate(test))
        except DataError as error:
            raise DataError(
                f"in fold {index + 1} of {folds.count}: {error.message}", about=error.about
            ) from None

    scores = {
        name: np.array([[each.metrics[name] for each in results] for results in found]) for name in directions
    }
    means = scores[metric].mean(axis=1)
    if np.isnan(means).all() and len(candidates) > 1:
        raise DataError(
            f"{metric} is undefined in some fold, as when it lacks a class; use fewer folds or another metric"
        )
    # Rounded, so that a tie is broken the same way however the rows were summed.
    keys = -directions[metric] * np.array([float(f"{mean:.12g}") for mean in means])
    order = np.argsort(keys, kind="stable")
    names, best = list(candidates), found[order[0]]
    board = [np.arange(1, len(names) + 1, dtype=np.int32), [names[i] for i in order], means[order]]
    board += [
        scores[metric].std(axis=1, ddof=1)[order],
        *(each.mean(axis=1)[order] for each in scores.values()),
    ]
    rows = [(number, *pair) for number, each in enumerate(best, 1) for pair in each.metrics.items()]
    winner = candidates[names[order[0]]]
    return Selection(
        names[order[0]],
        winner,
        Quality.over_folds(best),
        {
            "folds": pa.table(list(map(list, zip(*rows, strict=True))), schema=FOLDS_SCHEMA),
            "leaderboard": pa.table(board, schema=leaderboard_schema(directions)),
        },
        folds.count,
        metric,
        len(candidates),
        unconverged,
    )


def _metric(options: FitOptions) -> str | None:
    metric = (options.tune or {}).get("metric")
    return metric if isinstance(metric, str) else None


def _axes(options: FitOptions) -> dict[str, list[Any]]:
    axes = {
        name: values
        for name, values in (options.tune or {}).items()
        if values is not _metric(options) or name != "metric"
    }
    for name, values in axes.items():
        if not isinstance(values, list) or not values:
            raise UsageError(
                f"expected a list of values to try for `{name}`, found {values!r}", about=("tune", name)
            )
    if not axes:
        raise UsageError("expected `tune` to name a parameter, with the values to try", about=("tune",))
    return {name: plain(values) for name, values in axes.items()}


def _grid(model: Estimator, options: FitOptions) -> dict[str, Estimator]:
    axes = _axes(options)
    if (size := prod(map(len, axes.values()))) > MOST_CANDIDATES:
        raise UsageError(
            f"`tune` makes {size:,} candidates; the limit is {MOST_CANDIDATES:,}", about=("tune",)
        )
    grid = {}
    for values in product(*axes.values()):
        settings = dict(zip(axes, values, strict=True))
        title = ", ".join(
            f"{name}={value if isinstance(value, str) else json.dumps(value, default=repr)}"
            for name, value in settings.items()
        )
        try:
            grid[title] = model.with_params(settings)
        except UsageError as error:
            raise UsageError(error.message, about=("tune", *error.about)) from None
    return grid
