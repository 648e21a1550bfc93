"""Classifiers whose probabilities are shares, of a leaf's rows or of votes, and so may be exactly 0."""

from dalgo.learning.classifier import Classifier, margins_of
from dalgo.numerics.arrays import Floats
from dalgo.numerics.matrix import Matrix


class SharesClassifier(Classifier):
    def _probabilities(self, matrix: Matrix) -> Floats:
        raise NotImplementedError

    def _margins(self, matrix: Matrix) -> Floats:
        # Rounded, so that shares that are equal tie however they were summed.
        return margins_of(self._probabilities(matrix).round(12))
