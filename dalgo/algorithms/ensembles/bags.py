"""What bagging and random forests share: the rows' draws, the mean of the members, and out-of-bag scores."""

from collections.abc import Iterator
from dataclasses import KW_ONLY, dataclass
from typing import Annotated

import numpy as np
from pydantic import Field

from dalgo.algorithms.ensembles.members import Copies, Score, fit_member, notes_of, outputs_of, weighted_sum
from dalgo.algorithms.ensembles.subspace import Subspace
from dalgo.algorithms.trees.blocks import Binned
from dalgo.algorithms.trees.grove import Grove, feature_names
from dalgo.algorithms.trees.settings import Count, Share
from dalgo.algorithms.trees.shares import SharesClassifier
from dalgo.algorithms.trees.single import SingleTree
from dalgo.errors import DataError, UsageError, counted
from dalgo.learning.dataset import Dataset, Rows
from dalgo.learning.estimator import Estimator
from dalgo.learning.regressor import Regressor
from dalgo.learning.report import Outcome
from dalgo.numerics.arrays import Floats
from dalgo.numerics.histograms import Sample
from dalgo.numerics.matrix import Matrix
from dalgo.numerics.randomness import draw_key
from dalgo.numerics.reweighting import MOST_DRAWS, resampled

Members = Annotated[int, Field(ge=1, le=100_000, description="The number of members.")]

BAG_METRICS = {
    "members": "The number of members.",
    "oob_score": "With `oob_score`: the accuracy or R squared when each training row is predicted by just "
    "the members that did not draw it.",
}

_REDRAWS = 100


@dataclass(frozen=True)
class _Bags:
    keys: list[int]
    rate: float
    replace: bool

    def weights(self, rows: Rows | Binned, number: int) -> Floats:
        return resampled(rows.weights, self.keys[number], rows.first, self.rate, self.replace)

    def sample(self, block: Binned, _state: None, number: int) -> Sample:
        return block.sample(self.weights(block, number))


class Bagged(Copies):
    n_estimators: Members = 10
    _: KW_ONLY
    bootstrap: Annotated[
        bool, Field(description="Whether a member may draw a row more than once: a Poisson count of times.")
    ] = True
    max_samples: Annotated[
        Count | Share | None,
        Field(description="How many rows each member draws on average, or a share of them; null is all."),
    ] = None
    oob_score: Annotated[bool, Field(description="Whether to measure the out-of-bag score.")] = False

    def metric_names(self) -> list[str]:
        if self.oob_score and not self.bootstrap and self.max_samples is None:
            raise UsageError(
                "`oob_score` needs rows that members leave out, so `bootstrap` or `max_samples`",
                about=("params", "oob_score"),
            )
        return [name for name in super().metric_names() if name != "oob_score" or self.oob_score]

    def _fit(self, data: Dataset) -> Outcome:
        rate = self.max_samples / data.rows if isinstance(self.max_samples, int) else self.max_samples or 1.0
        if rate > 1:
            raise DataError(
                f"`max_samples` is {self.max_samples:,}, but training has {counted(data.rows, 'row')}",
                about=("params", "max_samples"),
            )
        generator, learner = self._generator("bags"), self._learner
        bags = _Bags([draw_key(generator) for _ in range(self.n_estimators)], rate, self.bootstrap)
        self._draw_features()
        if isinstance(learner, SingleTree) and not self._subspace(0):
            grove = self._grow(learner, data, bags)
            self.grove_, notes = grove.state(), grove.bins.notes(feature_names(self._columns))
        else:
            self.members_ = [
                self._fit_one(learner, data, bags, number) for number in range(self.n_estimators)
            ]
            notes = notes_of(self.members_)
        metrics: dict[str, float] = {"members": self.n_estimators}
        if self.oob_score:
            score, unjudged = data.reduce(self._out_of_bag, bags)
            self.oob_score_ = metrics["oob_score"] = score.value()
            if unjudged:
                notes += (f"Every member drew {counted(unjudged, 'row')}, which `oob_score` leaves out.",)
        statement = "The mean of the members has no greater squared error than one of them."
        return Outcome(metrics, "in expectation", statement, notes)

    def _draw_features(self) -> None:
        """For members that are each to see only some."""

    def _subspace(self, number: int) -> Subspace | None:
        return None

    def _grow(self, learner: SingleTree, data: Dataset, bags: _Bags) -> Grove:
        generator = np.random.default_rng([learner.random_state or 0, *bags.keys])
        with learner.training_rows(data) as rows:
            rule = learner.rule(rows, MOST_DRAWS)
            # Small nodes are full of ties, and trees differ more if each breaks them its own way.
            rule = rule._replace(limits=rule.limits._replace(shuffles=True))
            trees = rows.grow(rule, bags.sample, [draw_key(generator) for _ in bags.keys])
        for tree in trees:
            if not tree.weight[0]:  # of very few rows, it drew none
                tree.values[0] = rows.mean
        return Grove.of(rows.bins, rows.units, trees)

    def _fit_one(self, learner: Estimator, data: Dataset, bags: _Bags, number: int) -> Estimator:
        if subspace := self._subspace(number):
            data = subspace.view(data)
        for _ in range(_REDRAWS):
            if (bag := data.reweighted(bags.weights, number)).rows:
                return fit_member(f"member {number + 1}", learner, bag, bags.keys[number] >> 32)
            bags.keys[number] = draw_key(np.random.default_rng(bags.keys[number]))
        raise DataError("members draw no rows; raise `max_samples`", about=("params", "max_samples"))

    def _each(self, matrix: Matrix) -> Iterator[Floats]:
        if grove := self._trees:
            yield from grove.each(matrix)
            return
        for number, member in enumerate(self.members_):
            subspace = self._subspace(number)
            yield outputs_of(member, subspace.matrix(matrix) if subspace else matrix)

    def _mean(self, matrix: Matrix) -> Floats:
        if grove := self._trees:
            return grove.mean(matrix)
        return weighted_sum(self._each(matrix), np.ones(len(self.members_))) / len(self.members_)

    def _out_of_bag(self, rows: Rows, bags: _Bags) -> tuple[Score, int]:
        total, judges = np.zeros((self._encoding.class_count or 1, len(rows))), np.zeros(len(rows))
        for number, outputs in enumerate(self._each(rows.matrix)):
            is_out = bags.weights(rows, number) == 0
            total += outputs * is_out
            judges += is_out
        score = Score.of(rows, total / np.maximum(judges, 1), rows.weights * (judges > 0))
        return score, int(np.count_nonzero(judges == 0))


class BaggedClassifier(Bagged, SharesClassifier):
    def _probabilities(self, matrix: Matrix) -> Floats:
        return self._mean(matrix)


class BaggedRegressor(Bagged, Regressor):
    def _predictions(self, matrix: Matrix) -> Floats:
        return self._mean(matrix)[0]
