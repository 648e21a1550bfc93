"""A few of a clustering's training rows, laid out on a plane."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from dalgo.numerics.arrays import Floats, Integers
from dalgo.numerics.matrix import Matrix
from dalgo.numerics.randomness import Generator

_MOST_POINTS, _FEWEST_POINTS, _MOST_VALUES = 1000, 8, 2**18
_SUBSPACE, _ITERATIONS = 6, 6


class Scatter:
    def __init__(self, sample: Sequence[Matrix]) -> None:
        rows = Matrix.concatenate(sample)
        count = min(len(rows), _MOST_POINTS, max(_MOST_VALUES // rows.width, _FEWEST_POINTS))
        self._rows = rows.take(np.linspace(0, len(rows), count, endpoint=False).astype(int))

    def __reduce__(self) -> tuple[Any, ...]:
        """It is copied as None, so its rows reach neither a worker nor a user's pickle."""
        return type(None), ()

    def __len__(self) -> int:
        return len(self._rows)

    def table(
        self, assign: Callable[[Matrix], Integers], terms: Sequence[str], scale: Floats, generator: Generator
    ) -> pa.Table:
        """Each `cluster`, and then up to two terms as they are, or else the two principal components."""
        points = self._rows.points(np.arange(len(self._rows)))
        if len(terms) > 2:
            points, terms = _on_principal_plane((points - points.mean(axis=0)) * scale, generator)
        names = [f"{term} (the feature)" if term == "cluster" else term for term in terms]
        return pa.table([assign(self._rows), *points.T], names=["cluster", *names])


def _on_principal_plane(points: Floats, generator: Generator) -> tuple[Floats, list[str]]:
    """By subspace iteration, whose cost is linear in the width."""
    axes = generator.standard_normal((points.shape[1], _SUBSPACE))
    for _ in range(_ITERATIONS):
        axes = np.linalg.qr(points.T @ (points @ axes))[0]
    places, lengths, _ = np.linalg.svd(points @ axes, full_matrices=False)
    shares = np.square(lengths[:2]) / (np.square(points).sum() or 1.0)
    names = [f"component {number} ({share:.0%} of the variance)" for number, share in enumerate(shares, 1)]
    return places[:, :2] * lengths[:2], names
