"""One tree in words. Conditions are SQL, so a rule can be pasted into a `filter`."""

import re
from collections.abc import Iterator, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from dalgo.algorithms.trees.bins import FIRST_CATEGORY, NULL, UNSEEN
from dalgo.algorithms.trees.grove import Grove, feature_names
from dalgo.learning.columns import Columns
from dalgo.learning.encoding import Encoding
from dalgo.numerics.binning import BINS
from dalgo.numerics.trees import CHILD, FEATURE
from dalgo.tables.sql.database import identifier, query

_ALL = 2**BINS - 1


class Branch(NamedTuple):
    node: int
    parent: int | None
    #: The feature that the parent tests, and as the bits of a number, its bins that lead here.
    feature: int
    bins: int
    #: The same for the whole way from the root.
    path: dict[int, int]


class Description:
    def __init__(self, grove: Grove, columns: Columns, encoding: Encoding, booleans: Sequence[str]) -> None:
        self._booleans = booleans
        self.names, self._grove, self._encoding = feature_names(columns), grove, encoding
        self._bins_as_sql = cache(self._as_sql)

    def branches(self) -> Iterator[Branch]:
        """Depth first. The joints that carry a multiway split are passed over."""
        tree = self._grove.trees
        features, children, depths = (each.tolist() for each in (*tree.links.T[[FEATURE, CHILD]], tree.depth))
        waiting = [Branch(0, None, 0, _ALL, {})]
        while waiting:
            branch = waiting.pop()
            node, parent, _, bins, path = branch
            if parent is None or depths[node] > depths[parent]:
                yield branch
                parent, bins = node, _ALL
            if child := children[node]:
                feature, left = features[node], tree.left_bins(node)
                for side, own in ((child + 1, ~left), (child, left)):
                    narrowed = path | {feature: path.get(feature, _ALL) & own}
                    waiting.append(Branch(side, parent, feature, bins & own, narrowed))

    def condition(self, branch: Branch) -> str | None:
        if branch.parent is None:
            return None
        is_text = branch.feature >= len(self._grove.bins.edges)
        return self._bins_as_sql(branch.feature, branch.path[branch.feature] if is_text else branch.bins)

    def rule(self, branch: Branch) -> str:
        return " AND ".join(self._bins_as_sql(*pair) for pair in branch.path.items()) or "true"

    def _as_sql(self, feature: int, bins: int) -> str:
        name, learned = _column(self.names[feature]), self._grove.bins
        is_number = feature < len(learned.edges)
        values = self._range(feature, name, bins) if is_number else self._categories(feature, name, bins)
        if not values:
            return f"{name} IS NULL"
        return f"({values} OR {name} IS NULL)" if bins >> NULL & 1 and learned.has_nulls[feature] else values

    def _range(self, feature: int, name: str, bins: int) -> str:
        edges, values = self._grove.bins.edges[feature], bins >> 1
        if not values:
            return ""
        first, last = (values & -values).bit_length() - 1, values.bit_length() - 1
        is_boolean = self.names[feature] in self._booleans and edges[0] == 0.5  # unless a mean was imputed
        if is_boolean and (first or edges[last] < np.inf):
            return name if first else f"NOT {name}"
        bounds = [f"{name} > {_number(edges[first - 1])}"] if first else []
        bounds += [f"{name} <= {_number(edges[last])}"] if edges[last] < np.inf else []
        return " AND ".join(bounds) or f"{name} IS NOT NULL"

    def _categories(self, feature: int, name: str, bins: int) -> str:
        learned, categories = self._grove.bins, self._encoding.categories
        position = feature - len(learned.edges)
        first = len(learned.edges) + sum(map(len, categories[:position]))
        own = learned.of_code[first : first + len(categories[position])]
        is_in = np.array([bins >> code & 1 for code in range(BINS)], bool)[own]
        # The pooled categories are too many to list, so their side is written as what it lacks.
        negates = (
            bins >> BINS - 1 & 1 if learned.is_coarse[feature] else bins >> UNSEEN & 1 and is_in.mean() > 0.5
        )
        if not bins >> FIRST_CATEGORY or not is_in.any():
            return ""
        listed = [
            _text(each) for each in categories[position].filter(~is_in if negates else is_in).to_pylist()
        ]
        if len(listed) < 2:
            return f"{name} {'<>' if negates else '='} {listed[0]}" if listed else f"{name} IS NOT NULL"
        return f"{name} {'NOT ' if negates else ''}IN ({', '.join(listed)})"


@cache
def _keywords() -> set[str]:
    found = query("SELECT keyword_name FROM duckdb_keywords() WHERE keyword_category <> 'unreserved'", {}, {})
    return set(found.column(0).to_pylist())


def _column(name: str) -> str:
    return (
        name
        if re.fullmatch("[A-Za-z_][A-Za-z0-9_]*", name) and name.lower() not in _keywords()
        else identifier(name)
    )


def _number(edge: float) -> str:
    """Without the stray last digits that halving a gap leaves."""
    return f"{edge:.15g}" if abs(edge) < 1e12 else repr(float(edge))


def _text(value: str) -> str:
    return "'" + value.replace("'", "''") + "'"
