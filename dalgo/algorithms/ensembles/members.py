"""What an ensemble asks of the models in it."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from dalgo.algorithms.trees.grove import Grove
from dalgo.algorithms.trees.single import SingleTree
from dalgo.errors import DataError, counted
from dalgo.learning.classifier import predicted
from dalgo.learning.columns import Columns
from dalgo.learning.dataset import Dataset, Rows
from dalgo.learning.estimator import Estimator
from dalgo.learning.options import FitOptions
from dalgo.numerics.arrays import Floats, Integers
from dalgo.numerics.matrix import Matrix
from dalgo.numerics.moments import Moments


def fit_member(name: str, learner: Estimator, data: Dataset, seed: int | None) -> Estimator:
    """The ensemble's seed is added to the learner's own."""
    try:
        return learner.fitted_on(data, random_state=(learner.random_state or 0) + (seed or 0))
    except DataError as error:
        raise DataError(f"in {name}: {error.message}") from None


def plan_members(learners: Iterable[Estimator], columns: Columns, schema: pa.Schema) -> None:
    """Find the mistakes that a schema shows in the learners' own parameters."""
    features = None if columns.sparse_width else list(columns.features)
    for each in learners:
        each.outline(schema, FitOptions(features=features, target=columns.target, weight=columns.weight))


def has_classes(model: Estimator) -> bool:
    """Told by traits, since a model that wraps another is of no one kind."""
    return model.traits.target == "classes"


def has_probabilities(model: Estimator) -> bool:
    return bool(getattr(model, "has_probabilities", False))


def choices_of(model: Any, matrix: Matrix) -> Integers:
    """Each row's position in the classes."""
    return predicted(model._margins(matrix))


def votes_of(model: Estimator, matrix: Matrix) -> Floats:
    """(classes, rows), with a 1 for each row."""
    return (choices_of(model, matrix) == np.arange(model._encoding.class_count)[:, None]).astype(float)


def outputs_of(model: Any, matrix: Matrix) -> Floats:
    """(1, rows) predictions of a number, or (classes, rows) probabilities; failing those, votes."""
    if not has_classes(model):
        return model._predictions(matrix)[None]
    return model._probabilities(matrix) if model.has_probabilities else votes_of(model, matrix)


def weighted_sum(outputs: Iterable[Floats], weights: Iterable[float]) -> Floats:
    total: Any = 0.0
    for each, weight in zip(outputs, weights, strict=True):
        total = total + weight * each
    return total


def notes_of(members: Sequence[Estimator]) -> tuple[str, ...]:
    """What the members' own reports would have told."""
    notes = tuple(dict.fromkeys(note for each in members for note in each.report_.notes))
    stopped = [each for each in members if not each.report_.metrics.get("converged", True)]
    if stopped:
        first = stopped[0].report_
        notes += (
            f"{counted(len(stopped), 'member')} did not converge. {first.algorithm}: {first.statement}",
        )
    return notes


class Score(NamedTuple):
    """How near some outputs come to the rows' targets. It adds across blocks."""

    moments: Moments  # of the target and the error, or of being right

    @staticmethod
    def of(rows: Rows, outputs: Floats, weights: Floats) -> Score:
        """From (1, rows) predictions of a number, or (classes, rows) scores."""
        if len(outputs) == 1:
            return Score(Moments.of(np.stack([rows.targets, rows.targets - outputs[0]]), weights))
        is_right = outputs.round(12).argmax(axis=0) == rows.labels
        return Score(Moments.of(is_right[None].astype(float), weights))

    def value(self) -> float:
        """The accuracy, or R squared; NaN where there is none."""
        weight, mean, std = self.moments.weight, self.moments.mean, self.moments.std
        if len(mean) == 1:
            return float(mean[0]) if weight[0] else np.nan
        return float(1 - (np.hypot(mean[1], std[1]) / std[0]) ** 2) if std[0] else np.nan


class _Held:
    #: Either the trees of members that are single trees, or else the members.
    grove_: dict[str, Any]
    members_: list[Estimator]


class Copies(Estimator, _Held):
    """An ensemble of one learner, fitted many times. Trees share their bins, and are applied as one."""

    @property
    def _learner(self) -> Estimator:
        raise NotImplementedError

    def _plan(self, schema: pa.Schema, options: FitOptions) -> None:
        super()._plan(schema, options)
        plan_members([self._learner], self._columns, schema)

    @property
    def estimators_(self) -> list[Estimator]:
        self._require_fitted()
        learner, grove = self._as_fitted()._learner, self._trees
        if grove is None:
            return self.members_
        assert isinstance(learner, SingleTree)
        return [learner.holding(grove.only(index), self) for index in range(grove.size)]

    @property
    def _trees(self) -> Grove | None:
        return Grove.restored(self.grove_) if "grove_" in vars(self) else None
