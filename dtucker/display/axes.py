"""Figures with panels, and plot axes made from a dimension's labels."""

from collections.abc import Sequence
from dataclasses import dataclass
from io import BytesIO
from textwrap import wrap
from typing import Any, Self

import numpy as np
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from dtucker.algebra.products import Array
from dtucker.display.wording import dim_names, with_units
from dtucker.io.output_kind import OutputKind

PANEL_INCHES = (3.5, 2.9)
MOST_NAMES, LONGEST_NAME, LINE_LETTERS = 16, 18, 34
# A few rows whose steps differ more than this, such as doses, are spaced evenly so that each can be seen.
MOST_UNEVEN = 30


class Picture(Figure):
    """A Matplotlib figure that a notebook shows once, and that pyplot need not be told to close."""

    def _repr_png_(self) -> bytes:
        self.savefig(buffer := BytesIO(), format="png")
        return buffer.getvalue()


def panels(count: int, inches: tuple[float, float] = PANEL_INCHES) -> tuple[Picture, list[Any]]:
    columns = 2 if count == 4 else min(count, 3)
    rows = -(-count // columns)
    picture = Picture((inches[0] * columns, inches[1] * rows), dpi=100, layout="constrained")
    return picture, [picture.add_subplot(rows, columns, k + 1) for k in range(count)]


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
