"""The binned training rows, and where trees are grown on them.

Sums are exact, so the place changes no bit of a tree. Few rows are brought here, where a round costs no
pass. More, while one task can hold them, go to each of the tasks that share out a forest or a round's
trees. Beyond that, trees are grown by passes.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import cached_property, partial
from typing import Any

import numpy as np

from dalgo.algorithms.trees.bins import Bins
from dalgo.algorithms.trees.blocks import Binned, Sampler, Units, in_bins, joined_up
from dalgo.algorithms.trees.passes import GROWING_BYTES, PASS_BYTES, Paired, Passes
from dalgo.algorithms.trees.rule import Rule
from dalgo.engine import sizing
from dalgo.engine.carried import Carried, in_few_tasks
from dalgo.engine.memory import describe
from dalgo.engine.partitions import Partitions
from dalgo.engine.task import until_stopped
from dalgo.errors import DataError
from dalgo.learning.dataset import Dataset
from dalgo.numerics.arrays import Floats
from dalgo.numerics.growth import Grower, Root
from dalgo.numerics.histograms import SQUARED, Layout, Sample
from dalgo.numerics.randomness import Generator
from dalgo.numerics.trees import Trees

#: Binned bytes up to which one core here is quicker than passes on several.
FEW_BYTES = 8 * 2**20

_LARGEST_HISTOGRAM = 4 * PASS_BYTES
_BLOCK_ROWS = 2**16
_FEWEST_BLOCKS = 4
_FOREST_TASKS = 16
_BYTES_TO_GROW_A_ROW = 48


class TrainingRows:
    def __init__(
        self, data: Dataset, bins: Bins, weights: Floats, blocks: Partitions[Binned], stack: ExitStack
    ) -> None:
        self.data, self.bins, self.units = data, bins, Units.of(data)
        #: Of each class, or else of all the rows.
        self.totals = weights
        self.weight = float(weights.sum())
        self._blocks, self._stack = blocks, stack
        self._length = sum(blocks.lengths or ())
        self._task_rows = 2 * sizing.WHOLE_BYTES // (len(bins.sizes) + 16 + _BYTES_TO_GROW_A_ROW)
        self._are_few = blocks.nbytes <= FEW_BYTES and self._length <= sizing.rows_for_outputs(len(weights))
        self._has_state = False
        self._state: Any = None
        self._grower: Grower | None = None

    @property
    def mean(self) -> Floats:
        """The classes' shares, or the mean target in `units`."""
        target = self.data.profile.target
        return (
            self.totals / self.weight
            if target is None
            else (target.mean - self.units.centre) / self.units.unit
        )

    def layout(self, criterion: int, largest_sum: float) -> Layout:
        """For sums that stay within this size."""
        scale = 2.0 ** min(np.floor(61 - np.log2(largest_sum)), 1000)
        lanes = 4 * -(-len(self.totals) // 3) if criterion < SQUARED else 4
        starts = lanes * np.append(0, self.bins.sizes.cumsum())
        if 8 * starts[-1] > _LARGEST_HISTOGRAM:
            raise DataError(
                f"one node's histogram of {self.bins.sizes.sum():,} bins would take "
                f"{describe(8 * starts[-1])}, and the limit is {describe(_LARGEST_HISTOGRAM)}; "
                "lower `max_bins`, or use fewer features"
            )
        return Layout(criterion, lanes, float(scale), starts, len(self.bins.edges))

    def advance(self, step: Callable[..., tuple[Any, Any]], *args: Any) -> Any:
        """As `Carried.advance`."""
        self._has_state = True
        if self._are_few:
            self._state, summary = step(self._here, self._state, *args)
            return summary
        self.data.ledger.passes += 1
        return self._carried.advance(step, *args)

    def grow(self, rule: Rule, sampler: Sampler, keys: Sequence[int]) -> list[Trees]:
        """A tree for each key, on the rows in their present state."""
        if self._are_few and (self._has_state or len(keys) == 1):
            grower = self._grower = self._grower or rule.grower(self._length)
            samples = ((sampler(self._here, self._state, number), key) for number, key in enumerate(keys))
            return list(_grow_each(rule, len(keys), grower, samples))
        state_fits = not self._has_state or self._length <= 2 * sizing.rows_for_outputs(len(keys))
        if len(keys) > 1 and self._length <= self._task_rows and state_fits:
            return self._shared_out(rule, sampler, keys)
        small = min(self._task_rows // 2, self.data.rows // 8)
        passes = Passes(self._carried.paired, sampler, rule, self.data.ledger, small)
        return list(rule.finished(passes.grow(keys), len(keys)))

    def _shared_out(self, rule: Rule, sampler: Sampler, keys: Sequence[int]) -> list[Trees]:
        numbered, tasks = list(enumerate(keys)), min(_FOREST_TASKS, 1 + self._length * len(keys) // 20_000)
        runs = sizing.runs([1] * len(keys), len(keys) / tasks)
        shares: Partitions[tuple[int, int]] = Partitions.from_readers(
            partial(list, numbered[run.start : run.stop]) for run in runs
        )
        paired = (self._carried if self._has_state else Carried(self._blocks)).paired
        self.data.ledger.passes += 1
        grown = shares.map_beside(paired.as_one(), _Gathered, partial(_grow_share, rule, sampler, len(keys)))
        return grown.needing(GROWING_BYTES).collect("grow")

    @cached_property
    def _here(self) -> Binned:
        self.data.ledger.passes += 1
        return Binned.joined(self._blocks.collect("gather"))

    @cached_property
    def _carried(self) -> Carried:
        carried = Carried(self._stack.enter_context(in_few_tasks(self._blocks)))
        self._stack.callback(carried.release)
        return carried


@contextmanager
def training_rows(
    data: Dataset, max_bins: int, class_weights: Floats | None, generator: Generator
) -> Iterator[TrainingRows]:
    """Binned, and kept until the `with` ends."""
    with ExitStack() as stack:
        data = stack.enter_context(data.cached())
        bins = Bins.learn(data, max_bins, generator)
        weights = np.array([data.weight]) if class_weights is None else data.class_totals * class_weights
        largest = min(sizing.WHOLE_BYTES // (len(bins.sizes) + 16), sizing.rows_for_outputs(2 * len(weights)))
        rows = min(_BLOCK_ROWS, largest, data.rows // _FEWEST_BLOCKS + 1)
        blocks = data.blocks.map(in_bins, bins, Units.of(data), class_weights).map_streams(joined_up, rows)
        data.ledger.passes += 1
        with ExitStack() as first:
            blocks = first.enter_context(blocks.cache("bin"))
            runs = sizing.runs(blocks.lengths or (), rows)
            if blocks.nbytes > FEW_BYTES and 2 * len(runs) <= len(blocks):
                data.ledger.passes += 1
                joined = Partitions.concatenate([blocks[run.start : run.stop].as_one() for run in runs])
                blocks = stack.enter_context(joined.map_streams(joined_up, rows).cache("join blocks"))
            else:
                stack.push(first.pop_all())
        yield TrainingRows(data, bins, weights, blocks, stack)


class _Gathered:
    """All the rows, in one task."""

    def __init__(self, pairs: Iterable[Paired]) -> None:
        self._pairs = list(pairs)
        self.rows = Binned.joined(block for block, _ in self._pairs)

    def sample(self, sampler: Sampler, number: int) -> Sample:
        parts = [sampler(*pair, number) for pair in self._pairs]
        weights = np.concatenate([each.weights for each in parts])
        return self.rows.sample(weights, np.concatenate([each.values for each in parts]))


def _grow_share(
    rule: Rule, sampler: Sampler, of: int, numbered: Iterable[tuple[int, int]], gathered: _Gathered
) -> Iterator[Trees]:
    samples = ((gathered.sample(sampler, number), key) for number, key in until_stopped(numbered))
    return _grow_each(rule, of, rule.grower(len(gathered.rows)), samples)


def _grow_each(rule: Rule, of: int, grower: Grower, samples: Iterable[tuple[Sample, int]]) -> Iterator[Trees]:
    return rule.finished((rule.grown(grower, sample, Root(key)) for sample, key in samples), of)
