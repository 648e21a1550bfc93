"""A month, in a process that can fork: each day's first run is killed at another step of publishing."""

import os
import shutil
import sys
from datetime import date, timedelta
from pathlib import Path

import numpy as np
import pandas as pd

import dalgo

PIPELINE = """
sources:
  all: data
  new: {path: data, incremental: true}
tables:
  days: {from: all, steps: [filter: date >= $start AND date < $end]}
  totals: {from: days, steps: [aggregate: {by: date, values: {a: sum(a)}}]}
models:
  panel:
    from: days
    algorithm: multiplicative_weights
    features: [a, b]
    order_by: [date, a]
    params: {rate: adahedge}
    resume: true
outputs:
  new: out/new
  totals: {path: out/totals, partition_by: date, replace_where: date >= $start AND date < $end}
  panel: {path: out/panel, versioned: true}
"""
FIRST, LOOKBACK = date(2013, 1, 1), 2


def run(first, end, folder="."):
    interval = {"start": FIRST + timedelta(max(first, 0)), "end": FIRST + timedelta(end)}
    return dalgo.run(f"{folder}/p.yaml", interval)


def deliver(day, name):
    values = np.random.default_rng([day, len(name)]).uniform(size=(3, 2))
    pd.DataFrame(values, columns=["a", "b"]).assign(date=FIRST + timedelta(day)).to_parquet(
        f"data/{day}-{name}.parquet"
    )


def is_killed_at(step, day):
    """Steps count from the one that writes the journal; those before it change nothing that is published."""
    remaining = None

    def count(event, arguments):
        nonlocal remaining
        if event == "os.rename" and str(arguments[1]).endswith(".journal"):
            remaining = step
        if remaining is not None and event in ("os.rename", "os.remove", "os.chmod", "sqlite3.connect"):
            if "lock" in str(arguments[0]) or arguments[-1] not in (-1, arguments[0]):
                return  # the removal of what was staged
            if not remaining:
                os.kill(os.getpid(), 9)
            remaining -= 1

    if not (child := os.fork()):
        sys.addaudithook(count)
        run(day - LOOKBACK, day + 1)
        os._exit(0)
    status = os.waitpid(child, 0)[1]
    assert status in (0, 9), status
    return bool(status)


def published(folder):
    tables = [dalgo.read(f"{folder}/out/{name}").sort("date", "a").to_pandas() for name in ("new", "totals")]
    return [*tables, dalgo.load(f"{folder}/out/panel").table("metrics").to_pandas()]


Path("p.yaml").write_text(PIPELINE)
os.mkdir("data")
kills = []
for day in range(31):
    deliver(day, "on time")
    if day % 4 == 3:
        deliver(day - LOOKBACK, "late")
    if day:
        kills.append(is_killed_at(day - 1, day))
        published(".")  # each output is whole
    if day % 5 != 1:  # on those days, the next day's run has to make up for it
        run(day - LOOKBACK, day + 1)
assert kills[:10] == [True] * 10 and not kills[-1], kills  # so every step has had its kill

shutil.copytree("data", "once/data")
shutil.copy("p.yaml", "once")
run(0, 31, "once")
for found, expected in zip(published("."), published("once"), strict=True):
    pd.testing.assert_frame_equal(found, expected)
assert sorted(os.listdir("out")) == ["new", "panel", "totals"]
