"""Models that learn from a matrix of features: its preparation, their evaluation, and their outputs.

An algorithm supplies `_fit`, `_evaluate` and `_output`. Holdouts, folds and tuning are done here.
"""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar, Literal, NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dalgo.engine import sizing
from dalgo.errors import UsageError, counted
from dalgo.learning import saving, selection
from dalgo.learning.columns import Columns, RawBlock
from dalgo.learning.dataset import Dataset, Rows, Survey
from dalgo.learning.encoding import UNSEEN, Encoding, UnseenCategory, tally_unseen
from dalgo.learning.holdout import require_splittable
from dalgo.learning.inputs import Input, apply_model, as_input
from dalgo.learning.model import Model
from dalgo.learning.options import FitOptions
from dalgo.learning.preparation import Preparation, prepared, refuse_nulls
from dalgo.learning.report import Metrics, Outcome, Quality, Report
from dalgo.numerics.arrays import Integers
from dalgo.numerics.matrix import Matrix
from dalgo.tables.blocks import Block
from dalgo.tables.steps.score import Method, Scorer
from dalgo.tables.table import Table, table

_KEYS = {"features", "weight", "missing", "scale", "holdout", "refit", "cv", "tune"}


class Output(NamedTuple):
    """The columns that one method of a model gives, and how."""

    schema: pa.Schema
    compute: Callable[[Matrix], Iterable[Any]]


class Traits(NamedTuple):
    """What an algorithm needs of its input, and what it can take."""

    target: Literal["classes", "numbers"] | None = None
    #: Unless `missing` is given, gaps reach it as NaN, and in text as the code `NULL`.
    takes_nulls: bool = False
    takes_sparse: bool = False
    #: Rows with no target reach it, with the label `NULL`.
    takes_unlabelled: bool = False
    #: It makes so few passes that reading the table again costs less than a cache.
    streams: bool = False


class _Prepared:
    _columns: Columns
    _encoding: Encoding
    #: The tables that evaluation and selection gave.
    _measured: dict[str, pa.Table]
    #: Those that an outline will give.
    _expected: dict[str, pa.Schema]


class Estimator(Model, _Prepared):
    #: The metrics that `_evaluate` gives: 1 where higher is better, -1 where lower. `tune` uses the first.
    ranked_by: ClassVar[Mapping[str, int]]

    # What an algorithm supplies

    @property
    def traits(self) -> Traits:
        return Traits()

    def _fit(self, data: Dataset) -> Outcome:
        raise NotImplementedError

    def _evaluate(self, data: Dataset) -> Quality:
        """The metrics of quality on these rows."""
        raise NotImplementedError

    def _quality_schemas(self) -> dict[str, pa.Schema]:
        """Of the tables that `_evaluate` gives."""
        return {}

    def _output(self, method: Method) -> Output | None:
        """None if the model has no such method. A pipeline asks for the schema before fitting."""
        raise NotImplementedError

    def _survey(self) -> Survey | None:
        """A summary of raw blocks that the profiling pass is to gather too; see `Dataset.surveyed`."""
        return None

    def _after_fit(self, data: Dataset, rows: Input) -> None:
        """For results as long as the data, which are not saved."""

    # Fitting

    def keys_taken(self) -> set[str]:
        return (
            _KEYS
            | {None: set(), "numbers": {"target"}, "classes": {"target", "positive"}}[self.traits.target]
        )

    def directions(self) -> Mapping[str, int]:
        """Those of `ranked_by` that these parameters give."""
        return {name: sign for name, sign in self.ranked_by.items() if name in self.metric_names()}

    def fitted_on(self, data: Dataset, **params: Any) -> Self:
        """A copy, with any other `params`, fitted on prepared rows as a part of a larger fit.

        It is not evaluated, so its report has only the metrics of its own `Outcome`.
        """
        model, before = self.with_params(params), data.ledger.passes
        model._fitted_params, model._columns, model._measured = model.get_params(deep=False), data.columns, {}
        model._encoding = data.encoding
        outcome = model._fit(data)
        model._report = Report.of(self.algorithm(), outcome, data.rows, data.ledger.passes - before)
        return model

    def _plan(self, schema: pa.Schema, options: FitOptions) -> None:
        traits = self.traits
        if traits.target and options.target is None:
            raise UsageError(f"{self.algorithm()} needs a `target`")
        self._columns = Columns.choose(schema, options, traits.target == "numbers")
        if self._columns.sparse_width and not traits.takes_sparse:
            raise UsageError(f"{self.algorithm()} takes no sparse input; the linear models do")
        require_splittable(schema, self._columns, options)
        self._measured, self._expected = {}, self._quality_schemas() | self._selection_schemas(options)

    def _selection_schemas(self, options: FitOptions) -> dict[str, pa.Schema]:
        return selection.schemas(self, options)

    def _select(self, data: Dataset, options: FitOptions) -> selection.Selection | None:
        """Cross-validate, and take on the best parameters, if the options ask for that."""
        chosen = selection.tuned(self, data, options)
        if chosen and options.tune:
            self._fitted_params = chosen.winner.get_params(deep=False)
            vars(self).update(self._fitted_params)
            self.best_params_ = selection.settings_of(chosen.winner, options)
        return chosen

    def _preparation(self, options: FitOptions) -> Preparation:
        traits = self.traits
        missing = options.missing or ("keep" if traits.takes_nulls else "error")
        streams = traits.streams and not (options.cv or options.tune)
        return Preparation(options, self.random_state or 0, missing, traits.takes_unlabelled, streams)

    def _learn(self, rows: Input, options: FitOptions) -> Report:
        survey = None if options.tune else self._survey()
        with prepared(rows, self._columns, self._preparation(options), survey=survey) as sides:
            data, chosen = sides.training, self._select(sides.training, options)
            self._encoding = data.encoding
            outcome = self._fit(data)
            report = self._assess(outcome, data, sides.holdout, chosen)
            if options.refit:
                data = sides.all_rows()
                self._encoding = data.encoding
                outcome = self._fit(data)
                report = report.refitted(outcome, data.rows)
            self._after_fit(data, rows)
            return replace(report, passes=data.ledger.passes)

    def _assess(
        self, outcome: Outcome, data: Dataset, holdout: Dataset | None, chosen: selection.Selection | None
    ) -> Report:
        notes = [*outcome.notes, *(chosen.notes(holdout is not None) if chosen else ())]
        if holdout is None and chosen is not None:
            quality, measured_on = chosen.quality, chosen.description
        else:
            quality = self._evaluate(holdout or data)
            measured_on = "the holdout" if holdout else "the training rows"
        self._measured = {**quality.tables, **(chosen.tables if chosen else {})}
        unseen = self._unseen(holdout) if holdout else {}
        notes += (f"{UnseenCategory(name)} ({counted(n, 'held-out row')})" for name, n in unseen.items())
        measured = quality.metrics | outcome.metrics
        return replace(
            Report.of(self.algorithm(), outcome, data.rows, data.ledger.passes),
            holdout_rows=data.profile.holdout_rows,
            dropped_rows=data.profile.dropped_rows,
            metrics={name: float(measured[name]) for name in self.metric_names()},
            unseen=unseen,
            notes=notes,
            measured_on=measured_on,
        )

    def _unseen(self, data: Dataset) -> dict[str, int]:
        counts = data.reduce(_unseen_categories) if self._columns.text else ()
        return {name: int(count) for name, count in zip(self._columns.text, counts, strict=True) if count}

    # Results

    @property
    def feature_names_in_(self) -> Any:
        self._require_fitted()
        return np.array(self._columns.names, object)

    @property
    def n_features_in_(self) -> int:
        return len(self.feature_names_in_)

    @property
    def terms_(self) -> list[str]:
        """What the columns of `coef_` or of centres stand for: numeric features, then `feature=category`."""
        self._require_fitted()
        return self._encoding.terms(self._columns)

    def _beside_terms(self, keys: Mapping[str, pa.DataType]) -> pa.Schema | None:
        """These columns and then one for each term; None while the categories are unknown."""
        if not self.is_fitted and (self._columns.text or self._columns.sparse_width):
            return None
        terms = self.terms_ if self.is_fitted else self._columns.numeric
        named = [(key + "_" * (key in terms), arrow) for key, arrow in keys.items()]
        return pa.schema([*named, *((term, pa.float64()) for term in terms)])

    def table_names(self) -> list[str]:
        measured = self._measured if self.is_fitted else self._expected
        own = [name for name in self.tables if name not in self._quality_schemas()]
        return list(dict.fromkeys([*own, *measured, "metrics"]))

    def table_schema(self, name: str) -> pa.Schema | None:
        if name in vars(self).get("_measured", ()):
            return self._measured[name].schema
        return vars(self).get("_expected", {}).get(name) or super().table_schema(name)

    def _table(self, name: str) -> Table:
        return table(self._measured[name]) if name in self._measured else super()._table(name)

    def _scorer(self, method: Method, schema: pa.Schema) -> Scorer | None:
        self._columns.require_features(schema)
        output = self._output(method)
        if output is None:
            return None
        columns = replace(self._columns, target=None, weight=None)
        compute = (
            partial(self._score_block, columns, output) if self.is_fitted else partial(nulls, output.schema)
        )
        classes = self._encoding.class_count if self.is_fitted else 0
        most_rows = sizing.rows_for_outputs(max(len(output.schema), classes))
        return Scorer(list(columns.features), output.schema, compute, most_rows, takes_nan=True)

    def _apply(self, method: Method, X: Any) -> Any:
        self._require_fitted()
        return apply_model(self, method, self._columns, X)

    def _measure(self, X: Any, y: Any, weight: Any) -> Metrics:
        """The metrics of quality on other rows."""
        self._require_fitted()
        model, rows = self._as_fitted(), as_input(X, y, weight, self._columns)
        options = FitOptions(target=rows.target, weight=rows.weight)
        with model._prepared_as_before(rows, options) as sides:
            return model._evaluate(replace(sides.training, is_training=False)).metrics

    def measured_on_holdout(self, rows: Input, options: FitOptions, seed: int) -> Metrics:
        """The metrics of quality on the rows that a fit with these options and this seed holds out."""
        model = self._as_fitted()
        with model._prepared_as_before(rows, options, seed=seed) as sides:
            return model._evaluate(sides.holdout).metrics

    def features_required(self) -> list[str]:
        """It drops a row that lacks one of these."""
        return list(self._columns.features) if self._encoding.missing == "drop" else []

    def _prepared_as_before(self, rows: Input, options: FitOptions, **changes: Any) -> Any:
        if self.traits.target and options.target is None:
            raise UsageError(f"{self.algorithm()} needs a `target`")
        columns = self._columns.again(rows.table.schema, options)
        preparation = replace(self._preparation(options), missing=self._encoding.missing, **changes)
        return prepared(rows, columns, preparation, encoding=self._encoding)

    def _score_block(self, columns: Columns, output: Output, block: Block) -> list[pa.Array]:
        raw = columns.read(block)
        if self._encoding.missing == "error":
            refuse_nulls(columns, raw.nulls, at_least=True)
        matrix = self._encoding.matrix(raw)
        tally_unseen(columns, (matrix.codes == UNSEEN).sum(axis=1))
        return self._results(raw, matrix, output)

    def _results(self, raw: RawBlock, matrix: Matrix, output: Output) -> list[pa.Array]:
        results = [each if isinstance(each, pa.Array) else pa.array(each) for each in output.compute(matrix)]
        if self._encoding.missing == "drop" and raw.incomplete is not None:
            return [pc.if_else(pa.array(raw.incomplete), None, each) for each in results]
        return results

    # Saving

    def saved(self) -> saving.Saved:
        return super().saved()._replace(columns=self._columns, encoding=self._encoding, tables=self._measured)

    @classmethod
    def restored(cls, saved: saving.Saved) -> Self:
        model = super().restored(saved)
        assert saved.columns is not None and saved.encoding is not None
        model._columns, model._encoding, model._measured = saved.columns, saved.encoding, saved.tables
        return model

    def __sklearn_tags__(self) -> Any:
        tags, traits = super().__sklearn_tags__(), self.with_params({}).traits
        tags.target_tags.required = traits.target is not None
        tags.input_tags.sparse, tags.input_tags.allow_nan = traits.takes_sparse, traits.takes_nulls
        tags.input_tags.string = True
        return tags


def nulls(schema: pa.Schema, block: Block) -> list[pa.Array]:
    """What an outline's scorer computes."""
    return [pa.nulls(len(block), arrow) for arrow in schema.types]


def _unseen_categories(rows: Rows) -> Integers:
    return ((rows.matrix.codes == UNSEEN) & (rows.weights > 0)).sum(axis=1)
