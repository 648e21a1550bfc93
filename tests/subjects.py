"""How the contract tests fit each algorithm.

One that learns from features needs no entry. `tests/algorithms/*_subjects.py` give the others their
data, keep slow ones small, and say why a test does not apply. Run this module with an algorithm's name
to save the fixture that later releases must open.
"""

import runpy
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

import dalgo
from dalgo.algorithms.catalogue import find_algorithm
from dalgo.learning.estimator import Estimator
from dalgo.learning.saving import VERSION
from tests.helpers import ROOT, blobs

NUMERIC = ["a", "b", "c"]
FEATURES = [*NUMERIC, "colour", "flag"]
TARGETS = {"classes": "label", "numbers": "amount", None: None}


def make_frame(rows=700, seed=0):
    generator = np.random.default_rng([seed, 1])
    points, labels = blobs(rows, clusters=3, apart=1.5, seed=seed)
    return pd.DataFrame(points * [1, 10, 0.1], columns=NUMERIC).assign(
        colour=generator.choice(["red", "green", "blue"], rows),
        flag=generator.random(rows) < 0.3,
        label=np.array(["x", "y", "z"])[labels],
        amount=points @ [1, -2, 0.5] + labels + generator.normal(size=rows),
    )


@dataclass(frozen=True)
class Subject:
    params: dict = field(default_factory=dict)
    #: From a number of rows to a DataFrame.
    frame: Callable = make_frame
    #: The keywords of `fit`; by default those for `make_frame`.
    options: dict | None = None
    #: The step that applies it to a table, if there is one.
    step: str | None = "predict"
    #: From the names of tests, less `test_`, to the reason why each does not apply.
    exempt: dict = field(default_factory=dict)
    #: Of results that may differ by rounding.
    tolerance: float = 1e-7


@dataclass(frozen=True)
class Tested:
    name: str
    subject: Subject

    @property
    def algorithm(self):
        return find_algorithm(self.name)

    @property
    def takes_features(self):
        return issubclass(self.algorithm, Estimator)

    @property
    def target(self):
        return TARGETS[self.new().with_params({}).traits.target]

    def new(self, **params):
        return self.algorithm(**self.subject.params | params)

    def options(self):
        given = self.subject.options
        return {"features": FEATURES, "target": self.target} if given is None else given

    def fit(self, data=None, features=None, **options):
        options = self.options() | ({} if features is None else {"features": features}) | options
        return self.new().fit(self.subject.frame(700) if data is None else data, **options)

    def applied(self, model, data):
        """The columns that its step adds."""
        table = dalgo.table(data)
        if self.subject.step is None:
            return pd.DataFrame()
        return getattr(table, self.subject.step)(model).drop(table.columns).to_pandas()


@cache
def _entries():
    files = sorted((ROOT / "tests/algorithms").glob("*_subjects.py"))
    return {name: each for file in files for name, each in runpy.run_path(file)["SUBJECTS"].items()}


def subject_named(name):
    return Tested(name, _entries().get(name, Subject()))


def save_fixture(name):
    tested, path = subject_named(name), ROOT / f"tests/fixtures/{name}-v{VERSION}.dalgo"
    frame = tested.subject.frame(120)
    model = tested.fit(frame)
    model.save(path)
    expected = pa.table(frame[:20].join(tested.applied(model, frame[:20])))
    # pandas cannot read back its own metadata for a column of lists.
    pq.write_table(expected.replace_schema_metadata(), path.with_suffix(".parquet"))


if __name__ == "__main__":
    for each in sys.argv[1:]:
        save_fixture(each)
