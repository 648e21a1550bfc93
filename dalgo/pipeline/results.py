"""What a run reports, as it goes and at its end."""

import math
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from dalgo.engine.session import Observer
from dalgo.errors import counted, without_secrets
from dalgo.learning.model import Model
from dalgo.pipeline.counting import PartitionRead


@dataclass
class NodeResult:
    kind: str
    status: str = "waiting"  # then ran, or failed
    #: A table is lazy, so the time of its steps falls to the models and outputs that read it.
    seconds: float = 0.0
    rows: int | None = None
    passes: int | None = None
    metrics: dict[str, float] = field(default_factory=dict)
    measured_on: str | None = None
    notes: list[str] = field(default_factory=list)


class Published(NamedTuple):
    path: str
    rows: int | None  # None for a model


@dataclass
class RunResult:
    name: str = ""
    status: str = "failed"  # until it is done
    seconds: float = 0.0
    nodes: dict[str, NodeResult] = field(default_factory=dict)
    outputs: dict[str, Published] = field(default_factory=dict)
    models: dict[str, Model] = field(default_factory=dict)

    def to_json(self) -> dict[str, Any]:
        def described(node: NodeResult) -> dict[str, Any]:
            metrics = {name: value if math.isfinite(value) else None for name, value in node.metrics.items()}
            given = vars(node) | {"seconds": round(node.seconds, 3), "metrics": metrics}
            return {key: value for key, value in given.items() if value not in (None, [], {})}

        return {
            "name": self.name,
            "status": self.status,
            "seconds": round(self.seconds, 3),
            "nodes": {name: described(node) for name, node in self.nodes.items()},
            "outputs": {
                name: {"path": without_secrets(each.path), "rows": each.rows}
                for name, each in self.outputs.items()
            },
        }


class RunObserver(Observer):
    """Holds the result as it grows, so that it is there even if the run fails. Subclasses show progress."""

    def __init__(self) -> None:
        self.result = RunResult()
        self.current: str | None = None
        self.partitions_read: dict[PartitionRead, int] = {}

    def started(self, node: str, action: str) -> None:
        """Work on a node begins, such as `fitting` or `writing`."""
        self.current = node

    def tallied(self, event: Any, rows: int) -> None:
        if isinstance(event, PartitionRead):
            self.partitions_read[event] = rows
        elif self.current is None:
            super().tallied(event, rows)
        elif (note := f"{event} ({counted(rows, 'row')})") not in self.result.nodes[self.current].notes:
            self.result.nodes[self.current].notes.append(note)
