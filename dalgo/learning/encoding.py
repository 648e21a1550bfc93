"""The preparation that a model learns from its training rows, and applies to every row after."""

from dataclasses import dataclass
from typing import Any, NamedTuple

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


class UnseenCategory(NamedTuple):
    feature: str

    def __str__(self) -> str:
        return f"{self.feature!r} has values that training did not see, which count as none of its categories"


@dataclass(frozen=True)
class Encoding:
    """The matrix has the numeric features in their order, then a 0/1 column for each category."""

    missing: Missing
    categories: tuple[pa.Array, ...]
    classes: pa.Array | None
    #: For each column of the matrix, over the training rows once their gaps are filled.
    mean: Floats
    std: Floats
    #: What the algorithm is to multiply each column by; ones, unless `scale` was asked for.
    scale: Floats
    #: For each text feature, the position of the category that fills its gaps.
    commonest: Integers

    @staticmethod
    def learn(profile: Profile, columns: Columns, options: FitOptions) -> "Encoding":
        moments, levels = profile.moments, [each.sorted() for each in profile.categories]
        observed = [*moments.weight, *(len(each.values) for each in levels)]
        for name, amount in zip([*columns.numeric, *columns.text], observed, strict=True):
            if not amount:
                raise DataError(f"the feature {name!r} has no value in any training row")
        # Rounded, so that a tie is broken the same way however the weights were summed.
        commonest = [int(np.argmax(np.round(each.weights / profile.weight, 12))) for each in levels]
        shares = [each.weights / profile.weight for each in levels]
        for share, position in zip(shares, commonest, strict=True):
            share[position] = 1 - np.delete(share, position).sum()
        std = moments.std * np.sqrt(moments.weight / profile.weight)
        scale = 1 / np.where(std > 0, std, 1.0) if options.scale else np.ones(len(std))
        return Encoding(
            options.missing,
            tuple(each.values for each in levels),
            profile.classes and _classes(profile.classes, options.positive),
            np.concatenate([moments.mean, *shares]),
            np.concatenate([std, *(np.sqrt(share * (1 - share)) for share in shares)]),
            np.concatenate([scale, *map(np.ones_like, shares)]),
            np.array(commonest, np.int64),
        )

    @property
    def width(self) -> int:
        return len(self.mean)

    @property
    def class_count(self) -> int:
        return 0 if self.classes is None else len(self.classes)

    @property
    def numeric_width(self) -> int:
        return self.width - sum(map(len, self.categories))

    def terms(self, columns: Columns) -> list[str]:
        """A name for each column of the matrix."""
        pairs = zip(columns.text, self.categories, strict=True)
        return [
            *columns.numeric,
            *(f"{name}={value}" for name, values in pairs for value in values.to_pylist()),
        ]

    def matrix(self, raw: RawBlock) -> Matrix:
        """Gaps are always filled; where they are not to be imputed, the caller disregards those rows."""
        values = raw.values
        gappy = np.flatnonzero(raw.nulls[: len(values)])
        if len(gappy):
            values = values.astype(np.float64)
            for index in gappy:
                np.copyto(values[index], self.mean[index], where=np.isnan(values[index]))
        codes, first = np.empty((len(raw.texts), len(raw)), np.int32), len(values)
        for line, coded, known, commonest in zip(
            codes, raw.texts, self.categories, self.commonest, strict=True
        ):
            positions = coded.positions_in(known, commonest)
            look_up(np.where(positions < 0, np.int32(-1), positions + first), coded.codes, line)
            first += len(known)
        return Matrix(values, codes, self.width)

    def labels(self, raw: RawBlock) -> Integers | None:
        """Each row's position in `classes`, or -1."""
        return raw.labels and look_up(
            raw.labels.positions_in(self.classes), raw.labels.codes, np.empty(len(raw), np.int32)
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


def _classes(levels: Levels, positive: Any) -> pa.Array:
    """In ascending order, but that the positive one of two comes last."""
    classes = levels.sorted().values
    if len(classes) < 2:
        raise DataError(
            f"expected at least two classes in {levels.column!r}, but training has only {listing(classes)}"
        )
    if positive is None:
        return classes
    if len(classes) > 2:
        raise DataError(
            f"`positive` is for two classes, but {levels.column!r} has {listing(classes)}",
            about=("positive",),
        )
    return classes if position_of_label(positive, classes, "`positive` class") else classes[::-1]
