"""Where a pipeline's outputs go, and the mistakes in that."""

from collections.abc import Iterable

from dalgo.errors import NotKnownYet, UsageError
from dalgo.learning.versions import Versions
from dalgo.pipeline.definitions import Definition, Pipeline
from dalgo.pipeline.plan import Plan
from dalgo.pipeline.spec import ModelSpec, OutputSpec
from dalgo.tables.outputs import replacing
from dalgo.tables.outputs.destination import Destination
from dalgo.tables.table import flatten


def destinations_of(pipeline: Pipeline) -> dict[str, Destination]:
    """Nothing is read."""
    found: dict[str, Destination] = {}
    for output in pipeline.outputs.values():
        with output.placing():
            destination = _destination(pipeline, output)
            for name, other in found.items():
                if destination.overlaps(other):
                    raise UsageError(
                        f"{destination.location} overlaps the output {name}, at {other.location}"
                    )
            found[output.name] = destination
    return found


def require_safe(output: Definition[OutputSpec], destination: Destination, inputs: Iterable[str]) -> None:
    with output.placing():
        destination.require_replaceable(inputs)
        if output.spec.versioned and (foreign := Versions(destination.location).foreign()):
            raise UsageError(
                f"the output {destination.location} holds {foreign}, which is no version of a model"
            )


def require_fits(output: Definition[OutputSpec], destination: Destination, plan: Plan) -> str | None:
    """Gives the reason, if that cannot be told before a model is fitted."""
    if destination.format == "model":
        return None
    with output.placing():
        try:
            schema = plan.table(output.name).schema
        except NotKnownYet as reason:
            return str(reason)
        destination.require_fits(schema)
        if output.spec.replace_where is not None:
            with output.placing("replace_where"):
                replacing.replaced(schema, output.spec.replace_where, plan.pipeline.scope)
    return None


def _destination(pipeline: Pipeline, output: Definition[OutputSpec]) -> Destination:
    spec, location, node = output.spec, output.path(output.spec.path), pipeline.nodes.get(output.name)
    if node and isinstance(node.spec, ModelSpec):
        if (
            spec.format
            or spec.partition_by
            or spec.replace_where
            or location.lower().endswith((".csv", ".parquet"))
        ):
            raise UsageError(
                f"a model is saved as one file, such as {output.name}.dalgo; "
                f"to write one of its tables, name it, as in {output.name}.metrics"
            )
        if spec.publish_if and node.spec.load:
            raise UsageError("`publish_if` is for a model that is fitted here", about=("publish_if",))
        return Destination(location, "model", spec.versioned)
    for key in (key for key in ("versioned", "publish_if") if getattr(spec, key)):
        raise UsageError(f"`{key}` is for a model, but {output.name} is a table", about=(key,))
    destination = Destination.at(location, spec.format, flatten(spec.partition_by))
    if spec.replace_where is not None and not destination.is_folder:
        raise UsageError(
            f"`replace_where` needs a folder or a Delta table, but {location} is one file",
            about=("replace_where",),
        )
    return destination
