"""What the commands print: a plan, and a table's first rows."""

import pyarrow as pa
from rich.cells import cell_len

from dalgo.cli.summary import near
from dalgo.cli.terminal import console, plain, print_grid, print_section, say
from dalgo.errors import without_secrets
from dalgo.pipeline.definitions import NodeDefinition
from dalgo.pipeline.inspection import Checked
from dalgo.pipeline.plan import Plan
from dalgo.pipeline.spec import SourceSpec, TableSpec
from dalgo.tables.types import is_number, type_name

_LONGEST_CELL = 40


def print_plan(checked: Checked) -> None:
    plan = checked.plan
    say(f"{plan.pipeline.name}: no mistakes found\n", "bold green")
    print_grid(
        ["node", "kind", "columns", "plan"],
        [(n.name, n.kind, _width(plan, n), _recipe(n)) for n in plan.pipeline.nodes.values()],
        right=(2,),
    )
    print_section(
        "Outputs",
        [
            (
                name,
                near(each.location),
                each.format
                + " folder" * each.is_folder
                + (f" by {', '.join(each.partition_by)}" if each.partition_by else "")
                + ", which takes only new files" * (name in checked.appended),
            )
            for name, each in checked.destinations.items()
        ],
    )
    print_section("Not checked", [(reason,) for reason in checked.not_checked])


def print_rows(head: pa.Table) -> None:
    """Each column under its name and type. Columns that do not fit across continue below."""
    columns = [
        [plain(field.name).plain, type_name(field.type), *map(_cell, head[field.name])]
        for field in head.schema
    ]
    room, start = console().width - 2, 0
    while start < len(columns):
        stop, used = start, 0
        while stop < len(columns) and (
            (used := used + max(map(cell_len, columns[stop])) + 2) <= room or stop == start
        ):
            stop += 1
        band = columns[start:stop]
        numbers = [index for index, arrow in enumerate(head.schema.types[start:stop]) if is_number(arrow)]
        rows = list(zip(*(cells[2:] for cells in band), strict=True))
        print_grid([f"{cells[0]}\n{cells[1]}" for cells in band], rows, right=numbers)
        start = stop
        if start < len(columns):
            say()


def _cell(value: pa.Scalar) -> str:
    try:
        content = value.as_py()
    except OverflowError, ValueError:  # a year that Python cannot hold
        content = value.cast(pa.string()).as_py()
    if content is None or isinstance(content, bool):
        return {None: "null", True: "true", False: "false"}[content]
    text = plain(
        float(f"{content:.7g}" if abs(content) < 1e6 else content) if isinstance(content, float) else content
    ).plain
    return text if len(text) <= _LONGEST_CELL else text[: _LONGEST_CELL - 3] + "..."


def _width(plan: Plan, node: NodeDefinition) -> object:
    return len(plan.tables[node.name].columns) if node.name in plan.tables else ""


def _recipe(node: NodeDefinition) -> str:
    spec = node.spec
    if isinstance(spec, SourceSpec):
        return without_secrets(spec.path)
    if isinstance(spec, TableSpec):
        return " > ".join(
            [spec.from_, *(" ".join([step.name, *(name for _, name in step.uses())]) for step in spec.steps)]
        )
    return (
        f"load {without_secrets(spec.load)}"
        if spec.load
        else f"{spec.from_} > {spec.algorithm}" + (f" of {spec.target}" if spec.target else "")
    )
