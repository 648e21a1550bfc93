"""Saved models: a zip of `model.json`, NumPy arrays, and Arrow arrays for labels. Nothing in it is code."""

import io
import json
import math
import zipfile
import zlib
from dataclasses import asdict, fields
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from dalgo.errors import DalgoError, DataError, UsageError
from dalgo.learning.columns import Columns
from dalgo.learning.encoding import Encoding
from dalgo.learning.report import Report
from dalgo.tables import storage

FORMAT = "dalgo model"
VERSION = 1

_INDEX = "model.json"


class Saved(NamedTuple):
    params: dict[str, Any]
    columns: Columns
    encoding: Encoding
    report: Report
    state: dict[str, Any]


def write(model: Saved, location: str) -> None:
    """The same model gives the same bytes."""
    members: dict[str, bytes] = {}
    content = {
        "params": model.params,
        "columns": _attributes(model.columns),
        "encoding": _attributes(model.encoding),
        "report": asdict(model.report),
        "state": model.state,
    }
    index = {"format": FORMAT, "version": VERSION} | {
        key: _to_json(value, members) for key, value in content.items()
    }
    with storage.writing(location) as file, zipfile.ZipFile(file, "w") as archive:
        for name, data in {_INDEX: json.dumps(index, indent=1, allow_nan=False).encode(), **members}.items():
            archive.writestr(zipfile.ZipInfo(name), data, zipfile.ZIP_DEFLATED)


def read(path: str) -> Saved:
    if not storage.exists(path):
        raise UsageError(f"there is no saved model at {path}")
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
            parts = {name: _from_json(index[name], archive) for name in Saved._fields}
        return Saved(
            parts["params"],
            Columns(**parts["columns"]),
            Encoding(**parts["encoding"]),
            Report(**parts["report"]),
            parts["state"],
        )
    except DalgoError:
        raise
    except (
        zipfile.BadZipFile,
        zlib.error,
        KeyError,
        TypeError,
        ValueError,
        EOFError,
        pa.ArrowException,
    ) as error:
        raise DataError(f"{path} is not a dalgo model, or is damaged: {error}") from None


def _attributes(instance: Any) -> dict[str, Any]:
    return {field.name: getattr(instance, field.name) for field in fields(instance)}


def _to_json(value: Any, members: dict[str, bytes]) -> Any:
    """What JSON lacks becomes an object with one key, which starts with `$`."""
    if isinstance(value, np.ndarray | pa.Array | pa.DataType):
        buffer = io.BytesIO()
        if isinstance(value, np.ndarray):
            kind, name = "$array", f"arrays/{len(members)}.npy"
            np.save(buffer, value, allow_pickle=False)
        else:
            kind, name = (
                "$type" if isinstance(value, pa.DataType) else "$labels",
                f"arrays/{len(members)}.arrow",
            )
            batch = pa.record_batch({"values": pa.nulls(0, value) if kind == "$type" else value})
            with pa.ipc.new_file(buffer, batch.schema) as writer:
                writer.write_batch(batch)
        members[name] = buffer.getvalue()
        return {kind: name}
    if isinstance(value, dict):
        if all(isinstance(key, str) and not key.startswith("$") for key in value):
            return {key: _to_json(item, members) for key, item in value.items()}
        return {"$pairs": [[key, _to_json(item, members)] for key, item in value.items()]}
    if isinstance(value, list | tuple):
        items = [_to_json(item, members) for item in value]
        return items if isinstance(value, list) else {"$tuple": items}
    value = value.item() if isinstance(value, np.generic) else value
    return {"$float": str(value)} if isinstance(value, float) and not math.isfinite(value) else value


def _from_json(value: Any, archive: zipfile.ZipFile) -> Any:
    match value:
        case list():
            return [_from_json(item, archive) for item in value]
        case {"$array": name}:
            return np.load(io.BytesIO(archive.read(name)), allow_pickle=False)
        case {"$labels": name} | {"$type": name}:
            labels = pa.ipc.open_file(archive.read(name)).get_batch(0).column(0)
            labels.validate(full=True)
            return labels.type if "$type" in value else labels
        case {"$pairs": pairs}:
            return {key: _from_json(item, archive) for key, item in pairs}
        case {"$tuple": items}:
            return tuple(_from_json(items, archive))
        case {"$float": text}:
            return float(text)
        case dict():
            return {key: _from_json(item, archive) for key, item in value.items()}
    return value
