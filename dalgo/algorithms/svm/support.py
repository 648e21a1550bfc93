"""What the support vector machines share: their support vectors, and how a duality gap is reported."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from dalgo.errors import DataError, counted
from dalgo.learning.classifier import Classifier
from dalgo.learning.report import Outcome
from dalgo.numerics.arrays import Floats, Integers

SVM_METRICS = {
    "converged": "1 if the solver reached `tol`, else 0.",
    "iterations": "The solver's steps, for the class that took most.",
    "duality_gap": "At least the share of the objective that is left to gain, for the worst class.",
    "support_vectors": "The training rows on or inside a margin, summed over the classes of more than two.",
}
SUPPORT_TABLE = "Each one's `row` (its position), its `class`, and its features."


class _Kept:
    #: None where they were too many to keep.
    support_: Integers | None
    support_labels_: Integers
    support_vectors_: Floats
    dual_coef_: Floats


class Machine(Classifier, _Kept):
    @property
    def has_probabilities(self) -> bool:
        return False

    def _keep_support(self, positions: Integers | None = None, *found: Any) -> None:
        """Positions, labels, points and dual coefficients; or nothing, if they are too many."""
        self.support_ = positions
        for name, value in zip(("support_labels_", "support_vectors_", "dual_coef_"), found, strict=False):
            setattr(self, name, value)

    def _support_schema(self) -> pa.Schema | None:
        return self._beside_terms({"row": pa.int64(), "class": self._columns.target_type})

    def _support_columns(self) -> Sequence[Any]:
        if self.support_ is None:
            count = counted(int(self.report_.metrics["support_vectors"]), "support vector")
            raise DataError(
                f"the model has {count}, which it did not keep; "
                "they are the rows whose decision_function, signed by their class, is at most 1"
            )
        return [self.support_, self._classes.take(self.support_labels_), *self.support_vectors_.T]


def outcome_of(gap: float, iterations: int, support: int, converged: bool, exhausted: bool) -> Outcome:
    metrics = {
        "converged": converged,
        "iterations": iterations,
        "duality_gap": gap,
        "support_vectors": support,
    }
    bound = f"The duality gap shows that at most {gap:.0e} of the objective is left to gain"
    if converged:
        return Outcome(metrics, "certified", bound + ".")
    advice = "raise `max_iter`" if exhausted else "rounding hides any more, so raise `tol` or lower `C`"
    return Outcome(metrics, "none", f"{bound}; {advice}, or scale the features.")


def sides_of(classes: int) -> Sequence[int]:
    """The classes that each stand against the rest."""
    return [1] if classes == 2 else range(classes)


def signs(labels: Integers, positive: int) -> Floats:
    return np.where(labels == positive, 1.0, -1.0)
