import subprocess
import sys
import time
from itertools import pairwise
from pathlib import Path
from textwrap import dedent

import duckdb
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

ROOT = Path(__file__).parents[1]
COMMAND = [sys.executable, "-m", "dalgo"]


def oracle(timezone="UTC"):
    """DuckDB by itself, which must not download extensions."""
    connection = duckdb.connect(config={"autoinstall_known_extensions": False, "threads": 1})
    connection.execute("SET TimeZone = $1", [timezone])
    return connection


def write_files(folder, rows, cuts=(), **options):
    """The rows in order, as one Parquet file between each pair of cuts."""
    rows = pa.table(rows)
    folder.mkdir(parents=True, exist_ok=True)
    for index, (start, stop) in enumerate(pairwise([0, *cuts, len(rows)])):
        pq.write_table(rows[start:stop], folder / f"part-{index}.parquet", **options)
    return folder


def write_text(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(dedent(text).lstrip("\n"), encoding="utf-8")
    return path


def snapshot(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def blobs(rows=600, width=3, clusters=4, seed=0, apart=6.0):
    generator = np.random.default_rng(seed)
    labels = generator.integers(clusters, size=rows)
    return generator.normal(size=(clusters, width))[labels] * apart + generator.normal(
        size=(rows, width)
    ), labels


def command(*arguments, **options):
    return subprocess.run(
        [*COMMAND, *map(str, arguments)], capture_output=True, text=True, timeout=300, **options
    )


def results(model):
    return {name: model.table(name).to_pandas() for name in model.table_names()}


def assert_same(left, right, tolerance=1e-7, names=None):
    """Every result table. A tolerance of 0 asks for the same bits."""
    assert left.table_names() == right.table_names() or names
    for name in names or left.table_names():
        found, expected = left.table(name).to_pandas(), right.table(name).to_pandas()
        if tolerance and name == "metrics":  # rounding may change a solver's route, though not its end
            found, expected = (
                each[~each.name.isin(["iterations", "duality_gap"])] for each in (found, expected)
            )
        assert_close(found, expected, tolerance, name)


def assert_close(found, expected, tolerance=1e-7, name="the result"):
    limits = {"rtol": tolerance, "atol": tolerance / 100} if tolerance else {"check_exact": True}
    pd.testing.assert_frame_equal(found, expected, obj=name, **limits)


def wait_for(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)
