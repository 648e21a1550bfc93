"""Saved models: a zip of `model.json`, NumPy arrays, and Arrow labels and tables. Nothing in it is code."""

import io
import json
import math
import zipfile
from collections.abc import Callable
from dataclasses import asdict, fields
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from dalgo.errors import DalgoError, DataError
from dalgo.learning.columns import Columns
from dalgo.learning.encoding import Encoding
from dalgo.learning.report import Report
from dalgo.tables import storage

FORMAT = "dalgo model"
VERSION = 2


_INDEX = "model.json"


class Saved(NamedTuple):
    params: dict[str, Any]
    columns: Columns | None
    encoding: Encoding | None
    report: Report
    #: It may hold fitted models.
    state: dict[str, Any]
    tables: dict[str, pa.Table]


def write(model: Saved, location: str) -> None:
    """The same model gives the same bytes."""
    members: dict[str, bytes] = {}
    index = {"format": FORMAT, "version": VERSION} | _model_to_json(model, members, None)
    with storage.writing(location) as file, zipfile.ZipFile(file, "w") as archive:
        for name, data in {_INDEX: json.dumps(index, indent=1, allow_nan=False).encode(), **members}.items():
            archive.writestr(zipfile.ZipInfo(name), data, zipfile.ZIP_DEFLATED)


def read[Restored](path: str, restore: Callable[[Saved], Restored]) -> Restored:
    """`restore` makes a model of what was saved; nested models come first."""
    if not storage.exists(path):
        raise DataError(f"the saved model {path} is missing")
    try:
        with storage.reading(path) as file, zipfile.ZipFile(io.BytesIO(file.read())) as archive:
            index = json.loads(archive.read(_INDEX))
            if index["format"] != FORMAT:
                raise ValueError(f"its format is {index['format']!r}")
            if index["version"] > VERSION:
                raise DataError(
                    f"{path} is in model format {index['version']}, and this dalgo reads up to {VERSION}; "
                    "upgrade it"
                )
            return _Reader(archive, restore).model(index, None)
    except DalgoError, MemoryError:
        raise
    except Exception as error:  # zipfile, NumPy and Arrow each have many ways to refuse damaged bytes
        raise DataError(f"{path} is not a dalgo model, or is damaged: {error}") from None


def _attributes(instance: Any) -> dict[str, Any] | None:
    return instance and {field.name: getattr(instance, field.name) for field in fields(instance)}


def _model_to_json(model: Saved, members: dict[str, bytes], outer: Saved | None) -> dict[str, Any]:
    content: dict[str, Any] = {
        "params": model.params,
        "report": asdict(model.report),
        "state": model.state,
        "tables": model.tables,
    }
    # A nested model that shares its preparation with the outer one does not repeat it.
    if outer is None or model.encoding is not outer.encoding:
        content |= {"columns": _attributes(model.columns), "encoding": _attributes(model.encoding)}
    return {key: _to_json(value, members, model) for key, value in content.items()}


def _to_json(value: Any, members: dict[str, bytes], owner: Saved) -> Any:
    """What JSON lacks becomes an object with one key, which starts with `$`."""
    if isinstance(value, np.ndarray | pa.Array | pa.DataType | pa.Table):
        kind, ending, data = _as_member(value)
        members[name := f"arrays/{len(members)}.{ending}"] = data
        return {kind: name}
    if hasattr(value, "saved"):
        return {"$model": _model_to_json(value.saved(), members, owner)}
    if isinstance(value, dict):
        if all(isinstance(key, str) and not key.startswith("$") for key in value):
            return {key: _to_json(item, members, owner) for key, item in value.items()}
        return {"$pairs": [[_to_json(each, members, owner) for each in pair] for pair in value.items()]}
    if isinstance(value, list | tuple):
        items = [_to_json(item, members, owner) for item in value]
        return items if isinstance(value, list) else {"$tuple": items}
    value = value.item() if isinstance(value, np.generic) else value
    if not isinstance(value, str | int | float | None):  # a label such as a date
        return {"$label": _to_json(pa.array([value]), members, owner)}
    return {"$float": str(value)} if isinstance(value, float) and not math.isfinite(value) else value


def _as_member(value: Any) -> tuple[str, str, bytes]:
    buffer = io.BytesIO()
    if isinstance(value, np.ndarray):
        np.save(buffer, value, allow_pickle=False)
        return "$array", "npy", buffer.getvalue()
    kind = (
        "$table" if isinstance(value, pa.Table) else "$type" if isinstance(value, pa.DataType) else "$labels"
    )
    rows = (
        value if kind == "$table" else pa.table({"values": pa.nulls(0, value) if kind == "$type" else value})
    )
    with pa.ipc.new_file(buffer, rows.schema) as writer:
        writer.write_table(rows.combine_chunks())
    return kind, "arrow", buffer.getvalue()


class _Reader[Restored]:
    def __init__(self, archive: zipfile.ZipFile, restore: Callable[[Saved], Restored]) -> None:
        self._archive, self._restore = archive, restore

    def model(self, index: dict[str, Any], outer: Saved | None) -> Restored:
        columns, encoding = (outer.columns, outer.encoding) if outer else (None, None)
        if outer is None or "encoding" in index:
            columns = index["columns"] and Columns(**self.value(index["columns"], None))
            encoding = index["encoding"] and Encoding(**self.value(index["encoding"], None))
        saved = Saved(
            self.value(index["params"], None),
            columns,
            encoding,
            Report(**self.value(index["report"], None)),
            {},
            {},
        )
        # Format 1 has no tables.
        return self._restore(
            saved._replace(
                state=self.value(index["state"], saved), tables=self.value(index.get("tables", {}), saved)
            )
        )

    def value(self, value: Any, owner: Saved | None) -> Any:
        match value:
            case list():
                return [self.value(item, owner) for item in value]
            case {"$array": name}:
                return np.load(io.BytesIO(self._archive.read(name)), allow_pickle=False)
            case {"$labels": name} | {"$type": name} | {"$table": name}:
                rows = pa.ipc.open_file(self._archive.read(name)).read_all()
                rows.validate(full=True)
                if "$table" in value:
                    return rows
                return rows.schema.types[0] if "$type" in value else rows.column(0).combine_chunks()
            case {"$label": labels}:
                return self.value(labels, owner)[0].as_py()
            case {"$model": index}:
                return self.model(index, owner)
            case {"$pairs": pairs}:
                return dict(self.value(pairs, owner))
            case {"$tuple": items}:
                return tuple(self.value(items, owner))
            case {"$float": text}:
                return float(text)
            case dict():
                return {key: self.value(item, owner) for key, item in value.items()}
        return value
