"""The preparation that a model learns from its training rows, and applies to every row after."""

from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np
import pyarrow as pa

from dalgo.engine.task import tally
from dalgo.errors import DataError, listing, unknown_name
from dalgo.learning.columns import Columns, RawBlock
from dalgo.learning.options import FitOptions, Missing
from dalgo.learning.profile import Levels, Profile
from dalgo.numerics.arrays import Floats, Integers
from dalgo.numerics.counting import look_up
from dalgo.numerics.matrix import Matrix

#: With `keep`, gaps are left as they are.
Gaps = Missing | Literal["keep"]

#: In place of a category's or a class's position.
UNSEEN, NULL = -1, -2


class UnseenCategory(NamedTuple):
    feature: str

    def __str__(self) -> str:
        return f"{self.feature!r} has values that training did not see, which count as none of its categories"


@dataclass(frozen=True)
class Encoding:
    """The matrix has the numeric features in their order, then a 0/1 column for each category."""

    missing: Gaps
    categories: tuple[pa.Array, ...]
    classes: pa.Array | None
    #: For each column of the matrix, over the training rows once their gaps are filled.
    mean: Floats
    std: Floats
    #: What the algorithm is to multiply each column by; ones, unless `scale` was asked for.
    scale: Floats
    #: For each text feature, the position of the category that fills its gaps.
    commonest: Integers
    sparse_width: int = 0

    @staticmethod
    def learn(
        profile: Profile,
        columns: Columns,
        missing: Gaps,
        options: FitOptions,
        classes: pa.Array | None = None,
    ) -> Encoding:
        """Any `classes` that are given count even where no row has them."""
        moments, levels = profile.moments, [each.sorted() for each in profile.categories]
        observed = [*moments.weight, *(len(each.values) for each in levels)]
        for name, amount in zip([*columns.numeric, *columns.text], observed, strict=True):
            if not amount and missing != "keep":
                raise DataError(f"the feature {name!r} has no value in any training row")
        shares = [each.weights / profile.weight for each in levels]
        # Rounded, so that a tie is broken the same way however the weights were summed.
        commonest = [int(np.argmax(np.round(share, 12))) if len(share) else 0 for share in shares]
        for share, position in zip(shares if missing != "keep" else (), commonest, strict=False):
            share[position] = 1 - np.delete(share, position).sum()
        mean, std = moments.mean, moments.std * np.sqrt(moments.weight / profile.weight)
        if profile.sparse:
            mean, squares = profile.sparse.sums / profile.weight, profile.sparse.squares / profile.weight
            variance = squares - mean * mean
            std = np.sqrt(np.where(variance > 1e-14 * squares, variance, 0.0))
        scale = 1 / np.where(std > 0, std, 1.0) if options.scale else np.ones(len(std))
        return Encoding(
            missing,
            tuple(each.values for each in levels),
            profile.classes and _classes(profile.classes, options.positive, classes),
            np.concatenate([mean, *shares]),
            np.concatenate([std, *(np.sqrt(share * np.maximum(1 - share, 0)) for share in shares)]),
            np.concatenate([scale, *map(np.ones_like, shares)]),
            np.array(commonest, np.int64),
            columns.sparse_width,
        )

    @property
    def width(self) -> int:
        return len(self.mean)

    @property
    def class_count(self) -> int:
        return 0 if self.classes is None else len(self.classes)

    @property
    def numeric_width(self) -> int:
        return self.width - self.sparse_width - sum(map(len, self.categories))

    def terms(self, columns: Columns) -> list[str]:
        """A name for each column of the matrix."""
        pairs = zip(columns.text, self.categories, strict=True)
        return [
            *(columns.names if self.sparse_width else columns.numeric),
            *(f"{name}={value}" for name, values in pairs for value in values.to_pylist()),
        ]

    def matrix(self, raw: RawBlock) -> Matrix:
        """Gaps are filled unless kept; where they are not to be imputed, the caller disregards those rows."""
        values = raw.values
        gappy = np.flatnonzero(raw.nulls[: len(values)])
        if len(gappy) and self.missing != "keep":
            values = values.astype(np.float64)
            for index in gappy:
                np.copyto(values[index], self.mean[index], where=np.isnan(values[index]))
        codes, first = np.empty((len(raw.texts), len(raw)), np.int32), len(values)
        for line, coded, known, commonest in zip(
            codes, raw.texts, self.categories, self.commonest, strict=True
        ):
            positions = coded.positions_in(known, NULL if self.missing == "keep" else commonest)
            look_up(np.where(positions < 0, positions, positions + first), coded.codes, line)
            first += len(known)
        return Matrix(values, codes, self.width, raw.sparse)

    def labels(self, raw: RawBlock) -> Integers | None:
        """Each row's position in `classes`, or `UNSEEN` or `NULL`."""
        return raw.labels and look_up(
            raw.labels.positions_in(self.classes, NULL), raw.labels.codes, np.empty(len(raw), np.int32)
        )


def tally_unseen(columns: Columns, unseen: Integers) -> None:
    for name, count in zip(columns.text, unseen, strict=True):
        tally(UnseenCategory(name), int(count))


def position_of_label(label: Any, classes: pa.Array, kind: str) -> int:
    """A label may also be given as it prints, since YAML cannot spell every type."""
    known = classes.to_pylist()
    printed = [str(each).lower() if isinstance(each, bool) else str(each) for each in known]
    for wanted, among in ((label, known), (str(label), printed), (str(label).lower(), printed)):
        if wanted in among:
            return among.index(wanted)
    raise unknown_name(kind, label, printed)


def _classes(levels: Levels, positive: Any, given: pa.Array | None) -> pa.Array:
    """In ascending order, but that the positive one of two comes last."""
    if given is not None:
        try:
            levels += Levels(
                levels.column, levels.limit, given.cast(levels.values.type), np.zeros(len(given))
            )
        except pa.ArrowException:
            raise DataError(
                f"expected `classes` like the labels in {levels.column!r}, found {listing(given)}"
            ) from None
    classes = levels.sorted().values
    if len(classes) < 2:
        raise DataError(
            f"expected at least two classes in {levels.column!r}, "
            f"but training has only {f'one class, {classes[0]}' if len(classes) else 'nulls'}"
        )
    if positive is None:
        return classes
    if len(classes) > 2:
        raise DataError(
            f"`positive` is for two classes, but {levels.column!r} has {listing(classes)}",
            about=("positive",),
        )
    return classes if position_of_label(positive, classes, "`positive` class") else classes[::-1]
