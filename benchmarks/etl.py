"""Preparing tables: from files on disk to a written Parquet result."""

import json
import re
import tempfile
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq

from benchmarks import queries
from benchmarks.datasets import generated
from benchmarks.harness import Workload
from benchmarks.sessions import run_command, spark_session


def shop(folder, scale, sales=24_000_000, files=16, kinds=1_000_000):
    """Sales, a small table of products and a large one of payments; and some of the sales as CSV."""
    rows, generator = max(int(sales * scale) // files, 100), np.random.default_rng(0)
    root = folder / f"shop-{rows * files}"

    def sold(part):
        return {
            "sale": np.arange(part * rows, (part + 1) * rows),
            "customer": generator.integers(kinds, size=rows),
            "product": generator.integers(100_000, size=rows),
            "week": generator.integers(98, size=rows),
            "quantity": generator.integers(1, 11, size=rows),
            "price": generator.integers(100, 10_000, size=rows) / 100,
        }

    def paid():
        for part in np.array_split(generator.permutation(rows * files)[: rows * files // 2], files):
            yield {"sale": part, "fee": generator.random(len(part))}

    generated(root / "sales", map(sold, range(files)))
    generated(root / "payments", paid())
    generated(
        root / "products",
        [{"product": np.arange(100_000), "category": [f"category {n % 100}" for n in range(100_000)]}],
    )
    if not (root / "text.csv").exists():
        some = pq.read_table(sorted((root / "sales").iterdir())[:4])
        names = pa.array([f"name {n}" for n in range(5000)]).take(generator.integers(5000, size=len(some)))
        pyarrow.csv.write_csv(some.append_column("name", names), root / "draft")
        (root / "draft").rename(root / "text.csv")
    return root


def tpch(folder, scale):
    """The columns and distributions that queries 1, 3 and 6 use, at scale factor 2; not dbgen's data."""
    orders, generator = max(int(3_000_000 * scale) // 8, 100), np.random.default_rng(0)
    customers, root = orders * 8 // 10, folder / f"tpch-{orders * 8}"
    dates = np.datetime64("1992-01-01") + generator.integers(2406, size=(8, orders))
    segments = np.array(["AUTOMOBILE", "BUILDING", "FURNITURE", "HOUSEHOLD", "MACHINERY"])

    def ordered(part):
        keys = np.arange(part * orders, (part + 1) * orders) * 4
        return {
            "o_orderkey": keys,
            "o_custkey": generator.integers(customers, size=orders),
            "o_orderdate": dates[part],
            "o_shippriority": 0 * keys,
        }

    def items(part):
        order = np.repeat(np.arange(orders), generator.integers(1, 8, size=orders))
        shipped = dates[part, order] + generator.integers(1, 122, size=len(order))
        quantity, today = generator.integers(1, 51, size=len(order)), np.datetime64("1995-06-17")
        is_open = shipped + generator.integers(1, 31, size=len(order)) > today
        return {
            "l_orderkey": (part * orders + order) * 4,
            "l_quantity": quantity.astype(float),
            "l_extendedprice": quantity * generator.integers(90_000, 210_000, size=len(order)) / 100,
            "l_discount": generator.integers(11, size=len(order)) / 100,
            "l_tax": generator.integers(9, size=len(order)) / 100,
            "l_returnflag": np.where(is_open, "N", generator.choice(["R", "A"], len(order))),
            "l_linestatus": np.where(shipped > today, "O", "F"),
            "l_shipdate": shipped,
        }

    generated(
        root / "customer",
        [{"c_custkey": np.arange(customers), "c_mktsegment": generator.choice(segments, customers)}],
    )
    generated(root / "orders", map(ordered, range(8)))
    generated(root / "lineitem", map(items, range(8)))
    return root


def total_of(column, _, result):
    """Every contender's result must have the same total."""
    files = sorted(Path(result).rglob("*.parquet"))
    return sum(pq.read_table(file, columns=[column])[column].to_numpy().sum() for file in files)


@contextmanager
def _scratch(root):
    """Gives the result's path, a new one for each run, so that no run pays for removing the last."""
    with tempfile.TemporaryDirectory(dir=root) as folder:
        yield lambda: Path(tempfile.mkdtemp(dir=folder), "out")


@contextmanager
def dalgo_job(root, query):
    import dalgo

    def job():
        query.dalgo(lambda name: dalgo.read(root / name)).write(result := fresh())
        return result, None

    with _scratch(root) as fresh:
        yield job


@contextmanager
def dalgo_command(root, steps, limit):
    def job():
        file = fresh().with_name("pipeline.yaml")
        sources = {name: str(root / name) for name in ("sales", "payments")}
        file.write_text(
            json.dumps(
                {
                    "sources": sources,
                    "tables": {"t": {"from": "sales", "steps": steps}},
                    "outputs": {"t": "out"},
                }
            )
        )
        return file.with_name("out"), None, run_command("run", file, "--force", "--memory-limit", limit)[1]

    with _scratch(root) as fresh:
        yield job


def duckdb_write(sql, sources, result):
    """`sources` gives each view's CSV file or Parquet folder."""
    import duckdb

    with duckdb.connect(config={"threads": 2, "autoinstall_known_extensions": False}) as database:
        database.execute("SET enable_progress_bar = false")
        for name, path in sources.items():
            if re.search(rf"\b{name}\b", sql):
                is_text = path.suffix == ".csv"
                rows = database.read_csv(str(path)) if is_text else database.read_parquet(f"{path}/*.parquet")
                rows.create_view(name)
        result.mkdir()
        database.sql(sql).write_parquet(str(result / "all.parquet"))


@contextmanager
def duckdb_job(root, query):
    def job():
        duckdb_write(query.sql, {name.split(".")[0]: root / name for name in query.tables}, result := fresh())
        return result, None

    with _scratch(root) as fresh:
        yield job


@contextmanager
def dask_job(root, query):
    import dask.dataframe as dd

    def job():
        query.dask(
            lambda name: (dd.read_csv if "." in name else dd.read_parquet)(str(root / name))
        ).to_parquet(result := fresh(), write_index=False)
        return result, None

    with _scratch(root) as fresh:
        yield job


@contextmanager
def spark_job(root, query):
    def job():
        for name in query.tables:
            spark.read.parquet(str(root / name)).createOrReplaceTempView(name)
        spark.sql(query.sql).write.parquet(str(result := fresh()))
        return result, None

    with spark_session() as spark, _scratch(root) as fresh:
        yield job


def _workload(title, data, query, with_spark=False):
    jobs = {"dalgo": dalgo_job, "Dask DataFrame": dask_job, "DuckDB": duckdb_job} | (
        {"Spark": spark_job} if with_spark else {}
    )
    contenders = {name: partial(job, query=query) for name, job in jobs.items()}
    return Workload(title, data, contenders, partial(total_of, query.total), f"sum of {query.total}")


def _beyond_memory(title, total, *steps):
    data = partial(shop, sales=84_000_000, files=56, kinds=40_000_000)
    contenders = {"dalgo": partial(dalgo_command, steps=steps, limit="1GB")}
    return Workload(
        f"{title}; 84M rows (4.0 GB), `--memory-limit 1GB`",
        data,
        contenders,
        partial(total_of, total),
        f"sum of {total}",
        1,
    )


_EVERY_COLUMN = {
    "first": "min(sale)",
    "products": "max(product)",
    "last_week": "max(week)",
    "spent": "sum(quantity * price)",
}

WORKLOADS = {
    "etl": _workload(
        "Filter, join, aggregate; 24M rows into 9,800", shop, queries.BY_CATEGORY, with_spark=True
    ),
    "etl-groups": _workload(
        "Filter, join, aggregate; 24M rows into 1M", shop, queries.BY_CUSTOMER, with_spark=True
    ),
    "tpch-1": _workload("TPC-H query 1; 12M line items", tpch, queries.TPCH_1),
    "tpch-3": _workload("TPC-H query 3", tpch, queries.TPCH_3),
    "tpch-6": _workload("TPC-H query 6", tpch, queries.TPCH_6),
    "join": _workload("Join 24M rows with 12M", shop, queries.LARGE_JOIN),
    "sort": _workload("Sort 24M rows", shop, queries.SORT),
    "csv": _workload("CSV to Parquet; 6M rows", shop, queries.CSV),
    "join-beyond-memory": _beyond_memory(
        "Join with 42M rows", "price", {"join": {"with": "payments", "on": "sale"}}
    ),
    "aggregate-beyond-memory": _beyond_memory(
        "Aggregate into 35M groups", "spent", {"aggregate": {"by": "customer", "values": _EVERY_COLUMN}}
    ),
    "sort-beyond-memory": _beyond_memory("Sort", "price", {"sort": "customer"}),
}
