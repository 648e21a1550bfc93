"""What every worker must satisfy. One that joins late is checked before a pass's result is used."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from dalgo.engine.version import release, source_digest
from dalgo.errors import DalgoError, listing

#: Calls a function on some workers, and gives the answers by address. A worker that has died gives none.
Ask = Callable[..., dict[str, Any]]


@dataclass
class Requirement:
    #: Raises unless all the workers that it can ask are fit. Gives those that answered.
    check: Callable[[Ask], set[str]]
    met_by: set[str] = field(default_factory=set)


def same_dalgo(ask: Ask) -> set[str]:
    answers = ask(identify())
    require_same("worker", answers)
    return set(answers)


def identify() -> Callable[[], Any]:
    """A local function is sent as code, so it runs where there is no dalgo to import it from."""

    def identity() -> Any:
        try:
            from dalgo.engine import version
        except ImportError as error:
            return "no dalgo" if error.name == "dalgo" else f"another dalgo, or a broken one ({error})"
        return version.release(), version.source_digest()

    return identity


def require_same(role: str, identities: dict[str, Any]) -> None:
    others = {address: found for address, found in identities.items() if not _is_same(found)}
    if others:
        found = next(iter(others.values()))
        alike = [address for address, each in others.items() if each == found]
        subject = f"the {role} {alike[0]} has" if len(alike) == 1 else f"the {role}s {listing(alike)} have"
        raise DalgoError(
            f"{subject} {_describe(found)}, but this is {_describe((release(), source_digest()))}. "
            "Install the same on the scheduler and every worker, and restart them"
        )


def _is_same(identity: Any) -> bool:
    if isinstance(identity, str):
        return False
    version, digest = identity
    return digest == source_digest() and (version == release() or None in (version, release()))


def _describe(identity: Any) -> str:
    if isinstance(identity, str):
        return identity
    return f"dalgo {identity[0] or 'from a source tree'} (source {identity[1][:8]})"
