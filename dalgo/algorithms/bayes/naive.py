"""Naive Bayes: features are taken to be independent within each class.

Method: counts, means and variances for each class, gathered as the rows are first read. Gaps that are
imputed are counted afterwards, as the value that fills them.

Guarantee: the estimates are exact. Features that are related make the probabilities too sure, though
the likeliest class often stays right.

Cost: 1 pass to fit, with no cache, and 1 to measure. A holdout adds 1. Each block's summary is a few
numbers for each class and column, at most 10 million.
"""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any, ClassVar

import numpy as np
import pyarrow as pa
from pydantic import Field

from dalgo.algorithms.bayes.statistics import ByClass, Wanted
from dalgo.engine.task import tally
from dalgo.errors import DataError, UsageError, listing
from dalgo.learning.class_metrics import CLASSIFICATION_METRICS, CLASSIFICATION_TABLES
from dalgo.learning.classifier import Classifier
from dalgo.learning.dataset import Dataset
from dalgo.learning.encoding import UnseenCategory
from dalgo.learning.estimator import Traits
from dalgo.learning.report import Outcome
from dalgo.numerics import products
from dalgo.numerics.arrays import Array, Floats
from dalgo.numerics.counting import find_among
from dalgo.numerics.matrix import Matrix
from dalgo.numerics.moments import Moments, standardised_squares
from dalgo.numerics.products import Frame

_Alpha = Annotated[float, Field(gt=0, description="Added to every count.")]
_VarSmoothing = Annotated[
    float, Field(gt=0, description="The share of a feature's whole variance that is added to each class's.")
]
_PRIORS = "Each `class`, its total `weight`, and its `prior`."


class _Naive(Classifier):
    metrics: ClassVar[Mapping[str, str]] = CLASSIFICATION_METRICS
    tables: ClassVar[Mapping[str, str]] = {
        "likelihoods": "For each `class` and `term`, its `probability`, or its `mean` and `std`.",
        "priors": _PRIORS,
        **CLASSIFICATION_TABLES,
    }

    def _survey(self) -> Wanted:
        raise NotImplementedError

    def _estimate(self, found: ByClass, counts: list[Floats]) -> None:
        """`counts` has, for each text feature, (classes, its categories)."""
        raise NotImplementedError

    def _log_likelihoods(self, matrix: Matrix) -> Floats:
        """(classes, rows), but for any term that the classes share."""
        raise NotImplementedError

    def _likelihoods(self) -> tuple[Sequence[str], Any, Any, Any]:
        """The terms, and (classes, terms) probabilities, means and deviations; NaN where there is none."""
        raise NotImplementedError

    def _given_priors(self) -> Sequence[float] | None:
        raise NotImplementedError

    @property
    def traits(self) -> Traits:
        return Traits("classes", streams=True)

    def _fit(self, data: Dataset) -> Outcome:
        found: ByClass = data.surveyed(self._survey()).among(self._classes)
        self.class_count_: Floats = found.totals
        given = self._given_priors()
        priors = found.totals / found.totals.sum() if given is None else np.array(given)
        if len(priors) != len(found.totals) or abs(priors.sum() - 1) > 1e-6:
            raise UsageError(
                f"expected a prior for each of {listing(self._classes)}, with a total of 1, found {given}"
            )
        self.class_prior_: Floats = priors
        counts = [
            each.among(known) for each, known in zip(found.counts, data.encoding.categories, strict=False)
        ]
        for each, commonest in zip(counts, data.encoding.commonest, strict=True):
            each[:, commonest] += _unseen_weight(found.totals, each.sum(axis=1))
        self._estimate(found, counts)
        return Outcome(
            {},
            "none",
            "The estimates are exact, but they take the features to be independent within a class.",
        )

    def _filled(self, found: ByClass) -> Moments:
        """Of the numeric columns once their gaps hold the mean."""
        gaps = _unseen_weight(found.totals[:, None], found.moments.weight)
        return found.moments + Moments(gaps, self._encoding.mean[: gaps.shape[1]] + 0 * gaps, 0 * gaps)

    def _margins(self, matrix: Matrix) -> Floats:
        logs = self._log_likelihoods(matrix)
        logs += np.where(self.class_prior_ > 0, np.log(np.maximum(self.class_prior_, 1e-300)), -1e305)[
            :, None
        ]
        return logs[1:] - logs[:1] if len(logs) == 2 else logs

    def _table_schema(self, name: str) -> pa.Schema:
        label = {"class": self._columns.target_type}
        if name == "priors":
            return pa.schema(label | {"weight": pa.float64(), "prior": pa.float64()})
        return pa.schema(
            label | {"term": pa.string()} | dict.fromkeys(["probability", "mean", "std"], pa.float64())
        )

    def _table_columns(self, name: str) -> Sequence[Any]:
        if name == "priors":
            return [self._classes, self.class_count_, self.class_prior_]
        terms, *figures = self._likelihoods()
        shape = (len(self._classes), len(terms))
        columns = (pa.array(np.broadcast_to(each, shape).ravel(), from_pandas=True) for each in figures)
        return [
            self._classes.take(np.repeat(np.arange(shape[0]), shape[1])),
            list(terms) * shape[0],
            *columns,
        ]


class _Normal(_Naive):
    priors: Annotated[
        list[Annotated[float, Field(ge=0)]] | None,
        Field(description="For each class in order; by default its share."),
    ] = None
    var_smoothing: _VarSmoothing = 1e-9

    def _given_priors(self) -> Sequence[float] | None:
        return self.priors

    def _estimate_normals(self, means: Floats, stds: Floats) -> None:
        self.theta_: Floats = means
        self.std_: Floats = np.hypot(stds, np.sqrt(self.var_smoothing) * self._encoding.std[: means.shape[1]])

    @property
    def var_(self) -> Floats:
        self._require_fitted()
        return np.square(self.std_)

    def _normal_logs(self, matrix: Matrix, is_normal: Array) -> Floats:
        """Over those of the first columns. A constant one tells nothing."""
        used, numeric = is_normal & self.std_.all(axis=0), len(matrix.values)
        inverse = used / np.where(used, self.std_, 1.0)
        logs = standardised_squares(matrix.values, self.theta_[:, :numeric], inverse[:, :numeric])
        np.minimum(logs, 1e300, out=logs)
        logs *= -0.5
        logs += np.log(np.where(used, inverse * self._encoding.std[: len(used)], 1.0)).sum(axis=1)[:, None]
        if len(used) > numeric:  # indicators, for which each value's square is a constant
            at_0, at_1 = (
                -np.square((value - self.theta_[:, numeric:]) * inverse[:, numeric:]) / 2 for value in (0, 1)
            )
            logs += _linear(matrix, np.pad(at_1 - at_0, ((0, 0), (numeric, 0))), at_0.sum(axis=1))
        return logs


class GaussianNB(_Normal):
    """Each feature is normal within each class. For text, `naive_bayes` is better.

    Fitted attributes: `theta_` and `var_` (in the features' own units), `class_prior_`, `classes_`.
    """

    def _survey(self) -> Wanted:
        return Wanted(moments=True)

    def _estimate(self, found: ByClass, counts: list[Floats]) -> None:
        moments, shares = (
            self._filled(found),
            [each / np.maximum(found.totals[:, None], 1e-300) for each in counts],
        )
        deviations = [np.sqrt(np.maximum(share * (1 - share), 0)) for share in shares]
        self._estimate_normals(np.hstack([moments.mean, *shares]), np.hstack([moments.std, *deviations]))

    def _log_likelihoods(self, matrix: Matrix) -> Floats:
        return self._normal_logs(matrix, np.ones(matrix.width, bool))

    def _likelihoods(self) -> tuple[Sequence[str], Any, Any, Any]:
        return self.terms_, np.nan, self.theta_, self.std_


class NaiveBayes(_Normal):
    """For mixed columns: text is categorical, a column of only 0 and 1 is Bernoulli, and any other is normal.

    Fitted attributes: `theta_`, `var_`, `class_prior_`, `classes_`.
    """

    alpha: _Alpha = 1.0

    def _survey(self) -> Wanted:
        return Wanted(moments=True, above=0.5)

    def _estimate(self, found: ByClass, counts: list[Floats]) -> None:
        moments, totals = self._filled(found), found.totals[:, None]
        self._estimate_normals(moments.mean, moments.std)
        self.is_binary_: Array = found.has_non_binary == 0
        ones = (np.clip(moments.mean, 0, 1) * totals + self.alpha) / (totals + 2 * self.alpha)
        self.probabilities_: Floats = np.hstack(
            [np.where(self.is_binary_, ones, np.nan), *(_smoothed(each, self.alpha) for each in counts)]
        )

    def _log_likelihoods(self, matrix: Matrix) -> Floats:
        numeric, logs = len(self.is_binary_), np.nan_to_num(np.log(self.probabilities_))
        absent = np.nan_to_num(np.log1p(-self.probabilities_[:, :numeric]))
        logs[:, :numeric] -= absent
        normal = self._normal_logs(matrix, ~self.is_binary_)
        return normal + _linear(matrix, logs, absent.sum(axis=1)) if logs.any() or absent.any() else normal

    def _likelihoods(self) -> tuple[Sequence[str], Any, Any, Any]:
        beside = ((0, 0), (0, self._encoding.width - len(self.is_binary_)))
        normals = (
            np.pad(np.where(self.is_binary_, np.nan, each), beside, constant_values=np.nan)
            for each in (self.theta_, self.std_)
        )
        return self.terms_, self.probabilities_, next(normals), next(normals)


class _Logs:
    feature_log_prob_: Any


class _Counting(_Naive, _Logs):
    alpha: _Alpha = 1.0
    fit_prior: Annotated[
        bool, Field(description="Whether the priors are the classes' shares, or else equal.")
    ] = True
    class_prior: Annotated[
        list[Annotated[float, Field(ge=0)]] | None, Field(description="A prior for each class, in order.")
    ] = None

    @property
    def traits(self) -> Traits:
        return super().traits._replace(takes_sparse=True)

    def _given_priors(self) -> Sequence[float] | None:
        return self.class_prior or (None if self.fit_prior else [1 / len(self._classes)] * len(self._classes))

    def _likelihoods(self) -> tuple[Sequence[str], Any, Any, Any]:
        return self.terms_, np.exp(self.feature_log_prob_), np.nan, np.nan


class MultinomialNB(_Counting):
    """Features are counts, as of words, and each class has its own shares of them.

    Fitted attributes: `feature_log_prob_`, `class_prior_`, `classes_`.
    """

    def _survey(self) -> Wanted:
        return Wanted()

    def _estimate(self, found: ByClass, counts: list[Floats]) -> None:
        if found.has_negative.any():
            terms = np.array(self._encoding.terms(self._columns), object)[np.flatnonzero(found.has_negative)]
            raise DataError(f"Negative values in data: expected counts of 0 or more in {listing(terms)}")
        sums = np.hstack([self._filled(found).mean * found.totals[:, None], *counts])
        self.feature_log_prob_ = np.log(_smoothed(sums * self._encoding.scale, self.alpha))

    def _log_likelihoods(self, matrix: Matrix) -> Floats:
        return _linear(matrix, self.feature_log_prob_ * self._encoding.scale, np.zeros(len(self._classes)))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.positive_only = tags.classifier_tags.poor_score = True
        return tags


class BernoulliNB(_Counting):
    """Each feature is present or absent, and its absence counts too.

    Fitted attributes: `feature_log_prob_`, `class_prior_`, `classes_`.
    """

    binarize: Annotated[
        float, Field(description="A number above this is present. It is in the feature's own units.")
    ] = 0.0

    def _survey(self) -> Wanted:
        if self.binarize < 0 and self._columns.sparse_width:
            raise UsageError("expected `binarize` to be 0 or more, for a sparse matrix", about=("binarize",))
        return Wanted(moments=True, above=self.binarize)

    def _estimate(self, found: ByClass, counts: list[Floats]) -> None:
        totals = found.totals[:, None]
        filled = _unseen_weight(totals, found.moments.weight) * (
            self._encoding.mean[: found.above.shape[1]] > self.binarize
        )
        self.feature_log_prob_ = np.log(
            (np.hstack([found.above + filled, *counts]) + self.alpha) / (totals + 2 * self.alpha)
        )

    def _log_likelihoods(self, matrix: Matrix) -> Floats:
        sparse = None if matrix.sparse is None else (matrix.sparse > self.binarize).astype(float)
        present = Matrix(
            (matrix.values > self.binarize).astype(np.float32), matrix.codes, matrix.width, sparse
        )
        absent = np.log(-np.expm1(np.minimum(self.feature_log_prob_, -1e-300)))
        return _linear(present, self.feature_log_prob_ - absent, absent.sum(axis=1))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.poor_score = True
        return tags


class CategoricalNB(_Counting):
    """Each distinct value, of text or of a number, is a category. One that is new tells nothing.

    Fitted attributes: `feature_log_prob_` (for each feature, the numeric ones first), `class_prior_`,
    `classes_`.
    """

    @property
    def traits(self) -> Traits:
        return super().traits._replace(takes_sparse=False)

    def _survey(self) -> Wanted:
        return Wanted(values=True)

    def _estimate(self, found: ByClass, counts: list[Floats]) -> None:
        self.values_: list[Floats] = []
        by_number = []
        for name, each in zip(self._columns.numeric, found.counts[len(counts) :], strict=True):
            if _unseen_weight(found.totals, each.weights.sum(axis=1)).any():
                raise DataError(
                    f"{name!r} has gaps, and its mean is none of its categories; cast it to text, "
                    "or drop them"
                )
            self.values_.append(np.sort(np.asarray(each.values)))
            by_number.append(each.among(pa.array(self.values_[-1])))
        self.feature_log_prob_ = [np.log(_smoothed(each, self.alpha)) for each in (*by_number, *counts)]

    def _log_likelihoods(self, matrix: Matrix) -> Floats:
        numeric, first = len(self.values_), 0
        codes = np.empty((numeric + len(matrix.codes), len(matrix)), np.int32)
        for index, (name, known) in enumerate(zip(self._columns.numeric, self.values_, strict=True)):
            unseen = find_among(known, matrix.values[index], first, codes[index])
            tally(UnseenCategory(name), unseen * self.is_fitted)
            first += len(known)
        codes[numeric:] = np.where(matrix.codes < 0, -1, matrix.codes + (first - numeric))
        logs = np.hstack(self.feature_log_prob_)
        coded = Matrix(np.empty((0, len(matrix))), codes, logs.shape[1])
        return _linear(coded, logs, np.zeros(len(logs)))

    def _likelihoods(self) -> tuple[Sequence[str], Any, Any, Any]:
        pairs = zip(self._columns.numeric, self.values_, strict=True)
        terms = [f"{name}={value:.15g}" for name, values in pairs for value in values]
        return (
            [*terms, *self.terms_[len(self.values_) :]],
            np.exp(np.hstack(self.feature_log_prob_)),
            np.nan,
            np.nan,
        )


def _unseen_weight(totals: Floats, observed: Floats) -> Floats:
    """That of the gaps; 0 where the two differ by rounding only."""
    return np.where(totals - observed > 1e-11 * totals, totals - observed, 0.0)


def _smoothed(counts: Floats, alpha: float) -> Floats:
    return (counts + alpha) / (counts + alpha).sum(axis=1, keepdims=True)


def _linear(matrix: Matrix, slopes: Floats, constants: Floats) -> Floats:
    frame = Frame(np.zeros(len(matrix.values)), np.ones(matrix.width))
    return products.margins(matrix, frame, np.column_stack([slopes, constants]))
