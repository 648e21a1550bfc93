"""The pictures that are mostly words: bars, shaded tables and plain rows."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dalgo.numerics.arrays import Floats
from dalgo.pipeline.report.columns import coded, is_number, labels, largest, names_at, numbers
from dalgo.pipeline.report.shapes import Bars, Grid, Picture, Rows
from dalgo.pipeline.report.words import label, number, some_of

_MOST_LINES, _MOST_COLUMNS = 14, 12
FIRST_ROWS = 8


def bars(value: str, rows: pa.Table) -> Picture:
    """Of that column, named by the first."""
    top = rows.take(largest(np.abs(numbers(rows, value)), _MOST_LINES))
    name = rows.column_names[0]
    prefix = f"{name} " if is_number(rows.schema.types[0]) else ""
    shape = Bars.of([prefix + each for each in labels(top, 0)], numbers(top, value))
    return Picture(
        "", shape, some_of(len(top), len(rows), "largest", name + ("es" if name.endswith("s") else "s"))
    )


def coefficients(rows: pa.Table) -> Picture | None:
    is_intercept = pc.equal(rows["term"], "intercept")
    terms, intercepts = rows.filter(pc.invert(is_intercept)), numbers(rows.filter(is_intercept), "estimate")
    if not len(terms):
        return None
    note = "Each is in its term's own units. "
    if "class" in rows.column_names and len(pc.unique(rows["class"])) > 1:
        return pivot("term", "class", "estimate", terms, note=note)
    top = terms.take(largest(np.abs(numbers(terms, "estimate")), _MOST_LINES))
    intervals = None
    if {"conf_low", "conf_high"} <= set(rows.column_names) and top["conf_low"].null_count < len(top):
        intervals = np.column_stack([numbers(top, "conf_low"), numbers(top, "conf_high")])
        note = "Each is in its term's own units, with its interval. "
    note += f"The intercept is {number(intercepts[0])}." if len(intercepts) == 1 else ""
    shape = Bars.of(labels(top, "term"), numbers(top, "estimate"), intervals)
    return Picture("", shape, some_of(len(top), len(terms), "largest", "terms") + note)


def pivot(
    down: str, across: str, value: str, rows: pa.Table, *, by_row: bool = False, note: str = ""
) -> Picture:
    """The lines and columns that hold the largest values. `by_row` shades each line against its own mean."""
    values, places, names = numbers(rows, value), [], []
    for key, most in ((down, _MOST_LINES), (across, _MOST_COLUMNS)):
        codes, distinct = coded(rows[key])
        np.fmax.at(peaks := np.zeros(len(distinct)), codes, np.abs(values))
        shown = np.sort(largest(peaks, most))
        places.append(_places_among(codes, shown, len(distinct)))
        names.append(names_at(distinct, shown))
        note = some_of(len(shown), len(distinct), "largest", f"values of {key}") + note
    cells = np.full([len(each) + 1 for each in names], np.nan)
    cells[tuple(places)] = values
    cells = cells[:-1, :-1]
    shades = _about_means(cells) if by_row else _shares_of_peak(cells)
    return Picture("", Grid.of(f"{down} \\ {across}", names[0], names[1], cells, shades), note)


def confusion(rows: pa.Table) -> Picture:
    both, classes = coded(pa.chunked_array([*rows["actual"].chunks, *rows["predicted"].chunks]))
    (actual, predicted), counts = both.reshape(2, -1), numbers(rows, "count")
    totals = np.bincount(actual, counts, len(classes)).astype(float)
    shown = np.sort(largest(totals, _MOST_COLUMNS))
    cells = np.zeros((len(shown) + 1,) * 2)
    cells[tuple(_places_among(each, shown, len(classes)) for each in (actual, predicted))] = counts
    cells, names = cells[:-1, :-1], names_at(classes, shown)
    shades = cells / totals[shown, None] * (2 * np.eye(len(shown)) - 1)
    return Picture(
        "Confusion",
        Grid.of("actual \\ predicted", names, names, cells, shades),
        some_of(len(shown), len(classes), "commonest", "classes")
        + "Shaded by the share of the actual class.",
    )


def profiles(rows: pa.Table, *, compared: bool) -> Picture:
    """A column for each row, and a line for each term. `compared` is for terms in different units."""
    first, (key, *terms) = rows[:_MOST_COLUMNS], rows.column_names
    cells = np.array([numbers(first, index + 1) for index in range(len(terms))])
    shown = (
        np.arange(len(terms))[:_MOST_LINES] if compared else np.sort(largest(abs(cells).max(1), _MOST_LINES))
    )
    cells = cells[shown]
    shades = _about_means(cells) if compared else _shares_of_peak(cells)
    note = some_of(len(first), len(rows), "first", f"{key}s")
    note += some_of(len(shown), len(terms), "first" if compared else "heaviest", "terms")
    note += "Blue is above the line's mean, and orange below." if compared else ""
    return Picture("", Grid.of(key, [terms[at] for at in shown], labels(first, 0), cells, shades), note)


def likelihoods(rows: pa.Table) -> Picture:
    rows = rows.append_column("typical", pc.coalesce(rows["mean"], rows["probability"]))
    return pivot("term", "class", "typical", rows, by_row=True, note="Each term's mean, or its probability.")


def leaderboard(rows: pa.Table) -> Picture:
    top = rows.sort_by("rank")[:_MOST_LINES]
    shape = Bars.of(labels(top, "candidate"), numbers(top, "score"))
    return Picture("", shape, some_of(len(top), len(rows), "best", "candidates") + "The winner comes first.")


def top_rules(rows: pa.Table) -> Picture:
    top = rows.take(np.lexsort([-numbers(rows, "confidence"), -numbers(rows, "lift")])[:_MOST_LINES])
    top = top.select(["antecedent", "consequent", "support", "confidence", "lift"])
    return Picture(
        "Top rules", _rows(top), some_of(len(top), len(rows), "top", "rules") + "They are ranked by lift."
    )


def itemsets(rows: pa.Table) -> Picture:
    several = rows.filter(pc.greater(pc.list_value_length(rows["items"]), 1))
    rows, things = (several, "sets of two or more") if len(several) else (rows, "items")
    top = rows.take(largest(numbers(rows, "support"), _MOST_LINES))
    shape = Bars.of(labels(top, "items"), numbers(top, "support"))
    return Picture("Support of itemsets", shape, some_of(len(top), len(rows), "commonest", things))


def first_rows(rows: pa.Table) -> Picture:
    if not len(rows):
        return Picture("", None, "It has no rows.")
    first = rows[:FIRST_ROWS].select(range(min(rows.num_columns, _MOST_COLUMNS)))
    note = f"Its first {FIRST_ROWS} rows. " if len(rows) > FIRST_ROWS else ""
    return Picture("", _rows(first), note + some_of(first.num_columns, rows.num_columns, "first", "columns"))


def _rows(rows: pa.Table) -> Rows:
    def text(value: Any) -> str:
        return number(value, 4) if isinstance(value, float) else label(value)

    columns = [list(map(text, column.to_pylist())) for column in rows.columns]
    return Rows(rows.column_names, list(map(is_number, rows.schema.types)), list(zip(*columns, strict=True)))


def _places_among(codes: Any, shown: Any, count: int) -> Any:
    """-1 for a code that is not shown."""
    places = np.full(count, -1)
    places[shown] = np.arange(len(shown))
    return places[codes]


def _shares_of_peak(cells: Floats) -> Floats:
    return cells / np.abs(cells[np.isfinite(cells)]).max(initial=0.0)


def _about_means(cells: Floats) -> Floats:
    known = np.isfinite(cells)
    means = np.where(known, cells, 0).sum(axis=1, keepdims=True) / known.sum(axis=1, keepdims=True)
    gaps = np.where(known, cells - means, 0)
    are_shares = ~((cells < 0) | (cells > 1)).any(axis=1, keepdims=True)
    least = np.where(are_shares, 0.1, 1e-6 * np.abs(means))  # so that a slight difference stays pale
    return 0.7 * gaps / np.maximum(np.abs(gaps).max(axis=1, keepdims=True), least)
