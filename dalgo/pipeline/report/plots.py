"""The pictures that have axes."""

import numpy as np
import pyarrow as pa
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.colors import to_hex
from scipy.cluster.hierarchy import dendrogram as branches_of

from dalgo.errors import counted
from dalgo.numerics.arrays import Array, Floats
from dalgo.pipeline.report.columns import coded, largest, names_at, numbers, spread
from dalgo.pipeline.report.plotting import drawn
from dalgo.pipeline.report.shapes import COLOURS, GREY, Picture, Plot
from dalgo.pipeline.report.words import number, some_of

_MOST_POINTS, _MOST_DOTS, _MOST_CURVES = 400, 1000, 6
_MOST_COMPONENTS, _MOST_BRANCHES, _MOST_UNITS = 50, 24, 32
#: Columns that are in other units than the curves beside them.
_ASIDE = {"step", "gradient_norm", "weight"}


def _drawable(values: Floats) -> Floats:
    """A fit that diverged leaves numbers whose range would overflow."""
    return np.where(np.abs(values) < 1e150, values, np.nan)


def curves(rows: pa.Table) -> Picture | None:
    """Each column against the first. A bound is dashed."""
    rows = rows.take(spread(len(rows), _MOST_POINTS))
    across, *names = rows.column_names
    lines = {name: _drawable(numbers(rows, name)) for name in names if name not in _ASIDE}
    names = [name for name, line in lines.items() if not np.isnan(line).all()][:_MOST_CURVES]
    if not names or len(rows) < 2:
        return None

    def draw(axes: Axes) -> None:
        for name, colour in zip(names, COLOURS, strict=False):
            style = "--" if name.endswith("bound") else "o-" if len(rows) <= 30 else "-"
            axes.plot(numbers(rows, 0), lines[name], style, color=colour, markersize=5)

    words = [name.replace("_", " ") for name in names]
    svg = drawn(draw, whole_x=True)
    if len(words) == 1:
        return Picture("", Plot(svg, across, words[0]))
    return Picture("", Plot(svg, across, "", list(zip(words, COLOURS, strict=False))))


def roc(rows: pa.Table) -> Picture:
    codes, classes = coded(rows["class"])
    rates = np.array([numbers(rows, "false_positive_rate"), numbers(rows, "true_positive_rate")])
    lines = np.split(rates[:, np.argsort(codes, kind="stable")], np.bincount(codes).cumsum()[:-1], axis=1)
    lines = [np.column_stack([(0, 0), line]) for line in lines]
    areas = np.array([np.trapezoid(y, x) for x, y in lines])
    shown = np.sort(largest(-areas, _MOST_CURVES))

    def draw(axes: Axes) -> None:
        axes.plot([0, 1], [0, 1], ":", color=GREY, linewidth=1)
        for index, colour in zip(shown, COLOURS, strict=False):
            x, y = lines[index][:, spread(lines[index].shape[1], _MOST_POINTS)]
            axes.plot(x, y, color=colour)
            if len(shown) == 1:
                axes.fill_between(x, y, color=colour, alpha=0.1, linewidth=0)
        axes.set(xlim=(-0.01, 1.01), ylim=(-0.01, 1.02))

    legend = list(zip(names_at(classes, shown), COLOURS, strict=False))
    return Picture(
        "ROC curve",
        Plot(drawn(draw), "false positive rate", "true positive rate", legend),
        some_of(len(shown), len(classes), "hardest", "classes"),
    )


def scree(rows: pa.Table) -> Picture:
    first = rows[:_MOST_COMPONENTS]

    def draw(axes: Axes) -> None:
        components = numbers(first, "component")
        axes.bar(components, numbers(first, "ratio"), 0.7, color=COLOURS[0])
        axes.plot(components, numbers(first, "cumulative"), "o-", color=COLOURS[1], markersize=5)
        axes.set_ylim(0, 1.04)
        axes.grid(False, axis="x")

    legend = list(zip(["each", "cumulative"], COLOURS, strict=False))
    return Picture(
        "Scree",
        Plot(drawn(draw, whole_x=True), "component", "share of the variance", legend),
        some_of(len(first), len(rows), "first", "components"),
    )


def clusters(rows: pa.Table) -> Picture:
    """After the cluster come one or two coordinates."""
    groups, names = numbers(rows, 0), rows.column_names
    places = [_drawable(numbers(rows, index)) for index in (1, 2 if len(names) > 2 else 0)]
    present, codes = np.unique(groups, return_inverse=True)
    is_near = _is_near(places[0]) & _is_near(places[1])
    far = np.count_nonzero(~is_near)

    def draw(axes: Axes) -> None:
        for index, colour in enumerate(COLOURS):
            chosen = is_near & (codes % len(COLOURS) == index)
            _dots(axes, places[0][chosen], places[1][chosen], colour)

    legend = [(f"{group:.0f}", colour) for group, colour in zip(present, COLOURS, strict=False)]
    note = f"A sample of {counted(len(rows), 'training row')}"
    note += f", less {counted(int(far), 'outlier')}." if far else "."
    if len(present) > len(COLOURS):
        legend, note = [], f"{note} Its {len(present):,} clusters share {len(COLOURS)} colours."
    return Picture("Clusters", Plot(drawn(draw), names[1], names[2 if len(names) > 2 else 0], legend), note)


def _is_near(values: Floats) -> Array:
    """A few far points would squeeze all the rest into a corner."""
    low, high = np.quantile(values, [0.005, 0.995])
    return ~((values < low - (high - low) / 2) | (values > high + (high - low) / 2))


def embedding(rows: pa.Table) -> Picture:
    some = rows.take(spread(len(rows), _MOST_DOTS))
    svg = drawn(lambda axes: _dots(axes, numbers(some, 0), numbers(some, 1), COLOURS[0]))
    note = f"{len(some):,} of the {len(rows):,} points." if len(some) < len(rows) else ""
    return Picture("Embedding", Plot(svg, *rows.column_names[:2]), note)


def _dots(axes: Axes, x: Floats, y: Floats, colour: str) -> None:
    axes.plot(x, y, "o", color=colour, markersize=5, alpha=0.7, clip_on=False)


def dendrogram(rows: pa.Table) -> Picture:
    linkage = np.column_stack([numbers(rows, name) for name in ("left", "right", "height", "leaves")])
    count = len(linkage) + 1

    def leaves_under(node: int) -> str:
        leaves = 1 if node < count else int(linkage[node - count, 3])
        return str(leaves) if leaves < 1000 else f"{leaves / 1000:.0f}k"

    tree = branches_of(linkage, _MOST_BRANCHES, "lastp", no_plot=True, leaf_label_func=leaves_under)

    def draw(axes: Axes) -> None:
        forks = np.dstack([tree["icoord"], tree["dcoord"]])
        axes.add_collection(LineCollection(list(forks), colors=COLOURS[0], linewidths=1.6))
        axes.set_xticks(np.arange(len(tree["ivl"])) * 10 + 5, tree["ivl"], fontsize=8.5)
        axes.set(xlim=(0, len(tree["ivl"]) * 10), ylim=(0, linkage[:, 2].max() * 1.04 or 1))
        axes.grid(False, axis="x")

    note = some_of(len(tree["icoord"]), len(rows), "last", "merges")
    return Picture("Dendrogram", Plot(drawn(draw), "leaves under each branch", "height"), note)


def unit_map(rows: pa.Table) -> Picture:
    """The last column, at each `row` and `column` of a grid."""
    places = np.array([numbers(rows, "row"), numbers(rows, "column")], int)
    steps = places.max(axis=1) // _MOST_UNITS + 1
    edges = [
        np.arange(0, most + step + 1, step) - 0.5 for most, step in zip(places.max(1), steps, strict=True)
    ]
    sums, units = (
        np.histogram2d(places[0], places[1], edges, weights=each)[0]
        for each in (numbers(rows, rows.num_columns - 1), None)
    )
    means, shades = _drawable(sums / units), colormaps["viridis"]
    low, high = np.nan_to_num([means.min(), means.max()])

    def draw(axes: Axes) -> None:
        axes.grid(False)
        axes.pcolormesh(edges[1], edges[0], means, cmap=shades, edgecolors="face", lw=0.4, clip_on=False)
        axes.locator_params(integer=True)
        axes.invert_yaxis()

    levels = np.linspace(0, 1, 5 if high > low else 1)
    legend = [(number(low + level * (high - low)), to_hex(shades(level))) for level in levels]
    note = f"A cell is the mean of {steps[0]} by {steps[1]} units." if steps.max() > 1 else ""
    return Picture("", Plot(drawn(draw), "column", "row", legend), note)
