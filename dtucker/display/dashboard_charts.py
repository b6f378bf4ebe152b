"""The charts of the dashboard's page."""

from html import escape
from math import ceil, floor, log10
from typing import Any

from bokeh.document import Document
from bokeh.layouts import column, row
from bokeh.models import ColumnDataSource, FixedTicker, PrintfTickFormatter
from bokeh.models.widgets.markups import Div
from bokeh.palettes import Category10_10
from bokeh.plotting import figure

COLOURS = {"done": "darkgreen", "interrupted": "darkorange", "stopped": "darkorange", "failed": "firebrick"}


class Charts:
    """The charts of convergence, rank and throughput in one browser's document."""

    def __init__(self, document: Document) -> None:
        self._shown: dict[str, Any] | None = None
        self._status = Div(name="status", disable_math=True, styles={"font-size": "15px"})
        self._points, self._rates = ColumnDataSource(name="points"), ColumnDataSource(name="rates")
        self._layout = column(self._status, sizing_mode="stretch_both", margin=10)
        self._ticker = FixedTicker()
        self._status.text = "No fit has reported yet."
        document.title = "dtucker"
        document.add_root(self._layout)

    def show(self, fit: dict[str, Any]) -> None:
        shown = self._shown
        if not fit or fit is shown:
            return
        ranks = [f"rank_{mode}" for mode in range(len(fit["dims"]))]
        self._points.data = _columns(["pass", "training", "held_out", *ranks], fit["points"])
        self._rates.data = _columns(["seconds", "passes", "megabytes"], fit["rates"])
        self._status.text = f"<b>{escape(fit['title'])}</b><br>{escape(fit['status'])}"
        self._status.styles = {"font-size": "15px", "color": COLOURS.get(fit["ending"], "black")}
        if shown is None or shown["fit"] != fit["fit"]:
            self._layout.children = [self._status, *self._rows(fit, ranks)]
        self._ticker.ticks = _log_ticks(
            [error for point in fit["points"] for error in point[1:3] if error > 0]
        )
        self._shown = fit

    def _rows(self, fit: dict[str, Any], ranks: list[str]) -> list[Any]:
        points, rates = self._points, self._rates
        errors = {"training": "training", "held_out": "held out"}
        top = (
            _chart("Convergence", points, "pass", fit["error"], errors, y_axis_type="log"),
            _chart("Rank", points, "pass", "rank", dict(zip(ranks, fit["dims"], strict=True))),
        )
        top[0].yaxis[0].update(ticker=self._ticker, formatter=PrintfTickFormatter(format="%g"))
        top[0].ygrid[0].update(ticker=self._ticker)
        bottom = (
            _chart("Passes, on a sample or on all the data", rates, "seconds", "passes/s", {"passes": ""}),
            _chart("Throughput, from the store or the cache", rates, "seconds", "MB/s", {"megabytes": ""}),
        )
        return [row(*charts, sizing_mode="stretch_both") for charts in (top, bottom)]


def _columns(names: list[str], rows: list[list[float]]) -> dict[str, Any]:
    return {name: [each[k] for each in rows] for k, name in enumerate(names)}


def _log_ticks(values: list[float]) -> list[float]:
    """Return ticks for a log axis. Over a short range Bokeh's are even, which leaves the low end bare."""
    powers = range(floor(log10(min(values, default=1))), ceil(log10(max(values, default=1))) + 1)
    return [
        float(f"{first}e{power}") for power in powers for first in ((1, 2, 5) if len(powers) < 6 else (1,))
    ]


def _chart(title: str, source: Any, x: str, label: str, lines: dict[str, str], **axes: Any) -> Any:
    axes |= {"x_axis_label": x, "y_axis_label": label, "toolbar_location": None, "tools": ""}
    chart: Any = figure(title=title, sizing_mode="stretch_both", **axes)
    for k, (y, name) in enumerate(lines.items()):
        legend = {"legend_label": name} if name else {}
        chart.line(x, y, source=source, color=Category10_10[k % 10], line_width=2, **legend)
    for legend in list(chart.legend):
        chart.add_layout(legend, "right")
    return chart
