"""A model that goes on from run to run. Each stored state says which rows it has seen, so none counts twice.

States are published with the outputs, in one journal. They are no cache: the rows behind them may be gone.
"""

import json
import os
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from datetime import date
from pathlib import Path
from urllib.parse import quote

from dalgo.algorithms.catalogue import find_algorithm
from dalgo.errors import DalgoError, DataError, counted
from dalgo.pipeline.definitions import NodeDefinition, Pipeline
from dalgo.pipeline.fingerprints import Fingerprints
from dalgo.pipeline.increments import Batch, Spine
from dalgo.pipeline.parameters import as_bound
from dalgo.pipeline.schedule.periods import Interval
from dalgo.pipeline.spec import ModelSpec
from dalgo.pipeline.stamps import digest
from dalgo.pipeline.state import State
from dalgo.tables import storage
from dalgo.tables.outputs.publication import Publication

VERSION = 1

_INDEX = "states.json"
_INTERVALS_KEPT = 40
_RECIPES_KEPT = 3


@dataclass(frozen=True)
class Learned:
    """One state. It has seen either the rows of [since, until), or those of some files."""

    key: str
    #: How the model and its rows were defined. A state is of no use under another recipe.
    recipe: str
    since: str = ""
    until: str = ""
    batch: Batch | None = None


@dataclass(frozen=True)
class Resumption:
    """How a run gets to its model: from `base`, through the periods that no run covered, to `final`."""

    base: Learned | None
    final: Learned
    gaps: list[tuple[Learned, Interval]] = field(default_factory=list)
    #: The keys of the files to learn from, if it goes by files.
    files: list[str] | None = None
    #: The states that stay beside those. None where the interval is a past one, and nothing is stored.
    others: list[Learned] | None = None
    note: str = ""


class States:
    def __init__(self, state: State, node: NodeDefinition) -> None:
        self._node, self.folder = node, state.path("models") / quote(node.name, safe="")[:200]
        try:
            index = json.loads((self.folder / _INDEX).read_bytes())
        except FileNotFoundError:
            index = {"version": VERSION, "states": []}
        except ValueError as error:
            raise DalgoError(
                f"{self.folder / _INDEX} is damaged; remove its folder to learn anew: {error}"
            ) from None
        if index["version"] > VERSION:
            raise DalgoError(f"{self.folder} was written by a newer dalgo; upgrade to use it")
        #: Oldest first.
        self.all = [
            Learned(**each | {"batch": each["batch"] and Batch(**each["batch"])}) for each in index["states"]
        ]

    def file(self, learned: Learned) -> Path:
        return self.folder / f"{learned.key}.dalgo"

    def by_files(self, spine: Spine, prints: Fingerprints, force: bool) -> Resumption:
        name, feed = self._node.name, spine.feed
        recipe = prints.of_recipe([name]) if feed.appends else prints.of_spine([*spine.names, name])
        own = [each for each in self.all if each.recipe == recipe and each.batch]
        base = own[-1] if own else None
        note = (
            "More than its files changed, so it learned anew from them all."
            if self.all and not (own or force)
            else ""
        )
        if (
            base
            and base.batch
            and not (feed.standing([base.batch], recipe, force) and self._follow(base.batch, spine))
        ):
            base, note = (
                None,
                "" if force else "An earlier file changed, left or came late, so it learned anew.",
            )
        seen = base.batch.files if base and base.batch else {}
        pending = [key for key in feed.files if key not in seen]
        others = self._of_other_recipes(recipe) if feed.appends else []
        if base and not pending:  # as the last run did, in case its rounds are wanted again
            earlier = own[-2] if len(own) > 1 else None
            before = earlier.batch.files if earlier and earlier.batch else {}
            return Resumption(
                earlier, base, files=[key for key in seen if key not in before], others=[*others, *own[:-1]]
            )
        if not pending:
            raise DataError(f"{spine.names[0]} has no file to learn from")
        batch = Batch(recipe, seen | feed.batch(recipe, pending).files)
        final = Learned(digest(prints.of(name), base and base.key), recipe, batch=batch)
        return Resumption(base, final, files=pending, others=[*others, *filter(None, [base])], note=note)

    def _follow(self, batch: Batch, spine: Spine) -> bool:
        """Whether the new files can be learned from after these, as they would be in one run."""
        spec = self._node.spec
        assert isinstance(spec, ModelSpec)
        if (
            spine.feed.appends
            or "order_by" not in find_algorithm(spec.algorithm or "").from_params(spec.params).keys_taken()
        ):
            return True
        return set(list(spine.feed.files)[: len(batch.files)]) == batch.files.keys()

    def by_interval(self, pipeline: Pipeline, prints: Fingerprints, force: bool) -> Resumption:
        assert pipeline.interval is not None
        (start, end), at = pipeline.interval, pipeline.periods.instant
        recipe = prints.of_recipe(pipeline.lineage(self._node.name))
        dated = [each for each in self.all if each.until]
        own = [each for each in dated if each.recipe == recipe]
        earlier = [each for each in own if at(_bound(each.until)) <= at(start)]
        base = earlier[-1] if earlier else None
        since = _bound(base.since) if base else min([start, *(_bound(each.since) for each in dated)], key=at)
        key, gaps = base.key if base else recipe, []
        for period in pipeline.periods.between(_bound(base.until) if base else since, start):
            key = digest(key, str(period))
            gaps.append((Learned(key, recipe, since.isoformat(), period.end.isoformat()), period))
        final = Learned(digest(key, prints.of(self._node.name)), recipe, since.isoformat(), end.isoformat())
        if dated and at(end) < at(_bound((own or dated)[-1].until)) and not force:
            note = (
                "Its stored state has seen the rows up to "
                f"{(own or dated)[-1].until}, and stays; --force rewinds it."
            )
            return Resumption(base, final, gaps, note=note)
        note = ""
        if gaps and (not base or base == own[-1]):
            note = (
                f"It first learned from {counted(len(gaps), 'earlier period')}, from {gaps[0][1].start} on."
            )
        return Resumption(
            base,
            final,
            gaps,
            others=[*self._of_other_recipes(recipe), *earlier[-_INTERVALS_KEPT:]],
            note=note,
        )

    def _of_other_recipes(self, recipe: str) -> list[Learned]:
        """So that undoing an edit loses nothing."""
        latest = {each.recipe: each for each in self.all if each.recipe != recipe}
        return list(latest.values())[-_RECIPES_KEPT:]

    def stage(self, resumption: Resumption, files: Mapping[str, Path], publication: Publication) -> None:
        """`files` hold the new states, by key. A gap that has none is filled when it is next needed."""
        new = [each for each in (*(gap for gap, _ in resumption.gaps), resumption.final) if each.key in files]
        states = [*(resumption.others or ()), *new]
        if resumption.others is None or resumption.final.key in [each.key for each in self.all[-1:]]:
            return
        folder = publication.stage(str(self.folder))
        os.makedirs(folder)
        for each in states:
            storage.link(str(files.get(each.key) or self.file(each)), f"{folder}/{each.key}.dalgo")
        index = [
            asdict(replace(each, batch=None)) | {"batch": each.batch and each.batch._asdict()}
            for each in states
        ]
        with storage.writing(f"{folder}/{_INDEX}") as file:
            file.write(json.dumps({"version": VERSION, "states": index}).encode())


def _bound(text: str) -> date:
    return as_bound("until", text)
