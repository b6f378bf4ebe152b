"""Figures with panels, and plot axes made from a dimension's labels."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from io import BytesIO
from textwrap import wrap
from typing import Any, Self

import numpy as np
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.figure import Figure
from matplotlib.image import imsave
from matplotlib.ticker import MaxNLocator

from dtucker.algebra.products import Array
from dtucker.display.wording import dim_names, with_units
from dtucker.io.output_kind import OutputKind

PANEL_INCHES, DPI = (3.5, 2.9), 100
# A report's pictures have this many pixels to each of the page's, for the sake of fine screens.
SHARPNESS = 1.5
MOST_NAMES, LONGEST_NAME, LINE_LETTERS = 16, 18, 34
# A few rows whose steps differ more than this, such as doses, are spaced evenly so that each can be seen.
MOST_UNEVEN = 30


class Picture(Figure):
    """A Matplotlib figure that a notebook shows once, and that pyplot need not be told to close."""

    def _repr_png_(self) -> bytes:
        self.savefig(buffer := BytesIO(), format="png")
        return buffer.getvalue()

    def pieces(self) -> Iterator[tuple[bytes, int]]:
        """Yield each panel as a PNG of its own, with the width in pixels at which to show it."""
        self.set_dpi(DPI * SHARPNESS)
        (canvas := FigureCanvasAgg(self)).draw()
        pixels = np.asarray(canvas.buffer_rgba())[::-1]
        for part in (part for part in self.subfigs if part.axes):
            left, bottom, right, top = np.maximum(np.round(part.bbox.extents).astype(int), 0)
            imsave(buffer := BytesIO(), pixels[bottom:top, left:right], format="png", origin="lower")
            yield buffer.getvalue(), int((right - left) / SHARPNESS)


def panels(count: int, inches: tuple[float, float] = PANEL_INCHES) -> tuple[Picture, list[Any]]:
    """Return a figure and its axes. Each has a subfigure, so that the figure can be cut into `pieces`."""
    columns = 2 if count == 4 else min(count, 3)
    rows = -(-count // columns)
    picture = Picture((inches[0] * columns, inches[1] * rows), dpi=DPI, layout="constrained")
    parts = picture.subfigures(rows, columns, squeeze=False).ravel()
    return picture, [part.add_subplot() for part in parts[:count]]


def literal(text: str, letters: int = LINE_LETTERS) -> str:
    """Wrap a user's text onto at most two lines, and keep Matplotlib from reading `$` as maths."""
    return "\n".join(wrap(text, letters, max_lines=2, placeholder="…")).replace("$", r"\$")


def value_label(form: OutputKind, what: str) -> str:
    return literal(with_units(what, form.labels.attrs if form.labels else {}))


def whole_numbers(axis: Any) -> None:
    axis.set_major_locator(MaxNLocator("auto", integer=True, min_n_ticks=1))


@dataclass(frozen=True)
class DimensionAxis:
    """The `places` of a dimension's rows on a plot. Labels that are not ordered numbers are `names`.

    Times count as numbers.
    """

    title: str
    places: Array
    names: Sequence[str] | None = None

    @classmethod
    def of(cls, form: OutputKind, shape: tuple[int, ...], mode: int, rows: slice = slice(None)) -> Self:
        labels, numbers = form.labels, np.arange(shape[mode])[rows]
        name = dim_names(labels.dims if labels else None, len(shape))[mode]
        if labels is None or labels.dims[mode] not in labels.coords:
            return cls(name, numbers)
        coordinate = labels.coords[labels.dims[mode]]
        values, title = coordinate.to_numpy()[rows], with_units(name, coordinate.attrs)
        if values.dtype.kind in "iufM" and (all(values[1:] > values[:-1]) or all(values[1:] < values[:-1])):
            steps = np.diff(np.sort(values))
            if not 2 < len(values) <= MOST_NAMES or steps.max() <= MOST_UNEVEN * steps.min():
                return cls(title, values)
        return cls(title, numbers, [label_text(value) for value in values])

    @classmethod
    def text_at(cls, form: OutputKind, shape: tuple[int, ...], mode: int, row: int) -> str:
        """Return the label of one row as text."""
        scale = cls.of(form, shape, mode, slice(row, row + 1))
        return scale.names[0] if scale.names else label_text(scale.places[0])

    def label(self, axis: Any) -> None:
        """Give a Matplotlib axis its title and ticks."""
        axis.set_label_text(literal(self.title))
        if self.names is not None:
            step = -(-len(self.names) // MOST_NAMES)
            names = [literal(_cut(name)) for name in self.names[::step]]
            upright = axis.axis_name == "x" and sum(len(name) + 2 for name in names) > LINE_LETTERS
            axis.set_ticks(self.places[::step], names, rotation=90 * upright, fontsize="small")
        elif self.places.dtype.kind == "M":
            axis.set_major_locator(locator := AutoDateLocator(minticks=2, maxticks=6))
            axis.set_major_formatter(ConciseDateFormatter(locator))
        elif self.places.dtype.kind in "iu":
            whole_numbers(axis)


def label_text(value: Any) -> str:
    if isinstance(value, np.datetime64):
        return str(np.datetime_as_string(value, "auto"))
    return f"{value:g}" if isinstance(value, float | np.floating) else str(value).removesuffix(" 00:00:00")


def _cut(name: str) -> str:
    return name if len(name) <= LONGEST_NAME else name[: LONGEST_NAME - 1] + "…"
