"""Which model is in production: the gate that a new one must pass, its versions, and going back to one."""

import hashlib
import math
import os
from collections.abc import Callable, Mapping
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from dalgo.algorithms.catalogue import load
from dalgo.errors import DalgoError, UsageError, listing, unknown_name
from dalgo.learning import comparison
from dalgo.learning.versions import Version, Versions
from dalgo.pipeline.cache import Entry
from dalgo.pipeline.definitions import Definition, Pipeline
from dalgo.pipeline.plan import Plan
from dalgo.pipeline.results import Published
from dalgo.pipeline.spec import Gate, ModelSpec, OutputSpec
from dalgo.pipeline.state import State
from dalgo.tables import storage
from dalgo.tables.outputs.publication import Publication


class Verdict(NamedTuple):
    published: Published
    #: Of the file that is in production afterwards.
    digest: str
    #: What is left to do once it is.
    tidy: Callable[[], None] = lambda: None


def stage_copy(file: Path, location: str, publication: Publication) -> None:
    with storage.writing(publication.stage(location)) as copy:
        copy.write(file.read_bytes())


def production_digest(output: Definition[OutputSpec]) -> str | None:
    """None if there is no model yet."""
    location = output.path(output.spec.path)
    if output.spec.versioned:
        versions = Versions.at(location)
        return versions.numbered(versions.production).digest if versions.versions else None
    return _digest(location)


def offer(
    output: Definition[OutputSpec], new: Entry, fingerprint: str, plan: Plan, publication: Publication
) -> Verdict:
    """Stage the new model, unless the one in production is to stay."""
    location, present = output.path(output.spec.path), production_digest(output)
    versions = Versions.at(location) if output.spec.versioned else None
    for known in versions.versions[::-1] if versions else ():
        if versions and present and (known.fingerprint == fingerprint or known.digest == new.digest):
            return _offered_again(versions, known, new, present, publication)
    if present == new.digest:
        return Verdict(Published(location, None, "cached"), present)
    detail = []
    if (gate := output.spec.publish_if) and present:
        wins, scores = _challenge(output, gate, new, plan)
        if not wins:
            stays = f"version {versions.production} stays: " if versions else ""
            return Verdict(Published(location, None, "kept", stays + scores), present)
        detail.append(scores)
    if versions is None:
        stage_copy(new.file, location, publication)
        return Verdict(Published(location, None, "written", "".join(detail)), new.digest)
    now, metrics = datetime.now(UTC).isoformat(timespec="seconds"), new.result.to_json().get("metrics", {})
    version = Version(versions.next_number, now, versions.production, metrics, fingerprint, new.digest)
    after = versions.with_new(version, plan.pipeline.keep.versions)
    stage_copy(new.file, after.file(version.number), publication)
    after.stage(publication)
    published = Published(location, None, "written", ": ".join([f"version {version.number}", *detail]))
    return Verdict(published, new.digest, partial(after.remove_dropped, versions))


def _offered_again(
    versions: Versions, known: Version, new: Entry, present: str, publication: Publication
) -> Verdict:
    """It is a version already. If that was rolled back, it does not return."""
    status, detail = "cached", f"version {known.number}"
    if known.digest == new.digest != _digest(versions.file(known.number)):
        stage_copy(new.file, versions.file(known.number), publication)
        status = "written"
    if known.number != versions.production:
        status, detail = (
            "kept",
            f"version {versions.production} stays: the new model is version {known.number}",
        )
    return Verdict(Published(versions.folder, None, status, detail), present)


def _challenge(output: Definition[OutputSpec], gate: Gate, new: Entry, plan: Plan) -> tuple[bool, str]:
    spec = plan.pipeline.nodes[output.name].spec
    assert isinstance(spec, ModelSpec) and spec.from_ is not None
    model, table, options = load(new.file), plan.table(spec.from_), plan.options(spec)
    sign = comparison.direction(model, spec, gate.metric)
    try:
        ours, theirs = comparison.compare(
            model, load(output.path(output.spec.path)), table, options, gate.metric
        )
    except DalgoError as error:
        raise DalgoError(
            f"cannot score the model in production on the holdout: {error.message}. "
            "To replace it unscored, run once without `publish_if`",
            about=("publish_if",),
        ) from None
    wins = sign * (ours - theirs) > gate.margin or (math.isnan(theirs) and not math.isnan(ours))
    margin = f", with a margin of {gate.margin:g}" if gate.margin else ""
    return (
        wins,
        f"{gate.metric} {ours:.5g} {'beats' if wins else 'does not beat'} production's {theirs:.5g}{margin}",
    )


def _digest(location: str) -> str | None:
    return hashlib.sha256(storage.read_bytes(location)).hexdigest() if storage.exists(location) else None


def rollback(
    path: str | os.PathLike[str],
    name: str | None = None,
    *,
    to: int | None = None,
    params: Mapping[str, Any] | None = None,
    state_dir: str | os.PathLike[str] | None = None,
) -> Versions:
    """Put a version of a model in production; by default, the one that was there before the present one."""
    pipeline = Pipeline(path, params)
    versioned = {each.name: each for each in pipeline.outputs.values() if each.spec.versioned}
    if name is None and len(versioned) != 1:
        raise UsageError(
            f"name one of the models {listing(versioned)}" if versioned else "no output has `versioned: true`"
        )
    if (name := name or next(iter(versioned))) not in versioned:
        raise unknown_name("versioned model", name, versioned)
    state = State(path, pipeline.name, state_dir)
    with state.locked(), Publication(state.journal) as publication:
        versions = Versions.at(versioned[name].path(versioned[name].spec.path))
        if not versions.versions:
            raise UsageError(f"no version of {name} has been published at {versions.folder}")
        if to is None and (to := versions.numbered(versions.production).replaced) is None:
            raise UsageError(f"version {versions.production} of {name} replaced no other")
        load(versions.file(versions.numbered(to).number))  # a damaged one must not go into production
        versions = replace(versions, production=to)
        versions.stage(publication)
        publication.commit()
    return versions
