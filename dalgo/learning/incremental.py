"""`partial_fit` for estimators. The preparation that the first rows taught serves all later ones."""

from dataclasses import replace
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dalgo.errors import DataError, UsageError, counted, listing
from dalgo.learning.checks import MetricChecks
from dalgo.learning.dataset import Dataset
from dalgo.learning.encoding import UnseenCategory, position_of_label
from dalgo.learning.estimator import Estimator
from dalgo.learning.inputs import Input, as_input
from dalgo.learning.model import Incremental
from dalgo.learning.options import FitOptions
from dalgo.learning.report import Outcome, Report


class IncrementalEstimator(Estimator, Incremental):
    #: Whether the fit in hand is the first `partial_fit`.
    _is_part = False

    def _update(self, data: Dataset) -> Outcome:
        """As `_fit`, but from the present state."""
        raise NotImplementedError

    def partial_fit(
        self, X: Any, y: Any = None, sample_weight: Any = None, classes: Any = None, **options: Any
    ) -> Self:
        """Learn from more rows, keeping what earlier ones taught. The arguments are those of `fit`.

        The first call fixes the categories, the scales and the classes. Give it all the `classes`
        if its own rows may lack some.
        """
        if classes is not None and self.traits.target != "classes":
            raise UsageError(f"{self.algorithm()} takes no `classes`")
        if self.is_fitted:
            return super().partial_fit(X, y, sample_weight, **options)
        seed = options.pop("seed", None)
        rows, settings = self._arguments(X, y, sample_weight, options)
        model = self.with_params({} if seed is None else {"random_state": seed})
        conditions = MetricChecks.over(model.metric_names(), settings.checks, rows.table.scope)
        rows = rows._replace(classes=None if classes is None else pa.array(list(classes)), is_part=True)
        return self._become(model.fitted_to(rows, settings), conditions)

    def _learn(self, rows: Input, options: FitOptions) -> Report:
        self._is_part = rows.is_part
        return super()._learn(rows, options)

    def _arguments_for_more(
        self, X: Any, y: Any, weight: Any, options: dict[str, Any]
    ) -> tuple[Input, FitOptions]:
        rows, settings = self._arguments(X, y, weight, options)
        if isinstance(X, type(rows.table)):
            return rows, settings
        target, weight = (rows.target if y is None else y), (rows.weight if weight is None else weight)
        return as_input(X, target, weight, self._columns), settings

    def _learn_more(self, rows: Input, options: FitOptions) -> Report:
        encoding, columns = self._encoding, self._columns
        differs = {
            "missing": options.missing not in (None, encoding.missing),
            "scale": options.scale is not None
            and (encoding.scale == 1).all()
            and not np.isin(encoding.std[: encoding.numeric_width], (0, 1)).all(),
            "features": isinstance(options.features, list) and set(options.features) != set(columns.features),
            "positive": options.positive is not None
            and position_of_label(options.positive, encoding.classes, "`positive` class") != 1,
        }
        for key in (key for key, is_other in differs.items() if is_other):
            raise UsageError(
                f"the first fit fixed `{key}`, and a `partial_fit` cannot change it", about=(key,)
            )
        with self._prepared_as_before(rows, options) as sides:
            data = sides.training
            self._require_known_classes(data)
            report = self._assess(self._update(data), data, sides.holdout, None)
            unseen = [
                f"{UnseenCategory(name)} ({counted(n, 'row')})" for name, n in self._unseen(data).items()
            ]
            return replace(report, notes=[*report.notes, *unseen], passes=data.ledger.passes)

    def _require_known_classes(self, data: Dataset) -> None:
        if data.profile.classes is None:
            return
        found = data.profile.classes.values
        try:
            new = found.filter(pc.invert(pc.is_in(found, self._encoding.classes)))
        except pa.ArrowException:
            new = found
        if len(new):
            raise DataError(
                f"the first `partial_fit` did not know of the labels {listing(new)}; "
                "give it all the `classes`"
            )
