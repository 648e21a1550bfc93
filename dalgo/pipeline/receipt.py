"""All that the last run saw and left. While none of it has changed, a run needs no plan and no library."""

import json
import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any, NamedTuple

from dalgo.errors import without_secrets
from dalgo.pipeline.results import RunResult
from dalgo.pipeline.schedule.periods import Periods
from dalgo.pipeline.stamps import code_version, content_digest, digest, installed, listed, stamp
from dalgo.pipeline.state import state_folder


class Receipt(NamedTuple):
    #: The environment variables that may fill parameters.
    variables: list[str]
    #: From pipeline and Python files to their digests, and from inputs and outputs to their stamps.
    contents: dict[str, str]
    stamps: dict[str, str]
    #: If the interval came from the clock: the cron, its zone, the lookback, and the period that they gave.
    clock: tuple[str, str, int, str] | None
    result: dict[str, Any]
    #: From each model to its file.
    models: dict[str, str]
    runs_kept: int

    def still_holds(self) -> bool:
        if self.clock and str(Periods(*self.clock[:3]).latest(datetime.now(UTC))) != self.clock[3]:
            return False
        return all(content_digest(path) == seen for path, seen in self.contents.items()) and all(
            stamp(listed(location)) == seen for location, seen in self.stamps.items()
        )

    def repeated(self, result: RunResult) -> None:
        """Fill in the result of a run that had nothing to do."""
        last = RunResult.from_json(self.result)
        result.params = last.params
        result.nodes = {
            name: replace(node, status="cached", reason="", seconds=0.0) for name, node in last.nodes.items()
        }
        result.outputs = {name: each.unchanged() for name, each in last.outputs.items()}
        result.models.known.update(self.models)


class Receipts:
    """Where the receipt for one file is kept. It counts only for the same call."""

    def __init__(
        self,
        file: str | os.PathLike[str],
        folder: str | os.PathLike[str] | None,
        params: Mapping[str, Any],
        only: Sequence[str],
    ) -> None:
        self._path = state_folder(file, folder) / f"{digest(os.path.abspath(file))}.receipt"
        # An array's repr leaves items out.
        self._call = (
            {name: getattr(each, "tolist", lambda e=each: e)() for name, each in params.items()},
            only,
        )

    def read(self) -> Receipt | None:
        with suppress(OSError, ValueError):
            stored = json.loads(self._path.read_bytes())
            if stored["key"] == self._key(stored["receipt"]["variables"]):
                return Receipt(**stored["receipt"])
        return None

    def write(self, receipt: Receipt) -> None:
        if all(without_secrets(each) == each for each in (*receipt.stamps, *receipt.contents)):
            draft = self._path.with_suffix(".draft")
            draft.write_text(json.dumps({"key": self._key(receipt.variables), "receipt": receipt._asdict()}))
            draft.replace(self._path)

    def discard(self) -> None:
        self._path.unlink(missing_ok=True)

    def _key(self, variables: Sequence[str]) -> str:
        values = [os.environ.get(name) for name in (*variables, "HOME", "PYTHONPATH")]
        return digest(code_version(), installed(), self._call, values)
