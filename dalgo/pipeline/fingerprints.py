"""What each node's result follows from. A node whose fingerprint is unchanged need not run."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import Any

from dalgo.errors import listing
from dalgo.pipeline.checks import as_check
from dalgo.pipeline.definitions import BOUNDS, Definition, NodeDefinition, Pipeline
from dalgo.pipeline.parameters import mentioned
from dalgo.pipeline.spec import OutputSpec, SourceSpec, TableSpec
from dalgo.pipeline.stamps import code_version, content_digest, digest, installed, listed, stamp, unrepeatable
from dalgo.tables.sources.files import File
from dalgo.tables.sql import syntax
from dalgo.tables.table import flatten

#: From what a reason calls each thing that a result follows from, to its digest.
Ingredients = dict[str, str]

FILES = "its files"

_CODE, _FORCE, _VOLATILE, _DATA = (
    "the version of dalgo or of a library",
    "--force",
    "volatile",
    "a file that it reads",
)
_NOT_LEARNED_FROM = {
    FILES,
    _CODE,
    _FORCE,
    _VOLATILE,
    _DATA,
    "the installed packages",
    *(f"${each}" for each in BOUNDS),
}


class Fingerprints:
    def __init__(self, pipeline: Pipeline, names: Iterable[str], forced: Mapping[str, str]) -> None:
        """`forced` has, for each node that was ever forced, what sets that run apart from those before."""
        self._pipeline = pipeline
        #  Every file that was looked at: those that are read whole by their digests, and the rest by
        # location.
        self.contents = {str(each.path.absolute()): each.digest for each in pipeline.documents}
        self.files: dict[str, list[File]] = {}
        #: The nodes whose rows, and those whose checks, may differ each time.
        self.volatile: set[str] = set()
        self.volatile_checks: dict[str, str] = {}
        self._own: dict[str, Ingredients] = {}
        self._outcomes: dict[str, str] = {}
        self._known: dict[str, str] = {}
        for node in (pipeline.nodes[name] for name in names):
            with node.placing():
                self._own[node.name] = dict(self._find_own(node)) | {_FORCE: forced.get(node.name, "")}

    def inputs(self) -> set[str]:
        """The files, folders and patterns that the nodes read."""
        return {*self.contents, *self.files, *(file.path for files in self.files.values() for file in files)}

    def ingredients(self, name: str) -> Ingredients:
        return self._own[name] | {f"`{parent}`": self.result_of(parent) for parent in self._makers(name)}

    def of(self, name: str) -> str:
        for node in self._pipeline.needed_by([name], self._known.__contains__):
            self._known[node.name] = digest(sorted(self.ingredients(node.name).items()))
        return self._known[name]

    def result_of(self, name: str) -> str:
        """As those that use the node see it."""
        return self._outcomes.get(name) or self.of(name)

    def settle(self, name: str, outcome: str) -> None:
        """For a model that also follows from its own past: its carried state, or its versions."""
        self._outcomes[name], self._known = outcome, {}

    def of_checks(self, name: str) -> str:
        """Apart from the node's own rows."""
        node = self._pipeline.nodes[name]
        others = [
            self.result_of(self._pipeline.node_of(each)) for _, each in node.references() if each != name
        ]
        written = node.written.get("checks") if isinstance(node.written, dict) else None
        return digest(written, self._parameters(written), others, self.volatile_checks.get(name))

    def of_output(self, output: Definition[OutputSpec], content: str) -> str:
        location = output.path(output.spec.path)
        return digest(content, output.name, location, output.written, self._parameters(output.written))

    def of_spine(self, names: Collection[str]) -> str:
        """All that these nodes follow from, but for the files of the first and for one another."""
        apart = {FILES, *(f"`{name}`" for name in names)}
        return digest(
            [sorted((k, v) for k, v in self.ingredients(name).items() if k not in apart) for name in names]
        )

    def of_recipe(self, names: Iterable[str]) -> str:
        """How these nodes are defined, whatever their data and their interval.

        Stored states are known by it, so what goes into it, down to the ingredients' names, is a stored
        format.
        """
        return digest(
            [
                sorted((k, v) for k, v in self._own[name].items() if k not in _NOT_LEARNED_FROM)
                for name in sorted(names)
            ]
        )

    def reason(self, name: str, before: Ingredients | None) -> str:
        """Why the node is not as it was; empty if it is."""
        now = self.ingredients(name)
        if name in self.volatile:
            return "it is never cached, having `cache: false` or SQL such as now() or random()"
        if before is None:
            return "it has not run before"
        changed = [key for key in now if before.get(key) != now[key]]
        if _FORCE in changed:
            return _FORCE
        return (
            f"{listing(changed).replace('`', '')} changed" if changed or before.keys() != now.keys() else ""
        )

    def _makers(self, name: str) -> list[str]:
        """Its parents, but for those that only its checks look into."""
        uses = self._pipeline.nodes[name].uses()
        return [self._pipeline.node_of(each) for keys, _, each in uses if keys[0] != "checks"]

    def _find_own(self, node: NodeDefinition) -> Iterator[tuple[str, str]]:
        spec, written = node.spec, node.written
        if isinstance(written, dict):
            written = sorted((key, value) for key, value in written.items() if key != "checks")
        yield "its definition", digest(node.kind, written)
        yield from self._parameters(written).items()
        yield "the time zone", digest(self._pipeline.scope.timezone)
        yield _CODE, code_version()
        if isinstance(spec, TableSpec):
            yield from self._of_steps(node, spec)
        elif path := spec.path if isinstance(spec, SourceSpec) else spec.load:
            yield FILES, self._stamp(node.path(path))
        for index, check in enumerate(spec.checks):
            with node.placing("checks", index):
                if _is_volatile([as_check(check).sql]):
                    self.volatile_checks[node.name] = unrepeatable()

    def _of_steps(self, node: NodeDefinition, spec: TableSpec) -> Iterator[tuple[str, str]]:
        sources, data = [], []
        for index, step in enumerate(spec.steps):
            with node.placing("steps", index):
                if _is_volatile(step.expressions()):
                    self.volatile.add(node.name)
                if step.function:
                    for file in self._pipeline.imported(node, step.function.function).files:
                        sources.append(self.contents.setdefault(file, content_digest(file)))
                    data += [self._stamp(node.path(path)) for path in flatten(step.function.reads)]
        if any(step.function for step in spec.steps):
            yield from {"its Python source": digest(sources), _DATA: digest(data)}.items()
            yield "the installed packages", digest(installed())
        if not spec.cache or node.name in self.volatile:
            self.volatile.add(node.name)
            yield _VOLATILE, unrepeatable()

    def _parameters(self, written: Any) -> Ingredients:
        scope = self._pipeline.scope
        return {
            f"${name}": digest(scope.params[name], scope.zones.get(name))
            for name in mentioned(written, scope.params)
        }

    def _stamp(self, location: str) -> str:
        if location not in self.files:
            self.files[location] = listed(location)
        return stamp(self.files[location])


def _is_volatile(texts: Iterable[str | None]) -> bool:
    return any(syntax.is_volatile(syntax.parse(text)) for text in texts if text)
