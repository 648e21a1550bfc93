"""From definitions to lazy tables and outlined models. It finds mistakes, and writes nothing."""

import time
from collections import Counter

import pyarrow as pa

from dalgo.algorithms.catalogue import find_algorithm, load
from dalgo.errors import NotKnownYet, UsageError
from dalgo.learning.checks import MetricChecks
from dalgo.learning.model import Model
from dalgo.learning.options import Holdout
from dalgo.pipeline.checks import TableChecks
from dalgo.pipeline.counting import Counted
from dalgo.pipeline.definitions import Definition, NodeDefinition, Pipeline
from dalgo.pipeline.spec import ModelSpec, OutputSpec, SourceSpec, TableSpec
from dalgo.tables import storage
from dalgo.tables.outputs.destination import Destination
from dalgo.tables.sources.text_options import TextOptions
from dalgo.tables.table import Table, flatten, read_source, table


class Plan:
    """With `sampled`, text files are typed from their start. With `only`, just that node's lineage."""

    def __init__(self, pipeline: Pipeline, *, sampled: bool = False, only: str | None = None) -> None:
        self.pipeline = pipeline
        self.nodes = [pipeline.nodes[name] for name in (pipeline.lineage(only) if only else pipeline.nodes)]
        self.tables: dict[str, Table] = {}
        self.models: dict[str, Model] = {}
        self.metric_checks: dict[str, MetricChecks] = {}
        self.table_checks: dict[str, TableChecks] = {}
        #: How often each table is read by other nodes and by outputs.
        self.readers = Counter(
            [*(name for node in self.nodes for *_, name in node.uses()), *(() if only else pipeline.outputs)]
        )
        self.destinations: dict[str, Destination] = {}
        #: The time that opening each source took.
        self.seconds: dict[str, float] = {}
        #: For each node or output that cannot be checked before a model is fitted, the reason.
        self.unchecked: dict[str, str] = {}
        self._sampled = sampled
        self._inputs = {storage.locate(document.path) for document in pipeline.documents}

        for node in self.nodes:
            started = time.perf_counter()
            try:
                self.build(node)
            except NotKnownYet as reason:
                self.unchecked[node.name] = str(reason)
            self.seconds[node.name] = time.perf_counter() - started
        for output in () if only else pipeline.outputs.values():
            with output.placing():
                self._plan_output(output)

    def build(self, node: NodeDefinition) -> None:
        """Make the node from the present state of those that it needs."""
        with node.placing():
            if isinstance(node.spec, ModelSpec):
                self.models[node.name] = self._model(node, node.spec)
                return
            if isinstance(node.spec, SourceSpec):
                rows = self._source(node, node.spec)
                self._inputs |= rows.inputs
            else:
                with node.placing("from"):
                    rows = self.table(node.spec.from_)
                for index, step in enumerate(node.spec.steps):
                    with node.placing("steps", index):
                        rows = step.apply(rows, self, node.document.path.parent.absolute())
            if rows.node.worth_keeping and self.readers[node.name] + bool(node.spec.checks) > 1:
                rows = rows.cache()
            elif rows.node.worth_keeping and node.kind == "table":
                rows = rows.with_node(Counted(rows.node, node.name))
            self.tables[node.name] = rows
            self.plan_checks(node, node.spec)

    def plan_checks(self, node: NodeDefinition, spec: SourceSpec | TableSpec) -> None:
        checks = self.table_checks[node.name] = TableChecks(self.tables[node.name])
        for index, check in enumerate(spec.checks):
            with node.placing("checks", index):
                checks.add(index, check, self)

    def table(self, name: str) -> Table:
        owner, _, result = name.partition(".")
        if not result:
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
        if name not in self.models:
            raise NotKnownYet(self.unchecked[name])
        return self.models[name]

    def options(self, spec: ModelSpec) -> ModelSpec:
        """With a holdout's table in place of its name."""
        if spec.test_table is None:
            return spec
        return spec.model_copy(update={"holdout": Holdout(table=self.table(spec.test_table))})

    def _source(self, node: NodeDefinition, spec: SourceSpec) -> Table:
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
        return read_source(
            node.path(spec.path), spec.format, spec.types, options, self.pipeline.scope, self._sampled
        )

    def _model(self, node: NodeDefinition, spec: ModelSpec) -> Model:
        if spec.load is not None:
            self._inputs.add(node.path(spec.load))
            return load(node.path(spec.load))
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
        self.metric_checks[node.name] = MetricChecks.over(
            model.metric_names(), spec.checks, self.pipeline.scope
        )
        with node.placing("from"):
            rows = self.table(spec.from_ or "")
        return model.outline(rows.schema, self.options(spec))

    def _plan_output(self, output: Definition[OutputSpec]) -> None:
        spec, location = output.spec, output.path(output.spec.path)
        if output.name in self.pipeline.nodes and self.pipeline.nodes[output.name].kind == "model":
            if spec.format or spec.partition_by or location.lower().endswith((".csv", ".parquet")):
                raise UsageError(
                    f"a model is saved as one file, such as {output.name}.dalgo; "
                    f"to write one of its tables, name it, as in {output.name}.metrics"
                )
            destination = Destination(location, "model")
        else:
            destination = Destination.at(location, spec.format, flatten(spec.partition_by))
            try:
                destination.require_fits(self.table(output.name).schema)
            except NotKnownYet as reason:
                self.unchecked[f"output {output.name}"] = str(reason)
        destination.require_replaceable(self._inputs)
        for name, other in self.destinations.items():
            if destination.overlaps(other):
                raise UsageError(f"{location} overlaps the output {name}, at {other.location}")
        self.destinations[output.name] = destination
