"""From definitions to lazy tables and outlined models. It finds mistakes, and writes nothing."""

import time
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence

import pyarrow as pa

from dalgo.algorithms.catalogue import find_algorithm, load
from dalgo.errors import NotKnownYet, UsageError
from dalgo.learning import comparison
from dalgo.learning.checks import MetricChecks
from dalgo.learning.model import Incremental, Model
from dalgo.learning.options import Holdout
from dalgo.pipeline.checks import TableChecks, as_check
from dalgo.pipeline.counting import Counted
from dalgo.pipeline.definitions import NodeDefinition, Pipeline
from dalgo.pipeline.spec import ModelSpec, SourceSpec, TableSpec
from dalgo.tables.node import Node
from dalgo.tables.sources.files import File
from dalgo.tables.sources.reading import open_source, source_files
from dalgo.tables.sources.text_options import TextOptions
from dalgo.tables.table import Table, table


class Plan:
    """A node is built when it is first needed. With `sampled`, text files are typed from their start."""

    def __init__(self, pipeline: Pipeline, *, sampled: bool = False) -> None:
        self.pipeline = pipeline
        self.tables: dict[str, Table] = {}
        self.models: dict[str, Model] = {}
        #: The models that are fitted, or the files that hold them. What they learned from is not built.
        self.fitted: dict[str, Model | str] = {}
        #: How often each table is read by other nodes and by outputs.
        self.readers = Counter(
            [*(name for node in pipeline.nodes.values() for *_, name in node.uses()), *pipeline.outputs]
        )
        #: The time that opening each source took.
        self.seconds: dict[str, float] = {}
        #: For each node that cannot be checked before a model is fitted, the reason.
        self.unchecked: dict[str, str] = {}
        #  The files at each location, where a run has listed them, so that it reads those that it has
        # stamped.
        self.listed: Mapping[str, Sequence[File]] = {}
        #: May put another node in the place of a table's, that gives the same blocks.
        self.stash: Callable[[NodeDefinition, Node], Node] = lambda _, rows: rows
        self._sampled = sampled

    def include(self, names: Iterable[str]) -> None:
        """Build these nodes, and those that they need."""
        for node in self.pipeline.needed_by(names, self._is_built, self.fitted):
            started = time.perf_counter()
            try:
                self.build(node)
            except NotKnownYet as reason:
                self.unchecked[node.name] = str(reason)
            self.seconds[node.name] = time.perf_counter() - started

    def settle(self, name: str, model: Model | str) -> None:
        """The model is fitted. What was built on its outline will be built again."""
        self.fitted[name], outdated = model, {name}
        for each, parents in ((each, self.pipeline.parents[each]) for each in self.pipeline.nodes):
            if each == name or not outdated.isdisjoint(parents):
                outdated.add(each)
                self.tables.pop(each, None)
                self.models.pop(each, None)
                self.unchecked.pop(each, None)

    def build(self, node: NodeDefinition) -> None:
        """Make the node from the present state of those that it needs."""
        with node.placing():
            if isinstance(node.spec, ModelSpec):
                self.models[node.name] = self._model(node, node.spec)
                return
            if isinstance(node.spec, SourceSpec):
                location = node.path(node.spec.path)
                rows = self._source(
                    node, node.spec, *source_files(location, node.spec.format, self.listed.get(location, ()))
                )
            else:
                with node.placing("from"):
                    rows = self.table(node.spec.from_)
                rows = self._stepped(node, rows)
                rows = rows.with_node(self.stash(node, rows.node))
            self.tables[node.name] = self._shared(node, rows)
            self.checks(node, self.tables[node.name])

    def part(self, node: NodeDefinition, parent: Table | None, format: str, files: list[File]) -> Table:
        """A source over just those files, or a table over the part of its `parent` that they give."""
        with node.placing():
            if isinstance(node.spec, SourceSpec):
                return self._shared(node, self._source(node, node.spec, format, files))
            assert parent is not None
            return self._shared(node, self._stepped(node, parent))

    def checks(self, node: NodeDefinition, rows: Table) -> TableChecks:
        checks = TableChecks(rows)
        for index, check in enumerate(node.spec.checks):
            with node.placing("checks", index):
                checks.add(as_check(check), self)
        return checks

    def table(self, name: str) -> Table:
        owner, _, result = name.partition(".")
        if not result:
            self.include([name])
            if name not in self.tables:
                raise NotKnownYet(self.unchecked[name])
            return self.tables[name]
        model = self.model(owner)
        schema = model.table_schema(result)
        if schema is None:
            raise NotKnownYet(f"the columns of {name} depend on what the model learns")
        rows = model.table(result) if model.is_fitted else table(pa.Table.from_batches([], schema))
        return Table(rows.node, self.pipeline.scope)

    def model(self, name: str) -> Model:
        self.include([name])
        if name not in self.models:
            raise NotKnownYet(self.unchecked[name])
        return self.models[name]

    def options(self, spec: ModelSpec) -> ModelSpec:
        """With a holdout's table in place of its name."""
        if spec.test_table is None:
            return spec
        return spec.model_copy(update={"holdout": Holdout(table=self.table(spec.test_table))})

    def _is_built(self, name: str) -> bool:
        return name in self.tables or name in self.models or name in self.unchecked

    def _stepped(self, node: NodeDefinition, rows: Table) -> Table:
        assert isinstance(node.spec, TableSpec)
        for index, step in enumerate(node.spec.steps):
            with node.placing("steps", index):
                rows = step.apply(rows, self, lambda function: self.pipeline.imported(node, function))
        return rows

    def _shared(self, node: NodeDefinition, rows: Table) -> Table:
        if rows.node.worth_keeping and self.readers[node.name] + bool(node.spec.checks) > 1:
            return rows.cache()
        if isinstance(node.spec, TableSpec) and (
            rows.node.worth_keeping or any(step.filter for step in node.spec.steps)
        ):
            return rows.with_node(Counted(rows.node))
        return rows

    def _source(self, node: NodeDefinition, spec: SourceSpec, format: str, files: list[File]) -> Table:
        nulls = None if spec.nulls is None else [str(marker) for marker in spec.nulls]
        options = TextOptions(
            spec.delimiter,
            spec.decimal,
            spec.header,
            spec.columns,
            spec.skip,
            nulls,
            spec.encoding,
            spec.date_format,
        )
        location, scope = node.path(spec.path), self.pipeline.scope
        return Table(open_source(location, format, files, spec.types, options, scope, self._sampled), scope)

    def _model(self, node: NodeDefinition, spec: ModelSpec) -> Model:
        if fitted := self.fitted.get(node.name, spec.load and node.path(spec.load)):
            return load(fitted) if isinstance(fitted, str) else fitted
        model = self.unfitted(node, spec)
        with node.placing("from"):
            rows = self.table(spec.from_ or "")
        return model.outline(rows.schema, self.options(spec))

    def unfitted(self, node: NodeDefinition, spec: ModelSpec) -> Model:
        """It has seen no table."""
        with node.placing("algorithm"):
            algorithm = find_algorithm(spec.algorithm or "")
        with node.placing("params"):
            model = algorithm.from_params(
                spec.params | ({} if spec.seed is None else {"random_state": spec.seed})
            )
            takes_features = "features" in model.keys_taken()
        if takes_features and not (spec.features or spec.items or spec.item):
            raise UsageError(
                "expected the key `features`, which is missing: list them or write {except: [...]}, "
                'since "all other columns" may leak the target'
            )
        if spec.resume and not isinstance(model, Incremental):
            raise UsageError(
                f"{spec.algorithm} has no `partial_fit`, so it cannot `resume`", about=("resume",)
            )
        if spec.classes is not None and "positive" not in model.keys_taken():
            raise UsageError(f"{spec.algorithm} takes no `classes`", about=("classes",))
        MetricChecks.over(model.metric_names(), spec.checks, self.pipeline.scope)
        if (output := self.pipeline.outputs.get(node.name)) and output.spec.publish_if:
            with output.placing("publish_if"):
                comparison.direction(model, spec, output.spec.publish_if.metric)
        return model
