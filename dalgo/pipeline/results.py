"""What a run reports, as it goes and at its end. Nothing heavy is imported, so an unchanged run is quick."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from dalgo.engine.observer import Observer
from dalgo.errors import counted, without_secrets
lazy from dalgo.algorithms.catalogue import load
lazy from dalgo.learning.model import Model

#: In a model's folder in the cache.
MODEL_FILE = "model.dalgo"


class CheckResult(NamedTuple):
    title: str
    status: str  # passed, warned or failed
    message: str = ""


@dataclass
class NodeResult:
    kind: str
    status: str = "waiting"  # then ran, cached or failed
    #: Why it ran.
    reason: str = ""
    #: A table is lazy, so the time of its steps falls to the models and outputs that read it.
    seconds: float = 0.0
    parents: list[str] = field(default_factory=list)
    rows: int | None = None
    #: For a source or a loaded model: its `path`, and the number of its `files` and `bytes`.
    input: dict[str, Any] = field(default_factory=dict)
    checks: list[CheckResult] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    algorithm: str | None = None
    passes: int | None = None
    metrics: dict[str, float] = field(default_factory=dict)
    measured_on: str | None = None
    guarantee: str | None = None
    statement: str | None = None
    #: The name of the model's folder in the cache.
    entry: str | None = None

    def take_over(self, last: NodeResult) -> None:
        """It is as it was."""
        vars(self).update(
            vars(last),
            status="cached",
            reason="",
            seconds=self.seconds,
            parents=self.parents,
            input=self.input,
        )

    def to_json(self) -> dict[str, Any]:
        given = asdict(self) | {
            "seconds": round(self.seconds, 3),
            "metrics": {
                name: value if math.isfinite(value) else None for name, value in self.metrics.items()
            },
            "checks": [CheckResult(*map(without_secrets, check))._asdict() for check in self.checks],
            "notes": [without_secrets(note) for note in self.notes],
        }
        return {key: value for key, value in given.items() if value not in (None, "", [], {})}

    @staticmethod
    def from_json(given: Mapping[str, Any]) -> NodeResult:
        node = NodeResult(**given)
        node.metrics = {name: math.nan if value is None else value for name, value in node.metrics.items()}
        node.checks = [CheckResult(**check) for check in given.get("checks", ())]
        return node


class Published(NamedTuple):
    path: str
    rows: int | None  # that this run wrote, or an earlier one if it is cached; None for a model
    status: str = "written"  # or cached; or kept, where a better or a later model is there
    #: Such as the model's version, or why it was kept.
    detail: str = ""

    def unchanged(self) -> Published:
        """As a later run reports it."""
        return self._replace(status="cached")


class Models(Mapping[str, "Model"]):
    """A run's models by name. One that was not fitted again is loaded when it is asked for."""

    def __init__(self) -> None:
        self.known: dict[str, Model | Path | str] = {}

    def __getitem__(self, name: str) -> Model:
        found = self.known[name]
        model = self.known[name] = load(found) if isinstance(found, Path | str) else found
        return model

    def __iter__(self) -> Iterator[str]:
        return iter(self.known)

    def __len__(self) -> int:
        return len(self.known)


@dataclass
class RunResult:
    name: str = ""
    #: Its number in the pipeline's history.
    number: int | None = None
    status: str = "failed"  # until it is done
    seconds: float = 0.0
    #: As text, with secrets hidden. They include any `start` and `end`.
    params: dict[str, str] = field(default_factory=dict)
    nodes: dict[str, NodeResult] = field(default_factory=dict)
    outputs: dict[str, Published] = field(default_factory=dict)
    models: Models = field(default_factory=Models)
    error: str | None = None

    def to_json(self) -> dict[str, Any]:
        return {
            "name": self.name,
            "number": self.number,
            "status": self.status,
            "seconds": round(self.seconds, 3),
            "params": self.params,
            "nodes": {name: node.to_json() for name, node in self.nodes.items()},
            "outputs": {
                name: each._replace(path=without_secrets(each.path))._asdict()
                for name, each in self.outputs.items()
            },
        } | ({"error": self.error} if self.error else {})

    @staticmethod
    def from_json(given: Mapping[str, Any]) -> RunResult:
        result = RunResult(**given)
        result.nodes = {name: NodeResult.from_json(node) for name, node in given["nodes"].items()}
        result.outputs = {name: Published(**each) for name, each in given["outputs"].items()}
        return result


class RunObserver(Observer):
    """Holds the result as it grows, so that it is there even if the run fails. Subclasses show progress."""

    def __init__(self) -> None:
        self.result = RunResult()
        self.current: str | None = None
        #: The rows that each table's partitions gave, as `Counted` tallies them.
        self.partitions_read: dict[PartitionRead, int] = {}

    def started(self, node: str, action: str) -> None:
        """Work on a node begins, such as `fitting` or `writing`."""
        self.current = node

    def dashboard_at(self, link: str | None) -> None:
        """The session has begun, with Dask's dashboard there if one was asked for."""

    def task_name(self, label: str) -> str:
        return label if self.current is None else f"{self.current}: {label}"

    def tallied(self, event: Any, rows: int) -> None:
        if isinstance(event, PartitionRead):
            self.partitions_read[event] = rows
        elif self.current is None:
            super().tallied(event, rows)
        elif (note := f"{event} ({counted(rows, 'row')})") not in self.result.nodes[self.current].notes:
            self.result.nodes[self.current].notes.append(note)


class PartitionRead(NamedTuple):
    """Tallied with one more than its rows, so that an empty partition is heard of too."""

    table: str
    partition: int
    partitions: int
