"""Inputs of a chosen decoded size, whose right answers are known from how they are made."""

import os
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.datasets import generated

WIDTH, GROUPS, STATES = 32, 8, 1000
FEATURES = [f"x{index}" for index in range(WIDTH)]
#: Items that are bought together, in a tenth of the baskets.
BUNDLE = [1000, 1001, 1002, 1003]
#: The decoded size of the columns that a fit uses, in one file.
FILE_BYTES = 120 * 10**6

_CENTRES = np.random.default_rng(0).normal(size=(WIDTH, GROUPS)) * 2


def _columns(values):
    return dict(zip(FEATURES, values, strict=True))


def points(generator, rows):
    """Eight Gaussian clusters. `amount` is linear in three features plus noise, and `y` is its sign."""
    group = generator.integers(GROUPS, size=rows)
    # Two decimals, as measurements have, let Parquet's dictionaries save disk.
    values = (_CENTRES[:, group] + generator.normal(size=(WIDTH, rows))).round(2)
    signal = np.array([1, -1, 0.5]) @ (values[:3] - _CENTRES[:3].mean(axis=1, keepdims=True))
    amount = (signal + generator.normal(size=rows)).round(2)
    labelled = pa.array(amount > 0, mask=generator.random(rows) < 0.9)
    return _columns(values) | {"group": group, "amount": amount, "y": amount > 0, "some_y": labelled}


def prices(generator, rows):
    """Half of those features, as decimals, which decode to 16 bytes each."""
    columns = points(generator, rows)
    return {name: pa.array(columns[name]).cast(pa.decimal128(9, 2)) for name in FEATURES[: WIDTH // 2]} | {
        "y": columns["y"]
    }


def counts(generator, rows):
    """Small counts, independent given `y`, which raises half of them and lowers the rest."""
    y = generator.random(rows) < 0.5
    raised = (np.arange(WIDTH) % 2 == 0)[:, None] == y
    trials = generator.random((2, WIDTH, rows), np.float32) < np.where(raised, 0.4, 0.25)
    return _columns(trials.sum(axis=0)) | {"y": y, "group": y}


def relatives(generator, rows):
    """Numbers within 0.05 of 1, of which the first column's are the greatest on average."""
    values = 1 + generator.integers(-49, 50, size=(WIDTH, rows)) / 1000
    values[0] += 0.001
    return _columns(values) | {"bound": np.ones(rows)}


def baskets(generator, rows):
    """Ten of 1,000 items at random, the last four of which are sometimes the bundle."""
    items = generator.integers(1000, size=(rows, 10))
    items[::10, -len(BUNDLE) :] = BUNDLE
    return {"items": pa.ListArray.from_arrays(np.arange(rows + 1, dtype=np.int32) * 10, items.ravel())}


def transitions(generator, rows):
    """A walk on a ring, in which a step to the right pays 1 more on average than one to the left."""
    state, action = generator.integers(STATES, size=rows), generator.integers(2, size=rows)
    reward = action + generator.integers(-2, 3, size=rows).astype(float)
    return {
        "state": state,
        "action": action,
        "reward": reward,
        "next_state": (state + 2 * action - 1) % STATES,
    }


@dataclass(frozen=True)
class Data:
    make: Callable
    #: Decoded bytes in a row, of the columns that a fit uses as features.
    row_bytes: int
    #: Files beyond this many are hard links to these.
    distinct: int

    def rows(self, size):
        files = self._files(size)
        return files * -(-size // (files * self.row_bytes))

    def folder(self, parent, size):
        """Parquet files that decode to at least `size` bytes."""
        files = self._files(size)
        rows, distinct = self.rows(size) // files, min(files, self.distinct)
        name = f"scale-{self.make.__name__}-{rows}"
        tables = (self.make(np.random.default_rng([1, index]), rows) for index in range(distinct))
        originals = sorted(generated(parent / f"{name}-{distinct}", tables).iterdir())
        folder = parent / f"{name}-{files}"
        folder.mkdir(exist_ok=True)
        for index in range(files):
            if not (link := folder / f"part-{index:03}.parquet").exists():
                os.link(originals[index % distinct], link)
        return folder

    def cut(self, parent, rows, files):
        """The same rows in any number of files, each one row group."""
        folder = parent / f"scale-{self.make.__name__}-{rows}-in-{files}"
        if not folder.exists():
            table, each = pa.table(self.make(np.random.default_rng(1), rows)), rows // files
            draft = folder.with_name(folder.name + "-draft")
            draft.mkdir(parents=True, exist_ok=True)
            for index in range(files):
                part = table.slice(index * each, each)
                pq.write_table(part, draft / f"part-{index:05}.parquet", row_group_size=each)
            draft.rename(folder)
        return folder

    def unseen(self):
        """Rows that are in no file."""
        return pa.table(self.make(np.random.default_rng(2), 20_000))

    def _files(self, size):
        return -(-size // FILE_BYTES)


POINTS, COUNTS = Data(points, 8 * WIDTH, 20), Data(counts, 8 * WIDTH, 4)
RELATIVES, BASKETS, TRANSITIONS = (
    Data(relatives, 8 * WIDTH, 4),
    Data(baskets, 84, 4),
    Data(transitions, 32, 4),
)
PRICES = Data(prices, 8 * WIDTH, 4)
