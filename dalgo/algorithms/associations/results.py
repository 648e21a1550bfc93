"""What is read from the frequent itemsets: their table, rules and recommendations."""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dalgo.algorithms.associations.forms import Form
from dalgo.engine import sizing
from dalgo.engine.partitions import Partitions
from dalgo.engine.weighing import row_bytes
from dalgo.errors import DataError
from dalgo.numerics.arrays import Integers
from dalgo.numerics.baskets import Ragged, starts_of
from dalgo.numerics.lattice import Lattice, Level, Recommender, listed
from dalgo.tables.blocks import Block, resized, sliced

_RULES_A_BLOCK = 2**17
_MOST_TASKS = 16  # each is sent all the itemsets


class Thresholds(NamedTuple):
    confidence: float
    lift: float
    longest_consequent: int | None


def itemset_blocks(levels: Sequence[Level], items: pa.Array, schema: pa.Schema) -> Partitions[Block]:
    """From the shortest, and within a length from those of the commonest items."""
    counts: list[Integers] = [np.empty(0, np.int64)]
    supersets = counts.copy()
    for level, above in zip(levels[1:], [*levels[2:], None], strict=False):
        counts.append(level.counts[::-1])
        supersets.append(level.largest_superset_counts(above)[::-1] if above else 0 * level.counts)
    count, superset = np.concatenate(counts), np.concatenate(supersets)
    columns = [
        _as_lists(levels, items)[1:],
        count,
        count / levels[0].counts[0],
        superset < count,
        superset == 0,
    ]
    whole = pa.record_batch(columns, schema=schema)
    return Partitions.from_readers([partial(sliced, [whole], 0, sizing.block_rows(row_bytes(whole)))])


def rule_blocks(
    wanted: Thresholds, levels: Sequence[Level], items: pa.Array, schema: pa.Schema
) -> Partitions[Block]:
    firsts = starts_of(np.array([len(level.counts) for level in levels]))
    in_order = np.concatenate([np.arange(start, stop)[::-1] for start, stop in pairwise(firsts)])
    lattice, lists = Lattice.of(levels), _as_lists(levels, items).take(in_order)
    pieces = _pieces(lattice, wanted)
    tasks = sizing.runs([1] * len(pieces), max(len(pieces) / _MOST_TASKS, 2))
    return Partitions.from_readers(
        partial(_read_rules, lattice, lists, wanted, pieces[task.start : task.stop], schema) for task in tasks
    )


def recommender(levels: Sequence[Level], wanted: Thresholds) -> Recommender:
    lattice, wanted = Lattice.of(levels), wanted._replace(longest_consequent=1)
    whole, antecedent, consequent = np.hstack(
        [_rules(lattice, wanted, each) for each in _pieces(lattice, wanted)]
    )
    confidences = lattice.counts[whole] / lattice.counts[antecedent]
    order = np.lexsort([-confidences, antecedent])
    lengths = np.bincount(antecedent, minlength=len(lattice.counts))
    consequents = Ragged.of(lengths, lattice.last_items[consequent[order]])
    return Recommender(lattice.last_items, lattice.first_child, consequents, confidences[order])


def recommendations(
    rules: Recommender, items: pa.Array, form: Form, most: int, outputs: int, block: Block
) -> list[pa.Array]:
    """The items, and if two `outputs` are wanted their confidences. A null basket gets nulls."""
    baskets = form.baskets_of(block)
    ranks = baskets.ranks_among(items)[baskets.codes.values]
    known = Ragged(starts_of(ranks >= 0)[baskets.codes.starts], ranks[ranks >= 0])
    found, confidences = rules.best(known, len(items), most)
    starts = found.starts.astype(np.int32)
    mask = block.column(form.column).is_null() if baskets.nulls else None
    columns = [items.take(found.values), pa.array(confidences)][:outputs]
    return [pa.ListArray.from_arrays(starts, values, mask=mask) for values in columns]


def _as_lists(levels: Sequence[Level], items: pa.Array) -> pa.Array:
    """Each itemset's items, in their own order."""
    order = np.asarray(pc.array_sort_indices(items))
    starts, places = listed(levels, np.argsort(order).astype(np.int32))
    try:
        return pa.ListArray.from_arrays(pa.array(starts, pa.int32()), items.take(order).take(places))
    except pa.ArrowInvalid, pa.ArrowCapacityError:
        raise DataError(
            "the itemsets are too many to list in 2 GB; raise `min_support`, or number the items"
        ) from None


def _pieces(lattice: Lattice, wanted: Thresholds) -> list[tuple[range, int]]:
    """Runs of itemsets, each with the most rules that it could give."""
    most = lattice.most_rules(wanted.longest_consequent)
    runs = sizing.runs(most.tolist(), _RULES_A_BLOCK)
    return [(run, int(most[run.start : run.stop].sum())) for run in runs]


def _rules(lattice: Lattice, wanted: Thresholds, piece: tuple[range, int]) -> Integers:
    longest = min(wanted.longest_consequent or 62, 62)
    return lattice.rules(*piece, float(wanted.confidence), float(wanted.lift), longest)


def _read_rules(
    lattice: Lattice, lists: pa.Array, wanted: Thresholds, pieces: list[tuple[range, int]], schema: pa.Schema
) -> Iterator[Block]:
    def block_of(rules: Integers) -> Block:
        baskets = float(lattice.counts[0])
        both, left, right = lattice.counts[rules].astype(float)
        misses = baskets * (left - both)
        conviction = np.divide(left * (baskets - right), misses, np.full(len(both), np.inf), where=misses > 0)
        measures = [both / baskets, both / left, both * baskets / (left * right)]
        leverage = (both * baskets - left * right) / baskets**2
        columns = [
            lists.take(rules[1]),
            lists.take(rules[2]),
            both.astype(np.int64),
            *measures,
            leverage,
            conviction,
        ]
        return pa.record_batch(columns, schema=schema)

    found = (_rules(lattice, wanted, piece) for piece in pieces)
    blocks = (
        block_of(rules[:, start : start + _RULES_A_BLOCK])
        for rules in found
        for start in range(0, rules.shape[1], _RULES_A_BLOCK)
    )
    return resized(blocks, _RULES_A_BLOCK // 2, schema)
