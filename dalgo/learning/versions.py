"""A folder of a model's versions, with an index that says which is in production."""

import json
import re
from dataclasses import asdict, dataclass, replace

from dalgo.errors import DataError, UsageError, listing
from dalgo.tables import storage
from dalgo.tables.outputs.publication import Publication

INDEX = "versions.json"
FORMAT_VERSION = 1

_FILE = re.compile(r"v(\d+)\.dalgo")


@dataclass(frozen=True)
class Version:
    number: int
    published: str
    #: The version that was in production before it.
    replaced: int | None
    metrics: dict[str, float | None]
    #: Of what it was fitted from, and of its file.
    fingerprint: str
    digest: str


@dataclass(frozen=True)
class Versions:
    folder: str
    production: int | None = None
    versions: tuple[Version, ...] = ()

    @staticmethod
    def at(folder: str) -> Versions:
        """With none, if there is no index."""
        if not storage.exists(index := f"{folder}/{INDEX}"):
            return Versions(folder)
        try:
            stored = json.loads(storage.read_bytes(index))
            is_newer = stored["version"] > FORMAT_VERSION
            if not is_newer:
                found = Versions(
                    folder, stored["production"], tuple(Version(**each) for each in stored["versions"])
                )
                found.numbered(stored["production"])
                return found
        except (ValueError, KeyError, TypeError) as error:
            raise DataError(f"{index} is damaged: {error}") from None
        raise DataError(f"{index} was written by a newer dalgo; upgrade to read it")

    def numbered(self, number: int | None) -> Version:
        for version in self.versions:
            if version.number == number:
                return version
        raise UsageError(
            f"there is no version {number}; those kept are {listing(each.number for each in self.versions)}"
        )

    def file(self, number: int | None) -> str:
        return f"{self.folder}/v{number}.dalgo"

    @property
    def next_number(self) -> int:
        """Past every file too, so that none is replaced even if the index was lost."""
        return max([*(each.number for each in self.versions), *self._on_disk()], default=0) + 1

    def with_new(self, version: Version, keep: int) -> Versions:
        """In production. The one that it replaces is kept, however old."""
        others = sorted(self.versions, key=lambda each: (each.number == self.production, each.number))[
            1 - keep :
        ]
        versions = sorted([*others, version], key=lambda each: each.number)
        return replace(self, production=version.number, versions=tuple(versions))

    def stage(self, publication: Publication) -> None:
        index = {
            "version": FORMAT_VERSION,
            "production": self.production,
            "versions": list(map(asdict, self.versions)),
        }
        with storage.writing(publication.stage(f"{self.folder}/{INDEX}")) as file:
            file.write(json.dumps(index, indent=1).encode())

    def remove_dropped(self, before: Versions) -> None:
        for version in before.versions:
            if version not in self.versions:
                storage.remove_file(self.file(version.number))

    def foreign(self) -> str | None:
        """Something in the folder that dalgo did not put there."""
        names = storage.children(self.folder)
        return next((n for n in names if not (n == INDEX or n.startswith(".") or _FILE.fullmatch(n))), None)

    def _on_disk(self) -> list[int]:
        return [int(found[1]) for found in map(_FILE.fullmatch, storage.children(self.folder)) if found]
