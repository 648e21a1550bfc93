"""Parameters declared once, as annotated fields. The constructor, validation and the docs follow."""

import dataclasses
import typing
from functools import cache
from typing import Any, NamedTuple, Self, cast, dataclass_transform

import numpy as np
from pydantic import BaseModel, create_model

from dalgo.errors import unknown_name
from dalgo.learning.validation import JsonSchema, Settings, expectation, json_schema, validate


class Parameter(NamedTuple):
    name: str
    allowed: str
    default: Any
    description: str


@dataclass_transform(eq_default=False)
class Parameterised:
    """A subclass declares `name: Annotated[type, Field(bounds, description=...)] = default`.

    As in scikit-learn, the constructor only stores its arguments, and fitting validates them.
    """

    def __init_subclass__(cls) -> None:
        dataclasses.dataclass(cls, eq=False, repr=False)

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in _fields(type(self))}

    def set_params(self, **params: Any) -> Self:
        for name in params.keys() - self.get_params().keys():
            raise unknown_name("parameter", name, self.get_params())
        vars(self).update(params)
        return self

    def __repr__(self) -> str:
        changed = (
            f"{field.name}={value!r}"
            for field in _fields(type(self))
            if repr(value := getattr(self, field.name)) != repr(field.default)
        )
        return f"{type(self).__name__}({', '.join(changed)})"

    @classmethod
    def from_params(cls, params: dict[str, Any]) -> Self:
        """A new instance, with its parameters validated and held as plain Python values."""
        return cls(**dict(validate(_parameter_model(cast(Any, cls)), _plain(params), "parameter")))

    @classmethod
    def parameter_schema(cls) -> JsonSchema:
        return json_schema(_parameter_model(cast(Any, cls)))

    @classmethod
    def parameters(cls) -> list[Parameter]:
        schema = cls.parameter_schema()
        return [
            Parameter(name, expectation(each, schema), each["default"], each["description"])
            for name, each in schema["properties"].items()
        ]


def _fields(cls: Any) -> list[dataclasses.Field[Any]]:
    return sorted(dataclasses.fields(cls), key=lambda field: field.kw_only is True)


@cache
def _parameter_model(cls: Any) -> type[BaseModel]:
    hints = typing.get_type_hints(cls, include_extras=True)
    fields: dict[str, Any] = {field.name: (hints[field.name], field.default) for field in _fields(cls)}
    return create_model(cls.__name__, __base__=Settings, **fields)


def _plain(value: Any) -> Any:
    if hasattr(value, "__array__"):
        return np.asarray(value).tolist()
    if isinstance(value, dict):
        return {_plain(key): _plain(item) for key, item in value.items()}
    return [_plain(item) for item in value] if isinstance(value, list | tuple) else value
