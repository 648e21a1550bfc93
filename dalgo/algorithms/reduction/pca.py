"""Principal component analysis: the few directions along which the rows vary most.

Method: each block gives its covariance about its own mean, these add exactly, and the driver finds the
eigenvectors. The randomised solver never forms the covariance. Each of its passes multiplies a block of
vectors by it, starting from random ones, and it takes the best axes in the span of all the blocks.

Guarantee: the `full` solver is exact to within rounding. The randomised one reports its `residual`: each
variance is within that share of a true eigenvalue.

Cost: `full` reads the data in 1 pass and caches nothing; text features or imputed gaps take one more, and
a holdout two. Each block's summary is features x features numbers. `randomized` takes 2 passes to read
and profile, then 1 and 1 more for each power; its summary is features x (components + oversamples).
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Annotated, Any, ClassVar, Literal

import numpy as np
import pyarrow as pa
from pydantic import Field

from dalgo.engine import sizing
from dalgo.errors import DataError, NotKnownYet, UsageError, counted
from dalgo.learning.columns import Columns, RawBlock
from dalgo.learning.dataset import Dataset, Rows, Survey
from dalgo.learning.estimator import Output, Traits
from dalgo.learning.geometric import Geometric, Transforming, effective_rows, numbered
from dalgo.learning.inputs import apply_model
from dalgo.learning.options import FitOptions
from dalgo.learning.preparation import Preparation
from dalgo.learning.report import Outcome, Quality
from dalgo.numerics.arrays import Floats
from dalgo.numerics.distances import squared_distances
from dalgo.numerics.matrix import Matrix
from dalgo.numerics.scatter import (
    Axes,
    Scatter,
    krylov_axes,
    leading_axes,
    projected,
    scatter_product,
    with_fixed_signs,
)
from dalgo.tables.blocks import Block
from dalgo.tables.steps.score import Method, Scorer

MOST_FULL_COLUMNS = 3_000
MOST_BASIS_VALUES = 20_000_000

_ALWAYS_FULL = 1_000  # columns
_POWERS = 7
_SMALLEST_SQUARED = 1e-120  # a spread below this must be scaled before it is squared


class PCA(Geometric, Transforming):
    """The rows' coordinates along their principal axes. With `scale: standard`, those of the correlations.

    Components are numbered from the greatest variance down, and each one's largest entry is positive.
    `transform` gives `component_0`, `component_1`... Fitted attributes: `components_` and
    `explained_variance_` (both after any scaling), `explained_variance_ratio_`, `singular_values_`,
    `noise_variance_`, `mean_`, `scale_`, `n_components_`, `n_samples_`.
    """

    n_components: Annotated[
        Annotated[int, Field(ge=1)] | Annotated[float, Field(gt=0, lt=1)] | None,
        Field(description="How many to keep; or the share of the variance to exceed; or by default all."),
    ] = None
    whiten: Annotated[bool, Field(description="Give each component of the output a variance of 1.")] = False
    svd_solver: Annotated[
        Literal["auto", "full", "covariance_eigh", "randomized"],
        Field(
            description="`full` and `covariance_eigh` are the same exact solver. `auto` is `randomized` for "
            f"a few components of more than {_ALWAYS_FULL:,} columns."
        ),
    ] = "auto"
    iterated_power: Annotated[
        Annotated[int, Field(ge=0)] | Literal["auto"],
        Field(description=f"The most passes of the randomised solver after its first. `auto` is {_POWERS}."),
    ] = "auto"
    n_oversamples: Annotated[
        int, Field(ge=0, description="Vectors that the randomised solver carries beyond `n_components`.")
    ] = 10
    tol: Annotated[
        float, Field(ge=0, description="The randomised solver stops early once its `residual` is this small.")
    ] = 1e-4

    metrics: ClassVar[Mapping[str, str]] = {
        "explained_variance": "The share of the squared distances from the training mean that is kept.",
        "reconstruction_error": "The mean squared distance from a row to its projection, after any scaling.",
        "components": "How many were kept.",
        "residual": "Of the randomised solver, as a share of the variance, for the worst axis; else 0.",
    }
    ranked_by: ClassVar[Mapping[str, int]] = {"explained_variance": 1, "reconstruction_error": -1}
    tables: ClassVar[Mapping[str, str]] = {
        "components": "Each `component`, with its entry for each term.",
        "variance": "Each `component`, its `variance`, its `ratio` of the total, and the `cumulative` ratio.",
    }

    # Results

    def inverse_transform(self, X: Any) -> Any:
        """From components back to `terms_`, in their own units. A dalgo table gains those columns."""
        components = Columns(tuple(self.get_feature_names_out()), ())
        return apply_model(self, "inverse_transform", components, X)

    @property
    def mean_(self) -> Floats:
        self._require_fitted()
        return self._encoding.mean

    @property
    def scale_(self) -> Floats:
        """What each column is divided by."""
        self._require_fitted()
        return 1 / self._encoding.scale

    @property
    def n_components_(self) -> int:
        return len(self.components_)

    @property
    def explained_variance_(self) -> Floats:
        return np.square(self.deviations_)

    @property
    def singular_values_(self) -> Floats:
        return self.deviations_ * np.sqrt(self.n_samples_ - 1)

    # Fitting

    @property
    def traits(self) -> Traits:
        return Traits(streams=True)

    def _is_randomised(self, width: int) -> bool:
        if self.svd_solver != "auto":
            return self.svd_solver == "randomized"
        if not isinstance(self.n_components, int) or width <= _ALWAYS_FULL:
            return False
        return width > MOST_FULL_COLUMNS or 40 * (self.n_components + self.n_oversamples) < width

    def _preparation(self, options: FitOptions) -> Preparation:
        preparation = super()._preparation(options)
        return (
            replace(preparation, may_stream=False)
            if self._is_randomised(len(self._columns.numeric))
            else preparation
        )

    def _plan(self, schema: pa.Schema, options: FitOptions) -> None:
        super()._plan(schema, options)
        if not self._columns.text:
            self._require_solvable(len(self._columns.numeric))

    def _require_solvable(self, width: int) -> None:
        count, about = self.n_components, ("n_components",)
        if isinstance(count, int) and count > width:
            raise UsageError(
                f"n_components is {count:,}, but there are only {counted(width, 'column')}", about=about
            )
        if not self._is_randomised(width):
            if width > MOST_FULL_COLUMNS:
                raise UsageError(
                    f"the exact solver takes at most {MOST_FULL_COLUMNS:,} columns, found {width:,}; give "
                    "`n_components` as a whole number, for the randomised solver",
                    about=about,
                )
        elif not isinstance(count, int):
            raise UsageError("the randomised solver needs `n_components` as a whole number", about=about)
        elif (values := min((count + self.n_oversamples) * self._rounds, width) * width) > MOST_BASIS_VALUES:
            raise UsageError(
                f"the randomised solver would keep {values:,} numbers, over its {MOST_BASIS_VALUES:,}; "
                "lower `n_components`, `n_oversamples` or `iterated_power`",
                about=about,
            )

    @property
    def _rounds(self) -> int:
        return 1 + (_POWERS if self.iterated_power == "auto" else self.iterated_power)

    def _survey(self) -> Survey | None:
        return None if self._columns.text or self._is_randomised(len(self._columns.numeric)) else _raw_scatter

    def _fit(self, data: Dataset) -> Outcome:
        width, asked = data.encoding.width, self.n_components
        self._require_solvable(width)
        self.n_samples_ = effective_rows(data.rows, data.weight)
        total = float(np.square(data.encoding.std * self._scale).sum())
        if not total:
            raise DataError(f"no feature varies over the {counted(data.rows, 'training row')}")
        if isinstance(asked, int) and asked > data.rows:
            raise DataError(f"n_components is {asked:,}, but training has only {counted(data.rows, 'row')}")
        count, is_randomised = (
            asked if isinstance(asked, int) else min(width, data.rows),
            self._is_randomised(width),
        )
        axes = self._sketch(data, count) if is_randomised else leading_axes(self._covariance(data), count)
        if isinstance(asked, float):
            count = min(int(np.searchsorted(np.cumsum(axes.variances), asked * total, "right")) + 1, count)
        variances, unbiased = axes.variances[:count], self.n_samples_ / (self.n_samples_ - 1)
        self.components_: Floats = with_fixed_signs(axes.directions[:count])
        self.deviations_: Floats = np.sqrt(variances * unbiased) / self._unit
        self.explained_variance_ratio_: Floats = variances / total
        left_out, rest = min(width, data.rows) - count, max(float(total - variances.sum()), 0.0)
        self.noise_variance_ = (
            float(rest * unbiased / left_out / self._unit / self._unit) if left_out else 0.0
        )
        return self._outcome(axes, is_randomised)

    def _outcome(self, axes: Axes, is_randomised: bool) -> Outcome:
        metrics, notes = {"components": self.n_components_, "residual": axes.residual}, []
        if flat := int(np.count_nonzero(self.deviations_ == 0)):
            notes.append(f"The rows do not vary along the last {counted(flat, 'component')}.")
        if not is_randomised:
            return Outcome(metrics, "certified", "No other axes keep more of the variance.", tuple(notes))
        notes.append(f"The randomised solver found the axes, with a residual of {axes.residual:.2g}.")
        statement = "The axes are near the leading ones, the more so as `residual` is small."
        return Outcome(metrics, "in expectation", statement, tuple(notes))

    def _covariance(self, data: Dataset) -> Floats:
        """In the space of `_scale`."""
        encoding, varies = data.encoding, data.encoding.std > 0
        has_filled_gaps = encoding.missing == "impute" and data.profile.nulls[:-1].any()
        if (
            _raw_scatter in data.surveys
            and not has_filled_gaps
            and encoding.std[varies].min() > _SMALLEST_SQUARED
        ):
            scatter = data.surveyed(_raw_scatter)
        else:
            scatter = data.reduce(_scatter, self._scale)
        factors = self._scale / scatter.scale * varies
        return scatter.products / scatter.weight * factors * factors[:, None]

    def _sketch(self, data: Dataset, count: int) -> Axes:
        mean, scale = data.encoding.mean, self._scale
        start = self._generator("sketch").normal(size=(count + self.n_oversamples, len(mean)))
        # Columns that are nearly centred lose no digits if they are centred afterwards, which saves a copy.
        origin = mean * (np.abs(mean) > 8 * data.encoding.std).any()
        shift = (mean - origin) * scale
        with data.cached() as cached:

            def times_covariance(block: Floats) -> Floats:
                product = cached.reduce(_multiply, origin, block * scale) * scale / data.weight
                return product - np.outer(np.einsum("ij,j->i", block, shift), shift)

            return krylov_axes(times_covariance, start, count, self._rounds, self.tol)

    # Measuring and applying

    def _evaluate(self, data: Dataset) -> Quality:
        if data.is_training:
            total = np.square(data.encoding.std * self._scale).sum()
            kept = total * self.explained_variance_ratio_.sum()
        else:
            total, kept = np.divide(data.reduce(self._squares), data.weight)
        error = float(max(total - kept, 0.0)) / self._unit / self._unit
        return Quality(
            {"explained_variance": min(kept / total, 1.0) if total else np.nan, "reconstruction_error": error}
        )

    def _squares(self, rows: Rows) -> tuple[float, float]:
        mean, scale = self._encoding.mean, self._scale
        scores = projected(rows.matrix, mean, self.components_ * scale)
        whole = squared_distances(rows.matrix, mean[None], scale)[0]
        return np.einsum("i,i", whole, rows.weights), np.einsum("ji,ji,i", scores, scores, rows.weights)

    def _output(self, method: Method) -> Output | None:
        if method != "transform":
            return None
        if self.is_fitted:
            return Output(numbered("component", self.n_components_), self._scores)
        if not isinstance(self.n_components, int):
            raise NotKnownYet("the number of components depends on the data")
        return Output(numbered("component", self.n_components), self._scores)

    def _scores(self, matrix: Matrix) -> Floats:
        axes = self.components_ * self._encoding.scale
        if self.whiten:  # a component with no variance stays 0
            axes = axes / np.where(self.deviations_ > 0, self.deviations_, np.inf)[:, None]
        return projected(matrix, self._encoding.mean, axes)

    def _scorer(self, method: Method, schema: pa.Schema) -> Scorer | None:
        if method != "inverse_transform":
            return super()._scorer(method, schema)
        components, terms = Columns(tuple(self.get_feature_names_out()), ()), self.terms_
        components.require_features(schema)
        outputs, most_rows = (
            pa.schema(dict.fromkeys(terms, pa.float64())),
            sizing.rows_for_outputs(len(terms)),
        )
        return Scorer(list(components.features), outputs, partial(self._reconstruct, components), most_rows)

    def _reconstruct(self, components: Columns, block: Block) -> list[pa.Array]:
        axes = self.components_ * (self.deviations_[:, None] if self.whiten else 1.0) / self._encoding.scale
        offsets = projected(Matrix.of(components.read(block).values), np.zeros(len(axes)), axes.T)
        return [pa.array(line, from_pandas=True) for line in offsets + self._encoding.mean[:, None]]

    def _table_schema(self, name: str) -> pa.Schema | None:
        if name == "components":
            return self._beside_terms({"component": pa.int32()})
        return pa.schema(
            {"component": pa.int32()} | dict.fromkeys(["variance", "ratio", "cumulative"], pa.float64())
        )

    def _table_columns(self, name: str) -> Sequence[Any]:
        ratios = self.explained_variance_ratio_
        values = (
            self.components_.T
            if name == "components"
            else [self.explained_variance_, ratios, np.cumsum(ratios)]
        )
        return [np.arange(self.n_components_, dtype=np.int32), *values]


def _raw_scatter(raw: RawBlock) -> Scatter:
    """Right unless gaps are to be filled: a row with any is otherwise dropped, or refused."""
    values = raw.values if raw.incomplete is None else np.nan_to_num(raw.values)
    return Scatter.of(Matrix.of(values), raw.weighed, np.ones(len(values)))


def _scatter(rows: Rows, scale: Floats) -> Scatter:
    return Scatter.of(rows.matrix, rows.weights, scale)


def _multiply(rows: Rows, mean: Floats, block: Floats) -> Floats:
    return scatter_product(rows.matrix, rows.weights, mean, block)
