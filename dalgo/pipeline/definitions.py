"""A pipeline as its files define it: named nodes in an order that can run, and outputs."""

import os
from collections.abc import Callable, Container, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, date, datetime
from graphlib import CycleError, TopologicalSorter
from pathlib import Path
from typing import Any

from dalgo.errors import DalgoError, UsageError, unknown_name
from dalgo.learning.validation import validate
from dalgo.pipeline.document import Document, Keys
from dalgo.pipeline.parameters import as_bound, filled_in, from_environment, mentioned, shown, with_overrides
from dalgo.pipeline.schedule.periods import Interval, Periods
from dalgo.pipeline.schedule.spec import ScheduleSpec
from dalgo.pipeline.spec import FileSpec, ModelSpec, OutputSpec, SourceSpec, TableSpec
from dalgo.pipeline.state import State
from dalgo.tables import storage
from dalgo.tables.sql.expression import Scope
from dalgo.tables.steps.user_code import Imported

MOST_FILES = 100
BOUNDS = ("start", "end")

_MAIN_KEYS = ("timezone", "schedule", "keep")


@contextmanager
def placing(document: Document, keys: Keys = (), title: str = "") -> Iterator[None]:
    """Give the errors that arise inside a file and a line."""
    try:
        yield
    except DalgoError as error:
        if error.place is None:
            document.place(error, keys, title)
        raise


@dataclass(frozen=True)
class Definition[Spec]:
    kind: str  # source, table, model or output
    name: str
    spec: Spec
    document: Document

    @property
    def keys(self) -> Keys:
        return f"{self.kind}s", self.name

    @property
    def written(self) -> Any:
        """As the file has it, with `$name` for each parameter."""
        return self.document.data[self.keys[0]][self.name]

    def placing(self, *keys: Any) -> Any:
        return placing(self.document, (*self.keys, *keys), f"{self.kind} {self.name}")

    def path(self, text: str) -> str:
        return storage.locate(text, self.document.path.parent)

    def references(self) -> Iterator[tuple[Keys, str]]:
        """The tables that its checks look into, each after where it is named."""
        for index, check in enumerate(
            self.spec.checks if isinstance(self.spec, SourceSpec | TableSpec) else ()
        ):
            if not isinstance(check, str) and check.references:
                yield ("checks", index), check.references.table

    def uses(self) -> Iterator[tuple[Keys, str, str]]:
        """For each node that it needs: where it is named, whether as a table or a model, and its name."""
        if isinstance(self.spec, TableSpec | ModelSpec) and self.spec.from_ is not None:
            yield ("from",), "table", self.spec.from_
        if isinstance(self.spec, ModelSpec) and self.spec.test_table is not None:
            yield ("holdout", "table"), "table", self.spec.test_table
        for index, step in enumerate(self.spec.steps if isinstance(self.spec, TableSpec) else ()):
            yield from ((("steps", index), kind, name) for kind, name in step.uses())
        # A table's rows may refer to one another, as to a parent's id.
        yield from ((keys, "table", name) for keys, name in self.references() if name != self.name)


NodeDefinition = Definition[SourceSpec | TableSpec | ModelSpec]


class Pipeline:
    """Reads the file and those that it includes. No data is touched."""

    def __init__(self, path: str | os.PathLike[str], overrides: Mapping[str, Any] | None = None) -> None:
        self.documents = _with_included(Path(path))
        main = self.documents[0]
        self.overrides = dict(overrides or {})
        #: Each parameter that the environment may fill, with its variable.
        self.variables: dict[str, str] = {}
        params = self._parameters()
        with placing(main):
            keys = {key: main.data[key] for key in _MAIN_KEYS if main.data.get(key) is not None}
            settings = validate(FileSpec, filled_in(keys, params))
        with placing(main, ("timezone",)):
            self.scope = Scope(params, settings.timezone)
        self.schedule, self.keep = settings.schedule, settings.keep
        timing = self.schedule or ScheduleSpec(cron="@daily")
        self.periods = Periods(timing.cron, timing.timezone or settings.timezone, timing.lookback)
        #: `start` and `end`, where they are dates or times.
        self.interval: Interval | None = None
        #: The latest period, if a bound was taken from it.
        self.period_of_clock: Interval | None = None
        with placing(main, ("params",)):
            self._bind_interval()
        from_outside = {
            name: v for name, v in self.variables.items() if v in os.environ and name not in self.overrides
        }
        self.shown_params = shown(self.scope.params, from_outside)

        self.nodes: dict[str, NodeDefinition] = {}
        self.outputs: dict[str, Definition[OutputSpec]] = {}
        spec, *_ = [self._add(document, self.scope.params) for document in self.documents]
        self.name = spec.name or main.path.stem
        self._imported: dict[tuple[str, Path], Imported] = {}
        if not self.nodes:
            raise main.error("expected at least one of `sources`, `tables` or `models`", 1)
        self.parents = {name: self._parents_of(node) for name, node in self.nodes.items()}
        self.nodes = {name: self.nodes[name] for name in self._in_order()}
        self._places = {name: place for place, name in enumerate(self.nodes)}
        for output in self.outputs.values():
            with output.placing():
                self.node_of(output.name)

    def _parameters(self) -> dict[str, Any]:
        """Overrides come before the environment, and that before the defaults."""
        defaults: dict[str, Any] = {}
        for document in reversed(self.documents):
            with placing(document):
                spec = validate(FileSpec, {key: document.data.get(key) or {} for key in ("params", "env")})
            defaults |= spec.params
            self.variables |= spec.env
        with placing(self.documents[0], ("env",)):
            wanted = {name: each for name, each in self.variables.items() if name not in self.overrides}
            given = from_environment(wanted, defaults) | self.overrides
        with placing(self.documents[0], ("params",)):
            bounds = {
                name: given.pop(name) for name in BOUNDS if name in given and self._is_bound(name, defaults)
            }
            return with_overrides(dict.fromkeys(self.variables, "") | defaults, given) | bounds

    def _is_bound(self, name: str, params: Mapping[str, Any]) -> bool:
        """A file may also declare a `start` of its own, of any kind."""
        if name in params:
            return isinstance(params[name], date)
        return bool(self.documents[0].data.get("schedule")) or self.uses_interval

    @property
    def uses_interval(self) -> bool:
        return any(mentioned(document.data, BOUNDS) for document in self.documents)

    def _bind_interval(self) -> None:
        params, zone = dict(self.scope.params), self.periods.timezone
        declared = {
            name: value for each in self.documents for name, value in (each.data.get("params") or {}).items()
        }
        if not all(self._is_bound(name, declared) for name in BOUNDS):
            return
        if not params.keys() >= set(BOUNDS):
            self.period_of_clock = self.periods.latest(datetime.now(UTC))
            params = self.period_of_clock._asdict() | params
        self.interval = Interval(*(as_bound(name, params[name]) for name in BOUNDS))
        start, end = self.interval
        if self.periods.instant(start) >= self.periods.instant(end) and declared.keys().isdisjoint(BOUNDS):
            raise UsageError(f"expected `start` before `end`, found {start} and {end}")
        local = [
            name for name, bound in self.interval._asdict().items() if not getattr(bound, "tzinfo", None)
        ]
        zones = dict.fromkeys(local if zone != self.scope.timezone else (), zone)
        self.scope = Scope(params | self.interval._asdict(), self.scope.timezone, zones)

    def during(self, interval: Interval) -> Pipeline:
        return Pipeline(self.documents[0].path, self.overrides | interval._asdict())

    def imported(self, node: NodeDefinition, function: str) -> Imported:
        """Modules are sought first beside the node's file."""
        key = function, node.document.path.parent.absolute()
        if key not in self._imported:
            self._imported[key] = Imported(*key)
        return self._imported[key]

    def node_of(self, reference: str, kind: str | None = None) -> str:
        """The node that a name refers to; `model.table` refers to the model."""
        name, dot, _ = reference.partition(".")
        if name not in self.nodes:
            fitting = [
                each
                for each, node in self.nodes.items()
                if kind is None or (node.kind == "model") == (kind == "model" or bool(dot))
            ]
            error = unknown_name(kind if kind and not dot else "name", name, fitting)
            error.about = (reference,)
            raise error
        found = self.nodes[name].kind
        if (dot or kind == "model") and found != "model":
            raise UsageError(f"expected a model, but {name!r} is a {found}", about=(reference,))
        if kind == "model" and dot:
            raise UsageError(f"expected a model, but {reference!r} is one of its tables", about=(reference,))
        if kind == "table" and found == "model" and not dot:
            raise UsageError(
                f"expected a table, but {name!r} is a model; name one of its tables, such as {name}.metrics"
            )
        return name

    def lineage(self, name: str) -> list[str]:
        """The node and all that it needs, in an order that can run."""
        return [node.name for node in self.needed_by([name])]

    def needed_by(
        self, names: Iterable[str], is_there: Callable[[str], bool] | None = None, ends: Container[str] = ()
    ) -> list[NodeDefinition]:
        """These nodes and all that they need, but for any that `is_there`. The `ends` need nothing."""
        needed, waiting = set(), list(names)
        while waiting:
            name = waiting.pop()
            if name not in needed and not (is_there and is_there(name)):
                needed.add(name)
                waiting += () if name in ends else self.parents[name]
        return [self.nodes[name] for name in sorted(needed, key=self._places.__getitem__)]

    @contextmanager
    def placing_upstream(self, name: str) -> Iterator[None]:
        """Steps run when a later node reads them, so an expression that fails is sought in the lineage."""
        try:
            yield
        except DalgoError as error:
            for node in (self.nodes[each] for each in reversed(self.lineage(name))):
                keys = error.about and node.document.search(
                    (*node.keys, "steps"), error.about[0], exactly=True
                )
                if keys and error.place is None:
                    node.document.place(error, keys, f"{node.kind} {node.name}")
            raise

    def _add(self, document: Document, params: Mapping[str, Any]) -> FileSpec:
        with placing(document):
            data = {
                key: value
                for key, value in document.data.items()
                if value is not None or key not in FileSpec.model_fields
            }
            spec = validate(FileSpec, filled_in(data, params))
            for key in _MAIN_KEYS if document is not self.documents[0] else ():
                if key in spec.model_fields_set:
                    raise UsageError(f"only the main file sets the `{key}`", about=(key,))
        sources = {
            name: SourceSpec(path=each) if isinstance(each, str) else each
            for name, each in spec.sources.items()
        }
        for kind, specs in (("source", sources), ("table", spec.tables), ("model", spec.models)):
            for name, each in specs.items():
                _define(self.nodes, Definition(kind, name, each, document))
        for name, output in spec.outputs.items():
            _define(
                self.outputs,
                Definition(
                    "output", name, OutputSpec(path=output) if isinstance(output, str) else output, document
                ),
            )
        return spec

    def _parents_of(self, node: NodeDefinition) -> list[str]:
        parents = []
        for keys, kind, reference in node.uses():
            with node.placing(*keys):
                parents.append(self.node_of(reference, kind))
        return list(dict.fromkeys(parents))

    def _in_order(self) -> list[str]:
        try:
            return list(TopologicalSorter(self.parents).static_order())
        except CycleError as error:
            cycle = error.args[1][::-1]
            with self.nodes[cycle[0]].placing():
                raise UsageError(
                    "these form a cycle: " + ", which needs ".join(cycle), about=(cycle[1],)
                ) from None


def state_of(file: str | os.PathLike[str], folder: str | os.PathLike[str] | None = None) -> State:
    """It needs no parameter, and little of the file to be right."""
    name = Document(Path(file)).data.get("name")
    if name is not None and (not isinstance(name, str) or name.startswith("$")):
        name = Pipeline(file).name
    return State(file, name or Path(file).stem, folder)


def _define(known: dict[str, Definition[Any]], definition: Definition[Any]) -> None:
    with definition.placing():
        if other := known.get(definition.name):
            raise UsageError(
                f"the name {definition.name!r} is already that of a {other.kind} in {other.document.path}"
            )
        if definition.kind != "output" and ("." in definition.name or not definition.name):
            raise UsageError("expected a name with no dot, since `model.table` names a model's result")
    known[definition.name] = definition


def _with_included(path: Path) -> list[Document]:
    """The main file first. A file that is included twice counts once."""
    documents, seen = [Document(path)], {path.resolve()}
    for document in documents:
        with placing(document):
            names = validate(FileSpec, {"include": document.data.get("include") or []}).include
        for name in [names] if isinstance(names, str) else names:
            included = document.path.parent / name
            with placing(document, ("include",)):
                if len(documents) == MOST_FILES:
                    raise UsageError(f"a pipeline has at most {MOST_FILES} files")
                if included.resolve() not in seen:
                    seen.add(included.resolve())
                    documents.append(Document(included))
    return documents
