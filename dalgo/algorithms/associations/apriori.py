"""Apriori: the sets of items that many baskets share, and the rules between them.

Method: level by level, an itemset is a candidate only if all its subsets are frequent, and
candidates are counted in parallel over the partitions. Pairs are counted in a triangle, from
baskets trimmed to their frequent items. Longer sets are counted on bitsets: over all the baskets
for dense items, and otherwise over just those that hold the set's rarest item.

Guarantee: exact. Every frequent itemset up to `max_length` is found, with its true count. A search
that would pass `max_candidates` is an error, never a shorter answer.

Cost: 4 passes for items and pairs, 1 to make the bitsets and 1 for each longer level; 1 more for
order lines. A pass has about 4 million counters, so a larger level takes several. Only the first
reads the table; its blocks take about 8 bytes an item, on disk where memory runs short. The
itemsets are held in memory, at 8 bytes for each of their items. Rules are streamed when read.
"""

import math
from collections.abc import Mapping
from functools import cached_property, partial
from typing import Annotated, Any, ClassVar

import numpy as np
import pyarrow as pa
from pydantic import Field

from dalgo.algorithms.associations import results
from dalgo.algorithms.associations.forms import Form
from dalgo.algorithms.associations.mining import Search, least_count
from dalgo.engine import sizing
from dalgo.engine.partitions import logged_passes
from dalgo.errors import DataError, UsageError, counted
from dalgo.learning.estimator import nulls
from dalgo.learning.inputs import Input, apply_model, as_input
from dalgo.learning.model import Model
from dalgo.learning.options import FitOptions
from dalgo.learning.parameters import plain
from dalgo.learning.report import Outcome, Report
from dalgo.numerics.arrays import Integers
from dalgo.numerics.lattice import Level
from dalgo.tables.sources.baskets import COLUMN
from dalgo.tables.sources.computed import computed_table
from dalgo.tables.steps.score import Method, Scorer
from dalgo.tables.table import Table
from dalgo.tables.types import type_name

_DEFAULT_SUPPORT = 0.01
_Count = Annotated[int, Field(ge=1)]


class Apriori(Model):
    """Frequent itemsets, association rules, and recommendations from them.

    Baskets are a list column (`items`), order lines (`transaction` and `item`) or boolean columns
    (`features`). `predict` gives the items that a basket lacks, from the most confident rule.
    """

    min_support: Annotated[
        Annotated[float, Field(gt=0, le=1)] | None,
        Field(description="The least share of the baskets that holds a frequent itemset; null is 0.01."),
    ] = None
    min_count: Annotated[
        _Count | None, Field(description="In place of `min_support`, the least number of baskets.")
    ] = None
    max_length: Annotated[_Count | None, Field(description="The most items in an itemset.")] = None
    min_confidence: Annotated[float, Field(ge=0, le=1, description="The least confidence of a rule.")] = 0.5
    min_lift: Annotated[float, Field(ge=0, description="The least lift of a rule.")] = 0.0
    max_consequent: Annotated[_Count | None, Field(description="The most items that a rule concludes.")] = (
        None
    )
    max_candidates: Annotated[
        int,
        Field(
            ge=1,
            le=100_000_000,
            description="The most candidates over all the levels; passing it is an error. "
            "Single items and pairs count only if they are frequent.",
        ),
    ] = 20_000_000
    n_recommendations: Annotated[
        int, Field(ge=1, le=1000, description="The most items that `predict` gives for a basket.")
    ] = 5

    metrics: ClassVar[Mapping[str, str]] = {
        "baskets": "Their number, empty ones included.",
        "distinct_items": "In all the baskets, frequent or not.",
        "min_count": "The least number of baskets that hold a frequent itemset.",
        "itemsets": "The number that are frequent.",
        "longest": "The most items in one of them.",
        "candidates": "As `max_candidates` counts them.",
    }
    tables: ClassVar[Mapping[str, str]] = {
        "itemsets": "Each set of `items`, its `count` and `support`, and whether it is `closed` (no longer "
        "set here has its count) and `maximal` (no longer set here holds it).",
        "rules": "Each `antecedent` and `consequent`, with the `count` and `support` of both, and the "
        "`confidence`, `lift`, `leverage` and `conviction`. It is computed when read.",
    }

    def predict(self, X: Any) -> Any:
        """For each basket, a list of recommended items. A dalgo table gains it as a column."""
        self._require_fitted()
        found = apply_model(self, "predict", None, X if isinstance(X, Table) else _as_table(X))
        return [plain(each) for each in found] if isinstance(found, np.ndarray) else found

    def keys_taken(self) -> set[str]:
        return {"items", "transaction", "item", "features"}

    def _as_input(self, X: Any, y: Any, weight: Any) -> Input:
        return as_input(_as_table(X), y, weight)

    def _plan(self, schema: pa.Schema, options: FitOptions) -> None:
        if self.min_support is not None and self.min_count is not None:
            raise UsageError("give `min_support` or `min_count`, not both", about=("params", "min_count"))
        form = Form.choose(schema, options)
        self.form_: tuple[Any, ...] = tuple(form)
        #: The frequent items, from the rarest.
        self.items_ = pa.array([], form.item_type(schema))

    def _learn(self, rows: Input, options: FitOptions) -> Report:
        form, search = (
            Form(*self.form_),
            Search(self._threshold, self.max_length or math.inf, self.max_candidates),
        )
        with logged_passes() as passes:
            search.run(form.read(rows.table.node), form.column or "")
        levels = [level for level in search.levels if len(level.counts)]
        self.items_, self.n_baskets_ = search.items, search.baskets
        #: For each length: the positions of the itemsets' prefixes, their last items and their counts.
        self.tree_: list[tuple[Integers, Integers, Integers]] = [
            (level.subsets[:, -1].copy(), level.children.values, level.counts) for level in levels[1:]
        ]
        self._per_row = levels  # they follow from the tree, so they are neither saved nor sent to tasks
        metrics = {
            "baskets": search.baskets,
            "distinct_items": search.distinct_items,
            "min_count": search.min_count,
            "itemsets": sum(len(level.counts) for level in levels[1:]),
            "longest": len(self.tree_),
            "candidates": search.candidates,
        }
        limit = f" of at most {counted(self.max_length, 'item')}" if self.max_length else ""
        least = counted(search.min_count, "basket")
        statement = f"Every itemset{limit} in at least {least} is listed, with its exact count."
        notes = () if self.tree_ else ("No item is frequent; lower `min_support` or `min_count`.",)
        outcome = Outcome(dict(metrics), "certified", statement, notes)
        return Report.of(self.algorithm(), outcome, search.baskets, len(passes), search.null_rows)

    def _threshold(self, baskets: int) -> int:
        return self.min_count or least_count(self.min_support or _DEFAULT_SUPPORT, baskets)

    @cached_property
    def _per_row(self) -> list[Level]:
        levels = [Level.of_empty_set(self.n_baskets_)]
        for level in self.tree_:
            levels.append(levels[-1].extended(*level))
        return levels

    @property
    def _thresholds(self) -> results.Thresholds:
        return results.Thresholds(self.min_confidence, self.min_lift, self.max_consequent)

    def _table_schema(self, name: str) -> pa.Schema:
        items, counts = pa.list_(self.items_.type), {"count": pa.int64(), "support": pa.float64()}
        if name == "itemsets":
            return pa.schema({"items": items, **counts, "closed": pa.bool_(), "maximal": pa.bool_()})
        measures = dict.fromkeys(["confidence", "lift", "leverage", "conviction"], pa.float64())
        return pa.schema({"antecedent": items, "consequent": items, **counts, **measures})

    def _table(self, name: str) -> Table:
        schema = self._table_schema(name)
        blocks = (
            results.itemset_blocks if name == "itemsets" else partial(results.rule_blocks, self._thresholds)
        )
        return computed_table(schema, partial(blocks, self._per_row, self.items_, schema))

    def _scorer(self, method: Method, schema: pa.Schema) -> Scorer | None:
        fields = [("prediction", pa.list_(self.items_.type)), ("probability", pa.list_(pa.float64()))]
        if not (count := {"predict": 1, "predict_with_probability": 2}.get(method)):
            return None
        form, outputs = Form(*self.form_).for_prediction(schema), pa.schema(fields[:count])
        found, fitted = form.item_type(schema), self.items_.type
        is_empty = form.column and schema.field(form.column).type.value_type == pa.null()
        if (
            found != fitted
            and not is_empty
            and not (pa.types.is_integer(found) and pa.types.is_integer(fitted))
        ):
            raise UsageError(
                f"the model's items are {type_name(fitted)}, but these are {type_name(found)}; cast them"
            )
        compute = partial(nulls, outputs)
        if self.is_fitted:
            rules = results.recommender(self._per_row, self._thresholds)
            compute = partial(
                results.recommendations, rules, self.items_, form, self.n_recommendations, count
            )
        return Scorer(form.columns, outputs, compute, sizing.rows_for_outputs(2 * self.n_recommendations))


def _as_table(X: Any) -> Any:
    """Baskets that are given as Python lists or sets become a list column."""
    if not isinstance(X, list | tuple) and getattr(X, "ndim", None) != 1:
        return X
    if any(
        isinstance(basket, str | bytes) or not (basket is None or hasattr(basket, "__iter__")) for basket in X
    ):
        raise UsageError("expected each basket to be a list of items")
    try:
        lists = pa.array([basket if basket is None or type(basket) is list else list(basket) for basket in X])
    except (pa.ArrowException, OverflowError) as error:
        raise DataError(f"expected items of one plain type: {error}") from None
    return pa.table({COLUMN: lists.cast(pa.list_(pa.null())) if lists.type == pa.null() else lists})
