"""Gradient boosting of trees, for classes and for numbers.

Method: start from the best constant. Each round grows a tree on the loss's gradients and curvatures, best
split first, and adds its Newton step times `learning_rate`; more than two classes get a tree each. The
loss is the log loss or the squared error. A step in the log odds is at most 10. Bins, categories and nulls
are those of `decision_tree_classifier`, and the defaults are those of histogram boosters: 31 leaves of at
least 20 rows.

Guarantee: none; the `rounds` table shows the loss falling. With `n_iter_no_change`, some of the training
rows are kept back, and the model ends at the round that did best on them.

Cost: 2 passes to read and profile the data, 2 to 4 to bin it, and 1 or 2 to measure. Beyond 8 MiB of binned
rows, a round takes a pass to update the scores and about one for each level of its trees, however many
rounds came before; where a task can hold the rows, one pass grows the trees of all the classes. A row
takes a byte for each feature, 16 more, and up to 52 for each tree of a round.
"""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Annotated, Any, ClassVar, NamedTuple

import numpy as np
import pyarrow as pa
from pydantic import Field

from dalgo.algorithms.trees.blocks import Binned
from dalgo.algorithms.trees.grove import Grove
from dalgo.algorithms.trees.rule import Rule
from dalgo.algorithms.trees.settings import IMPORTANCES, BinaryTreeModel, MaxLeafNodes, MinSamplesLeaf
from dalgo.algorithms.trees.training import TrainingRows
from dalgo.errors import DataError, counted
from dalgo.learning.class_metrics import CLASSIFICATION_METRICS, CLASSIFICATION_TABLES
from dalgo.learning.classifier import Classifier, ClassWeight
from dalgo.learning.dataset import Dataset
from dalgo.learning.regressor import REGRESSION_METRICS, Regressor
from dalgo.learning.report import Outcome
from dalgo.numerics.arrays import Floats
from dalgo.numerics.histograms import NEWTON, Sample
from dalgo.numerics.losses import log_loss
from dalgo.numerics.matrix import Matrix
from dalgo.numerics.randomness import draw_key
from dalgo.numerics.reweighting import curvatures, resampled
from dalgo.numerics.trees import Trees
from dalgo.tables.blocks import pooled_array

_LARGEST_STEP = 10.0  # in log odds; a leaf with next to no curvature would otherwise leap
_DIVERGED = 1e12  # times a constant's loss
_LEAST_CURVATURE = 1e-3  # in a leaf, as a share of a row's mean weight

_METRICS = {
    "rounds": "The rounds that the model keeps.",
    "training_loss": "The mean loss after them, on the rows that trees are grown on.",
}
_TABLES = {
    "rounds": "After each `round` that was run, the `training_loss` and any `validation_loss`.",
    **IMPORTANCES,
}


class _State(NamedTuple):
    """Each is (outputs, rows)."""

    scores: Floats
    gradients: Floats
    curvatures: Floats


class _Losses(NamedTuple):
    training: float
    validation: float

    @staticmethod
    def of(sums: Floats) -> _Losses:
        return _Losses(*(sums[:, 0] / np.where(sums[:, 1] > 0, sums[:, 1], 1.0)))


@dataclass(frozen=True)
class _Update:
    """Adds a round's trees to the scores, and readies the rows for the next."""

    start: Floats
    has_classes: bool
    subsample: float
    validation_share: float
    validation_key: int

    def __call__(self, block: Binned, before: Any, trees: Trees | None, key: int) -> tuple[_State, Floats]:
        """The summary is the loss and the weight of the rows to grow on, and of those kept back."""
        scores, gradients, *bends = pooled_array((3 if self.has_classes else 2, len(self.start), len(block)))
        scores[:] = self.start[:, None] if trees is None else before.scores
        if trees is not None:
            trees.add_to(scores, block.bins)
        weights, sums = block.weights, np.zeros((2, 2))
        if self.validation_share:
            kept_back = resampled(weights, self.validation_key, block.first, self.validation_share, False)
            weights, sums[1] = weights - kept_back, (self._loss(block, scores, kept_back)[0], kept_back.sum())
        sums[0, 0], gradients[:] = self._loss(block, scores, weights)
        sums[0, 1] = weights.sum()
        if self.subsample < 1:
            weights = resampled(weights, key, block.first, self.subsample, False)
            gradients *= weights > 0
        bent = curvatures(gradients, weights, *bends) if self.has_classes else weights[None]
        return _State(scores, gradients, bent), sums

    def _loss(self, block: Binned, scores: Floats, weights: Floats) -> tuple[float, Floats]:
        if self.has_classes:
            return log_loss(scores, block.values.astype(np.int32), weights)
        errors = scores - block.values
        gradients = errors * weights
        return float(np.einsum("ij,ij", errors, gradients)), gradients


def _for_output(block: Binned, state: _State, output: int) -> Sample:
    return block.sample(state.curvatures[output], state.gradients[output])


class _GradientBoosting(BinaryTreeModel):
    n_estimators: Annotated[int, Field(ge=1, description="The most rounds.")] = 100
    _: KW_ONLY
    learning_rate: Annotated[float, Field(gt=0, le=100, description="What each tree is multiplied by.")] = 0.1
    max_leaf_nodes: MaxLeafNodes = 31
    min_samples_leaf: MinSamplesLeaf = 20
    subsample: Annotated[
        float, Field(gt=0, le=1, description="The share of the rows that each round draws to grow on.")
    ] = 1.0
    l2_regularization: Annotated[
        float, Field(ge=0, description="Added to each leaf's curvature, which shrinks its step.")
    ] = 0.0
    cat_smooth: Annotated[
        float,
        Field(
            ge=0,
            description="Added to each category's curvature where they are put in order, so that rare ones "
            "are not set apart by chance.",
        ),
    ] = 10.0
    n_iter_no_change: Annotated[
        Annotated[int, Field(ge=1)] | None,
        Field(description="Stop after this many rounds that do not lower the validation loss by `tol`."),
    ] = None
    validation_fraction: Annotated[
        float, Field(gt=0, lt=1, description="The share of the training rows that early stopping keeps back.")
    ] = 0.1
    tol: Annotated[
        float, Field(ge=0, description="In log loss; or for numbers, as a share of the target's variance.")
    ] = 1e-4

    def _start(self, rows: TrainingRows) -> Floats:
        """The best constant for each output."""
        raise NotImplementedError

    def _fit(self, data: Dataset) -> Outcome:
        with self.training_rows(data) as rows:
            self.start_ = self._start(rows)
            rounds, losses = self._boost(rows)
        self.grove_, self.n_estimators_ = Grove.of(rows.bins, rows.units, rounds).state(), len(rounds)
        training, validation = np.array(losses[1:]).T * rows.units.unit * rows.units.unit
        self.train_score_: Floats = training.copy()
        self.validation_score_: Floats = validation.copy() if self.n_iter_no_change else np.empty(0)
        return self._outcome(losses[len(rounds)].training <= losses[0].training * (1 + 1e-9))

    def _boost(self, rows: TrainingRows) -> tuple[list[Trees], list[_Losses]]:
        """The rounds to keep; and the losses at the start and after each round that was run."""
        generator, has_classes = self._generator("rounds"), self.traits.target == "classes"
        share = self.validation_fraction if self.n_iter_no_change else 0.0
        update = _Update(self.start_, has_classes, self.subsample, share, draw_key(generator))
        sums = rows.advance(update, None, draw_key(generator))
        if share and not sums[:, 1].all():
            raise DataError(
                f"early stopping cannot keep back {share:g} of {counted(rows.data.rows, 'row')}: too few",
                about=("params", "n_iter_no_change"),
            )
        rounds, losses, best, nbytes = list[Trees](), [_Losses.of(sums)], 0, 0
        tol = self.tol * (1.0 if has_classes else losses[0].training)
        while len(rounds) < self.n_estimators and len(rounds) - best < (self.n_iter_no_change or np.inf):
            rule = self._round_rule(rows, losses[-1].training)
            rounds.append(
                self._as_steps(rows.grow(rule, _for_output, [draw_key(generator) for _ in self.start_]))
            )
            rule.require_room(nbytes := nbytes + rounds[-1].nbytes)
            losses.append(_Losses.of(rows.advance(update, rounds[-1], draw_key(generator))))
            if not has_classes and losses[-1].training > _DIVERGED * losses[0].training:
                raise DataError(
                    "the squared error grows without bound at a `learning_rate` of "
                    f"{self.learning_rate:g}; keep it below 2",
                    about=("params", "learning_rate"),
                )
            if not share or not best or losses[-1].validation < losses[best].validation - tol:
                best = len(rounds)
        return rounds[:best], losses

    def _round_rule(self, rows: TrainingRows, loss: float) -> Rule:
        # The log loss's gradients are within the weights; for squared errors, Cauchy and Schwarz bound them.
        spread = 1.0 if self.traits.target == "classes" else max(1.0, np.sqrt(loss))
        rule = self._rule(rows, rows.layout(NEWTON, rows.weight * spread))
        scale = rule.layout.scale
        limits = rule.limits._replace(
            min_weight=max(1.0, _LEAST_CURVATURE * rows.weight / rows.data.rows * scale),
            l2=min(self.l2_regularization * scale, 1e60),
            smoothing=min(self.cat_smooth * scale, 1e30),
        )
        return rule._replace(limits=limits)

    def _as_steps(self, grown: list[Trees]) -> Trees:
        trees = Trees.joined(grown) if len(grown) > 1 else grown[0]
        steps = trees.values
        if self.traits.target == "classes":
            # Every class's score moves at once, and each move also shifts the others' probabilities.
            steps = np.clip(steps * ((len(grown) - 1) / len(grown) or 1.0), -_LARGEST_STEP, _LARGEST_STEP)
        return trees._replace(values=steps * self.learning_rate)

    def _outcome(self, has_improved: bool) -> Outcome:
        kept, run, notes = self.n_estimators_, len(self.train_score_), self._notes()
        if self.n_iter_no_change:
            ending = (
                "it had stopped falling"
                if run - kept >= self.n_iter_no_change
                else "`n_estimators` was reached"
            )
            notes += (
                f"Round {kept} of {run} had the best loss on the {self.validation_fraction:.0%} of the "
                f"training rows kept back; {ending}.",
            )
        if not has_improved:
            notes += ("The training loss ended above a constant's; lower `learning_rate`.",)
        metrics = {"rounds": kept, "training_loss": self.train_score_[kept - 1]}
        return Outcome(metrics, "none", "Each tree is a greedy Newton step on the loss.", notes)

    def _scores(self, matrix: Matrix) -> Floats:
        return self.grove.add_to(np.repeat(self.start_[:, None], len(matrix), axis=1), matrix)

    def _table_schema(self, name: str) -> pa.Schema:
        losses = dict.fromkeys(["training_loss", "validation_loss"], pa.float64())
        return pa.schema({"round": pa.int32(), **losses}) if name == "rounds" else super()._table_schema(name)

    def _table_columns(self, name: str) -> Sequence[Any]:
        if name != "rounds":
            return super()._table_columns(name)
        run = len(self.train_score_)
        validation = self.validation_score_ if len(self.validation_score_) else [None] * run
        return [np.arange(1, run + 1, dtype=np.int32), self.train_score_, validation]


class GradientBoostingClassifier(_GradientBoosting, Classifier):
    """Class probabilities whose log odds are a sum of small trees.

    Fitted attributes: `n_estimators_`, `train_score_` and `validation_score_` (the loss after each round),
    `feature_importances_`, `classes_`.
    """

    _: KW_ONLY
    class_weight: ClassWeight = None

    metrics: ClassVar[Mapping[str, str]] = {**CLASSIFICATION_METRICS, **_METRICS}
    tables: ClassVar[Mapping[str, str]] = {**_TABLES, **CLASSIFICATION_TABLES}

    def _start(self, rows: TrainingRows) -> Floats:
        priors = np.log(np.maximum(rows.mean, 1e-12))
        return priors[1:] - priors[:1] if len(priors) == 2 else priors - priors.mean()

    def _margins(self, matrix: Matrix) -> Floats:
        return self._scores(matrix)


class GradientBoostingRegressor(_GradientBoosting, Regressor):
    """A sum of small trees, each fitted to the errors of those before it.

    Fitted attributes: `n_estimators_`, `train_score_` and `validation_score_` (the mean squared error after
    each round), `feature_importances_`.
    """

    metrics: ClassVar[Mapping[str, str]] = {**REGRESSION_METRICS, **_METRICS}
    tables: ClassVar[Mapping[str, str]] = _TABLES

    def _start(self, rows: TrainingRows) -> Floats:
        return rows.mean

    def _predictions(self, matrix: Matrix) -> Floats:
        return self.grove.as_given(self._scores(matrix)[0])
