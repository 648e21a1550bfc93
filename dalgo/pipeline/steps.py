"""Steps as a pipeline file writes them, and the table methods that they stand for."""

from collections.abc import Callable, Iterator
from typing import Annotated, Any, Literal, Protocol, Self

from pydantic import BeforeValidator, Field, model_validator

from dalgo.learning.validation import Settings
from dalgo.tables.steps.score import Model
from dalgo.tables.steps.user_code import Imported
from dalgo.tables.table import Table, flatten

Names = str | list[str]
Keys = Annotated[Names | dict[str, str], Field(description="Columns, or from this table's to the other's.")]
# `one: 1` and `flag: true` are expressions too.
Sql = Annotated[
    str,
    BeforeValidator(
        lambda value: str(value) if isinstance(value, int | float) else value,
        json_schema_input_type=str | float | bool,
    ),
]


class Nodes(Protocol):
    """The other tables and models, by name."""

    def table(self, name: str) -> Table: ...

    def model(self, name: str) -> Model: ...


class Predict(Settings):
    model: str
    as_: Annotated[str, Field(alias="as", description="The new column.")] = "prediction"
    probability: Annotated[str | None, Field(description="A column for the probability.")] = None


class Transform(Settings):
    model: str
    prefix: Annotated[str, Field(description="Put before the new columns' names.")] = ""


class Explode(Settings):
    column: str
    keep_empty: Annotated[bool, Field(description="Whether an empty or null list gives a row.")] = True


class _Drawn(Settings):
    key: Annotated[Names, Field(description="Rows that agree in these columns stay together.")] = []
    stratify: Annotated[Names, Field(description="Meet the fractions within each value of these.")] = []
    seed: Annotated[int, Field(ge=0)] = 0


class Sample(_Drawn):
    fraction: float | None = None
    rows: int | None = None


class Split(_Drawn):
    fractions: Annotated[dict[str, float], Field(description="From each part's name to its share.")]
    as_: Annotated[str, Field(alias="as", description="The new column.")] = "split"


class Distinct(Settings):
    by: Annotated[Names, Field(description="By default, all the columns.")] = []
    order_by: Names = []
    keep: Literal["first", "last"] = "first"


class Join(Settings):
    with_: Annotated[str, Field(alias="with", description="The right side.")]
    on: Keys
    how: Literal["inner", "left", "right", "full", "semi", "anti"] = "inner"
    expect: Literal["many_to_one", "one_to_one", "one_to_many", "many_to_many"] | None = None
    suffix: Annotated[str | None, Field(description="For right columns whose names the left has.")] = None


class Aggregate(Settings):
    by: Names = []
    values: Annotated[dict[str, Sql], Field(description="From new columns to their SQL.")] = {}


class Window(Settings):
    by: Names = []
    order_by: Names = []
    values: Annotated[dict[str, Sql], Field(description="From new columns to their SQL.")]


class Python(Settings):
    function: Annotated[str, Field(description="module:function; the module may lie beside this file.")]
    columns: Annotated[dict[str, str] | None, Field(description="All that it returns, with their types.")] = (
        None
    )
    adds: Annotated[
        dict[str, str] | None, Field(description="What it returns beside the table's columns.")
    ] = None
    batches: Literal["pandas", "arrow"] = "pandas"
    params: Annotated[dict[str, Any], Field(description="Keyword arguments for the function.")] = {}
    reads: Annotated[Names, Field(description="Files that it opens; when they change, it runs again.")] = []


#: The argument that a step's short form gives, where it may name another node or a function.
_SHORT_FORMS = {"predict": "model", "transform": "model", "python": "function"}


class Step(Settings):
    """Exactly one of these keys. Each is the table method of that name."""

    select: Annotated[Names | None, Field(description="Keep these columns, in this order.")] = None
    drop: Annotated[Names | None, Field(description="Keep all columns but these.")] = None
    rename: Annotated[dict[str, str] | None, Field(description="From old names to new.")] = None
    cast: Annotated[dict[str, str] | None, Field(description="From columns to their new types.")] = None
    filter: Annotated[Sql | None, Field(description="Keep the rows for which this SQL is true.")] = None
    derive: Annotated[dict[str, Sql] | None, Field(description="From new columns to their SQL.")] = None
    fill: Annotated[
        dict[str, Any] | None, Field(description="From columns to the value for their nulls.")
    ] = None
    explode: Annotated[str | Explode | None, Field(description="A row for each item of a list.")] = None
    sample: Annotated[float | Sample | None, Field(description="Keep a share of the rows.")] = None
    split: Annotated[Split | None, Field(description="Name each row's part, by a stable hash.")] = None
    union: Annotated[Names | None, Field(description="Append these tables, matching columns by name.")] = None
    distinct: Annotated[
        Literal[True] | Names | Distinct | None,
        Field(description="One row for each value; `true` for whole rows."),
    ] = None
    join: Annotated[Join | None, Field(description="Match rows of another table on keys.")] = None
    aggregate: Annotated[Aggregate | None, Field(description="A row for each group.")] = None
    window: Annotated[Window | None, Field(description="Add values computed over each row's group.")] = None
    sort: Annotated[Names | None, Field(description="Such as [a, b desc].")] = None
    limit: Annotated[int | None, Field(description="Keep the first rows.")] = None
    python: Annotated[str | Python | None, Field(description="Apply a function to each batch.")] = None
    predict: Annotated[str | Predict | None, Field(description="Add a model's prediction.")] = None
    transform: Annotated[str | Transform | None, Field(description="Add a model's transformed columns.")] = (
        None
    )

    @model_validator(mode="after")
    def _is_one_step(self) -> Self:
        given = [name for name, value in self if value is not None]
        if len(given) != 1:
            found = " and ".join(given) + "; start each with `- `" if given else "none, or one with no value"
            raise ValueError(f"expected one step in each item, found {found}")
        return self

    @property
    def name(self) -> str:
        return next(name for name, value in self if value is not None)

    def _call(self) -> tuple[list[Any], dict[str, Any]]:
        value = getattr(self, self.name)
        if isinstance(value, Settings):
            return [], {key: each for key, each in value if key != "reads"}
        if self.name in _SHORT_FORMS:
            return [], {_SHORT_FORMS[self.name]: value}
        return [] if self.distinct is True else [value], {}

    def uses(self) -> Iterator[tuple[str, str]]:
        """The kind and the name of each other node that it needs."""
        _, keywords = self._call()
        yield from (
            (kind, keywords[key]) for key, kind in (("model", "model"), ("with_", "table")) if key in keywords
        )
        yield from (("table", name) for name in flatten(self.union or []))

    @property
    def function(self) -> Python | None:
        return Python(function=self.python) if isinstance(self.python, str) else self.python

    def expressions(self) -> list[str]:
        """Its SQL."""
        whole = self.aggregate or self.window
        return [self.filter] if self.filter else list((whole.values if whole else self.derive or {}).values())

    @property
    def is_row_wise(self) -> bool:
        """Whether it makes of several files' rows what it makes of each file's."""
        if self.join is not None:
            return self.join.how not in ("right", "full") and not (self.join.expect or "").startswith("one_")
        if isinstance(drawn := self.split or self.sample, _Drawn):
            by_value = isinstance(drawn, Split) or (bool(drawn.key) and drawn.rows is None)
            return by_value and not drawn.stratify
        return self.name not in ("sample", "union", "distinct", "aggregate", "window", "sort", "limit")

    @property
    def is_costly(self) -> bool:
        return self.name in ("join", "aggregate", "window", "sort", "distinct", "python")

    def apply(self, table: Table, nodes: Nodes, imported: Callable[[str], Imported]) -> Table:
        values, keywords = self._call()
        finders: dict[str, Callable[[str], Any]] = {
            "model": nodes.model,
            "with_": nodes.table,
            "function": imported,
        }
        keywords |= {key: find(keywords[key]) for key, find in finders.items() if key in keywords}
        if self.union is not None:
            values = [nodes.table(name) for name in flatten(self.union)]
        return getattr(table, self.name)(*values, **keywords)


def holds_sql(keys: tuple[Any, ...]) -> bool:
    """Whether the value at these keys of a step is SQL, in which parameters are bound and never pasted."""
    return keys[:1] in (("filter",), ("derive",)) or keys[:2] in (
        ("aggregate", "values"),
        ("window", "values"),
    )
