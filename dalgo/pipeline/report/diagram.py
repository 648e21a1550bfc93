"""Boxes and arrows in columns, from left to right: a pipeline, a network or a tree."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from graphlib import TopologicalSorter
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from scipy.optimize import isotonic_regression

_ACROSS, _BETWEEN, _MARGIN, _LINE = 44, 14, 2, 16
_SWEEPS = 4
_MOST_LANES = 2000  # beyond this, arrows go straight behind the boxes in their way


class Box(NamedTuple):
    title: str
    lines: Sequence[str] = ()
    #: A class in the style sheet, or else a colour for its stripe.
    status: str = ""
    colour: str = ""
    link: str = ""


class Diagram(NamedTuple):
    width: int
    height: int
    box_width: int
    box_height: int
    boxes: list[tuple[int, int, Box]]
    #: SVG paths.
    arrows: list[str]


class _Lane(NamedTuple):
    """Where a box's arrows cross a column."""

    source: Hashable
    column: int


def laid_out(boxes: Mapping[Any, Box], edges: Iterable[tuple[Any, Any]], box_width: int) -> Diagram:
    """The edges have no cycle."""
    edges = list(dict.fromkeys(edges))
    box_height = 32 + _LINE * max(len(box.lines) for box in boxes.values())
    column = _columns(boxes, edges)
    links = _through_lanes(edges, column)
    heights = {key: box_height if key in boxes else 0 for key in column}
    middles = _middles(column, links, heights)
    top = min(middles[key] - heights[key] / 2 for key in column) - _MARGIN
    x = {key: _MARGIN + index * (box_width + _ACROSS) for key, index in column.items()}
    y = {key: round(middle - top) for key, middle in middles.items()}

    def arrow(source: Any, target: Any) -> str:
        start, end = x[source] + box_width, x[target] - 6
        bend = (start + end) // 2
        path = f"M{start} {y[source]}C{bend} {y[source]} {bend} {y[target]} {end} {y[target]}"
        return path + ("h5m-4 -3.5l4 3.5l-4 3.5" if target in boxes else f"h{box_width + 6}")

    return Diagram(
        max(x.values()) + box_width + _MARGIN,
        max(y[key] + heights[key] // 2 for key in column) + _MARGIN,
        box_width,
        box_height,
        [(x[key], y[key] - box_height // 2, box) for key, box in boxes.items()],
        [arrow(*link) for link in links],
    )


def _columns(keys: Iterable[Any], edges: Sequence[tuple[Any, Any]]) -> dict[Any, int]:
    """Each box follows its parents, and one that has none stands just before its first child."""
    parents: dict[Any, list[Any]] = {key: [] for key in keys}
    children = defaultdict(list)
    for parent, child in edges:
        parents[child].append(parent)
        children[parent].append(child)
    column = dict.fromkeys(parents, 0)
    for key in TopologicalSorter(parents).static_order():
        column[key] = max((column[parent] + 1 for parent in parents[key]), default=0)
    for key in (key for key in children if not parents[key]):
        column[key] = min(column[child] for child in children[key]) - 1
    return column


def _through_lanes(edges: list[tuple[Any, Any]], column: dict[Any, int]) -> list[tuple[Any, Any]]:
    """Cut long edges into links between neighbouring columns, and add their lanes to `column`."""
    if sum(column[child] - column[parent] - 1 for parent, child in edges) > _MOST_LANES:
        return edges
    links: dict[tuple[Any, Any], None] = {}
    for parent, child in edges:
        lanes = [_Lane(parent, index) for index in range(column[parent] + 1, column[child])]
        column |= {lane: lane.column for lane in lanes}
        links |= dict.fromkeys(pairwise([parent, *lanes, child]))
    return list(links)


def _middles(
    column: dict[Any, int], links: list[tuple[Any, Any]], heights: dict[Any, int]
) -> dict[Any, float]:
    """Sweeps each way move every box as near to its neighbours' mean as its column has room for."""
    stacks, before, after = defaultdict(list), defaultdict(list), defaultdict(list)
    for key, index in column.items():
        stacks[index].append(key)
    for source, target in links:
        before[target].append(source)
        after[source].append(target)
    middles, given = dict.fromkeys(column, 0.0), {key: place for place, key in enumerate(column)}
    for sweep in range(2 * _SWEEPS):
        neighbours = after if sweep % 2 else before
        for index in sorted(stacks, reverse=neighbours is after):
            stack = stacks[index]
            wanted = {
                key: sum(middles[each] for each in near) / len(near)
                if (near := neighbours[key])
                else middles[key]
                for key in stack
            }
            if sweep < 2 * _SWEEPS - 1:  # parents have the last word on order, so a tree has no crossing
                stack.sort(key=lambda key: (wanted[key], given[key]))
            room = np.array([heights[key] + _BETWEEN for key in stack])
            packed = room.cumsum() - room / 2
            slack = isotonic_regression([wanted[key] for key in stack] - packed).x
            middles |= dict(zip(stack, (packed + slack).tolist(), strict=True))
    return middles
