"""Exact inference by variable elimination, for many rows of evidence at once, in logarithms."""

import math
from collections.abc import Mapping, Sequence
from itertools import combinations
from typing import NamedTuple

import numpy as np

from dalgo.algorithms.networks.graph import MOST_CELLS, Network
from dalgo.errors import DataError, listing
from dalgo.numerics.arrays import Array, Floats, Integers

#: From each observed variable to its state in each row, or -1 where it is null.
Evidence = Mapping[int, Integers]

_CELLS_AT_ONCE = 2**17
#: Past this, rows are sorted by what they observe: planning again costs less than the larger factors.
_CELLS_FOR_MIXED_ROWS = 2**13
_MOST_NEIGHBOURS_PAIRED = 40


class _Factor(NamedTuple):
    variables: tuple[int, ...]
    #: With an axis for each variable, and last one for the rows, which is 1 long if they all agree.
    logs: Array


class _Plan(NamedTuple):
    used: list[int]
    #: Observed in every row, so that their tables are simply indexed.
    fixed: set[int]
    order: list[int]
    largest: list[int]
    cells: int


def joint_logs(network: Network, wanted: Sequence[int], evidence: Evidence, rows: int) -> Floats:
    """ln P(wanted, evidence), with an axis for each wanted variable and then one for the rows."""
    evidence = {variable: codes for variable, codes in evidence.items() if codes.max(initial=-1) >= 0}
    plan = _planned(network, network.ancestry([*wanted, *evidence]), wanted, evidence)
    mixed = [
        each for each in (*plan.largest, *plan.order[::-1]) if each in evidence and evidence[each].min() < 0
    ]
    if not mixed:
        _require_small(network, plan)
    out = np.empty([*(len(network.states[variable]) for variable in wanted), rows])
    if mixed and plan.cells > _CELLS_FOR_MIXED_ROWS:
        for chosen in (evidence[mixed[0]] >= 0, evidence[mixed[0]] < 0):
            part = {variable: codes[chosen] for variable, codes in evidence.items()}
            out[..., chosen] = joint_logs(network, wanted, part, int(chosen.sum()))
        return out
    tables, step = _log_tables(network, plan), max(1, _CELLS_AT_ONCE // plan.cells)
    for start in range(0, rows, step):
        part = {variable: codes[start : start + step] for variable, codes in evidence.items()}
        left = _eliminated(_observed(network, tables, plan, part), plan.order, None)
        out[..., start : start + step] = _product(left, wanted).logs
    return out


def most_probable(network: Network, evidence: Evidence) -> tuple[dict[int, int], float]:
    """For one row: the likeliest joint state of the unobserved variables, and ln P(those, evidence)."""
    plan, choices = _planned(network, list(range(len(network.names))), (), evidence), list[_Factor]()
    _require_small(network, plan)
    left = _eliminated(_observed(network, _log_tables(network, plan), plan, evidence), plan.order, choices)
    states: dict[int, int] = {}
    for variable, choice in zip(plan.order[::-1], choices[::-1], strict=True):
        states[variable] = int(choice.logs[(*(states[each] for each in choice.variables), 0)])
    return states, float(_product(left, ()).logs[0])


def _planned(network: Network, used: list[int], wanted: Sequence[int], evidence: Evidence) -> _Plan:
    """Next goes the variable whose elimination links the fewest others; of equals, the cheapest."""
    fixed = {variable for variable, codes in evidence.items() if codes.min() >= 0 and variable not in wanted}
    sizes = [max(len(states), 2) for states in network.states]  # so that the limit bounds the axes too
    neighbours = {variable: set[int]() for variable in used if variable not in fixed}
    for variable in used:
        family = {*network.parents[variable], variable} - fixed
        for member in family:
            neighbours[member] |= family - {member}

    def cost(variable: int) -> tuple[int, int]:
        around = neighbours[variable]
        if len(around) > _MOST_NEIGHBOURS_PAIRED:
            return len(around) ** 2, 2 ** len(around)
        links = sum(other not in neighbours[one] for one, other in combinations(around, 2))
        return links, sizes[variable] * math.prod(sizes[each] for each in around)

    costs = {variable: cost(variable) for variable in neighbours if variable not in wanted}
    order, largest, cells = [], list(wanted), math.prod(sizes[variable] for variable in wanted)
    while costs and cells <= MOST_CELLS:
        order.append(variable := min(costs, key=costs.__getitem__))
        size, around = costs.pop(variable)[1], neighbours.pop(variable)
        if size > cells:
            largest, cells = [variable, *sorted(around)], size
        for each in around:
            neighbours[each] = (neighbours[each] | around) - {each, variable}
        costs.update({each: cost(each) for each in around if each in costs})
    return _Plan(used, fixed, [*order, *costs], largest, cells)


def _require_small(network: Network, plan: _Plan) -> None:
    if plan.cells > MOST_CELLS:
        raise DataError(
            f"exact inference needs a factor of {plan.cells:,} entries, over "
            f"{listing(network.names[each] for each in plan.largest)}; the limit is {MOST_CELLS:,}. "
            "Ask about fewer variables, observe more, or use fewer edges"
        )


def _log_tables(network: Network, plan: _Plan) -> list[Floats]:
    """Each with the axes of its fixed variables made one, and last."""
    tables = []
    for variable in plan.used:
        family = (*network.parents[variable], variable)
        axes = sorted(range(len(family)), key=lambda axis: family[axis] in plan.fixed)
        with np.errstate(divide="ignore"):
            logs = np.log(network.tables[variable].transpose(axes))
        tables.append(logs.reshape(*logs.shape[: len({*family} - plan.fixed)], -1))
    return tables


def _observed(network: Network, tables: list[Floats], plan: _Plan, evidence: Evidence) -> list[_Factor]:
    factors = []
    for variable, logs in zip(plan.used, tables, strict=True):
        family, lines = (*network.parents[variable], variable), np.zeros(1, np.intp)
        for member in (member for member in family if member in plan.fixed):
            lines = lines * len(network.states[member]) + evidence[member]
        factors.append(
            _Factor(tuple(each for each in family if each not in plan.fixed), logs.take(lines, axis=-1))
        )
        if variable in evidence and variable not in plan.fixed:
            count = len(network.states[variable])
            allowed = np.where(np.eye(count, count + 1) + (np.arange(count + 1) == count), 0.0, -np.inf)
            factors.append(_Factor((variable,), allowed.take(evidence[variable], axis=-1)))
    return factors


def _eliminated(factors: list[_Factor], order: list[int], choices: list[_Factor] | None) -> list[_Factor]:
    """By sums; or with `choices` by maxima, each variable's best state being added to those."""
    places = {variable: place for place, variable in enumerate(order)}
    buckets: list[list[_Factor]] = [[] for _ in range(len(order) + 1)]

    def file(factor: _Factor) -> None:
        buckets[min((places.get(each, len(order)) for each in factor.variables), default=-1)].append(factor)

    for factor in factors:
        file(factor)
    for variable, bucket in zip(order, buckets, strict=False):
        rest = tuple(sorted({each for factor in bucket for each in factor.variables} - {variable}))
        logs = _product(bucket, (variable, *rest)).logs
        bucket.clear()
        if choices is None:
            file(_Factor(rest, log_total(logs)))
        else:
            choices.append(_Factor(rest, logs.argmax(axis=0)))
            file(_Factor(rest, logs.max(axis=0)))
    return buckets[-1]


def log_total(logs: Floats) -> Floats:
    """Over the first axis."""
    top = np.maximum(logs.max(axis=0), -1e300)
    shifted = logs - top
    with np.errstate(divide="ignore", under="ignore"):
        return np.log(np.exp(shifted, out=shifted).sum(axis=0)) + top


def _product(factors: list[_Factor], variables: Sequence[int]) -> _Factor:
    total = np.zeros([1] * (len(variables) + 1))
    for own, logs in sorted(factors, key=lambda factor: factor.logs.size):
        logs = logs.transpose([*(own.index(each) for each in variables if each in own), len(own)])
        total = total + logs[tuple(slice(None) if each in own else None for each in variables)]
    return _Factor(tuple(variables), total)
