"""AdaBoost, in its SAMME form for any number of classes.

Method: multiplicative weights over the rows. Each round fits the learner to the weighted rows, finds its
weighted error e, and gives it a say of `learning_rate` * (log((1 - e) / e) + log(classes - 1)). The weight
of each row that it got wrong is multiplied by exp(say); weights are kept as logarithms. The classes' total
says are their margins, whose softmax gives the probabilities. Boosting ends early at a member that is
perfect, or no better than chance.

Guarantee: certified. The training error is at most the product over the rounds of
(1 - e) exp(-say / 2) + e exp(say / 2), which for two classes at a rate of 1 is 2 sqrt(e (1 - e)). The metrics
give both. With more classes, the bound falls only in rounds where e is below a half.

Cost: 2 passes to read and profile the data, and 2 or 3 to measure. A round takes those of the learner's fit
and 2 more, however many rounds came before. Single trees are binned once, and take 1 more. A row's state is
9 bytes.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Annotated, Any, ClassVar, NamedTuple

import numpy as np
import pyarrow as pa
from pydantic import Field

from dalgo.algorithms.ensembles.members import (
    Copies,
    Score,
    choices_of,
    fit_member,
    notes_of,
    votes_of,
    weighted_sum,
)
from dalgo.algorithms.nesting import Learner, learner, shared_traits
from dalgo.algorithms.trees.blocks import Binned
from dalgo.algorithms.trees.grove import Grove, feature_names
from dalgo.algorithms.trees.single import SingleTree
from dalgo.algorithms.trees.training import TrainingRows
from dalgo.engine import sizing
from dalgo.engine.carried import Carried
from dalgo.errors import DataError, counted
from dalgo.learning.class_metrics import CLASSIFICATION_METRICS, CLASSIFICATION_TABLES
from dalgo.learning.classifier import Classifier
from dalgo.learning.columns import RawBlock
from dalgo.learning.dataset import Dataset, Rows, as_rows
from dalgo.learning.estimator import Estimator, Traits
from dalgo.learning.report import Outcome
from dalgo.numerics.arrays import Array, Floats
from dalgo.numerics.histograms import Sample
from dalgo.numerics.matrix import Matrix
from dalgo.numerics.randomness import draw_key
from dalgo.numerics.trees import Trees

_STUMP = {"algorithm": "decision_tree_classifier", "params": {"max_depth": 1}}


class _Change(NamedTuple):
    """To the logarithms of the weights: that of the last member's mistakes, and that of all the rows."""

    say: float = 0.0
    shift: float = 0.0

    def logs(self, weights: Floats, state: Any) -> Floats:
        if state is None:
            with np.errstate(divide="ignore"):
                return np.log(weights)
        logs, was_wrong = state
        return logs + (self.say * was_wrong + self.shift)

    def weights(self, weights: Floats, state: Any) -> Floats:
        return weights if state is None else np.exp(self.logs(weights, state))

    def judged(self, weights: Floats, state: Any, is_wrong: Array) -> tuple[tuple[Floats, Array], Floats]:
        """The next state; and the weight of the mistakes, that of the rest, and the number of mistakes."""
        logs = self.logs(weights, state)
        now = np.exp(logs)
        sums = [np.einsum("i,i", now, is_wrong), np.einsum("i,i", now, ~is_wrong)]
        return (logs, is_wrong), np.array([*sums, np.count_nonzero(is_wrong & (weights > 0))])


#: From a change of the weights and a seed, to a new member and the sums of `_Change.judged`.
_Round = Callable[[_Change, int], tuple[Any, Floats]]


def _tree_round(tree: SingleTree, rows: TrainingRows, change: _Change, key: int) -> tuple[Trees, Floats]:
    (grown,) = rows.grow(tree.rule(rows), partial(_tree_sample, change), [key])
    choices = grown.values.round(12).argmax(axis=1)[:, None].astype(float)
    return grown, rows.advance(_judge_tree, change, grown._replace(values=choices))


def _tree_sample(change: _Change, block: Binned, state: Any, _: int) -> Sample:
    return block.sample(change.weights(block.weights, state))


def _judge_tree(block: Binned, state: Any, change: _Change, tree: Trees) -> tuple[Any, Floats]:
    return change.judged(
        block.weights, state, tree.add_to(np.zeros((1, len(block))), block.bins)[0] != block.values
    )


@contextmanager
def _rounds_of(model: Estimator, data: Dataset) -> Iterator[_Round]:
    def one_round(change: _Change, key: int) -> tuple[Estimator, Floats]:
        member = fit_member(
            "a member", model, data.profiled(carried.paired.map(_reweighted, change)), key >> 32
        )
        data.ledger.passes += 1
        return member, carried.advance(_judge, change, member)

    with data.cached() as data:
        carried = Carried(data.raw)
        try:
            yield one_round
        finally:
            carried.release()


def _reweighted(pair: tuple[RawBlock, Any], change: _Change) -> RawBlock:
    return replace(pair[0], weights=change.weights(pair[0].weighed, pair[1]))


def _judge(raw: RawBlock, state: Any, change: _Change, member: Estimator) -> tuple[Any, Floats]:
    rows, most = as_rows(raw, member._encoding), sizing.rows_for_outputs(member._encoding.class_count)
    pieces = np.array_split(np.arange(len(rows)), len(rows) // most + 1)
    choices = [
        choices_of(member, rows.matrix.take(each) if len(pieces) > 1 else rows.matrix) for each in pieces
    ]
    return change.judged(rows.weights, state, np.concatenate(choices) != rows.labels)


class AdaBoostClassifier(Copies, Classifier):
    """A weighted vote of weak classifiers, each fitted to the rows that those before it got wrong.

    Fitted attributes: `estimators_`, `estimator_weights_`, `estimator_errors_`, `classes_`, and for trees
    `feature_importances_`.
    """

    estimator: Annotated[
        Learner | None, Field(description="The weak learner; null is a decision tree of depth 1.")
    ] = None
    n_estimators: Annotated[int, Field(ge=1, description="The most rounds.")] = 50
    learning_rate: Annotated[float, Field(gt=0, le=100, description="What each say is multiplied by.")] = 1.0

    metrics: ClassVar[Mapping[str, str]] = {
        **CLASSIFICATION_METRICS,
        "rounds": "The members that were kept.",
        "training_error": "The weighted share of the training rows that the vote gets wrong.",
        "training_error_bound": "What that error cannot exceed.",
    }
    tables: ClassVar[Mapping[str, str]] = {
        "rounds": "Each `round`'s weighted `error`, its `weight` in the vote, and the `bound` so far.",
        **CLASSIFICATION_TABLES,
    }

    @property
    def _learner(self) -> Estimator:
        return self.estimator or learner(_STUMP)

    @property
    def traits(self) -> Traits:
        return shared_traits("estimator", [self._learner], "classes")

    @property
    def feature_importances_(self) -> Floats:
        self._require_fitted()
        if grove := self._trees:
            return grove.importances(self._columns, self.estimator_weights_)
        raise AttributeError("only boosted single trees have `feature_importances_`")

    def _fit(self, data: Dataset) -> Outcome:
        weak = self._learner
        if isinstance(weak, SingleTree):
            with weak.training_rows(data) as rows:
                trees, ending = self._boost(partial(_tree_round, weak, rows), rows.weight)
            grove = Grove.of(rows.bins, rows.units, trees)
            self.grove_, notes = grove.state(), rows.bins.notes(feature_names(self._columns))
            says = np.repeat(self.estimator_weights_, [tree.size for tree in trees])
            self.votes_: Floats = np.zeros_like(grove.trees.values)
            self.votes_[np.arange(len(says)), grove.trees.values.round(12).argmax(axis=1)] = says
            # The tree's class weights were part of each row's first weight, and the bound is in those terms.
            class_weights = rows.totals / np.maximum(data.class_totals, 1e-300)
        else:
            with _rounds_of(weak, data) as one_round:
                self.members_, ending = self._boost(one_round, data.weight)
            notes, class_weights = notes_of(self.members_), np.ones(len(self._classes))
        error, bound = 1 - data.reduce(self._training_accuracy, class_weights).value(), self._bounds()[-1]
        metrics = {
            "rounds": len(self.estimator_errors_),
            "training_error": error,
            "training_error_bound": bound,
        }
        statement = f"The training error, {error:.4g}, is within its bound of {bound:.4g}."
        return Outcome(metrics, "certified", statement, notes + ending)

    def _boost(self, one_round: _Round, weight: float) -> tuple[list[Any], tuple[str, ...]]:
        """The members, and why they are fewer than were asked for."""
        generator, classes = self._generator("rounds"), len(self._classes)
        members, says, errors, change, cause = list[Any](), list[float](), [], _Change(), ""
        while len(members) < self.n_estimators and not cause:
            member, (wrong, right, mistakes) = one_round(change, draw_key(generator))
            if wrong >= right * (classes - 1) * (1 - 1e-9):
                cause = "the next member was no better than chance"
                break
            if mistakes and wrong < 1e-300 * right:
                cause = "the weights had gathered on too few rows; lower `learning_rate`"
                break
            if mistakes:
                say = self.learning_rate * (np.log(right) - np.log(wrong) + np.log(classes - 1))
                change = _Change(say, np.log(weight) - np.logaddexp(np.log(right), np.log(wrong) + say))
            else:  # its say would be infinite; this one outvotes the rest
                say, cause = sum(says) + 1 - np.log(np.finfo(float).eps), "the last member made no mistake"
            members.append(member)
            says.append(say)
            errors.append(wrong / (wrong + right))
        if not members:
            raise DataError(
                f"{self._learner.algorithm()} does no better than chance here, so it cannot be boosted",
                about=("params", "estimator"),
            )
        self.estimator_weights_: Floats = np.array(says)
        self.estimator_errors_: Floats = np.array(errors)
        return members, (f"Boosting ended after {counted(len(members), 'round')}: {cause}.",) if cause else ()

    def _bounds(self) -> Floats:
        errors, says = self.estimator_errors_, self.estimator_weights_
        with np.errstate(divide="ignore"):
            logs = np.logaddexp(np.log1p(-errors) - says / 2, np.log(errors) + says / 2)
        return np.exp(np.minimum(logs.cumsum(), 0.0))

    def _votes(self, matrix: Matrix) -> Floats:
        if grove := self._trees:
            voting = grove._replace(trees=grove.trees._replace(values=self.votes_))
            return voting.add_to(np.zeros((len(self._classes), len(matrix))), matrix)
        return weighted_sum((votes_of(each, matrix) for each in self.members_), self.estimator_weights_)

    def _margins(self, matrix: Matrix) -> Floats:
        votes = self._votes(matrix)
        return votes[1:] - votes[:1] if len(votes) == 2 else votes

    def _training_accuracy(self, rows: Rows, class_weights: Floats) -> Score:
        return Score.of(rows, self._votes(rows.matrix), rows.weights * class_weights.take(rows.labels))

    def _table_schema(self, name: str) -> pa.Schema:
        return pa.schema({"round": pa.int32()} | dict.fromkeys(["error", "weight", "bound"], pa.float64()))

    def _table_columns(self, name: str) -> Sequence[Any]:
        rounds = np.arange(1, len(self.estimator_errors_) + 1, dtype=np.int32)
        return [rounds, self.estimator_errors_, self.estimator_weights_, self._bounds()]
