"""The bins of each feature, which turn a row into a byte for each."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from dalgo.errors import listing
from dalgo.learning import encoding
from dalgo.learning.dataset import Dataset, Rows
from dalgo.numerics.arrays import Array, Floats, Integers
from dalgo.numerics.binning import BINS, bin_columns
from dalgo.numerics.matrix import Matrix
from dalgo.numerics.randomness import Generator

#: A text feature's bins. Those of a number are the same but for `UNSEEN`.
NULL, UNSEEN, FIRST_CATEGORY = range(3)

_SAMPLE_ROWS = 100_000
_TRIES = 8
_CATEGORY_BINS = BINS - FIRST_CATEGORY


class Bins(NamedTuple):
    """The features are in the matrix's order: numbers, and then text."""

    #: (numbers, `BINS`). A value's bin is 1 more than the edges below it.
    edges: Floats
    #: The bin for each of the matrix's codes; the negative ones count from the end.
    of_code: Array
    sizes: Integers
    has_nulls: Array
    #: Whether some of its values share a bin.
    is_coarse: Array

    @staticmethod
    def learn(data: Dataset, most: int, generator: Generator) -> Bins:
        learned, profile = data.encoding, data.profile
        edges, is_coarse = _learn_edges(data, most, generator)
        of_code, first = np.zeros(learned.width + 2, np.uint8), learned.numeric_width
        of_code[encoding.UNSEEN], of_code[encoding.NULL] = UNSEEN, NULL
        counts = np.array([len(each) for each in learned.categories], np.int64)
        for count in counts:
            own = of_code[first : first + count]
            commonest = np.argsort(-learned.mean[first : first + count].round(12), kind="stable")
            kept = np.sort(commonest[: _CATEGORY_BINS - (count > _CATEGORY_BINS)])
            own[:], own[kept] = BINS - 1, FIRST_CATEGORY + np.arange(len(kept))
            first += count
        known = np.array([*profile.moments.weight, *(each.weights.sum() for each in profile.categories)])
        return Bins(
            edges,
            of_code,
            np.append(2 + np.isfinite(edges).sum(axis=1), np.minimum(FIRST_CATEGORY + counts, BINS)),
            (known < profile.weight * (1 - 1e-11)) & (learned.missing == "keep"),
            np.append(is_coarse, counts > _CATEGORY_BINS),
        )

    def of(self, matrix: Matrix, features: Integers | None = None) -> Array:
        """(features, rows) bytes. Only the lines of these features are filled in."""
        numeric = len(self.edges)
        features = np.arange(len(self.sizes)) if features is None else features
        out = np.empty((len(self.sizes), len(matrix)), np.uint8)
        bin_columns(matrix.values, self.edges, features[features < numeric], out)
        for feature in features[features >= numeric]:
            self.of_code.take(matrix.codes[feature - numeric], out=out[feature], mode="wrap")
        return out

    def notes(self, names: list[str]) -> tuple[str, ...]:
        numeric, coarse = len(self.edges), np.flatnonzero(self.is_coarse)
        numbers, texts = coarse[coarse < numeric], coarse[coarse >= numeric]
        notes = []
        if len(numbers):
            notes.append(
                f"Thresholds lie on the edges of at most {self.sizes[numbers].max() - 1} quantile bins in: "
                f"{listing(names[each] for each in numbers)}."
            )
        if len(texts):
            notes.append(
                f"All but the commonest {_CATEGORY_BINS - 1} categories count as one in: "
                f"{listing(names[each] for each in texts)}."
            )
        return tuple(notes)


@dataclass(frozen=True)
class _Values:
    """Distinct values of a column, in order; too many are cut short."""

    values: Floats

    def __add__(self, other: _Values) -> _Values:
        return _Values(np.union1d(self.values, other.values)[:BINS])


def _learn_edges(data: Dataset, most: int, generator: Generator) -> tuple[Floats, Array]:
    numeric, size = data.encoding.numeric_width, data.sample_size(_SAMPLE_ROWS)
    edges, is_coarse, few = np.full((numeric, BINS), np.inf), np.zeros(numeric, bool), {}
    if not numeric:
        return edges, is_coarse
    sample = data.sample(size, generator)
    is_even = len(sample) == 0 or np.ptp(sample.weights) <= 1e-12 * sample.weights[0]

    def place(feature: int, values: Floats, weights: Floats) -> None:
        is_coarse[feature] = len(values) > most
        cuts = _quantile_cuts(weights, most) if len(values) > most else np.arange(len(values) - 1)
        below, above = values[cuts].astype(float), values[cuts + 1].astype(float)
        middle = below + (above - below) / 2
        edges[feature, : len(cuts)] = np.where(middle < above, middle, below)
        edges[feature, len(cuts) :] = np.inf

    for feature, column in enumerate(sample.matrix.values):
        values, weights = _distinct(column, None if is_even else sample.weights)
        place(feature, values, weights)
        if len(values) <= most and data.rows > size:
            few[feature] = values.astype(float), weights
    if few:  # a rare value may have escaped the sample, and is owed a bin all the same
        known = {feature: values for feature, (values, _) in few.items()}
        for (feature, (values, weights)), rare in zip(
            few.items(), data.reduce(_rare_values, edges, known), strict=True
        ):
            merged = np.union1d(values, rare.values)
            masses = np.full(len(merged), weights.min() if len(weights) else 1.0)
            masses[np.searchsorted(merged, values)] = weights
            place(feature, merged, masses)
    return edges, is_coarse


def _distinct(column: Floats, weights: Floats | None) -> tuple[Floats, Floats]:
    """The values that are not NaN, and the weight of each."""
    order = None if weights is None else np.argsort(column)
    ordered = np.sort(column) if order is None else column[order]
    count = int(np.searchsorted(ordered, ordered.dtype.type(np.nan)))
    starts = np.flatnonzero(np.append(count > 0, ordered[1:count] != ordered[: max(count - 1, 0)]))
    if weights is None or order is None or not count:
        return ordered[starts], np.diff(starts, append=count).astype(float)
    return ordered[starts], np.add.reduceat(weights[order[:count]], starts)


def _quantile_cuts(weights: Floats, most: int) -> Integers:
    """The last value of each bin but the last. Common values span several quantiles, so more are tried."""
    cuts, wanted = _cuts_at(weights, most), most
    for _ in range(_TRIES):
        wanted += (spare := most - 1 - len(cuts))
        if not spare or len(more := _cuts_at(weights, wanted)) >= most:
            break
        cuts = more
    return cuts


def _cuts_at(weights: Floats, most: int) -> Integers:
    """A common value counts as just two bins' worth, which gives it its own and leaves more to the rest."""
    for _ in range(50):
        cap = 2 * weights.sum() / most
        if weights.max() <= 1.01 * cap:
            break
        weights = np.minimum(weights, cap)
    middles = np.cumsum(weights) - weights / 2
    # The quantiles fall between simple fractions, where rounding cannot decide.
    quantiles = (np.arange(1, most) + 1e-7) * (weights.sum() / most)
    cuts = np.minimum(np.maximum(np.searchsorted(middles, quantiles), 1), len(weights) - 1) - 1
    return cuts[np.append(True, cuts[1:] != cuts[:-1])]


def _rare_values(rows: Rows, edges: Floats, known: dict[int, Floats]) -> tuple[_Values, ...]:
    values, found = rows.matrix.values, []
    bins = np.empty(values.shape, np.uint8)
    bin_columns(values, edges, np.array(list(known)), bins)
    for feature, own in known.items():
        is_new = np.concatenate([[np.nan], own, [np.nan]]).take(bins[feature]) != values[feature]
        new = values[feature][is_new & (bins[feature] != NULL) & (rows.weights > 0)]
        found.append(_Values(np.unique(new)[:BINS].astype(float)))
    return tuple(found)
