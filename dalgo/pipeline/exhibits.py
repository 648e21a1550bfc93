"""A fresh model's sketches, kept beside it in the cache: what a report draws and a saved model lacks."""

from pathlib import Path

import pyarrow as pa

lazy from dalgo.learning.model import Model

_ENDING = ".sketch.arrow"


def save(model: Model, folder: Path) -> None:
    """It reads no data."""
    for name, rows in model.sketches().items():
        with open(folder / f"{name}{_ENDING}", "wb") as file, pa.ipc.new_file(file, rows.schema) as writer:
            writer.write_table(rows)


def load(folder: Path) -> dict[str, pa.Table]:
    return {
        path.name.removesuffix(_ENDING): pa.ipc.open_file(path.read_bytes()).read_all()
        for path in sorted(folder.glob(f"*{_ENDING}"))
    }
