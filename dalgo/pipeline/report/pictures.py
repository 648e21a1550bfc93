"""Which picture shows which result table. The table's name and columns decide, and never its algorithm."""

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from dalgo.errors import DalgoError
from dalgo.learning.model import Model
from dalgo.pipeline.report import plots, structures, tabular
from dalgo.pipeline.report.columns import is_number
from dalgo.pipeline.report.shapes import Picture
from dalgo.tables.table import Table, table

#: A lazy table, such as that of Apriori's rules, may be far too long to compute.
_MOST_ROWS = 1_000_000

Draw = Callable[[pa.Table], Picture | None]


class _Kind(NamedTuple):
    tables: str
    columns: str
    draw: Draw
    title: str = ""


#: In the order of the page.
_KINDS = [
    _Kind("roc", "class false_positive_rate true_positive_rate", plots.roc),
    _Kind("confusion", "actual predicted count", tabular.confusion),
    _Kind("sample", "cluster", plots.clusters),
    _Kind("landmarks", "component_0 component_1", plots.embedding),
    _Kind("linkage", "left right height leaves", plots.dendrogram),
    _Kind("u_matrix", "row column distance", plots.unit_map, "U-matrix"),
    _Kind("hits", "row column hits", plots.unit_map),
    _Kind("variance", "component ratio cumulative", plots.scree),
    _Kind("regret", "round regret regret_bound", plots.curves, "Regret against its bound"),
    _Kind("log_wealth", "round", plots.curves),
    _Kind("nodes", "node parent condition weight prediction", structures.tree),
    _Kind("edges", "parent child", structures.network),
    _Kind("rules", "antecedent consequent support confidence lift", tabular.top_rules),
    _Kind("itemsets", "items support", tabular.itemsets),
    _Kind("coefficients", "term estimate", tabular.coefficients),
    _Kind("importances", "feature importance", partial(tabular.bars, "importance")),
    _Kind("leaderboard", "rank candidate score", tabular.leaderboard),
    _Kind("weights members", "weight", partial(tabular.bars, "weight")),
    _Kind("sizes", "cluster size", partial(tabular.bars, "size"), "Cluster sizes"),
    _Kind("priors", "class prior", partial(tabular.bars, "prior")),
    _Kind("row_strategy column_strategy", "probability", partial(tabular.bars, "probability")),
    _Kind("prices", "row price", partial(tabular.bars, "price")),
    _Kind("centers means", "cluster", partial(tabular.profiles, compared=True)),
    _Kind("components", "component", partial(tabular.profiles, compared=False)),
    _Kind("likelihoods", "class term mean probability", tabular.likelihoods),
    _Kind("q_values", "state action value", partial(tabular.pivot, "state", "action", "value", by_row=True)),
    _Kind("folds", "fold name value", partial(tabular.pivot, "name", "fold", "value", by_row=True)),
]


class Gallery(NamedTuple):
    pictures: list[Picture]
    #: The tables that have no picture, as their first rows.
    others: list[Picture]


def gallery(model: Model, sketches: Mapping[str, pa.Table]) -> Gallery:
    ranked, others = [], []
    for name, rows in _tables(model, sketches):
        try:
            rank, picture = _picture(name, rows())
        except DalgoError as error:  # some tables are refused when they are too large
            rank, picture = None, Picture("", None, f"Not shown: {error}")
        picture.table, picture.description = name, model.tables.get(name, "").replace("`", "")
        picture.title = picture.title or name.replace("_", " ").capitalize()
        if rank is None:
            others.append(picture)
        else:
            ranked.append((rank, picture))
    return Gallery([picture for _, picture in sorted(ranked, key=lambda pair: pair[0])], others)


def _tables(model: Model, sketches: Mapping[str, pa.Table]) -> Iterator[tuple[str, Callable[[], Table]]]:
    yield from ((name, partial(model.table, name)) for name in model.table_names() if name != "metrics")
    yield from ((name, partial(_as_table, rows)) for name, rows in sketches.items())


def _as_table(rows: pa.Table) -> Table:
    return table(rows)


def _picture(name: str, rows: Table) -> tuple[int | None, Picture]:
    """With its place on the page, or None if it is only the first rows."""
    rank, draw, title = _kind_of(name, rows.schema)
    found = rows.head(_MOST_ROWS + 1 if draw else tabular.FIRST_ROWS + 1)
    with np.errstate(all="ignore"):  # what is not finite is left blank
        picture = draw(found[:_MOST_ROWS]) if draw and len(found) else None
    if picture is None:
        return None, tabular.first_rows(found)
    picture.title = picture.title or title
    if len(found) > _MOST_ROWS:
        picture.note = f"Only the table's first {_MOST_ROWS:,} rows were read. {picture.note}"
    return rank, picture


def _kind_of(name: str, schema: pa.Schema) -> tuple[int, Draw | None, str]:
    for rank, kind in enumerate(_KINDS):
        if name in kind.tables.split() and set(kind.columns.split()) <= set(schema.names):
            return rank, kind.draw, kind.title
    if schema.names[0] in ("iteration", "round", "epoch") and all(map(is_number, schema.types)):
        is_loss = any(column.endswith(("loss", "cost")) for column in schema.names)
        return len(_KINDS), plots.curves, "Loss curve" if is_loss else ""
    if schema.types == [pa.string(), pa.float64()]:
        return len(_KINDS), partial(tabular.bars, schema.names[1]), ""
    return 0, None, ""
