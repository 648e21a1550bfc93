"""A discrete Bayesian network: a graph of direct influences, and a table for each variable.

Method: the structure is given, or is the Chow-Liu tree, or comes from hill climbing on BIC. The
climb adds, removes and reverses edges; from its peak it then tries detours, each of which turns one
edge round and climbs again. A pass counts many families, each against all the other variables, on
bitsets where states are few. Queries are answered by variable elimination, in logarithms.

Guarantee: the tables are exact for the counts and the prior, and inference is exact. The Chow-Liu
tree has the greatest likelihood of all trees. Hill climbing gives a local optimum.

Cost: 3 passes to read and encode the rows, and 1 to count; Chow-Liu takes 1 more, and hill climbing
some 20 to 40, over cached blocks of about 2 bytes a value. No table or factor may have more than
16,777,216 entries.
"""

import math
import os
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Annotated, Any, ClassVar, Literal, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import Field

from dalgo.algorithms.networks import inference, queries
from dalgo.algorithms.networks.bif import read_bif
from dalgo.algorithms.networks.counting import Counter, Known, as_states, counter_of
from dalgo.algorithms.networks.graph import Network, listed_states, parents_from, require_small
from dalgo.algorithms.networks.structure import HillClimbing, chow_liu
from dalgo.engine import sizing
from dalgo.engine.partitions import Partitions, logged_passes
from dalgo.errors import DataError, UsageError, counted, listing, unknown_name, without_secrets
from dalgo.learning.estimator import nulls
from dalgo.learning.inputs import Input, apply_model
from dalgo.learning.model import Incremental
from dalgo.learning.options import FitOptions
from dalgo.learning.report import Outcome, Report
from dalgo.numerics.arrays import Floats, Integers
from dalgo.numerics.randomness import draw_key, stream
from dalgo.tables import storage
from dalgo.tables.node import require_columns
from dalgo.tables.sources.computed import computed_table
from dalgo.tables.steps.score import Method, Scorer
from dalgo.tables.table import Table, flatten
from dalgo.tables.types import type_name

MOST_LEARNED_VARIABLES = 1_000

_Observed = Mapping[str, Any] | None


class BayesianNetwork(Incremental):
    """A joint distribution over discrete columns, which answers any question about them exactly.

    The variables are the `features` and the `target`. `predict` gives the target's likeliest state, from
    whichever variables a row has. `partial_fit` updates the tables and keeps the edges.
    In Python it also has `query`, `joint`, `probability`, `most_probable`, `sample`, `from_tables` and
    `from_bif`. Fitted attributes: `variables_`, `states_`, `edges_`.
    """

    edges: Annotated[
        list[Annotated[list[str], Field(min_length=2, max_length=2)]] | None,
        Field(description="Pairs of a parent and its child. Null learns them."),
    ] = None
    structure: Annotated[
        Literal["hill_climbing", "greedy", "chow_liu"] | None,
        Field(description="How to learn the edges; null is `hill_climbing`. `greedy` takes no detours."),
    ] = None
    max_parents: Annotated[
        Annotated[int, Field(ge=1)] | None, Field(description="The most that a learned variable may have.")
    ] = None
    alpha: Annotated[
        float, Field(ge=0, description="A Dirichlet prior: the count added to every entry of every table.")
    ] = 0.0
    equivalent_sample_size: Annotated[
        float, Field(ge=0, description="The BDeu prior: a count spread evenly over each table.")
    ] = 0.0
    states: Annotated[
        dict[str, list[Any]] | None,
        Field(description="From variables to all their states, seen or not. Others have those seen, sorted."),
    ] = None

    metrics: ClassVar[Mapping[str, str]] = {
        "log_likelihood": "Of all the rows learned from, under the tables; natural logarithms.",
        "bic": "The greatest log-likelihood of these edges, less ln(rows) / 2 a parameter. Higher is better.",
        "edges": "Their number.",
        "parameters": "The free numbers in the tables.",
    }
    tables: ClassVar[Mapping[str, str]] = {
        "edges": "Each `parent` and `child`.",
        "probabilities": "Each `variable`, its `state`, its parents' states as `given`, the `probability` "
        "and the `count` of rows.",
        "joint": "Every joint state of the variables, and its `probability`. It is computed when read, "
        "and refused if it is too large.",
    }

    # Networks that are given

    @classmethod
    def from_tables(cls, variables: Mapping[str, Mapping[str, Any]], target: str | None = None) -> Self:
        """From each variable's `states`, `probabilities` and any `parents`.

        The probabilities are a line for each joint state of the parents, of which the last changes
        fastest; or a mapping from those states to lines, in which `...` stands for all the others.
        """
        network = Network.given(variables)
        states = {name: each.to_pylist() for name, each in zip(network.names, network.states, strict=True)}
        model = cls.from_params({"edges": network.edges, "states": states})
        model._fitted_params = model.get_params(deep=False)
        model.network_, model.counts_ = tuple(network), None
        model.target_, model.drops_ = target and network.names[network.place_of(target)], False
        outcome = Outcome(model._metrics(), "certified", "The tables were given, and inference is exact.")
        model._report = Report.of(cls.algorithm(), outcome, 0, 0)
        return model

    @classmethod
    def from_bif(cls, path: str | os.PathLike[str], target: str | None = None) -> Self:
        """From a file in the Bayesian Interchange Format. Its states are text."""
        location = storage.locate(path)
        if not storage.exists(location):
            raise UsageError(f"there is no file at {location}")
        try:
            with storage.reading(location) as file:
                text = file.read().decode("utf-8-sig")
        except (OSError, UnicodeError) as error:
            raise DataError(f"cannot read {location} as BIF text in UTF-8: {error}") from None
        variables = read_bif(text, location)
        try:
            return cls.from_tables(variables, target)
        except UsageError as error:
            error.place = without_secrets(location)
            raise

    # Questions

    def query(self, variable: str, evidence: _Observed = None) -> dict[Any, float]:
        """From each of the variable's states to its probability, given the evidence."""
        network = self._fitted_network
        index = network.place_of(variable)
        found = queries.posterior(network, [index], queries.coded_evidence(network, evidence))
        return dict(zip(network.states[index].to_pylist(), found[:, 0].tolist(), strict=True))

    def joint(self, variables: str | Sequence[str] | None = None, evidence: _Observed = None) -> Table:
        """Each joint state of these variables, or of all, and its `probability` given the evidence."""
        network = self._fitted_network
        wanted = [network.place_of(name) for name in dict.fromkeys(flatten(variables or network.names))]
        observed, schema = queries.coded_evidence(network, evidence), self._joint_schema(wanted)

        def blocks() -> Partitions[Any]:
            found = queries.posterior(network, wanted, observed)[:, 0]
            return Partitions.from_readers([partial(queries.joint_blocks, network, wanted, found, schema)])

        return computed_table(schema, blocks)

    def probability(self, evidence: Mapping[str, Any]) -> float:
        """That of observing these states."""
        network = self._fitted_network
        return math.exp(inference.joint_logs(network, [], queries.coded_evidence(network, evidence), 1)[0])

    def most_probable(self, evidence: _Observed = None) -> dict[str, Any]:
        """The most probable explanation: the likeliest joint state of all the unobserved variables."""
        network = self._fitted_network
        observed = queries.coded_evidence(network, evidence)
        states, log = inference.most_probable(network, observed)
        queries.require_possible(network, observed, np.array([log]))
        return {network.names[each]: network.states[each][states[each]].as_py() for each in sorted(states)}

    def sample(self, rows: int, seed: int | None = None) -> Table:
        """A lazy table of independent draws. The seed is by default `random_state`."""
        network, seed = self._fitted_network, self.random_state or 0 if seed is None else seed
        if not all(isinstance(each, int | np.integer) and each >= 0 for each in (rows, seed)):
            raise UsageError(
                f"expected whole numbers >= 0 as the rows and the seed, found {rows!r} and {seed!r}"
            )
        keys = [draw_key(stream(seed, f"sample {name}")) for name in network.names]
        step, share = (
            sizing.block_rows(8 * len(keys)),
            math.ceil(sizing.task_share(8 * len(keys) * rows) / 8 / len(keys)),
        )
        parts = [range(start, min(start + share, rows), step) for start in range(0, max(rows, 1), share)]
        blocks = partial(Partitions.from_readers, [partial(network.sampled, keys, part) for part in parts])
        return computed_table(self._joint_schema(range(len(keys))).remove(len(keys)), blocks, int(rows))

    def predict(self, X: Any, target: str | None = None) -> Any:
        """The target's likeliest state in each row. A variable that is null or absent is unobserved."""
        return apply_model(self.predicting(target), "predict", None, X)

    def predict_proba(self, X: Any, target: str | None = None) -> Any:
        """A column for each of the target's states, in the order of `states_`."""
        return apply_model(self.predicting(target), "predict_proba", None, X)

    def predicting(self, target: str | None) -> Self:
        """The same network with another target, as for a table's `predict`."""
        network, model = self._fitted_network, self._as_fitted()
        model.target_ = self.target_ if target is None else network.names[network.place_of(target)]
        return model

    @property
    def variables_(self) -> list[str]:
        return list(self._fitted_network.names)

    @property
    def states_(self) -> dict[str, list[Any]]:
        return dict(zip(self.variables_, (each.to_pylist() for each in self._network.states), strict=True))

    @property
    def edges_(self) -> list[tuple[str, str]]:
        return self._fitted_network.edges

    @property
    def _network(self) -> Network:
        return Network(*self.network_)

    @property
    def _fitted_network(self) -> Network:
        self._require_fitted()
        return self._network

    # Fitting

    def keys_taken(self) -> set[str]:
        return {"features", "target", "missing"}

    def _plan(self, schema: pa.Schema, options: FitOptions) -> None:
        for name in ("structure", "max_parents"):
            if self.edges is not None and getattr(self, name):
                raise UsageError(f"`edges` are given, so `{name}` has no use", about=("params", name))
        names, declared = self._variables(schema, options), self.states or {}
        for name in declared.keys() - set(names):
            raise unknown_name("variable", name, names)
        if self.edges is None and len(names) > MOST_LEARNED_VARIABLES:
            raise UsageError(
                f"edges are learned among at most {MOST_LEARNED_VARIABLES:,} variables, found {len(names):,}"
            )
        states = []
        for name in names:
            arrow = schema.field(name).type
            if pa.types.is_nested(arrow) or arrow == pa.null():
                raise UsageError(
                    f"expected labels as states, but {name!r} is {type_name(arrow)}", about=(name,)
                )
            own = listed_states(name, declared[name]) if name in declared else pa.nulls(0)
            states.append(as_states(own, arrow, name))
        self.network_: tuple[Any, ...] = (names, states, parents_from(self.edges or [], names), [])
        #: As the tables, but of rows; None if they were given.
        self.counts_: list[Integers] | None = []
        self.target_, self.drops_ = options.target, _drops(options, False)

    def _variables(self, schema: pa.Schema, options: FitOptions) -> list[str]:
        if isinstance(options.features, list):
            names = options.features
        elif options.features is None and self.edges:
            named = [*(self.states or ()), *flatten(*self.edges)]
            require_columns(schema, named)
            names = [name for name in schema.names if name in named]
        else:
            excluded = options.features.names if options.features else []
            require_columns(schema, excluded)
            names = [name for name in schema.names if name not in excluded]
        names = list(dict.fromkeys([*names, *filter(None, [options.target])]))
        require_columns(schema, names)
        if not names:
            raise UsageError("expected at least one variable, but no column is left", about=("features",))
        return names

    def _learn_more(self, rows: Input, options: FitOptions) -> Report:
        names, schema = self._network.names, rows.table.schema
        if self.counts_ is None:
            raise UsageError(
                "the tables were given, so there are no counts to add to; `fit` learns them anew"
            )
        options = options.model_copy(update={"target": options.target or self.target_})
        if options.features is not None and set(self._variables(schema, options)) != set(names):
            raise UsageError(f"expected the same variables as before: {listing(names)}", about=("features",))
        require_columns(schema, names)
        self.drops_ = _drops(options, self.drops_)
        return self._learn(rows, options)

    def _learn(self, rows: Input, options: FitOptions) -> Report:
        (names, before, parents, _), statement = self._network, "The tables are exact for these edges."
        known = [
            Known(name, each, name in (self.states or ())) for name, each in zip(names, before, strict=True)
        ]
        with logged_passes() as passes, counter_of(rows.table.node, known, self.drops_) as counter:
            if not counter.rows and not self.counts_:
                raise DataError("there are no complete rows to learn from")
            if is_learned := self.edges is None and not self.counts_:
                parents, statement = self._structure(counter)
            for child, name in enumerate(names):
                require_small(name, counter.sizes[[*parents[child], child]].tolist())
            counts = counter.tables(parents)
        places = [np.asarray(pc.index_in(old, new)) for old, new in zip(before, counter.states, strict=True)]
        for child, earlier in enumerate(self.counts_ or ()):
            counts[child][np.ix_(*(places[each] for each in (*parents[child], child)))] += earlier
        self.counts_, self.network_ = (
            counts,
            (names, counter.states, parents, [*map(self._estimated, counts)]),
        )
        unmet = sum(int(np.count_nonzero(each.sum(axis=-1) == 0)) for each in counts)
        notes = (
            (f"The tables are uniform for {counted(unmet, 'joint state')} of parents that no row has.",)
            if unmet
            else ()
        )
        guarantee: Any = "none" if is_learned and self.structure != "chow_liu" else "certified"
        outcome = Outcome(self._metrics(), guarantee, statement, notes)
        return Report.of(self.algorithm(), outcome, counter.rows, len(passes), counter.dropped_rows)

    def _structure(self, counter: Counter) -> tuple[list[tuple[int, ...]], str]:
        if self.structure == "chow_liu":
            root = self._network.place_of(self.target_) if self.target_ else 0
            return chow_liu(counter, root), "No other tree has a greater likelihood."
        parents = HillClimbing(counter, self.max_parents or math.inf).run(self.structure != "greedy")
        return parents, "No change of one edge raises BIC; another structure may."

    def _estimated(self, counts: Integers) -> Floats:
        weights = counts + (self.alpha + self.equivalent_sample_size / counts.size)
        weights = weights + (weights.sum(axis=-1, keepdims=True) == 0)
        return weights / weights.sum(axis=-1, keepdims=True)

    def _metrics(self) -> dict[str, float]:
        network, fitted, greatest = self._network, math.nan, math.nan
        if self.counts_:
            counts, tables = (
                np.concatenate([*map(np.ravel, each)]) for each in (self.counts_, network.tables)
            )
            lines = np.concatenate([np.repeat(each.sum(axis=-1), each.shape[-1]) for each in self.counts_])
            counts, tables, lines = (each[counts > 0] for each in (counts, tables, lines))
            fitted, greatest = ((counts * np.log(each)).sum() for each in (tables, counts / lines))
            greatest -= math.log(self.counts_[0].sum()) / 2 * network.parameters
        return {
            "log_likelihood": fitted,
            "bic": greatest,
            "edges": len(network.edges),
            "parameters": network.parameters,
        }

    # Results

    def _joint_schema(self, variables: Sequence[int]) -> pa.Schema:
        fields = {self._network.names[each]: self._network.states[each].type for each in variables}
        return pa.schema(fields | {"probability" + "_" * ("probability" in fields): pa.float64()})

    def _table_schema(self, name: str) -> pa.Schema:
        if name == "joint":
            return self._joint_schema(range(len(self._network.names)))
        if name == "edges":
            return pa.schema({"parent": pa.string(), "child": pa.string()})
        texts = dict.fromkeys(["variable", "state", "given"], pa.string())
        return pa.schema(texts | {"probability": pa.float64(), "count": pa.int64()})

    def _table(self, name: str) -> Table:
        return self.joint() if name == "joint" else super()._table(name)

    def _table_columns(self, name: str) -> Sequence[Any]:
        network = self._network
        if name == "edges":
            return [[edge[end] for edge in network.edges] for end in (0, 1)]
        probabilities = np.concatenate([*map(np.ravel, network.tables)])
        counts = (
            np.concatenate([*map(np.ravel, self.counts_)])
            if self.counts_
            else pa.nulls(len(probabilities), pa.int64())
        )
        return [*network.cells(), probabilities, counts]

    def _scorer(self, method: Method, schema: pa.Schema) -> Scorer | None:
        if method not in ("predict", "predict_with_probability", "predict_proba"):
            return None
        if self.target_ is None:
            raise UsageError("the network needs a `target`, the variable to predict")
        network = self._network
        target = network.place_of(self.target_)
        observed = [
            each for each, name in enumerate(network.names) if name in schema.names and each != target
        ]
        if not observed:
            raise UsageError(
                f"the table has none of the network's other variables, which are {listing(network.names)}"
            )
        fields = [("prediction", network.states[target].type), ("probability", pa.float64())]
        if method == "predict_proba":
            fields = [(f"probability_{state}", pa.float64()) for state in network.states[target]]
        outputs = pa.schema(fields[:1] if method == "predict" else fields)
        compute = (
            partial(queries.predictions, network, target, observed, method)
            if self.is_fitted
            else partial(nulls, outputs)
        )
        rows = sizing.rows_for_outputs(len(network.states[target]) + len(observed))
        return Scorer([network.names[each] for each in observed], outputs, compute, rows)


def _drops(options: FitOptions, before: bool) -> bool:
    if options.missing == "impute":
        raise UsageError(
            "a network takes `error` or `drop` as `missing`; `fill` can give nulls a state",
            about=("missing",),
        )
    return before if options.missing is None else options.missing == "drop"
