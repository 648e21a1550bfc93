"""From a table to training rows and a holdout: read once, profiled, and encoded as training teaches."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from dalgo.engine.partitions import Partitions
from dalgo.errors import DataError, counted, listing
from dalgo.learning.columns import Columns, RawBlock
from dalgo.learning.dataset import Dataset, Ledger, Survey
from dalgo.learning.encoding import Encoding, Gaps
from dalgo.learning.holdout import HOLDOUT, Marked, marked
from dalgo.learning.inputs import Input
from dalgo.learning.options import FitOptions
from dalgo.learning.profile import Profile, profile
from dalgo.numerics.arrays import Integers
from dalgo.numerics.randomness import draw_key, row_uniforms, stream
from dalgo.tables.blocks import Block


@dataclass(frozen=True)
class Preparation:
    options: FitOptions
    seed: int
    missing: Gaps
    keeps_unlabelled: bool = False
    may_stream: bool = False


@dataclass(frozen=True)
class Sides:
    training: Dataset
    holdout: Dataset | None
    _both: Partitions[RawBlock]

    def all_rows(self) -> Dataset:
        """With an encoding of their own. It takes a pass."""
        return self.training.profiled(self._both).relearned()


@contextmanager
def prepared(
    rows: Input,
    columns: Columns,
    preparation: Preparation,
    *,
    survey: Survey | None = None,
    encoding: Encoding | None = None,
) -> Iterator[Sides]:
    """The rows, cached until the `with` ends unless they stream. The encoding is learned unless given."""
    options = preparation.options
    source = marked(rows, columns, options, preparation.seed)
    blocks = source.node.read_with_nan([*columns.used, *source.draws.values()]).map(
        _read, columns, source.draws
    )
    # A holdout needs each row's position, which only a first pass can tell.
    streams = preparation.may_stream and source.below is None and not source.node.worth_keeping
    with ExitStack() as stack:
        if streams:
            both = blocks.map_streams(_placed_apart)
        else:
            both = stack.enter_context(blocks.cache("read")).numbered().map(RawBlock.placed)
        both = both.map(_without_dropped, preparation.missing == "drop", preparation.keeps_unlabelled)
        key = draw_key(stream(preparation.seed, "holdout"))
        raw = both if source.below is None else both.map(_one_side, source.below, key, False)
        total, found, summary = raw.reduce(_profile, columns, survey, label="profile")
        source.node.counted(total)
        _require_rows(columns, preparation, source, total, found)
        training = Dataset(
            raw,
            columns,
            encoding or Encoding.learn(found, columns, preparation.missing, options, rows.classes),
            found,
            options,
            Ledger(source.passes + (1 if streams else 2)),
            found.rows,
            found.weight,
            is_cached=not streams,
            surveys={} if survey is None else {survey: summary},
        )
        holdout = None
        if source.below is not None:
            held = both.map(_one_side, source.below, key, True)
            holdout = training.for_testing(held, found.holdout_rows, found.holdout_weight)
        yield Sides(training, holdout, both)


def refuse_nulls(columns: Columns, nulls: Integers, at_least: bool = False) -> None:
    names = [*columns.numeric, *columns.text, columns.target]
    found = [
        f"{name!r} ({'at least ' * at_least}{counted(int(n), 'null')})"
        for name, n in zip(names, nulls, strict=True)
        if n
    ]
    if found:
        action = "predict null for those rows" if at_least else "leave those rows out"
        raise DataError(
            f"values are missing (null or NaN) in {listing(found)}; "
            f"fit with `missing: drop` to {action}, or `missing: impute` to fill features in"
        )


def _require_rows(
    columns: Columns, preparation: Preparation, source: Marked, total: int, found: Profile
) -> None:
    refused = found.nulls * (preparation.missing == "error")
    if preparation.missing in ("error", "keep"):
        refused[-1] = 0 if preparation.keeps_unlabelled else found.nulls[-1]
    refuse_nulls(columns, refused)
    if not total:
        raise DataError("the table has no rows")
    if not found.rows or (source.below is not None and not found.holdout_rows):
        raise DataError(
            f"no row is left to {'hold out' if found.rows else 'train on'}: of {counted(total, 'row')}, "
            f"{found.dropped_rows:,} lack values, {found.holdout_rows:,} are held out, "
            f"and {total - found.dropped_rows - found.holdout_rows - found.rows:,} have a weight of zero"
        )


def _read(block: Block, columns: Columns, draws: dict[str, str]) -> RawBlock:
    raw = columns.read(block)
    return (
        replace(raw, draws={use: np.array(block.column(name), float) for use, name in draws.items()})
        if draws
        else raw
    )


def _placed_apart(blocks: Iterable[RawBlock], partition: int) -> Iterator[RawBlock]:
    first = partition << 40
    for raw in blocks:
        yield replace(raw, first=first)
        first += len(raw)


def _without_dropped(raw: RawBlock, drops_incomplete: bool, keeps_unlabelled: bool) -> RawBlock:
    masks = [raw.incomplete] if drops_incomplete and raw.incomplete is not None else []
    masks += [raw.lacks_target] if raw.nulls[-1] and not keeps_unlabelled else []
    if not masks:
        return raw
    dropped = np.logical_or.reduce(masks)
    return replace(raw, weights=raw.weighed * ~dropped, dropped_rows=int(np.count_nonzero(dropped)))


def _one_side(raw: RawBlock, below: float, key: int, is_holdout: bool) -> RawBlock:
    draws = raw.draws[HOLDOUT] if HOLDOUT in raw.draws else row_uniforms(key, raw.first, len(raw))
    weights = raw.weighed
    held = weights * (draws < below)
    return replace(raw, weights=held) if is_holdout else replace(raw, weights=weights - held, held=held)


def _profile(raw: RawBlock, columns: Columns, survey: Survey | None) -> tuple[int, Profile, Any]:
    raw = replace(raw, weights=raw.weighed)
    return len(raw), profile(raw, columns), survey and survey(raw)
