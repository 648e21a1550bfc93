"""Learners as parameters of other learners: `{algorithm: ..., params: {...}}`, or in Python an estimator."""

from collections import Counter
from collections.abc import Sequence
from typing import Annotated, Any

from pydantic import PlainValidator, WithJsonSchema

from dalgo.algorithms.catalogue import find_algorithm
from dalgo.errors import UsageError, unknown_name
from dalgo.learning.estimator import Estimator, Traits
from dalgo.learning.model import Model

_KEYS = {"algorithm": {"type": "string"}, "params": {"type": "object"}, "name": {"type": "string"}}
_SCHEMA = {"type": "object", "properties": _KEYS, "required": ["algorithm"], "additionalProperties": False}


def learner(given: Any) -> Estimator:
    """An unfitted, validated copy. An algorithm's bare name stands for its defaults."""
    given = {"algorithm": given} if isinstance(given, str) else given
    if isinstance(given, Model):
        model = given.with_params({})
    elif isinstance(given, dict) and isinstance(given.get("params") or {}, dict):
        for key in given.keys() - _KEYS.keys():
            raise unknown_name("key of a learner", key, _KEYS)
        if not isinstance(given.get("algorithm"), str):
            raise UsageError("expected a learner's `algorithm`, which is missing")
        model = find_algorithm(given["algorithm"]).from_params(given.get("params") or {})
    else:
        raise UsageError(
            f"expected a dalgo estimator or {{algorithm: ..., params: {{...}}}}, found {type(given).__name__}"
        )
    if not isinstance(model, Estimator):
        raise UsageError(f"{model.algorithm()} does not learn from features, so it cannot be nested")
    return model


def _named_learners(given: Any) -> list[tuple[str, Estimator]]:
    if not isinstance(given, list) or not given:
        raise UsageError("expected a list of learners that is not empty")
    named: list[tuple[str | None, Estimator]] = []
    for index, each in enumerate(given):
        is_pair = isinstance(each, list) and len(each) == 2 and isinstance(each[0], str)
        name, each = each if is_pair else (each.get("name") if isinstance(each, dict) else None, each)
        try:
            named.append((None if name is None else str(name), learner(each)))
        except UsageError as error:
            raise UsageError(error.message, about=(index, *error.about)) from None
    alike = Counter(model.algorithm() for name, model in named if name is None)
    names = [
        name or model.algorithm() + (f"_{number}" if alike[model.algorithm()] > 1 else "")
        for number, (name, model) in enumerate(named, 1)
    ]
    for name, times in Counter(names).items():
        if times > 1:
            raise UsageError(f"two learners are named {name!r}", about=(name,))
    return [(name, model) for name, (_, model) in zip(names, named, strict=True)]


#: Once validated, an `Estimator`.
Learner = Annotated[Any, PlainValidator(learner), WithJsonSchema({"anyOf": [_SCHEMA, {"type": "string"}]})]
#: Once validated, a list of (name, `Estimator`). It may be given so, or as learners that may have a `name`.
Learners = Annotated[
    Any,
    PlainValidator(_named_learners),
    WithJsonSchema({"type": "array", "minItems": 1, "items": {"anyOf": [_SCHEMA, {"type": "string"}]}}),
]


def shared_traits(parameter: str, learners: Sequence[Estimator], target: Any) -> Traits:
    """What all the learners can take. Each must have this kind of target."""
    nouns = {"classes": "classifier", "numbers": "regression", None: "model with no target"}
    for each in learners:
        if each.traits.target != target:
            raise UsageError(
                f"expected a {nouns[target]} in `{parameter}`, "
                f"but {each.algorithm()} is a {nouns[each.traits.target]}",
                about=(parameter, each.algorithm()),
            )
    return Traits(
        target,
        takes_nulls=all(each.traits.takes_nulls for each in learners),
        takes_sparse=all(each.traits.takes_sparse for each in learners),
    )
