"""The rows that an algorithm sees, and the views of them that folds and ensembles need.

A row that is held out or dropped stays in its block with a weight of 0, so nothing is copied and
each row keeps its position, from which all sampling follows.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import Any, Protocol

import numpy as np
import pyarrow.compute as pc

from dalgo.engine import sizing
from dalgo.engine.partitions import Partitions, unique_name
from dalgo.learning.columns import Coded, Columns, RawBlock
from dalgo.learning.encoding import Encoding
from dalgo.learning.options import FitOptions
from dalgo.learning.profile import Profile, profile
from dalgo.numerics.arrays import Floats, Integers
from dalgo.numerics.matrix import Matrix
from dalgo.numerics.randomness import Generator, draw_key, row_uniforms

#: From a block, with its weights, to a summary that adds. It sees neither the encoding nor filled gaps.
Survey = Callable[[RawBlock], Any]

_GLIMPSED = 2000
_SAMPLE_BYTES = 48 * 2**20
_NO_TARGETS = np.empty(0)


class Reducible(Protocol):
    """All the rows, or a sample of them here: an algorithm's loop runs on either."""

    def reduce[Summary](self, kernel: Callable[..., Summary], *args: Any) -> Summary: ...


@dataclass(frozen=True)
class Rows:
    """One block, as a kernel gets it."""

    matrix: Matrix
    labels: Integers  # positions in the classes, or `UNSEEN` or `NULL`; 0 without classes
    weights: Floats
    first: int = 0  # the position of its first row in the table
    #: Where a kernel may leave what speeds up its next pass. It lasts only while the block stays in
    #: one process's memory, so a result must never depend on it.
    memo: dict[Any, Any] = field(default_factory=dict)
    #: A regression's target; finite even where the weight is 0. Otherwise empty.
    targets: Floats = field(default_factory=lambda: _NO_TARGETS)
    folds: Integers | None = None  # see `Folds.marked`

    def __len__(self) -> int:
        return len(self.weights)

    def reduce[Summary](self, kernel: Callable[..., Summary], *args: Any) -> Summary:
        return kernel(self, *args)

    def uniforms(self, key: int) -> Floats:
        return row_uniforms(key, self.first, len(self))

    def take(self, rows: Integers) -> Rows:
        targets = self.targets[rows] if len(self.targets) else self.targets
        folds = None if self.folds is None else self.folds[rows]
        return Rows(
            self.matrix.take(rows), self.labels[rows], self.weights[rows], targets=targets, folds=folds
        )

    def part(self, start: int, stop: int) -> Rows:
        return replace(self.take(np.arange(start, min(stop, len(self)))), first=self.first + start)

    @staticmethod
    def concatenate(blocks: Sequence[Rows]) -> Rows:
        return Rows(
            Matrix.concatenate([block.matrix for block in blocks]),
            np.concatenate([block.labels for block in blocks]),
            np.concatenate([block.weights for block in blocks]),
            targets=np.concatenate([block.targets for block in blocks]),
        )


@dataclass
class Ledger:
    """What a fit has done so far, in all its views of the data."""

    passes: int
    #: The latest sample, thinned, and the `token` of the view that it is from.
    glimpse: tuple[str, Rows] | None = None


@dataclass(frozen=True)
class Dataset:
    #: With their positions and their weights in this view.
    raw: Partitions[RawBlock]
    columns: Columns
    encoding: Encoding
    #: Of the training rows, even where these are their holdout.
    profile: Profile
    options: FitOptions
    ledger: Ledger
    rows: int  # of positive weight
    weight: float
    #: Whether these are the rows that the model is fitted on.
    is_training: bool = True
    #: Streamed blocks are read anew at each pass, and their positions are not those of the table.
    is_cached: bool = True
    #: The tasks among which each block is cut, for work so slow that one block is worth sharing.
    shares: int = 1
    surveys: dict[Survey, Any] = field(default_factory=dict)
    #: The same for views whose matrices are the same.
    token: str = field(default_factory=lambda: unique_name("view"))

    @property
    def class_totals(self) -> Floats:
        """The training weight of each class. In a view of the rows, some may be 0."""
        levels, count = self.profile.classes, self.encoding.class_count
        assert levels is not None
        return np.bincount(pc.index_in(levels.values, self.encoding.classes), levels.weights, count).astype(
            float
        )

    @property
    def blocks(self) -> Partitions[Rows]:
        """For passes of another kind than `reduce`, which the caller counts in the `ledger`."""
        rows = self.raw.map(as_rows, self.encoding, self.token)
        if self.shares > 1:
            rows = Partitions.concatenate(
                [rows.map(_share_of_rows, index, self.shares) for index in range(self.shares)]
            )
        return rows.map_streams(_in_pieces, sizing.rows_for_outputs(self.encoding.class_count or 1))

    def reduce[Summary](self, kernel: Callable[..., Summary], *args: Any) -> Summary:
        """One pass: the sum of `kernel(rows, *args)` over the blocks."""
        self.ledger.passes += 1
        return self.blocks.reduce(kernel, *args, label=kernel.__name__.strip("_").replace("_", " "))

    def surveyed(self, survey: Survey) -> Any:
        """The sum of `survey(raw)` over the blocks. It costs no pass if profiling gathered it."""
        if survey not in self.surveys:
            self.ledger.passes += 1
            self.surveys[survey] = self.raw.reduce(survey, label="summarise")
        return self.surveys[survey]

    # Samples

    def sample_size(self, wanted: int) -> int:
        """As many of the wanted rows as the driver may hold."""
        encoding = self.encoding
        entries = self.profile.sparse.entries / self.profile.rows if self.profile.sparse else 0
        row_bytes = 8 * (encoding.numeric_width + encoding.class_count) + 4 * len(encoding.categories)
        return min(wanted, int(_SAMPLE_BYTES // (row_bytes + 12 * entries + 12)))

    def sample(
        self, size: int, generator: Generator, share: Callable[..., Floats] | None = None, *args: Any
    ) -> Rows:
        """About `size` rows, weighted so that a sum over them estimates the sum over all.

        `share(rows, *args)` gives each row's importance, which totals about 1; by default, its weight's.
        """
        key = draw_key(generator)
        if self.rows <= size:
            return Rows.concatenate(self.reduce(_every_row))
        if share is None:
            share, args = _share_of_weight, (self.weight,)
        sample = Rows.concatenate(self.reduce(_sample, size, key, share, args))
        self.ledger.glimpse = self.token, sample.take(np.arange(0, len(sample), len(sample) // _GLIMPSED + 1))
        return sample

    def glimpse(self, generator: Generator) -> Rows:
        """A few rows that show the features' range. An earlier sample serves, which saves a pass."""
        if self.ledger.glimpse and self.ledger.glimpse[0] == self.token:
            return self.ledger.glimpse[1]
        if self.is_cached:
            return self.sample(_GLIMPSED, generator)
        spread = self.blocks[:: -(-len(self.raw) // 3)]
        return Rows.concatenate(spread.map_streams(_thinned_start).collect("glimpse"))

    # Views

    @contextmanager
    def cached(self) -> Iterator[Dataset]:
        """The same rows, kept until the `with` ends, for a streaming algorithm that needs many passes."""
        if self.is_cached:
            yield self
            return
        self.ledger.passes += 1
        with self.raw.cache("read") as raw:
            yield replace(self, raw=raw.numbered().map(RawBlock.placed), is_cached=True)

    def reweighted(self, weigh: Callable[..., Floats], *args: Any) -> Dataset:
        """The rows with `weigh(rows, *args)` as their weights, and the same encoding. It takes a pass."""
        return self.profiled(self.raw.map(_reweighted, self.encoding, weigh, args))

    @contextmanager
    def relabelled(self, label: Callable[..., Integers], *args: Any) -> Iterator[Dataset]:
        """The rows with `label(rows, *args)` as labels, kept until the `with` ends. It takes two passes.

        A row whose label is below 0 weighs nothing.
        """
        self.ledger.passes += 1
        with self.raw.map(_relabelled, self.encoding, label, args).cache("label") as raw:
            yield self.profiled(raw)

    @contextmanager
    def with_features(
        self, names: Sequence[str], compute: Callable[..., Floats], *args: Any
    ) -> Iterator[Dataset]:
        """The rows with other features, `compute(rows, *args)` as (names, rows), kept until the `with` ends.

        It takes two passes. To apply a model that is fitted on it, give it `Matrix.of(those features)`.
        """
        columns = replace(self.columns, features=tuple(names), text=(), sparse_width=0)
        most = sizing.rows_for_outputs(len(names))
        self.ledger.passes += 1
        with self.raw.map_streams(_with_features, most, self.encoding, compute, args).cache(
            "features"
        ) as raw:
            view = replace(self, columns=columns, is_cached=True).profiled(raw)
            encoding = Encoding.learn(view.profile, columns, "error", FitOptions(), self.encoding.classes)
            yield replace(
                view, encoding=replace(encoding, classes=self.encoding.classes), token=unique_name("view")
            )

    def seen_through(
        self, columns: Columns, encoding: Encoding, compute: Callable[..., Floats], *args: Any
    ) -> Dataset:
        """As `with_features`, but lazily, and for a model that is already fitted on such features."""
        most = sizing.rows_for_outputs(len(columns.features))
        raw = self.raw.map_streams(_with_features, most, self.encoding, compute, args)
        return replace(
            self, raw=raw, columns=columns, encoding=encoding, surveys={}, token=unique_name("view")
        )

    def profiled(self, raw: Partitions[RawBlock]) -> Dataset:
        """These blocks as training rows, under the same encoding. It takes a pass."""
        self.ledger.passes += 1
        found = raw.reduce(profile, self.columns, label="profile")
        return replace(
            self, raw=raw, profile=found, rows=found.rows, weight=found.weight, surveys={}, is_training=True
        )

    def relearned(self) -> Dataset:
        """With an encoding learned from these rows alone."""
        encoding = Encoding.learn(
            self.profile, self.columns, self.encoding.missing, self.options, self.encoding.classes
        )
        return replace(self, encoding=encoding, token=unique_name("view"))

    def for_testing(self, raw: Partitions[RawBlock], rows: int, weight: float) -> Dataset:
        """Other blocks, prepared as these training rows are."""
        return replace(self, raw=raw, rows=rows, weight=weight, is_training=False, surveys={})


def as_rows(raw: RawBlock, encoding: Encoding, token: str | None = None) -> Rows:
    if token is not None and token not in raw.memo:
        raw.memo.clear()  # another view may fill the gaps with other values
    labels, targets = encoding.labels(raw), raw.targets
    if targets is not None and raw.nulls[-1]:
        targets = np.nan_to_num(targets)
    return Rows(
        encoding.matrix(raw),
        np.zeros(len(raw), np.int32) if labels is None else labels,
        raw.weighed,
        raw.first,
        {} if token is None else raw.memo.setdefault(token, {}),
        _NO_TARGETS if targets is None else targets,
        raw.folds,
    )


def _in_pieces(blocks: Iterable[Rows], _: int, most: int) -> Iterator[Rows]:
    """A kernel keeps a number for each row and class."""
    for rows in blocks:
        if len(rows) <= most:
            yield rows
            continue
        for start in range(0, len(rows), most):
            yield rows.part(start, start + most)


def _share_of_rows(rows: Rows, index: int, shares: int) -> Rows:
    return rows.part(len(rows) * index // shares, len(rows) * (index + 1) // shares)


def _every_row(rows: Rows) -> list[Rows]:
    return [replace(rows, memo={}) if rows.weights.all() else rows.take(np.flatnonzero(rows.weights))]


def _thinned_start(blocks: Iterable[Rows], _: int) -> list[Rows]:
    return [rows.take(np.arange(0, len(rows), len(rows) // _GLIMPSED + 1)) for rows in islice(blocks, 1)]


def _share_of_weight(rows: Rows, total: float) -> Floats:
    return rows.weights / total


def _sample(
    rows: Rows, size: int, key: int, share: Callable[..., Floats], args: tuple[Any, ...]
) -> list[Rows]:
    chances = size * share(rows, *args)
    chosen = np.flatnonzero(rows.uniforms(key) < chances)
    sample = rows.take(chosen)
    return [replace(sample, weights=sample.weights / np.minimum(chances[chosen], 1.0))]


def _reweighted(
    raw: RawBlock, encoding: Encoding, weigh: Callable[..., Floats], args: tuple[Any, ...]
) -> RawBlock:
    return replace(raw, weights=weigh(as_rows(raw, encoding), *args))


def _relabelled(
    raw: RawBlock, encoding: Encoding, label: Callable[..., Integers], args: tuple[Any, ...]
) -> RawBlock:
    pieces = _in_pieces([as_rows(raw, encoding)], 0, sizing.rows_for_outputs(encoding.class_count))
    labels = np.concatenate([label(rows, *args) for rows in pieces])
    codes = np.where(labels < 0, encoding.class_count, labels).astype(
        np.min_scalar_type(encoding.class_count)
    )
    return replace(raw, labels=Coded(codes, encoding.classes), weights=raw.weighed * (labels >= 0))


def _with_features(
    blocks: Iterable[RawBlock],
    _: int,
    most: int,
    encoding: Encoding,
    compute: Callable[..., Floats],
    args: tuple[Any, ...],
) -> Iterator[RawBlock]:
    for raw in blocks:
        whole = as_rows(raw, encoding)
        for rows in _in_pieces([whole], 0, most):
            part = slice(rows.first - raw.first, rows.first - raw.first + len(rows))
            values = np.ascontiguousarray(compute(rows, *args))
            yield RawBlock(
                values,
                (),
                raw.labels and Coded(raw.labels.codes[part], raw.labels.dictionary),
                rows.weights,
                np.zeros(len(values) + 1, int),
                None,
                targets=None if raw.targets is None else rows.targets,
                first=rows.first,
                draws={name: draws[part] for name, draws in raw.draws.items()},
            )
