"""A pass's result as bytes: JSON, and then its arrays. Reading it back calls nothing that the bytes name."""

import io
import json
import sys
from collections import Counter
from typing import Any

import numpy as np
import pyarrow as pa

_CONTAINERS: dict[str, Any] = {each.__name__: each for each in (list, tuple, set, frozenset)}
_MAPPINGS: dict[str, Any] = {each.__name__: each for each in (dict, Counter)}


class Unwritable(Exception):
    """The value is too large, or of a kind that is not plain data."""


def to_bytes(value: Any, most_bytes: float) -> bytes:
    writer = _Writer(most_bytes)
    tree = json.dumps(writer.tree(value)).encode()
    return b"\n".join([tree, writer.arrays.getvalue()])


def from_bytes(data: bytes) -> Any:
    tree, _, arrays = data.partition(b"\n")
    return _value(json.loads(tree), io.BytesIO(arrays))


class _Writer:
    def __init__(self, most_bytes: float) -> None:
        self.arrays, self._room = io.BytesIO(), most_bytes

    def tree(self, value: Any) -> Any:
        kind = type(value)
        # Walking a Python object takes about as long as writing this many bytes.
        self._room -= 500 + (
            value.nbytes
            if kind.__module__.startswith(("numpy", "pyarrow")) and hasattr(value, "nbytes")
            else 0
        )
        if self._room < 0:
            raise Unwritable
        if value is None or kind in (bool, int, float, str):
            return value
        if (kind is np.ndarray or isinstance(value, np.generic)) and not value.dtype.hasobject:
            np.save(self.arrays, value, allow_pickle=False)
            return ["array" if kind is np.ndarray else "number"]
        if isinstance(value, pa.Array | pa.RecordBatch):
            batch = pa.record_batch({"values": value}) if isinstance(value, pa.Array) else value
            sink = pa.BufferOutputStream()
            with pa.ipc.new_stream(sink, batch.schema) as stream:
                stream.write_batch(batch)
            return ["batch" if batch is value else "column", self.arrays.write(sink.getvalue())]
        if kind in _CONTAINERS.values():
            return [kind.__name__, [self.tree(item) for item in value]]
        if kind in _MAPPINGS.values():
            return [kind.__name__, [[self.tree(key), self.tree(item)] for key, item in value.items()]]
        if _own_class(kind.__module__, kind.__qualname__) is kind and (
            isinstance(value, tuple) or kind.__new__ is object.__new__
        ):
            fields = tuple(value) if isinstance(value, tuple) else getattr(value, "__dict__", None)
            if fields is not None:
                return ["record", kind.__module__, kind.__qualname__, self.tree(fields)]
        raise Unwritable(kind)


def _value(tree: Any, arrays: io.BytesIO) -> Any:
    match tree:
        case ["array" | "number" as kind]:
            array = np.load(arrays, allow_pickle=False)
            return array if kind == "array" else array[()]
        case ["batch" | "column" as kind, size]:
            batch = pa.ipc.open_stream(arrays.read(size)).read_next_batch()
            return batch if kind == "batch" else batch.column(0)
        case ["record", module, name, fields]:
            kind, fields = _own_class(module, name), _value(fields, arrays)
            if kind is None:
                raise ValueError(f"{module}.{name} is not a class of dalgo")
            if isinstance(fields, tuple):
                return tuple.__new__(kind, fields)
            record = object.__new__(kind)
            vars(record).update(fields)
            return record
        case [kind, items] if kind in _CONTAINERS:
            return _CONTAINERS[kind](_value(item, arrays) for item in items)
        case [kind, pairs]:
            return _MAPPINGS[kind]({_value(key, arrays): _value(item, arrays) for key, item in pairs})
    return tree


def _own_class(module: str, name: str) -> Any:
    found = (
        vars(sys.modules[module]).get(name) if module.startswith("dalgo.") and module in sys.modules else None
    )
    return found if isinstance(found, type) and found.__module__ == module else None
