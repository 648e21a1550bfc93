"""Axes from matplotlib, as SVG that can stand in a page."""

import io
import re
from collections.abc import Callable
from itertools import count

import matplotlib.style
from markupsafe import Markup
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import AutoLocator, Formatter, MaxNLocator

from dalgo.pipeline.report.shapes import GREY

_WIDTH, _HEIGHT, _DIGIT = 480, 270, 6.5  # in points

_STYLE = {
    "svg.fonttype": "none",
    "svg.hashsalt": "dalgo",
    "font.size": 11,
    "text.parse_math": False,
    "savefig.transparent": True,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.spines.left": False,
    "axes.spines.bottom": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.xmargin": 0.02,
    "grid.color": GREY,
    "grid.alpha": 0.22,
    "xtick.bottom": False,
    "ytick.left": False,
    "xtick.major.pad": 2,
    "ytick.major.pad": 2,
    "lines.linewidth": 2,
    "lines.solid_capstyle": "round",
    "lines.markeredgewidth": 0,
}


class _Ticks(Formatter):
    """Each number in full, so that no offset or power is set in a corner."""

    def __call__(self, x: float, pos: int | None = None) -> str:
        return f"{x + 0.0:,.10g}"

    def format_ticks(self, values: list[float]) -> list[str]:
        noise = 1e-9 * (max(values, default=0) - min(values, default=0))
        return [self(0 if abs(value) < noise else value) for value in values]


def drawn(draw: Callable[[Axes], object], *, whole_x: bool = False) -> Markup:
    """matplotlib's settings are ours only meanwhile, and none of the user's own has an effect."""
    with matplotlib.style.context(["default", _STYLE]):
        figure = Figure(figsize=(_WIDTH / 72, _HEIGHT / 72))
        axes = figure.add_axes((0, 0, 1, 1))
        for axis in (axes.xaxis, axes.yaxis):
            axis.set_major_formatter(_Ticks())
            axis.set_major_locator(ticks := AutoLocator())
            MaxNLocator.set_params(ticks, nbins=6, integer=whole_x and axis is axes.xaxis, min_n_ticks=1)
        draw(axes)
        labels = axes.yaxis.get_major_formatter().format_ticks(list(axes.get_yticks()))
        left = (max([2, *map(len, labels)]) * _DIGIT + 8) / _WIDTH
        axes.set_position((left, 22 / _HEIGHT, 1 - left - 20 / _WIDTH, 1 - 30 / _HEIGHT))
        figure.savefig(text := io.StringIO(), format="svg")
    svg = text.getvalue()
    body = svg[svg.index('<g id="figure_1">') :]  # after a style sheet that would apply to the whole page
    body = re.sub(r"(?<=\.\d\d)\d+(?=[^<]*>)", "", re.sub(r'<g id="[^"]*"', "<g", body))
    return Markup(f'<svg viewBox="0 0 {_WIDTH} {_HEIGHT}" role="img">' + re.sub(r"\s+", " ", body))


def with_unique_ids() -> Callable[[Markup], Markup]:
    """For one page: matplotlib gives like shapes the same id in every figure."""
    numbers = count()
    return lambda svg: Markup(re.sub(r'( id="|href="#|url\(#)', rf"\1f{next(numbers)}-", str(svg)))
