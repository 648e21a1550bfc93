"""The few shapes that a picture takes. Each is drawn by the macro of its name in `pictures.html`."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from markupsafe import Markup

from dalgo.numerics.arrays import Floats
from dalgo.pipeline.report.diagram import Diagram
from dalgo.pipeline.report.words import number

COLOURS = (
    *("#3d6fe0", "#ee8a2a", "#1fa187", "#dc4a62", "#8c62d6"),
    *("#2bb0d8", "#b99a12", "#d867b8", "#6fa832", "#8a6f5c"),
)
GREY = "#8a93a3"


class Plot(NamedTuple):
    """The SVG holds only marks and numbers. Words are set around it, by the browser."""

    svg: Markup
    x: str
    y: str
    legend: Sequence[tuple[str, str]] = ()


class Bar(NamedTuple):
    label: str
    text: str
    is_negative: bool
    #: Where it starts and how long it is, in percent.
    extent: tuple[float, float]
    interval: tuple[float, float] | None


class Bars(NamedTuple):
    bars: list[Bar]
    zero: float

    @staticmethod
    def of(labels: Sequence[str], values: Floats, intervals: Floats | None = None) -> Bars:
        intervals = np.full((len(values), 2), np.nan) if intervals is None else intervals
        # An interval may run off the scale, so that a wide one does not flatten every bar.
        reach = 2 * np.abs(values[np.isfinite(values)]).max(initial=0.0)
        every = np.concatenate([[0.0], values, np.clip(intervals, -reach, reach).ravel()])
        low, high = every[np.isfinite(every)].min(), every[np.isfinite(every)].max()

        def extent(*ends: float) -> tuple[float, float]:
            start, stop = np.sort((np.clip(np.nan_to_num(ends), low, high) - low) / (high - low or 1) * 100)
            return round(start, 1), round(stop - start, 1)

        bars = [
            Bar(
                name,
                number(value, 4),
                value < 0,
                extent(0, value),
                None if np.isnan(ends).any() else extent(*ends),
            )
            for name, value, ends in zip(labels, values, intervals, strict=True)
        ]
        return Bars(bars, extent(0, 0)[0])


class Grid(NamedTuple):
    """A table. A cell is its text and a shade from -1 to 1."""

    corner: str
    columns: Sequence[str]
    rows: Sequence[tuple[str, Sequence[tuple[str, float]]]]

    @staticmethod
    def of(corner: str, rows: Sequence[str], columns: Sequence[str], values: Floats, shades: Floats) -> Grid:
        shades = np.clip(np.nan_to_num(shades), -1, 1).round(2)
        lines = [
            [("" if np.isnan(value) else number(value), shade) for value, shade in zip(*line, strict=True)]
            for line in zip(values, shades, strict=True)
        ]
        return Grid(corner, columns, list(zip(rows, lines, strict=True)))


class Rows(NamedTuple):
    columns: Sequence[str]
    is_number: Sequence[bool]
    rows: Sequence[Sequence[str]]


@dataclass
class Picture:
    title: str
    #: None if there is only the note.
    shape: Plot | Bars | Grid | Rows | Diagram | None
    note: str = ""
    #: The name of the table that it shows, and what that holds.
    table: str = ""
    description: str = ""

    @property
    def kind(self) -> str:
        return type(self.shape).__name__.lower()

    @property
    def is_wide(self) -> bool:
        if isinstance(self.shape, Grid | Rows):
            return len(self.shape.columns) > 6
        return isinstance(self.shape, Diagram) and self.shape.width > 600
