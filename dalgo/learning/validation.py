"""Validating settings with pydantic, and saying what was expected in the words of their JSON Schema."""

from collections.abc import Sequence
from functools import cache
from typing import Any

from pydantic import BaseModel, ConfigDict, ValidationError

from dalgo.errors import UsageError, unknown_name

JsonSchema = dict[str, Any]

_NOUNS = {
    "integer": "a whole number",
    "number": "a number",
    "string": "text",
    "boolean": "true or false",
    "null": "null",
    "array": "a list",
    "object": "a mapping",
}
_BOUNDS = {"minimum": ">=", "exclusiveMinimum": ">", "maximum": "<=", "exclusiveMaximum": "<"}


class Settings(BaseModel):
    """Unknown keys are refused, and nothing is coerced: `yes` is no number, and 1 is no text."""

    model_config = ConfigDict(extra="forbid", strict=True, frozen=True, allow_inf_nan=False, defer_build=True)


def validate[Validated: BaseModel](model: type[Validated], data: Any, key_noun: str = "key") -> Validated:
    try:
        return model.model_validate(data)
    except ValidationError as failure:
        # A union fails once for each branch; the one that got furthest is the one that was meant.
        problems = [(_path_in(data, error), error) for error in failure.errors()]
        path, error = max(
            problems,
            key=lambda pair: (
                pair[1]["type"] == "extra_forbidden",
                len(pair[0]),
                pair[1]["type"] == "value_error",
            ),
        )
        problem = _explain(json_schema(model), path, error, key_noun)
        problem.about = (*path, *problem.about) if error["type"] == "value_error" else tuple(path)
        raise problem from None


@cache
def json_schema(model: type[BaseModel]) -> JsonSchema:
    return model.model_json_schema()


def expectation(schema: JsonSchema, root: JsonSchema | None = None) -> str:
    """What a schema allows, such as `a whole number >= 1`."""
    phrases: list[str] = []
    for branch in _branches(schema, root or schema):
        if "enum" in branch or "const" in branch:
            phrases += map(str, branch.get("enum") or [branch["const"]])
        else:
            bounds = " and ".join(
                f"{sign} {branch[key]:.10g}" for key, sign in _BOUNDS.items() if key in branch
            )
            noun = (
                "a list that is not empty"
                if branch.get("minItems")
                else _NOUNS.get(branch.get("type", ""), "a value")
            )
            phrases.append(f"{noun} {bounds}".strip())
    *most, last = dict.fromkeys(phrases)
    return f"{', '.join(most)} or {last}" if most else last


def _explain(root: JsonSchema, path: Sequence[Any], error: Any, key_noun: str) -> UsageError:
    if error["type"] == "value_error":
        cause = error["ctx"]["error"]
        return cause if isinstance(cause, UsageError) else UsageError(str(cause))
    if error["type"] == "extra_forbidden":
        known = [
            key for branch in _branches(_at(root, path[:-1]), root) for key in branch.get("properties", ())
        ]
        return unknown_name(key_noun, path[-1], known)
    if error["type"] == "missing":
        return UsageError(f"expected the {key_noun} `{path[-1]}`, which is missing")
    if error["loc"] and error["loc"][-1] == "[key]":
        return UsageError(f"expected text as a key, found {error['input']!r}; put it in quotes")
    name = next((part for part in reversed(path) if isinstance(part, str)), None)
    schema = _at(root, path)
    choices = [choice for branch in _branches(schema, root) for choice in branch.get("enum", ())]
    if choices and isinstance(error["input"], str):
        return unknown_name(f"`{name}`", error["input"], choices)
    subject = f" for `{name}`" if name else ""
    return UsageError(f"expected {expectation(schema, root)}{subject}, found {_brief(error['input'])}")


def _brief(value: Any) -> str:
    text = "nothing" if value is None else str(value).lower() if isinstance(value, bool) else repr(value)
    return text if len(text) <= 60 else text[:57] + "..."


def _path_in(data: Any, error: Any) -> list[Any]:
    """The error's location without the names that pydantic gives to a union's branches."""
    path = []
    for part in error["loc"]:
        if (isinstance(data, dict) and part in data) or (isinstance(data, list) and isinstance(part, int)):
            path.append(part)
            data = data[part]
    return [*path, error["loc"][-1]] if error["type"] == "missing" else path


def _branches(schema: JsonSchema, root: JsonSchema) -> list[JsonSchema]:
    if "$ref" in schema:
        return _branches(root["$defs"][schema["$ref"].rsplit("/", 1)[1]], root)
    return (
        [leaf for branch in schema["anyOf"] for leaf in _branches(branch, root)]
        if "anyOf" in schema
        else [schema]
    )


def _at(root: JsonSchema, path: Sequence[Any]) -> JsonSchema:
    schema = root
    for part in path:
        children = (
            branch.get("items")
            if isinstance(part, int)
            else branch.get("properties", {}).get(part, branch.get("additionalProperties"))
            for branch in _branches(schema, root)
        )
        schema = {"anyOf": [child for child in children if isinstance(child, dict)] or [{}]}
    return schema
