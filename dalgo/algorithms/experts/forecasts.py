"""A block of experts' forecasts: its losses, and the rounds that it plays."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from dalgo.algorithms.experts.numbers import numbers_of, require_complete
from dalgo.algorithms.experts.trail import Mark, pieces
from dalgo.errors import DataError
from dalgo.numerics import experts
from dalgo.numerics.arrays import Floats
from dalgo.numerics.experts import Played, Rule
from dalgo.numerics.randomness import row_uniforms
from dalgo.tables.blocks import Block, decoded

_EXACT_IN_FLOAT = 2.0**53 - 1
_ROUNDING = 1e-12  # of the range: a loss may pass its end by this, as (1.1 - 0.1)^2 does


class State(NamedTuple):
    """Under a rule that is a scan, states add."""

    rounds: int
    #: Each expert's.
    losses: Floats
    loss: float = 0.0
    expected_loss: float = 0.0
    #: For the rules that are played in turn; see `experts.play`.
    standing: Floats | None = None
    gap: float = 0.0

    def mark(self) -> Mark:
        return self.rounds, float(self.losses.min()), self.loss, self.gap


class _Rounds(NamedTuple):
    forecasts: Floats
    outcomes: Floats
    #: If the numbers are codes, what they stand for.
    labels: pa.Array | None


@dataclass(frozen=True)
class Judged:
    """A block's rounds, and what they add to the state."""

    rounds: _Rounds
    totals: State

    def __len__(self) -> int:
        return self.totals.rounds

    @property
    def nbytes(self) -> int:
        return self.rounds.forecasts.nbytes + self.rounds.outcomes.nbytes


@dataclass(frozen=True)
class Referee:
    experts: list[str]
    target: str | None
    rule: Rule
    low: float
    high: float
    prediction_type: pa.DataType
    key: int

    def judged(self, block: Block) -> Judged:
        rounds = self._read(block)
        return Judged(rounds, self._totals(rounds))

    def totals(self, block: Block) -> State:
        return self.judged(block).totals

    def own_losses(self, start: int, placed: tuple[State, Judged]) -> tuple[float, float, list[Mark]]:
        """In a fit that began after `start` rounds. Each mark has only the loss since the one before."""
        before, (rounds, totals) = placed[0], (placed[1].rounds, placed[1].totals)
        played, marks, losses = self._played(before, rounds), list[Mark](), before.losses
        cuts = pieces(before.rounds - start, totals.rounds, 1)
        for piece in cuts:
            part = totals
            if len(cuts) > 1:
                forecasts = np.ascontiguousarray(rounds.forecasts[:, piece])
                part = self._totals(_Rounds(forecasts, rounds.outcomes[piece], None))
            losses = losses + part.losses
            marks.append(State(before.rounds + piece.stop, losses, float(played.losses[piece].sum())).mark())
        return float(played.losses.sum()), float(played.expected_losses.sum()), marks

    def step(self, before: State, block: Block) -> tuple[State, Callable[[], Sequence[Any]]]:
        rounds, before = self._read(block), State(*before)  # a saved state is a plain tuple
        totals, played = self._totals(rounds), self._played(before, rounds)
        after = State(
            before.rounds + totals.rounds,
            before.losses + totals.losses,
            before.loss + float(played.losses.sum()),
            before.expected_loss + float(played.expected_losses.sum()),
            played.standing,
            played.gap,
        )

        def columns() -> list[Any]:
            if self.target is None:
                return [played.losses]
            return [
                decoded(block.column(self.target)),
                self._as_given(played.predictions, rounds),
                played.losses,
            ]

        return after, columns

    def predict(self, weights: Floats, block: Block) -> list[pa.Array]:
        """With weights that stay as they are."""
        rounds = self._read(block)
        rule = Rule(experts.UNSCORED, experts.FIXED, self.rule.prediction, 1.0, 0.0)
        behind = -np.log(np.maximum(weights, 1e-300))
        played = experts.play(rule, rounds.forecasts, rounds.outcomes, rounds.outcomes, 0, behind, 0.0)
        return [self._as_given(played.predictions, rounds)]

    def _read(self, block: Block) -> _Rounds:
        names = self.experts if self.target is None else [*self.experts, self.target]
        values, labels = None if self.prediction_type == pa.string() else numbers_of(block, names), None
        is_whole = pa.types.is_integer(self.prediction_type)
        if values is None or (is_whole and (np.abs(values) > _EXACT_IN_FLOAT).any()):
            values, labels = self._codes(block, names)
        outcomes = np.zeros(len(block)) if self.target is None else values[-1]
        return _Rounds(values[: len(self.experts)], outcomes, labels)

    def _codes(self, block: Block, names: list[str]) -> tuple[Floats, pa.Array]:
        require_complete(block, names)
        coded = [column.dictionary_encode() for column in block.select(names).columns]
        shared = pa.concat_arrays(
            [each.dictionary.cast(self.prediction_type) for each in coded]
        ).dictionary_encode()
        codes, values, start = np.asarray(shared.indices, float), np.empty((len(names), len(block))), 0
        for line, each in zip(values, coded, strict=True):
            codes[start:].take(each.indices, out=line, mode="clip")
            start += len(each.dictionary)
        return values, shared.dictionary

    def _as_given(self, predictions: Floats, rounds: _Rounds) -> pa.Array:
        if rounds.labels is None:
            return pa.array(predictions).cast(self.prediction_type)
        return rounds.labels.take(predictions.astype(np.int64))

    def _totals(self, rounds: _Rounds) -> State:
        slack = _ROUNDING * (self.high - self.low)
        low, high = self.low - slack, self.high + slack
        totals = experts.total_losses(rounds.forecasts, rounds.outcomes, self.rule.loss, low, high)
        for expert in np.flatnonzero(np.isnan(totals)):
            losses = experts.losses_of(rounds.forecasts[expert], rounds.outcomes, self.rule.loss)
            at, name = np.argmin((losses >= low) & (losses <= high)), self.experts[expert]
            if np.isnan(losses[at]):
                raise DataError(
                    f"log loss needs probabilities and outcomes of 0 or 1, but {name!r} forecast "
                    f"{rounds.forecasts[expert, at]:g} for {rounds.outcomes[at]:g}"
                )
            raise DataError(
                f"the expert {name!r} has a loss of {losses[at]:.12g}, outside `loss_range`, which is "
                f"[{self.low:g}, {self.high:g}]; widen it, or clip the values"
            )
        return State(len(rounds.outcomes), totals)

    def _played(self, before: State, rounds: _Rounds) -> Played:
        count = len(rounds.outcomes) if self.rule.prediction == experts.DRAW else 0
        draws = row_uniforms(self.key, before.rounds, count) if count else np.empty(0)
        standing = before.losses if before.standing is None else before.standing
        return experts.play(
            self.rule, rounds.forecasts, rounds.outcomes, draws, before.rounds, standing, before.gap
        )
