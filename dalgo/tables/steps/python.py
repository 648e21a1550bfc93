"""`python`: a user's function of each batch of rows, with its result's columns declared."""

import importlib
import inspect
import os
import pickle
import sys
import threading
import traceback
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import cloudpickle
import pyarrow as pa

from dalgo.engine import sizing
from dalgo.engine.partitions import Partitions
from dalgo.engine.task import until_stopped
from dalgo.errors import DataError, UsageError, listing, unknown_name
from dalgo.tables import frames
from dalgo.tables.blocks import Block, conform, decoded_block, only, resized
from dalgo.tables.node import Node
from dalgo.tables.sources.memory import is_pandas
from dalgo.tables.sql.hints import Hint
from dalgo.tables.types import parse_type, type_name

_importing = threading.Lock()


class Python(Node):
    worth_keeping = True

    def __init__(
        self,
        parent: Node,
        function: Callable[..., Any],
        columns: Mapping[str, str] | None,
        adds: Mapping[str, str] | None,
        batches: str,
        params: Mapping[str, Any],
    ) -> None:
        if batches not in ("arrow", "pandas"):
            raise unknown_name("kind of batch", batches, ["arrow", "pandas"])
        if columns is not None and (adds is not None or not columns):
            raise UsageError(
                "give `columns`, which are all that the function returns, or `adds`, which join the table's"
            )
        kept = {} if columns else {field.name: field.type for field in parent.schema}
        self.schema = pa.schema(
            kept | {name: parse_type(text).arrow for name, text in (columns or adds or {}).items()}
        )
        self.parent, self._call = parent, (function, batches, dict(params))

    def read(self, columns: Sequence[str], hints: Sequence[Hint] = ()) -> Partitions[Block]:
        return self.parent.read(self.parent.schema.names).map_streams(
            _apply, self._call, self.schema, list(columns)
        )


class Imported:
    """The function named `module:function`. Modules in `folder` travel with it, so workers need no copy."""

    def __init__(self, name: str, folder: Path) -> None:
        self.__name__ = name
        module, _, attribute = name.partition(":")
        if not module or not attribute:
            raise UsageError(f"expected module:function, found {name!r}", about=(name,))
        with _importing:
            before = set(sys.modules)
            sys.path.insert(0, str(folder))
            # A stale .pyc would hide an edit made within the same second.
            writes_bytecode, sys.dont_write_bytecode = sys.dont_write_bytecode, True
            importlib.invalidate_caches()
            try:
                self._pickled = _pickled(module, attribute, lambda: _loaded_from(folder, before))
                #: The source files that it may run, but for those of installed libraries.
                self.files = _source_files([module, *_loaded_from(folder, before)], folder)
            finally:
                sys.dont_write_bytecode = writes_bytecode
                sys.path.remove(str(folder))
                for local in _loaded_from(folder, before):  # another pipeline may have modules of these names
                    del sys.modules[local]
        self._function: Callable[..., Any] | None = None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_function": None}

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        self._function = self._function or pickle.loads(self._pickled)  # noqa: S301
        return self._function(*args, **kwargs)


def _loaded_from(folder: Path, before: set[str]) -> list[str]:
    """The new modules whose top-level file or package lies directly in the folder."""
    tops = ((name, folder / name.partition(".")[0]) for name in sys.modules.keys() - before)
    return [
        name
        for name, top in tops
        if any(
            Path(place).is_relative_to(top) or Path(place) == top.with_suffix(".py")
            for place in _places(sys.modules[name])
        )
    ]


def _source_files(modules: list[str], folder: Path) -> list[str]:
    """Of those modules and of all that they name. A package from elsewhere counts whole."""
    files, seen = set[str](), {"dalgo", "__main__"}
    for name in modules:
        module = sys.modules.get(name)
        if name in seen or not (places := [place for place in _places(module) if not _is_library(place)]):
            continue
        seen.add(name)
        files.update(filter(os.path.isfile, places))
        for package in getattr(sys.modules.get(name.partition(".")[0]), "__path__", ()):
            files.update(() if Path(package).parent == folder else map(str, Path(package).rglob("*.py")))
        named = (
            each.__name__ if inspect.ismodule(each) else getattr(each, "__module__", None)
            for each in vars(module).values()
        )
        modules += [each for each in named if isinstance(each, str) and not each.startswith("dalgo.")]
    return sorted(files)


def _places(module: Any) -> list[str]:
    own = getattr(module, "__dict__", {})
    return [own["__file__"]] if own.get("__file__") else list(own.get("__path__", ()))


def _pickled(module_name: str, attribute: str, local_modules: Callable[[], list[str]]) -> bytes:
    try:
        module = importlib.import_module(module_name)
    except Exception as error:
        raise UsageError(f"cannot import {module_name!r}: {_described(error)}") from error
    if not callable(getattr(module, attribute, None)):
        raise unknown_name(
            f"function of {module_name}", attribute, [n for n, v in vars(module).items() if callable(v)]
        )
    modules = [sys.modules[name] for name in local_modules()]
    for each in modules:
        cloudpickle.register_pickle_by_value(each)
    try:
        return cloudpickle.dumps(getattr(module, attribute))
    except Exception as error:
        raise UsageError(
            f"{attribute} uses something that cannot be sent to a task ({error}); "
            "create it inside the function"
        ) from None
    finally:
        for each in modules:
            cloudpickle.unregister_pickle_by_value(each)


def _described(error: Exception) -> str:
    """With the last line of the user's own code that it passed through."""
    theirs = [frame for frame in traceback.extract_tb(error.__traceback__) if not _is_library(frame.filename)]
    return f"{type(error).__name__}: {error}" + (
        f" ({theirs[-1].filename}:{theirs[-1].lineno})" if theirs else ""
    )


def _is_library(file: str) -> bool:
    return (
        file == __file__
        or file.startswith(("<", sys.base_prefix + "/lib"))
        or "site-packages" in file
        or file.endswith((".pyx", ".pxi"))
    )


def _apply(
    blocks: Iterable[Block], _: int, call: tuple[Any, ...], schema: pa.Schema, columns: list[str]
) -> Iterator[Block]:
    results = (
        each.select(columns)
        for block in until_stopped(blocks)
        if len(block)
        for each in _call(block, schema, *call)
    )
    return resized(results, sizing.block_rows(16 * len(columns)), only(schema, columns))


def _call(
    block: Block, schema: pa.Schema, function: Callable[..., Any], batches: str, params: Mapping[str, Any]
) -> Iterator[Block]:
    name = getattr(function, "__name__", "the function")
    rows = frames.partition_to_pandas([block]) if batches == "pandas" else pa.table(decoded_block(block))
    try:
        result = function(rows, **params)
        if not (is_pandas(result) or isinstance(result, pa.Table | pa.RecordBatch | dict)):
            raise TypeError(f"expected it to return a table, found {type(result).__name__}")
        result = (
            pa.Table.from_pandas(result, preserve_index=False, nthreads=1)
            if is_pandas(result)
            else pa.table(result)
        )
    except Exception as error:
        raise DataError(f"{name} failed: {_described(error)}", about=(name,)) from error
    if sorted(result.column_names) != sorted(schema.names):
        raise DataError(
            f"{name} returned the columns {listing(result.column_names)}, "
            f"but the step declares {listing(schema.names)}",
            about=(name,),
        )
    for batch in result.combine_chunks().to_batches():
        yield pa.record_batch(
            [_as_declared(batch.column(field.name), field, name) for field in schema], names=schema.names
        )


def _as_declared(column: pa.Array, field: pa.Field, name: str) -> pa.Array:
    try:
        return conform(column, field.type)
    except pa.ArrowException as error:
        raise DataError(
            f"{name} returned values of {field.name!r} that are not {type_name(field.type)}: {error}",
            about=(name,),
        ) from None
