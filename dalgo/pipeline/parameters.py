"""A pipeline's parameters: their overrides, and their places in the file."""

import datetime
import re
from collections.abc import Mapping
from typing import Any

from dalgo.errors import UsageError, unknown_name
from dalgo.pipeline.document import Keys, read_value
from dalgo.pipeline.steps import holds_sql

_REFERENCE = re.compile(r"\$\$|\$([A-Za-z_]\w*)|\$\{([A-Za-z_]\w*)\}")
_KINDS = (
    (bool, "true or false"),
    (int | float, "a number"),
    (datetime.date, "a date"),
    (list, "a list, such as [a, b]"),
    (dict, "a mapping"),
    (str, "text"),
)


def with_overrides(defaults: Mapping[str, Any], overrides: Mapping[str, Any]) -> dict[str, Any]:
    """An override has its default's kind. Text, as `--set` gives, is read as that kind."""
    values = dict(defaults)
    for name, value in overrides.items():
        if name not in defaults:
            raise unknown_name("parameter", name, defaults)
        value = (
            value.tolist() if hasattr(value, "tolist") else list(value) if isinstance(value, tuple) else value
        )
        expected = _kind(defaults[name])
        values[name] = read_value(value) if isinstance(value, str) and expected != "text" else value
        if expected and values[name] is not None and _kind(values[name]) != expected:
            raise UsageError(
                f"expected {expected} for the parameter {name!r}, found {value!r}", about=(name,)
            )
    return values


def _kind(value: Any) -> str | None:
    return next((name for kind, name in _KINDS if isinstance(value, kind)), None)


def filled_in(value: Any, params: Mapping[str, Any], keys: Keys = ()) -> Any:
    """Replace each `$name` that is a whole value, or part of a path. SQL is left alone."""
    if _is_left_alone(keys, value):
        return value
    if isinstance(value, dict):
        return {key: filled_in(item, params, (*keys, key)) for key, item in value.items()}
    if isinstance(value, list):
        return [filled_in(item, params, (*keys, index)) for index, item in enumerate(value)]
    if not isinstance(value, str):
        return value

    def look_up(reference: re.Match[str]) -> Any:
        name = reference[1] or reference[2]
        if name and name not in params:
            error = unknown_name("parameter", name, params)
            error.about = keys
            raise error
        return params[name] if name else "$"

    if _is_path(keys):
        return _REFERENCE.sub(lambda reference: str(look_up(reference)), value)
    whole = _REFERENCE.fullmatch(value)
    return look_up(whole) if whole else value


def _is_left_alone(keys: Keys, value: Any) -> bool:
    if keys[:1] in (("params",), ("include",)):
        return True
    if keys[2:3] == ("checks",):
        return keys[4:] == ("sql",) or (len(keys) == 4 and isinstance(value, str))
    return keys[2:3] == ("steps",) and holds_sql(keys[4:])


def _is_path(keys: Keys) -> bool:
    return keys[2:] in ((), ("path",)) if keys[0] in ("sources", "outputs") else keys[2:] == ("load",)
