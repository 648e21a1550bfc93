"""The example pipelines, which the package carries with their data."""

import shutil
from pathlib import Path

from dalgo.errors import UsageError, unknown_name
from dalgo.pipeline.document import Document

_PACKAGE = Path(__file__).parents[1]
# A wheel holds the checkout's pipelines/ folder inside the package.
_FOLDER = _PACKAGE / "_examples" if (_PACKAGE / "_examples").is_dir() else _PACKAGE.parent / "pipelines"
_CREDITS = "data/CREDITS.md"


def examples() -> dict[str, str]:
    """Each example's name and description."""
    paths = (path for path in sorted(_FOLDER.glob("*.yaml")) if "." not in path.stem)
    return {path.stem: Document(path).data["description"] for path in paths}


def write_example(name: str, folder: Path) -> Path:
    """Write `folder/pipeline.yaml`, any companion, and their data. No file of the user's is replaced."""
    if name not in examples():
        raise unknown_name("example", name, examples())
    original = _FOLDER / f"{name}.yaml"
    paths = [
        _FOLDER / (each if isinstance(each, str) else each["path"])
        for each in Document(original).data["sources"].values()
    ]
    files = [
        file
        for path in paths
        for file in (sorted(path.rglob("*")) if path.is_dir() else [path])
        if file.is_file()
    ]
    copies = {folder / "pipeline.yaml": original} | {
        folder / file.relative_to(_FOLDER): file for file in (*files, _FOLDER / _CREDITS)
    }
    copies |= {folder / each.name.partition(".")[2]: each for each in _FOLDER.glob(f"{name}.*.yaml")}
    for target, source in copies.items():
        if target.exists() and (not target.is_file() or target.read_bytes() != source.read_bytes()):
            raise UsageError(f"{target} exists and differs from the example's; choose another folder")
    for target, source in copies.items():
        if not target.exists():
            target.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(source, target)
    return folder / "pipeline.yaml"
