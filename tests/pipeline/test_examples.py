import pytest

import dalgo
from dalgo.pipeline.examples import write_example


@pytest.mark.parametrize(
    "name, outputs", [("baskets", 3), ("experts", 3), ("network", 4), ("classifiers", 5)]
)
def test_the_example_passes_its_checks_and_publishes_rows(name, outputs, tmp_path):
    published = dalgo.run(write_example(name, tmp_path)).outputs
    assert len(published) == outputs and all(each.rows != 0 for each in published.values())
