"""Parameters declared once, as annotated fields. The constructor, validation and the docs follow."""

import dataclasses
import typing
from functools import cache
from typing import Any, NamedTuple, Self, cast, dataclass_transform

import numpy as np
from pydantic import BaseModel, Field, create_model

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
        """With `deep`, a nested learner's too, as `estimator__max_depth`."""
        params = {field.name: getattr(self, field.name) for field in _fields(type(self))}
        for name, inner in _nested(params).items() if deep else ():
            params |= {name: inner} | {f"{name}__{key}": value for key, value in inner.get_params().items()}
        return params

    def set_params(self, **params: Any) -> Self:
        own = self.get_params(deep=False)
        vars(self).update({name: value for name, value in params.items() if name in own})
        for name in sorted(params.keys() - own.keys()):
            owner, _, rest = name.partition("__")
            own = self.get_params(deep=False)
            nested = _nested(own)
            if owner not in nested:
                raise unknown_name("parameter", name, self.get_params())
            if rest:
                nested[owner].set_params(**{rest: params[name]})
                continue
            for key, pairs in own.items():
                if _is_named_list(pairs):
                    vars(self)[key] = [(each, params[name] if each == name else old) for each, old in pairs]
        return self

    def with_params(self, changes: dict[str, Any]) -> Self:
        """A new, validated instance with these parameters changed."""
        own = self.get_params(deep=False)
        model = self.from_params(own | {name: value for name, value in changes.items() if name in own})
        deeper = {name: value for name, value in changes.items() if name not in own}
        return model.set_params(**deeper).with_params({}) if deeper else model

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
        return cls(**dict(validate(_parameter_model(cast(Any, cls)), plain(params), "parameter")))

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


def _is_named_list(value: Any) -> bool:
    return (
        isinstance(value, list)
        and bool(value)
        and all(
            isinstance(each, tuple) and len(each) == 2 and isinstance(each[1], Parameterised)
            for each in value
        )
    )


def _nested(params: dict[str, Any]) -> dict[str, Parameterised]:
    nested = {name: value for name, value in params.items() if isinstance(value, Parameterised)}
    return nested | {
        name: inner for pairs in params.values() if _is_named_list(pairs) for name, inner in pairs
    }


def _fields(cls: Any) -> list[dataclasses.Field[Any]]:
    return sorted(dataclasses.fields(cls), key=lambda field: field.kw_only is True)


@cache
def _parameter_model(cls: Any) -> type[BaseModel]:
    hints = typing.get_type_hints(cls, include_extras=True)
    fields: dict[str, Any] = {
        field.name: (hints[field.name], Field(plain(field.default), validate_default=True))
        for field in _fields(cls)
    }
    return create_model(cls.__name__, __base__=Settings, **fields)


def plain(value: Any) -> Any:
    """With lists and numbers in place of NumPy's, and of tuples."""
    if hasattr(value, "__array__"):
        return np.asarray(value).tolist()
    if isinstance(value, dict):
        return {plain(key): plain(item) for key, item in value.items()}
    return [plain(item) for item in value] if isinstance(value, list | tuple) else value
