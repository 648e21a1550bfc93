import pytest

from dalgo.algorithms.catalogue import ALGORITHMS
from tests.subjects import subject_named


@pytest.fixture(params=ALGORITHMS)
def tested(request):
    tested = subject_named(request.param)
    if reason := tested.subject.exempt.get(request.node.originalname.removeprefix("test_")):
        pytest.skip(reason)
    return tested


@pytest.fixture
def estimator(tested):
    if not tested.takes_features:
        pytest.skip("it does not learn from a matrix of features")
    return tested
