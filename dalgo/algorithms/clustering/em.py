"""Expectation-maximisation for Gaussians: a pass sums each component's statistics, and the driver divides."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
lazy from scipy.linalg import lapack

from dalgo.errors import DataError
from dalgo.learning.dataset import Dataset, Rows
from dalgo.numerics.arrays import Floats
from dalgo.numerics.blas import single_threaded_blas
from dalgo.numerics.gaussians import Gaussians, Statistics, statistics

Kind = Literal["full", "tied", "diag", "spherical"]

_ROUNDING = 1e-8  # in a mean log-likelihood, where a covariance is singular but for its floor
_LEAST_SHARE = 1e-18  # of the weight, which keeps a component that has lost every row finite


class Mixture(NamedTuple):
    gaussians: Gaussians
    covariances: Floats  # shaped as the whiteners


class Climb(NamedTuple):
    mixture: Mixture
    #: The mean log-likelihood at the start, and after each iteration that was kept.
    history: list[float]
    converged: bool
    #: Whether it ended because one more iteration would have lowered the log-likelihood.
    turned_back: bool


@dataclass(frozen=True)
class Maximiser:
    kind: Kind
    #: What is added to the variance of each column.
    floor: Floats

    def __call__(self, before: Gaussians, found: Statistics) -> Mixture:
        weights = found.weights + _LEAST_SHARE * found.weights.sum()
        shifts, covariances = spreads_of(found, weights)
        if self.kind == "tied":
            covariances = np.broadcast_to(np.average(covariances, axis=0, weights=weights), covariances.shape)
        covariances = covariances + (np.diag(self.floor) if covariances.shape[1] > 1 else self.floor)
        if self.kind == "spherical":
            covariances = np.broadcast_to(covariances.mean(axis=2, keepdims=True), covariances.shape).copy()
        gaussians = before._replace(
            weights=weights / weights.sum(), means=before.means + shifts, whiteners=whiteners_of(covariances)
        )
        return Mixture(gaussians, covariances)


def spreads_of(found: Statistics, weights: Floats) -> tuple[Floats, Floats]:
    """How far each component's rows lie from its old mean on average, and their covariance."""
    shifts, products = found.offsets / weights[:, None], found.products / weights[:, None, None]
    if products.shape[1] == 1:
        return shifts, np.maximum(products - np.square(shifts)[:, None], 0.0)
    products = np.tril(products) + np.tril(products, -1).mT
    return shifts, products - shifts[:, :, None] * shifts[:, None]


def whiteners_of(covariances: Floats) -> Floats:
    if covariances.shape[1] == 1 and covariances.all():
        return 1 / np.sqrt(covariances)
    whiteners = np.empty(covariances.shape)
    for whitener, covariance in zip(whiteners, covariances, strict=True):
        with single_threaded_blas():
            factor, failed = lapack.dpotrf(covariance, lower=True) if len(covariance) > 1 else (None, True)
            if failed:
                raise DataError(
                    "a component has collapsed onto too few distinct rows, or its features depend on each "
                    "other, so that its covariance is singular; raise `reg_covar` or lower `n_components`",
                    about=("reg_covar",),
                )
            whitener[:] = lapack.dtrtri(factor, lower=True)[0]
    return whiteners


def expected_statistics(rows: Rows, gaussians: Gaussians) -> Statistics:
    return statistics(rows.matrix, rows.weights, gaussians)


def climb(data: Dataset, start: Gaussians, maximise: Maximiser, tol: float, max_iter: int) -> Climb:
    """As in scikit-learn, it makes one more iteration after the first that gains less than `tol`."""
    found = data.reduce(expected_statistics, start)
    history, kept = [found.log_likelihood / data.weight], Mixture(start, np.empty(0))
    for iteration in range(1, max_iter + 1):
        is_last = iteration > 1 and abs(history[-1] - history[-2]) < tol
        trial = maximise(kept.gaussians, found)
        found = data.reduce(expected_statistics, trial.gaussians)
        likelihood = found.log_likelihood / data.weight
        # The floor under the variances takes away EM's promise that this cannot happen.
        if iteration > 1 and likelihood < history[-1] - _ROUNDING:
            return Climb(kept, history, True, history[-1] - likelihood > tol)
        kept = trial
        history.append(max(likelihood, history[-1]) if iteration > 1 else likelihood)
        if is_last:
            return Climb(kept, history, True, False)
    return Climb(kept, history, False, False)
