"""The rows that an algorithm sees: read once, cached, prepared, and split into training and holdout.

A row that is held out or dropped stays in its block with a weight of 0, so nothing is copied and
each row keeps its position, from which all sampling follows.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any, Protocol, TypeVar

import numpy as np
import pyarrow.compute as pc

from dalgo.engine import sizing
from dalgo.engine.partitions import Partitions
from dalgo.errors import DataError, counted, listing
from dalgo.learning.columns import Columns, RawBlock
from dalgo.learning.encoding import Encoding
from dalgo.learning.options import FitOptions
from dalgo.learning.profile import Profile, profile
from dalgo.numerics.arrays import Floats, Integers
from dalgo.numerics.matrix import Matrix
from dalgo.numerics.randomness import draw_key, row_uniforms, stream
from dalgo.tables.node import Node

Summary = TypeVar("Summary")

_GLIMPSED = 2000
_SAMPLE_BYTES = 48 * 2**20


class Reducible(Protocol):
    """All the rows, or a sample of them here: an algorithm's loop runs on either."""

    def reduce(self, kernel: Callable[..., Summary], *args: Any) -> Summary: ...


@dataclass(frozen=True)
class Rows:
    """One block, as a kernel gets it."""

    matrix: Matrix
    labels: Integers  # positions in the classes; -1 for one that training did not see, 0 without a target
    weights: Floats
    first: int = 0  # the position of its first row in the table
    #: Where a kernel may leave what speeds up its next pass. It lasts only while the block stays in
    #: one process's memory, so a result must never depend on it.
    memo: dict[Any, Any] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.weights)

    def reduce(self, kernel: Callable[..., Summary], *args: Any) -> Summary:
        return kernel(self, *args)

    def uniforms(self, key: int) -> Floats:
        return row_uniforms(key, self.first, len(self))

    def take(self, rows: Integers) -> "Rows":
        return Rows(self.matrix.take(rows), self.labels[rows], self.weights[rows])

    @staticmethod
    def concatenate(blocks: Sequence["Rows"]) -> "Rows":
        return Rows(
            Matrix.concatenate([block.matrix for block in blocks]),
            np.concatenate([block.labels for block in blocks]),
            np.concatenate([block.weights for block in blocks]),
        )


@dataclass(frozen=True)
class _Split:
    """Which rows count."""

    drops_incomplete: bool
    fraction: float | None
    key: int

    def weights(self, first: int, raw: RawBlock) -> tuple[Floats, Floats | None, int]:
        """Each row's weight in training and in the holdout, and the number of rows dropped."""
        weights = np.ones(len(raw)) if raw.weights is None else raw.weights.copy()
        masks = [raw.incomplete] if self.drops_incomplete and raw.incomplete is not None else []
        masks += [raw.labels.is_null] if raw.labels and raw.nulls[-1] else []
        dropped = np.flatnonzero(np.logical_or.reduce(masks)) if masks else np.empty(0, np.intp)
        weights[dropped] = 0.0
        if self.fraction is None:
            return weights, None, len(dropped)
        held = weights * (row_uniforms(self.key, first, len(raw)) < self.fraction)
        return weights - held, held, len(dropped)


@dataclass
class Ledger:
    """What a fit has done so far, on either side of the split."""

    passes: int
    #: The latest sample, thinned.
    glimpse: Rows | None = None


@dataclass(frozen=True)
class Dataset:
    raw: Partitions[RawBlock]
    encoding: Encoding
    profile: Profile
    ledger: Ledger
    _split: _Split
    _is_holdout: bool = False
    #: Whether these are the rows that the encoding was learned from.
    is_training: bool = True

    @property
    def rows(self) -> int:
        """Those with a positive weight."""
        return self.profile.holdout_rows if self._is_holdout else self.profile.rows

    @property
    def class_totals(self) -> Floats:
        """The training weight of each class."""
        levels = self.profile.classes
        assert levels is not None
        return np.bincount(pc.index_in(levels.values, self.encoding.classes), levels.weights).astype(float)

    @property
    def holdout(self) -> "Dataset | None":
        return None if self._split.fraction is None else replace(self, _is_holdout=True, is_training=False)

    def reduce(self, kernel: Callable[..., Summary], *args: Any) -> Summary:
        """One pass: the sum of `kernel(rows, *args)` over the blocks."""
        self.ledger.passes += 1
        rows = self.raw.numbered().map(_prepare, self.encoding, self._split, self._is_holdout)
        rows = rows.map_streams(_in_pieces, sizing.rows_for_outputs(self.encoding.class_count or 1))
        return rows.reduce(kernel, *args, label=kernel.__name__.strip("_").replace("_", " "))

    def sample_size(self, wanted: int) -> int:
        """As many of the wanted rows as the driver may hold."""
        row_bytes = (
            8 * (self.encoding.numeric_width + self.encoding.class_count)
            + 4 * len(self.encoding.categories)
            + 12
        )
        return min(wanted, _SAMPLE_BYTES // row_bytes)

    def sample(
        self,
        size: int,
        generator: np.random.Generator,
        share: Callable[..., Floats] | None = None,
        *args: Any,
    ) -> Rows:
        """About `size` rows, weighted so that a sum over them estimates the sum over all.

        `share(rows, *args)` gives each row's importance, which totals about 1; by default, its weight's.
        """
        key = draw_key(generator)
        if self.rows <= size:
            return Rows.concatenate(self.reduce(_every_row))
        if share is None:
            fraction = self.profile.holdout_rows / self.profile.rows if self._is_holdout else 1.0
            share, args = _share_of_weight, (self.profile.weight * fraction,)
        sample = Rows.concatenate(self.reduce(_sample, size, key, share, args))
        self.ledger.glimpse = sample.take(np.arange(0, len(sample), len(sample) // _GLIMPSED + 1))
        return sample

    def glimpse(self, generator: np.random.Generator) -> Rows:
        """A few rows that show the features' range. An earlier sample serves, which saves a pass."""
        return self.ledger.glimpse or self.sample(_GLIMPSED, generator)


@contextmanager
def prepared(
    node: Node, columns: Columns, options: FitOptions, seed: int, encoding: Encoding | None = None
) -> Iterator[Dataset]:
    """The training rows, cached until the `with` ends. The encoding is learned from them unless given."""
    split = _Split(options.missing == "drop", options.holdout, draw_key(stream(seed, "holdout")))
    with node.read(columns.used).map(columns.read).cache("read") as raw:
        node.counted(total := sum(raw.lengths or ()))
        found = raw.numbered().reduce(_profile, columns, split, label="profile")
        if options.missing == "error":
            refuse_nulls(columns, found.nulls)
        if not found.rows or (options.holdout and not found.holdout_rows):
            raise DataError(_why_no_rows(total, found))
        yield Dataset(
            raw,
            encoding or Encoding.learn(found, columns, options),
            found,
            Ledger(2),
            split,
            is_training=encoding is None,
        )


def refuse_nulls(columns: Columns, nulls: Integers, at_least: bool = False) -> None:
    names = [*columns.numeric, *columns.text, columns.target]
    found = [
        f"{name!r} ({'at least ' * at_least}{counted(int(n), 'null')})"
        for name, n in zip(names, nulls, strict=True)
        if n
    ]
    if found:
        choices = "`missing: drop` to leave those rows out, or `missing: impute` to fill features in"
        if at_least:
            choices = (
                "`missing: drop` to predict null for those rows, or `missing: impute` to fill features in"
            )
        raise DataError(f"values are missing in {listing(found)}; fit with {choices}")


def _why_no_rows(total: int, found: Profile) -> str:
    if not total:
        return "the table has no rows"
    side = "hold out" if found.rows else "train on"
    return (
        f"no row is left to {side}: of {counted(total, 'row')}, {found.dropped_rows:,} lack values, "
        f"{found.holdout_rows:,} are held out, "
        f"and {total - found.dropped_rows - found.holdout_rows - found.rows:,} weigh 0"
    )


def _profile(numbered: tuple[int, RawBlock], columns: Columns, split: _Split) -> Profile:
    weights, held, dropped = split.weights(*numbered)
    return profile(numbered[1], columns, weights, 0 if held is None else int(np.count_nonzero(held)), dropped)


def _prepare(numbered: tuple[int, RawBlock], encoding: Encoding, split: _Split, is_holdout: bool) -> Rows:
    first, raw = numbered
    weights, held, _ = split.weights(first, raw)
    labels = encoding.labels(raw)
    labels = np.zeros(len(raw), np.int32) if labels is None else labels
    return Rows(
        encoding.matrix(raw), labels, held if is_holdout and held is not None else weights, first, raw.memo
    )


def _in_pieces(blocks: Iterable[Rows], _: int, most: int) -> Iterator[Rows]:
    """A kernel keeps a number for each row and class."""
    for rows in blocks:
        if len(rows) <= most:
            yield rows
            continue
        for start in range(0, len(rows), most):
            yield replace(rows.take(np.arange(start, min(start + most, len(rows)))), first=rows.first + start)


def _every_row(rows: Rows) -> list[Rows]:
    return [rows.take(np.flatnonzero(rows.weights))]


def _share_of_weight(rows: Rows, total: float) -> Floats:
    return rows.weights / total


def _sample(
    rows: Rows, size: int, key: int, share: Callable[..., Floats], args: tuple[Any, ...]
) -> list[Rows]:
    chances = size * share(rows, *args)
    chosen = np.flatnonzero(rows.uniforms(key) < chances)
    sample = rows.take(chosen)
    return [replace(sample, weights=sample.weights / np.minimum(chances[chosen], 1.0))]
