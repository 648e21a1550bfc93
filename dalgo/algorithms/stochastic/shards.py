"""The training rows, dealt at random into shards that each resemble the whole.

Files sorted by label would otherwise give each task one class. The number of shards follows from the
data alone, and each is shuffled from its rows' order, so neither the workers nor the files' layout matter.
"""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from math import ceil

import numpy as np
lazy from scipy.sparse import vstack

from dalgo.algorithms.linear.objective import Response
from dalgo.engine import sizing
from dalgo.engine.exchange import BUCKETS, Bucketed, Exchange
from dalgo.engine.partitions import Partitions
from dalgo.learning.dataset import Dataset, Rows
from dalgo.numerics.minibatch import Examples, dealt, scatter_rows
from dalgo.numerics.products import Frame
from dalgo.tables.blocks import pooled_array

_WORTH_SHARING = 40_000  # rows


def shard_count(data: Dataset, entries: float) -> int:
    """Even, so that two cores end together."""
    size = data.rows * (4 * data.encoding.numeric_width + 8 * entries + 8)
    if data.rows < _WORTH_SHARING and size <= sizing.WHOLE_BYTES:
        return 1
    return min(2 * ceil(size / sizing.WHOLE_BYTES / 2), BUCKETS)


@contextmanager
def sharded(
    data: Dataset, count: int, frame: Frame, response: Response, key: int
) -> Iterator[Partitions[Examples]]:
    """A partition of one block for each shard, kept until the `with` ends. It takes two passes."""
    data.ledger.passes += 2
    exchange: Exchange[Examples] = Exchange(
        data.blocks.map(_dealt, count, frame, response, key), _joined, "shuffle"
    )
    with (
        exchange.read([range(shard, shard + 1) for shard in range(count)])
        .map_streams(_shuffled, key)
        .cache("shuffle") as shards
    ):
        del exchange
        yield shards


def _dealt(rows: Rows, count: int, frame: Frame, response: Response, key: int) -> Bucketed:
    truth, weights = response.of(rows)
    shards = np.where(weights > 0, rows.uniforms(key) * count, count).astype(np.uint16)
    matrix, numeric, scattered = rows.matrix, len(frame.shift), None
    starts = np.cumsum(np.append(0, np.bincount(shards, minlength=count + 1)[:count]))
    dense = pooled_array((int(starts[-1]), numeric), np.float32)
    order = dealt(matrix.values, frame, shards, starts, dense)
    if matrix.width > numeric:
        scattered = matrix.scattered()[order][:, numeric:]
        scattered.data = (scattered.data * frame.scale[numeric:][scattered.indices]).astype(np.float32)
    examples = Examples(dense, truth[order].astype(np.float32), weights[order].astype(np.float32), scattered)
    return Bucketed(examples, np.pad(starts, (0, BUCKETS - count), "edge"))


def _shuffled(parts: Iterable[Examples], shard: int, key: int) -> list[Examples]:
    parts = list(parts)
    places = np.random.default_rng([key, shard]).permutation(sum(map(len, parts)))
    dense, first = pooled_array((len(places), parts[0].dense.shape[1]), np.float32), 0
    for part in parts:
        scatter_rows(part.dense, places[first : first + len(part)], dense)
        first += len(part)
    rest = _joined([replace(part, dense=part.dense[:0]) for part in parts])
    truth, weights = np.empty((2, len(places)), np.float32)
    truth[places], weights[places] = rest.truth, rest.weights
    return [
        Examples(
            dense, truth, weights, None if rest.scattered is None else rest.scattered[np.argsort(places)]
        )
    ]


def _joined(parts: list[Examples]) -> Examples:
    scattered = None
    if parts[0].scattered is not None:
        scattered = vstack([each.scattered for each in parts], format="csr")
    arrays = (
        np.concatenate([getattr(each, name) for each in parts]) for name in ("dense", "truth", "weights")
    )
    return Examples(next(arrays), next(arrays), next(arrays), scattered)
