"""All the rows in a random order, brought to the driver a bounded batch at a time.

Each row draws a number from its position, and each block is cached in the order of those. A batch is the
rows whose numbers lie in one range, which is a slice of every block; so the blocks' bounds do not matter.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from dalgo.learning.dataset import Dataset, Rows
from dalgo.numerics.arrays import Floats
from dalgo.numerics.randomness import Generator, draw_key

_BATCH_BYTES = 32 * 2**20


@dataclass(frozen=True)
class Drawn:
    """Rows of positive weight, by their rising draws."""

    draws: Floats
    weights: Floats
    points: Floats

    def __len__(self) -> int:
        return len(self.draws)

    @property
    def nbytes(self) -> int:
        return self.draws.nbytes + self.weights.nbytes + self.points.nbytes


def shuffled(data: Dataset, epochs: int, generator: Generator) -> Iterator[tuple[Floats, Floats]]:
    """Batches of points and their weights, which in each epoch hold every row once."""
    count = -(-data.rows * 8 * (data.encoding.width + 2) // _BATCH_BYTES)
    if count == 1:
        rows = data.sample(data.rows, generator)
        points = rows.matrix.points(np.arange(len(rows)))
        for _ in range(epochs):
            order = generator.permutation(len(rows))
            yield points[order], rows.weights[order]
        return
    for _ in range(epochs):
        data.ledger.passes += 2
        with data.blocks.map_streams(_in_order_of_draws, draw_key(generator)).cache("shuffle") as blocks:
            for index in range(count):
                parts = blocks.reduce(_between, index / count, (index + 1) / count, label="deal")
                order = np.argsort(np.concatenate([part.draws for part in parts]))
                points = np.concatenate([part.points for part in parts])[order]
                yield points, np.concatenate([part.weights for part in parts])[order]


def _in_order_of_draws(blocks: Iterator[Rows], _: int, key: int) -> Iterator[Drawn]:
    for rows in blocks:
        draws, kept = rows.uniforms(key), np.flatnonzero(rows.weights)
        pieces = len(kept) * rows.matrix.width * 8 // _BATCH_BYTES + 1  # categories widen the rows
        for piece in np.array_split(kept, pieces):
            order = piece[np.argsort(draws[piece])]
            yield Drawn(draws[order], rows.weights[order], rows.matrix.points(order))


def _between(block: Drawn, low: float, high: float) -> list[Drawn]:
    part = slice(*np.searchsorted(block.draws, [low, high]))
    return [Drawn(block.draws[part], block.weights[part], block.points[part])]
