"""The pictures that are boxes and arrows."""

import heapq
import re
from collections import Counter
from collections.abc import Mapping
from itertools import chain

import numpy as np
import pyarrow as pa

from dalgo.errors import counted
from dalgo.pipeline.report.columns import labels, numbers
from dalgo.pipeline.report.diagram import Box, Diagram, laid_out
from dalgo.pipeline.report.shapes import COLOURS, GREY, Picture
from dalgo.pipeline.report.words import duration, label, number, some_of
from dalgo.pipeline.results import NodeResult

_MOST_NODES, _DEEPEST, _MOST_BRANCHES, _MOST_VARIABLES = 21, 4, 8, 40
_THRESHOLD = re.compile(r"(?:(?<= <= )|(?<= > ))-?\d+\.\d{5,}(e[-+]?\d+)?(?=$| OR | AND )")


def pipeline(nodes: Mapping[str, NodeResult], links: Mapping[str, str]) -> Diagram | None:
    def box(name: str, node: NodeResult) -> Box:
        facts = [] if node.rows is None else [counted(node.rows, "row")]
        facts.append({"ran": duration(node.seconds), "waiting": "not reached"}.get(node.status, node.status))
        return Box(name, [node.algorithm or node.kind, " · ".join(facts)], node.status, link=links[name])

    edges = [(parent, name) for name, node in nodes.items() for parent in node.parents if parent in nodes]
    return laid_out({name: box(name, node) for name, node in nodes.items()}, edges, 188) if nodes else None


def network(rows: pa.Table) -> Picture:
    edges = list(zip(rows["parent"].to_pylist(), rows["child"].to_pylist(), strict=True))
    degrees = Counter(chain.from_iterable(edges))
    boxes = {name: Box(label(name), colour=COLOURS[0]) for name, _ in degrees.most_common(_MOST_VARIABLES)}
    shape = laid_out(boxes, [edge for edge in edges if edge[0] in boxes and edge[1] in boxes], 132)
    note = some_of(len(boxes), len(degrees), "most linked", "variables")
    return Picture("Network", shape, note + "A variable with no edge is left out.")


def tree(rows: pa.Table) -> Picture:
    """From the root, which comes first, the heaviest nodes are opened while there is room."""
    ids, parents, weights = (numbers(rows, name) for name in ("node", "parent", "weight"))
    shown, edges, waiting = [0], list[tuple[int, int]](), [(0.0, 0, 0)]
    while waiting:
        _, at, depth = heapq.heappop(waiting)
        children = np.flatnonzero(parents == ids[at])
        children = children[np.argsort(-weights[children], kind="stable")[:_MOST_BRANCHES]].tolist()
        if depth < _DEEPEST and len(shown) + len(children) <= _MOST_NODES:
            shown += children
            edges += [(at, child) for child in children]
            for child in children:
                heapq.heappush(waiting, (-weights[child], child, depth + 1))
    shown.sort()
    some, opened = rows.take(shown), Counter(parent for parent, _ in edges)
    has_classes = "probability" in rows.column_names
    colours = dict(zip(sorted(set(labels(some, "prediction"))), COLOURS, strict=False)) if has_classes else {}
    boxes = {}
    for at, node in zip(shown, some.to_pylist(), strict=True):
        answer = label(node["prediction"]) if has_classes else number(node["prediction"], 4)
        line = f"{answer} ({node['probability']:.0%})" if has_classes else answer
        boxes[at] = Box(
            _THRESHOLD.sub(lambda found: number(float(found[0]), 5), node["condition"] or "all rows"),
            [f"{line} · {number(node['weight'])} rows"],
            "cut" if np.count_nonzero(parents == ids[at]) > opened[at] else "",
            colours.get(answer, GREY if has_classes else COLOURS[0]),
        )
    note = some_of(len(shown), len(rows), "top", "nodes")
    return Picture("Tree", laid_out(boxes, edges, 188), note and note + "A dashed box splits further.")
