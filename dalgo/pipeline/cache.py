"""The folder of what runs have computed. It may be deleted at any time between runs."""

import json
import os
import shutil
from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

from dalgo.learning import saving
from dalgo.learning.model import Model
from dalgo.pipeline import exhibits
from dalgo.pipeline.results import MODEL_FILE, NodeResult
from dalgo.pipeline.stamps import content_digest

_FACTS = "facts.json"
_MODEL = "model-"
_MOST_MODELS = 200


class Entry(NamedTuple):
    """A fitted model."""

    folder: Path
    result: NodeResult
    digest: str

    @property
    def file(self) -> Path:
        return self.folder / MODEL_FILE


class Cache:
    def __init__(self, folder: Path, limit: int) -> None:
        self.folder, self.limit = folder, limit

    def model(self, key: str) -> Entry | None:
        """None too if it is damaged."""
        folder = self.folder / f"{_MODEL}{key}"
        try:
            facts = json.loads((folder / _FACTS).read_bytes())
        except OSError, ValueError:
            return None
        entry = Entry(folder, NodeResult.from_json(facts["result"]), facts["digest"])
        return entry if content_digest(entry.file) == entry.digest else None

    def add_model(self, key: str, model: Model, result: NodeResult) -> Entry:
        folder = self.folder / f"{_MODEL}{key}"
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        saving.write(model.saved(), str(folder / MODEL_FILE))
        exhibits.save(model, folder)
        result.entry = folder.name
        entry = Entry(folder, result, content_digest(folder / MODEL_FILE))
        # Written last, since it says that the rest is there.
        (folder / _FACTS).write_text(json.dumps({"result": result.to_json(), "digest": entry.digest}))
        return entry

    def table(self, key: str) -> Path:
        return self.folder / f"table-{key}"

    def checkpoint(self, key: str, machine: str) -> Path:
        return self.folder / f"checkpoint-{key}-{machine}"

    def prune(self, in_use: Collection[str], current: Collection[str] | None) -> None:
        """Entries stay, the latest used first, while there is room. All but models need a `current` key."""
        for name in in_use:
            os.utime(self.folder / name)
        entries = list(self.folder.iterdir()) if self.folder.exists() else []
        room, models = self.limit, 0
        for entry in sorted(entries, key=lambda each: (each.name not in in_use, -each.stat().st_mtime_ns)):
            is_model = entry.name.startswith(_MODEL)
            size = sum(file.stat().st_size for file in entry.rglob("*"))
            wanted = (
                models < _MOST_MODELS
                if is_model
                else current is None or entry.name.partition("-")[2][:32] in current
            )
            if entry.name in in_use or (wanted and size <= room):
                room, models = room - size, models + is_model
            else:
                shutil.rmtree(entry, ignore_errors=True)
