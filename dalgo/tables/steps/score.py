"""`predict` and `transform`: columns that a model computes. Tables know models only by this protocol."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import NamedTuple, Protocol

import pyarrow as pa

from dalgo.errors import UsageError
from dalgo.tables.blocks import Block
from dalgo.tables.node import Node, require_distinct
from dalgo.tables.steps.derive import AddColumns

#: `predict`, `predict_with_probability`, `transform`, or the name of another of the model's methods.
Method = str


class Scorer(NamedTuple):
    inputs: list[str]
    outputs: pa.Schema
    #: From a block that holds the inputs to an array for each output. It can be pickled.
    compute: Callable[[Block], Sequence[pa.Array]]
    #: The most rows that it should be given at once.
    most_rows: int
    #: Whether it takes NaN as null itself.
    takes_nan: bool = False


class Model(Protocol):
    def scorer(self, method: Method, schema: pa.Schema) -> Scorer:
        """How to apply the model to rows of this schema. Fitting it again does not alter the result."""


class Score(AddColumns):
    def __init__(self, parent: Node, scorer: Scorer, names: Sequence[str]) -> None:
        require_distinct(names)
        for name in names:
            if name in parent.schema.names:
                raise UsageError(
                    f"the table already has a column {name!r}; choose another name", about=(name,)
                )
        super().__init__(parent, dict(zip(names, scorer.outputs.types, strict=True)))
        self.scorer, self.most_rows, self.takes_nan = scorer, scorer.most_rows, scorer.takes_nan

    def computation(self, names: list[str]) -> tuple[list[str], Callable[[Block], Sequence[pa.Array]]]:
        places = {name: index for index, name in enumerate(self.added)}
        return self.scorer.inputs, partial(_chosen, self.scorer, places, names)


def predict(parent: Node, model: Model, name: str, probability: str | None) -> Node:
    if probability is None:
        return Score(parent, model.scorer("predict", parent.schema), [name])
    return Score(parent, model.scorer("predict_with_probability", parent.schema), [name, probability])


def apply(parent: Node, model: Model, method: Method, prefix: str = "") -> Node:
    scorer = model.scorer(method, parent.schema)
    return Score(parent, scorer, [prefix + name for name in scorer.outputs.names])


def _chosen(scorer: Scorer, places: Mapping[str, int], names: list[str], block: Block) -> list[pa.Array]:
    outputs = scorer.compute(block)
    chosen = [outputs[places[name]] for name in names]
    # The outputs may share one buffer, which a few of them must not keep alive.
    return chosen if len(chosen) == len(outputs) else [pa.concat_arrays([column]) for column in chosen]
