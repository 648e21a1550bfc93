"""Questions to a network in its own names and states, and their answers."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from dalgo.algorithms.networks.counting import as_states
from dalgo.algorithms.networks.graph import Network
from dalgo.algorithms.networks.inference import Evidence, joint_logs, log_total
from dalgo.engine import sizing
from dalgo.engine.task import tally
from dalgo.errors import DataError, listing, unknown_name
from dalgo.learning.columns import Coded
from dalgo.numerics.arrays import Floats
from dalgo.tables.blocks import Block

_TIED = 1e-12


class UnseenState(NamedTuple):
    variable: str

    def __str__(self) -> str:
        return f"the variable {self.variable!r} has values outside its states, which count as unobserved"


def coded_evidence(network: Network, evidence: Mapping[str, Any] | None) -> Evidence:
    coded = {}
    for name, state in (evidence or {}).items():
        variable = network.place_of(name)
        states = network.states[variable].to_pylist()
        if state in states:
            coded[variable] = np.array([states.index(state)])
        elif state is not None and state == state:  # NaN is null, as in a table
            raise unknown_name(f"state of {name!r}:", state, states)
    return coded


def require_possible(network: Network, evidence: Evidence, logs: Floats) -> None:
    """`logs` are those of each row's probability."""
    for row in np.flatnonzero(logs == -np.inf)[:1]:
        observed = (
            f"{network.names[variable]}={network.states[variable][codes[row]]}"
            for variable, codes in evidence.items()
            if codes[row] >= 0
        )
        raise DataError(
            f"the evidence is impossible, with a probability of 0 in this network: {listing(observed)}. "
            "A fit with `alpha` above 0 rules nothing out"
        )


def posterior(network: Network, wanted: Sequence[int], evidence: Evidence, rows: int = 1) -> Floats:
    """(the wanted variables' joint states, rows)"""
    logs = joint_logs(network, wanted, evidence, rows)
    logs = logs.reshape(np.prod(logs.shape[:-1], dtype=int), rows)
    totals = log_total(logs)
    require_possible(network, evidence, totals)
    with np.errstate(under="ignore"):
        return np.exp(logs - totals)


def joint_blocks(
    network: Network, wanted: Sequence[int], probabilities: Floats, schema: pa.Schema
) -> Iterator[Block]:
    shape, step = [len(network.states[each]) for each in wanted], sizing.block_rows(8 * len(schema))
    for start in range(0, len(probabilities), step):
        part = probabilities[start : start + step]
        codes = np.unravel_index(start + np.arange(len(part)), shape)
        states = [network.states[each].take(own) for each, own in zip(wanted, codes, strict=True)]
        yield pa.record_batch([*states, part], schema=schema)


def predictions(
    network: Network, target: int, observed: list[int], method: str, block: Block
) -> list[pa.Array]:
    evidence = {}
    for variable in observed:
        name, states = network.names[variable], network.states[variable]
        column = block.column(name)
        if column.null_count < len(column):
            coded = Coded.of(column)
            coded = coded._replace(dictionary=as_states(coded.dictionary, states.type, name))
            evidence[variable] = codes = coded.positions_in(states).take(coded.codes)
            tally(UnseenState(name), int(np.count_nonzero(codes < 0)) - column.null_count)
    probabilities, states = posterior(network, [target], evidence, len(block)), network.states[target]
    if method == "predict_proba":
        return list(map(pa.array, probabilities))
    highest = probabilities.max(axis=0)
    predicted = states.take((probabilities >= highest - _TIED).argmax(axis=0))
    if method == "predict":
        return [predicted]
    greater = int(len(states) == 2 and states[1].as_py() > states[0].as_py())
    return [predicted, pa.array(probabilities[greater] if len(states) == 2 else highest)]
