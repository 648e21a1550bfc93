"""The sweep's inputs. No other benchmark uses these seeds or shapes."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from benchmarks.datasets import generated


class Shape(NamedTuple):
    rows: int
    width: int
    files: int

    @property
    def is_small(self):
        return self.files == 1

    def __str__(self):
        return f"{self.rows:,} x {self.width}"


SHAPES = {
    "small": Shape(1000, 4, 1),
    "small-wide": Shape(1000, 500, 1),
    "tall": Shape(2_000_000, 4, 8),
    "wide": Shape(20_000, 500, 4),
}


def _named(lines):
    return {f"x{index}": line for index, line in enumerate(lines)}


def _points(fixed, generator, rows, width):
    """Twelve overlapping clusters, and a score that is linear in them."""
    centres = fixed.normal(size=(width, 12)) * 4 / width**0.4
    lines = centres[:, generator.integers(12, size=rows)] + generator.normal(size=(width, rows))
    return lines, fixed.normal(size=width) @ lines / np.sqrt(width)


def classes(fixed, generator, rows, width):
    lines, score = _points(fixed, generator, rows, width)
    return _named(lines) | {"y": (score + generator.logistic(size=rows) > 0).astype(np.int8)}


def numbers(fixed, generator, rows, width):
    lines, score = _points(fixed, generator, rows, width)
    return _named(lines) | {"y": score + np.sin(lines[0]) + generator.normal(size=rows)}


def some_labels(fixed, generator, rows, width):
    columns = classes(fixed, generator, rows, width)
    return columns | {"y": pa.array(columns["y"], mask=generator.random(rows) < 0.8)}


def cloud(fixed, generator, rows, width):
    """No clusters, which would disconnect a graph of neighbours."""
    return _named(generator.normal(size=(width, rows))) | {"y": np.zeros(rows, np.int8)}


def counts(fixed, generator, rows, width):
    labels = generator.integers(2, size=rows)
    chances = fixed.uniform(0.3, 0.7, (width, 1)) + fixed.normal(size=(width, 1)).clip(-2, 2) * labels / 20
    return _named(generator.binomial(3, chances)) | {"y": labels.astype(np.int8)}


def shares(fixed, generator, rows, width):
    """Losses, price relatives, payoffs or constraints."""
    return _named(0.5 + generator.random((width, rows)) ** fixed.uniform(0.9, 1.1, (width, 1)) / 2)


def baskets(fixed, generator, rows, width):
    """Of `width` items, a few in each."""
    starts = np.append(0, np.cumsum(generator.integers(1, min(width, 20), size=rows))).astype(np.int32)
    items = (width * generator.random(starts[-1]) ** 3).astype(np.int32)
    return {"items": pa.ListArray.from_arrays(starts, items)}


def transitions(fixed, generator, rows, width):
    """Among `width` states."""
    state, action = generator.integers(width, size=rows), generator.integers(2, size=rows)
    after = (state + np.where(action ^ (generator.random(rows) < 0.1), 1, -1)) % width
    reward = (after == 0) + generator.normal(size=rows) / 10
    return {"state": state, "action": action, "reward": reward, "next_state": after}


def records(fixed, generator, rows, width):
    """A key, a name and then floats, of which the first has nulls."""
    lines = generator.normal(size=(width - 2, rows))
    keys = generator.integers(max(rows // 4, 1), size=rows)
    names = pa.array([f"name {index}" for index in range(200)]).take(generator.integers(200, size=rows))
    return {"id": keys, "name": names} | _named(lines) | {"x0": pa.array(lines[0], mask=lines[0] > 2)}


def lists(fixed, generator, rows, width):
    """As `records`, with a list of about two numbers in place of the key."""
    starts = np.append(0, np.cumsum(generator.integers(1, 4, size=rows))).astype(np.int32)
    items = pa.ListArray.from_arrays(starts, generator.integers(1000, size=starts[-1]))
    return records(fixed, generator, rows, width) | {"id": items}


def generate(folder, kind, shape):
    """A folder of files. `kind` is one of the functions above."""
    files = (
        kind(
            np.random.default_rng(2027),
            np.random.default_rng([2027, n]),
            shape.rows // shape.files,
            shape.width,
        )
        for n in range(shape.files)
    )
    return generated(folder / f"sweep-{kind.__name__}-{shape.rows}-{shape.width}", files)


def lookup(folder, shape):
    """A row for each key of `records`."""
    count = max(shape.rows // shape.files // 4, 1)
    keys = map(np.random.default_rng(2027).permutation, [count])
    return generated(folder / f"sweep-lookup-{count}", ({"id": each, "fee": each / 2} for each in keys))
