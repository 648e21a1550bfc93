"""The errors that dalgo raises on purpose, and the wording that they share."""

import difflib
import re
from collections.abc import Iterable
from urllib.parse import quote

_NAMES_LISTED = 12

#: From each secret that this process has been given to what is shown in its place.
_secrets: dict[str, str] = {}


class DalgoError(Exception):
    """A failure whose message is all that a user needs; the command prints it with no traceback."""

    exit_status = 1

    def __init__(self, message: str, *, about: tuple[object, ...] = ()) -> None:
        self.message = without_secrets(message)
        super().__init__(self.message)
        #: The keys and values at fault, outermost first, by which a pipeline finds the line.
        self.about = about
        #: `file:line` and the node, once a pipeline has placed the error.
        self.place: str | None = None

    def __str__(self) -> str:
        # Again, since a worker that raised it knows of no secret.
        return without_secrets(f"{self.place}: {self.message}" if self.place else self.message)


class UsageError(DalgoError, ValueError):
    """The pipeline file or the call is wrong."""

    exit_status = 2


class NotFittedError(UsageError, AttributeError):
    """An estimator was asked for a result before it was fitted."""


class NotKnownYet(UsageError):
    """Some columns depend on what a model will learn, so a pipeline's plan cannot check them."""


class DataError(DalgoError, ValueError):
    """The data cannot give what was asked of it."""


class CheckError(DalgoError):
    """A check did not hold, so nothing was published."""

    exit_status = 3


class DalgoWarning(UserWarning):
    """A documented fallback was taken, or a fit stopped short."""


def hide(secret: str, shown: str) -> None:
    """From now on, `without_secrets` replaces the text, also where it is escaped."""
    for form in (secret, repr(secret)[1:-1], secret.replace("'", "''"), quote(secret, safe="")):
        _secrets[form] = shown


def without_secrets(text: str) -> str:
    """Beside what is hidden, a URL may carry a password before its host, or a token in its query."""
    for secret in sorted(_secrets, key=len, reverse=True):
        text = text.replace(secret, _secrets[secret])
    return re.sub(
        r"(://[^\s?'\"]*\?)[^\s'\"]*=[^\s'\"]*", r"\1...", re.sub(r"://[^\s/@]*:[^\s/@]*@", "://...@", text)
    )


def unknown_name(kind: str, name: object, known: Iterable[object]) -> UsageError:
    """The error for a name that is not among `known`, with the nearest one that is."""
    names = [str(each) for each in known]
    by_folded = {each.casefold(): each for each in names}
    nearest = difflib.get_close_matches(str(name).casefold(), by_folded, n=1)
    hint = f" Did you mean {by_folded[nearest[0]]!r}?" if nearest else ""
    expected = f"Expected one of: {listing(names)}." if names else "There are none."
    return UsageError(f"unknown {kind} {name!r}.{hint} {expected}", about=(name,))


def listing(names: Iterable[object]) -> str:
    """Names for a message, cut short where they are many."""
    texts = [str(name) for name in names]
    rest = len(texts) - _NAMES_LISTED
    return ", ".join(texts[:_NAMES_LISTED]) + (f" and {rest:,} more" if rest > 0 else "")


def counted(count: int, noun: str) -> str:
    """`1 row`, `2,000 rows`, `3 passes`."""
    plural = noun + ("es" if noun.endswith("s") else "s")
    return f"{count:,} {noun if count == 1 else plural}"
