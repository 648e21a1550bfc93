"""What the fuzz tests share. Each asks for a right result or a DalgoError, and takes no fixture.

CI runs a few seeded examples of each. `python -m tests.fuzz` searches for longer.
"""

import tempfile
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

from hypothesis import strategies as st

import dalgo

or_refusal = partial(suppress, dalgo.DalgoError)


@contextmanager
def written(name, content):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        yield path


def read(name, content, **options):
    with written(name, content) as path:
        rows = dalgo.read(path, **options).to_arrow()
    rows.validate(full=True)
    return rows


#: Text that has broken parsers: huge numbers, digits of other scripts, and spaces that are not ASCII's.
AWKWARD = [
    "9" * 20,
    "9" * 5000,
    "1e999",
    "-",
    "\u0663",
    "\u00b2",
    "\u00a0",
    "\u2028",
    "\ufeff",
    "\0",
    "\x1f",
    "é",
]


def soup(tokens, most=12):
    """Text made of a language's own tokens, which reaches far deeper than random characters do."""
    return st.lists(st.sampled_from([*tokens, *tokens, *AWKWARD]), max_size=most).map("".join)


@st.composite
def damaged(draw, samples, tokens):
    """A good sample, as bytes, with a few stretches replaced."""
    data = draw(st.sampled_from(samples))
    data = data.encode() if isinstance(data, str) else data
    for _ in range(draw(st.integers(1, 3))):
        start = draw(st.integers(0, len(data)))
        inserted = draw(soup(tokens, 3).map(str.encode) | st.binary(max_size=2))
        data = data[:start] + inserted + data[start + draw(st.sampled_from([0, 0, 1, 2, 5, 20])) :]
    return data


def places(value):
    """Each container in a JSON value, with each of its keys."""
    for key in value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield value, key
        yield from places(value[key])
