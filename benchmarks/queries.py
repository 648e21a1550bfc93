"""Each table job three times over: for dalgo, for Dask DataFrame, and in SQL for DuckDB and Spark."""

import datetime
from collections.abc import Callable
from functools import partial
from typing import NamedTuple


class Query(NamedTuple):
    tables: list[str]
    #: Each takes a function from a table's name to the table.
    dalgo: Callable
    dask: Callable
    sql: str
    total: str  # the column that is summed to compare results


def _revenue(keys):
    sql = f"""SELECT {", ".join(keys)}, sum(quantity * price) AS revenue, count(*) AS n
        FROM sales JOIN products USING (product) WHERE quantity > 2 GROUP BY {", ".join(keys)}"""
    return Query(
        ["sales", "products"], partial(_revenue_dalgo, keys), partial(_revenue_dask, keys), sql, "revenue"
    )


def _revenue_dalgo(keys, read):
    sold = read("sales").filter("quantity > 2").join(read("products"), "product")
    return sold.aggregate(keys, revenue="sum(quantity * price)", n="count(*)")


def _revenue_dask(keys, read):
    sales = read("sales")
    sold = sales[sales.quantity > 2].merge(read("products"), on="product")
    groups = sold.assign(amount=sold.quantity * sold.price).groupby(keys)
    return groups.agg(revenue=("amount", "sum"), n=("amount", "count")).reset_index()


_PRICING = {
    "sum_qty": "sum(l_quantity)",
    "sum_base_price": "sum(l_extendedprice)",
    "sum_disc_price": "sum(l_extendedprice * (1 - l_discount))",
    "sum_charge": "sum(l_extendedprice * (1 - l_discount) * (1 + l_tax))",
    "avg_qty": "avg(l_quantity)",
    "avg_price": "avg(l_extendedprice)",
    "avg_disc": "avg(l_discount)",
    "count_order": "count(*)",
}
_SHIPPED = "l_shipdate <= DATE '1998-09-02'"


def _q1_dalgo(read):
    return read("lineitem").filter(_SHIPPED).aggregate(["l_returnflag", "l_linestatus"], _PRICING)


def _q1_dask(read):
    items = read("lineitem")
    items = items[items.l_shipdate <= datetime.date(1998, 9, 2)]
    items = items.assign(discounted=items.l_extendedprice * (1 - items.l_discount))
    groups = items.assign(charge=items.discounted * (1 + items.l_tax)).groupby(
        ["l_returnflag", "l_linestatus"]
    )
    columns = [
        "l_quantity",
        "l_extendedprice",
        "discounted",
        "charge",
        "l_quantity",
        "l_extendedprice",
        "l_discount",
        "l_tax",
    ]
    functions = ["sum"] * 4 + ["mean"] * 3 + ["count"]
    return groups.agg(**dict(zip(_PRICING, zip(columns, functions, strict=True), strict=True))).reset_index()


_ORDER = ["l_orderkey", "o_orderdate", "o_shippriority"]


def _q3_dalgo(read):
    customers = read("customer").filter("c_mktsegment = 'BUILDING'")
    orders = (
        read("orders").filter("o_orderdate < DATE '1995-03-15'").join(customers, {"o_custkey": "c_custkey"})
    )
    items = (
        read("lineitem").filter("l_shipdate > DATE '1995-03-15'").join(orders, {"l_orderkey": "o_orderkey"})
    )
    return (
        items.aggregate(_ORDER, revenue=_PRICING["sum_disc_price"])
        .sort("revenue desc", "o_orderdate")
        .limit(10)
    )


def _q3_dask(read):
    customers, orders, items, day = (
        read("customer"),
        read("orders"),
        read("lineitem"),
        datetime.date(1995, 3, 15),
    )
    orders = orders[orders.o_orderdate < day].merge(
        customers[customers.c_mktsegment == "BUILDING"], left_on="o_custkey", right_on="c_custkey"
    )
    items = items[items.l_shipdate > day].merge(orders, left_on="l_orderkey", right_on="o_orderkey")
    revenue = (
        items.assign(revenue=items.l_extendedprice * (1 - items.l_discount)).groupby(_ORDER).revenue.sum()
    )
    return revenue.reset_index().nlargest(10, "revenue")


_DISCOUNTED = """l_shipdate >= DATE '1994-01-01' AND l_shipdate < DATE '1995-01-01'
    AND l_discount BETWEEN 0.05 AND 0.07 AND l_quantity < 24"""


def _q6_dalgo(read):
    return read("lineitem").filter(_DISCOUNTED).aggregate(revenue="sum(l_extendedprice * l_discount)")


def _q6_dask(read):
    items = read("lineitem")
    in_year = (items.l_shipdate >= datetime.date(1994, 1, 1)) & (items.l_shipdate < datetime.date(1995, 1, 1))
    items = items[in_year & (items.l_discount >= 0.05) & (items.l_discount <= 0.07) & (items.l_quantity < 24)]
    return (items.l_extendedprice * items.l_discount).to_frame("revenue").sum().to_frame("revenue")


def _join_dalgo(read):
    return read("sales").join(read("payments"), "sale")


def _join_dask(read):
    return read("sales").merge(read("payments"), on="sale")


def _sort_dalgo(read):
    return read("sales").sort("customer")


def _sort_dask(read):
    return read("sales").sort_values("customer")


def _csv(read):
    return read("text.csv")


BY_CATEGORY, BY_CUSTOMER = _revenue(["category", "week"]), _revenue(["customer"])
TPCH_1 = Query(
    ["lineitem"],
    _q1_dalgo,
    _q1_dask,
    f"""SELECT l_returnflag, l_linestatus, {", ".join(f"{sql} AS {name}" for name, sql in _PRICING.items())}
        FROM lineitem WHERE {_SHIPPED} GROUP BY 1, 2 ORDER BY 1, 2""",
    "sum_charge",
)
TPCH_3 = Query(
    ["customer", "orders", "lineitem"],
    _q3_dalgo,
    _q3_dask,
    f"""SELECT {", ".join(_ORDER)}, {_PRICING["sum_disc_price"]} AS revenue
        FROM customer JOIN orders ON c_custkey = o_custkey JOIN lineitem ON l_orderkey = o_orderkey
        WHERE c_mktsegment = 'BUILDING' AND o_orderdate < DATE '1995-03-15' AND l_shipdate > DATE '1995-03-15'
        GROUP BY 1, 2, 3 ORDER BY revenue DESC, o_orderdate LIMIT 10""",
    "revenue",
)
TPCH_6 = Query(
    ["lineitem"],
    _q6_dalgo,
    _q6_dask,
    f"SELECT sum(l_extendedprice * l_discount) AS revenue FROM lineitem WHERE {_DISCOUNTED}",
    "revenue",
)
LARGE_JOIN = Query(
    ["sales", "payments"], _join_dalgo, _join_dask, "FROM sales JOIN payments USING (sale)", "price"
)
SORT = Query(["sales"], _sort_dalgo, _sort_dask, "FROM sales ORDER BY customer", "price")
CSV = Query(["text.csv"], _csv, _csv, "FROM text", "price")
