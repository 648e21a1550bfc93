"""Steps as a pipeline file writes them, and the table methods that they stand for."""

from collections.abc import Iterator
from typing import Annotated, Any, Protocol, Self

from pydantic import BeforeValidator, Field, model_validator

from dalgo.learning.validation import Settings
from dalgo.tables.steps.score import Model
from dalgo.tables.table import Table

Names = str | list[str]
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


class Step(Settings):
    """Exactly one of these keys. Each is the table method of that name."""

    select: Annotated[Names | None, Field(description="Keep these columns, in this order.")] = None
    drop: Annotated[Names | None, Field(description="Keep all columns but these.")] = None
    rename: Annotated[dict[str, str] | None, Field(description="From old names to new.")] = None
    cast: Annotated[dict[str, str] | None, Field(description="From columns to their new types.")] = None
    filter: Annotated[Sql | None, Field(description="Keep the rows for which this SQL is true.")] = None
    derive: Annotated[dict[str, Sql] | None, Field(description="From new columns to their SQL.")] = None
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

    def _call(self) -> tuple[str, list[Any], dict[str, Any]]:
        name, value = self.name, getattr(self, self.name)
        if isinstance(value, Settings):
            return name, [], dict(value)
        return (name, [], {"model": value}) if name in ("predict", "transform") else (name, [value], {})

    def uses(self) -> Iterator[tuple[str, str]]:
        """The kind and the name of each other node that it needs."""
        _, _, keywords = self._call()
        if "model" in keywords:
            yield "model", keywords["model"]

    def apply(self, table: Table, nodes: Nodes) -> Table:
        method, values, keywords = self._call()
        if "model" in keywords:
            keywords["model"] = nodes.model(keywords["model"])
        return getattr(table, method)(*values, **keywords)


def holds_sql(keys: tuple[Any, ...]) -> bool:
    """Whether the value at these keys of a step is SQL, in which parameters are bound and never pasted."""
    return keys[:1] in (("filter",), ("derive",))
