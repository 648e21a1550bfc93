"""The JSON Schema of a pipeline file, for editors."""

import copy
from typing import Any

from dalgo.algorithms.catalogue import ALGORITHMS, find_algorithm
from dalgo.learning.validation import JsonSchema, json_schema
from dalgo.pipeline.spec import FileSpec

_PARAMETER = {"type": "string", "pattern": r"^\$\{?[A-Za-z_]\w*\}?$"}


def pipeline_schema() -> JsonSchema:
    schema = copy.deepcopy(json_schema(FileSpec))
    model = schema["$defs"]["ModelSpec"]
    model["properties"]["algorithm"] = {"enum": list(ALGORITHMS)}
    model["anyOf"] = [{"required": ["load"]}, {"required": ["from", "algorithm"]}]
    model["allOf"] = [
        {
            "if": {"properties": {"algorithm": {"const": name}}, "required": ["algorithm"]},
            "then": {"properties": {"params": _or_parameters(find_algorithm(name).parameter_schema())}},
        }
        for name in ALGORITHMS
    ]
    schema["$defs"]["Step"] |= {"minProperties": 1, "maxProperties": 1}
    schema["$defs"] = {name: _or_parameters(each) for name, each in schema["$defs"].items()}
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **schema, "title": "dalgo pipeline"}


def _or_parameters(mapping: JsonSchema) -> JsonSchema:
    """Any key's value may be written as `$name`."""

    def widened(value: JsonSchema) -> JsonSchema:
        notes: dict[str, Any] = {key: value[key] for key in ("description", "default") if key in value}
        return notes | {"anyOf": [value, _PARAMETER]}

    return mapping | {"properties": {key: widened(value) for key, value in mapping["properties"].items()}}
