"""A user's function by its name: importing it, sending it to workers, and finding its source files."""

import ast
import importlib
import importlib.util
import inspect
import io
import os
import pickle
import sys
import threading
import traceback
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from types import LazyImportType, ModuleType
from typing import Any

import cloudpickle

from dalgo.errors import UsageError, unknown_name

_importing = threading.Lock()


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
                _import_whole(module, lambda: _loaded_from(folder, before))
                self._pickled = _pickled(module, attribute, _loaded_from(folder, before))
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
            for place in _places(name)
        )
    ]


def _source_files(modules: list[str], folder: Path) -> list[str]:
    """Of those modules and of all that they name. A package from elsewhere counts whole."""
    files, seen = set[str](), {"__main__"}
    for name in modules:
        top = name.partition(".")[0]
        if name in seen or top == "dalgo":
            continue
        seen.add(name)
        if not (places := [place for place in _places(name) if not _is_library(place)]):
            continue
        for package in map(Path, _origin(top)[1]):
            files.update(() if package.parent == folder else map(str, package.rglob("*.py")))
        for file in filter(os.path.isfile, places):
            files.add(file)
            # A lazy import, one in a function and one of a constant leave no module among the globals.
            for written, _ in _written_imports(file):
                modules += [written.partition(".")[0], written]
        named = (
            each.__name__ if inspect.ismodule(each) else getattr(each, "__module__", None)
            for each in getattr(sys.modules.get(name), "__dict__", {}).values()
        )
        modules += [each for each in named if isinstance(each, str)]
    return sorted(files)


def _written_imports(file: str) -> Iterator[tuple[str, bool]]:
    """Each module that it imports by its full name, and whether lazily."""
    with suppress(SyntaxError):  # it fails where it is imported, if it ever is
        for node in ast.walk(ast.parse(Path(file).read_bytes())) if file.endswith(".py") else ():
            match node:
                case ast.Import(names=names):
                    yield from ((alias.name, bool(node.is_lazy)) for alias in names)
                case ast.ImportFrom(module=str(name), level=0):
                    yield name, bool(node.is_lazy)


def _origin(name: str) -> tuple[str | None, list[str]]:
    """A module's file, and its folders if it is a package. Nothing is imported to find them."""
    if name in sys.modules:
        own = getattr(sys.modules[name], "__dict__", {})
        return own.get("__file__"), list(own.get("__path__", ()))
    spec = importlib.util.find_spec(name) if name.isidentifier() else None
    if spec is None:
        return None, []
    return spec.origin if spec.has_location else None, list(spec.submodule_search_locations or ())


def _places(name: str) -> list[str]:
    file, folders = _origin(name)
    return [file] if file else folders


def _import_whole(module_name: str, local_modules: Callable[[], list[str]]) -> None:
    """With what the local modules import lazily, since a worker could not find it later."""
    try:
        importlib.import_module(module_name)
        done = set[str]()
        while waiting := set(local_modules()) - done:
            for name in sorted(waiting):
                _resolve_imports(sys.modules[name])
            done |= waiting
    except Exception as error:
        raise UsageError(f"cannot import {module_name!r}: {described(error)}") from error


def _resolve_imports(module: ModuleType) -> None:
    optional = suppress(ModuleNotFoundError)  # a missing package may never be used
    for name, is_lazy in _written_imports(vars(module).get("__file__") or ""):
        if is_lazy:  # `lazy import a.b` binds a name whose use loads only `a`
            with optional:
                importlib.import_module(name)
    for name in list(vars(module)):
        with optional:
            getattr(module, name)


class _Pickler(cloudpickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, LazyImportType):
            value.resolve()  # one that is still lazy has failed, and this says why
        return super().reducer_override(value)


def _pickled(module_name: str, attribute: str, local_modules: list[str]) -> bytes:
    module = sys.modules[module_name]
    if not callable(getattr(module, attribute, None)):
        raise unknown_name(
            f"function of {module_name}", attribute, [n for n, v in vars(module).items() if callable(v)]
        )
    modules = [sys.modules[name] for name in local_modules]
    for each in modules:
        cloudpickle.register_pickle_by_value(each)
    try:
        _Pickler(pickled := io.BytesIO()).dump(getattr(module, attribute))
        return pickled.getvalue()
    except ImportError as error:
        raise UsageError(f"cannot import {module_name!r}: {described(error)}") from error
    except Exception as error:
        raise UsageError(
            f"{attribute} uses something that cannot be sent to a task ({error}); "
            "create it inside the function"
        ) from None
    finally:
        for each in modules:
            cloudpickle.unregister_pickle_by_value(each)


def described(error: Exception) -> str:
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
