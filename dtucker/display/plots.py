"""The plots of a model."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from itertools import groupby
from numbers import Integral
from typing import Any, Unpack

import numpy as np

from dtucker.algebra.products import Array
from dtucker.algebra.tucker import hosvd
from dtucker.display.axes import DimensionAxis, Picture, literal, panels, value_label, whole_numbers
from dtucker.display.slice_plot import draw_slice
from dtucker.display.wording import dim_names, units_of
from dtucker.errors import InputError
from dtucker.fitted.model import FittedModel
from dtucker.io.read_options import ReadKeywords

# Up to this many points, each is marked.
FEW = 40
# Each mode has its own dashes, since equal ranks would hide one another.
DASHES = ("-", "--", ":", "-.")
# A legend stands above its panel.
ABOVE = {"loc": "lower left", "bbox_to_anchor": (0, 1), "ncols": 4, "frameon": False, "fontsize": 9}


@dataclass(frozen=True, repr=False)
class Plots:
    """The plots of a model, as `model.plot`. Each method returns a Matplotlib figure."""

    model: FittedModel

    def __repr__(self) -> str:
        return "Call one of: convergence(), spectra(), factors(), held_out(), slice(data)"

    def convergence(self) -> Picture:
        """Plot the errors and the rank after each pass. A search tries several models, so both can jump."""
        picture, (errors, ranks) = panels(2, (5.25, 3.1))
        model, history = self.model, self.model.report.history
        passes = [step.passes for step in history]
        training = np.array([step.training_rmse for step in history], float)
        held = np.array([step.validation_rmse for step in history], float)
        errors.plot(passes, training, label="training", linewidth=1)
        # A held-out error stands until the next is measured.
        fresh = np.isfinite(held) & (np.diff(held, prepend=np.nan) != 0)
        if fresh.any():
            errors.plot(np.array(passes)[fresh], held[fresh], ".", label="held out")
        if final := model.report.validation_rmse:
            errors.axhline(final, color="0.3", linestyle="--", linewidth=1, label="final fill, held out")
        errors.set(ylabel=value_label(model.form, "RMSE"), yscale="log" if any(training > 0) else "linear")
        lines = [
            ranks.plot(passes, [(step.rank or ())[m] for step in history], DASHES[m % len(DASHES)])[0]
            for m in self._modes
        ]
        ranks.set(ylabel="rank", ylim=(0, None))
        whole_numbers(ranks.yaxis)
        for axes, entries in ((errors, ()), (ranks, (lines, self._names))):
            axes.set_xlabel("pass")
            whole_numbers(axes.xaxis)
            axes.legend(*entries, **ABOVE)
            for number, (_, run) in enumerate(groupby(history, lambda step: step.phase)):
                if number % 2 and (steps := list(run)):
                    axes.axvspan(steps[0].passes - 0.5, steps[-1].passes + 0.5, color="0.92", zorder=0)
        return picture

    def spectra(self) -> Picture:
        """Plot the singular values of each mode of the model, without its offset."""
        picture, axes = panels(len(self._modes))
        for panel, name, values in zip(axes, self._names, self._spectra(), strict=True):
            values = values[values > 0]
            panel.plot(np.arange(len(values)) + 1, values, marker="o" * (len(values) <= FEW), markersize=4)
            panel.set(title=name, xlabel="component", ylabel=value_label(self.model.form, "singular value"))
            if len(values) and values[0] > 30 * values[-1]:
                panel.set_yscale("log")
            else:
                panel.set_ylim(0, 1.08 * max(values, default=1))
            whole_numbers(panel.xaxis)
        return picture

    def factors(self, count: int = 3) -> Picture:
        """Plot the first `count` columns of each factor against the dimension's coordinate."""
        if not (isinstance(count, Integral) and count > 0):
            raise InputError(f"count is {count!r}. Give a whole number of 1 or more.")
        model = self.model
        factors = dict(enumerate(model.low_rank.tucker.factors[: model.shown_order]))
        factors = {part.mode: part.factor for part in model.low_rank.parts} or factors
        scales = [DimensionAxis.of(model.form, model.shape, mode) for mode in factors]
        picture, axes = panels(len(factors), (3.5, 3.7 if any(scale.names for scale in scales) else 2.9))
        lines: dict[int, Any] = {}
        for panel, scale, factor in zip(axes, scales, factors.values(), strict=True):
            style = "o" if scale.names is not None else ".-" if len(factor) <= FEW else "-"
            panel.axhline(0, color="0.8", linewidth=1)
            for k, column in enumerate(factor.T[:count]):
                (lines[k],) = panel.plot(
                    scale.places, column, style, markersize=4, linewidth=1.2, zorder=9 - k / count
                )
            scale.label(panel.xaxis)
            panel.set_ylabel("loading")
        names = [str(k + 1) for k in lines]
        axes[0].legend(list(lines.values()), names, title="component", **ABOVE)
        return picture

    def held_out(self) -> Picture:
        """Plot the entries that the search did not see against what they were filled with."""
        if (pairs := self.model.held_out) is None:
            raise InputError(
                "This model has no held-out entries, which only the default method keeps. "
                "To measure any method, use dtucker.evaluate."
            )
        form, (observed, filled) = self.model.form, pairs
        picture, (scatter, differences) = panels(2, (4.2, 3.6))
        scatter.plot(observed, filled, ".", markersize=4, alpha=0.5, markeredgewidth=0)
        scatter.axline((filled.mean(),) * 2, slope=1, color="0.3", linewidth=1)
        scatter.set(xlabel=value_label(form, "held out"), ylabel=value_label(form, "filled"))
        scatter.set_title(f"{len(observed):,} entries")
        errors = np.asarray(filled - observed, float)
        largest = np.abs(errors).max() or 1.0
        differences.hist(errors, 41, range=(-largest, largest))
        differences.locator_params("x", nbins=5)
        differences.set(xlabel=value_label(form, "filled − held out"), ylabel="entries")
        differences.set_title(literal(f"RMSE {np.sqrt(np.mean(errors**2)):.3g} {units_of(form)}"))
        return picture

    def slice(
        self,
        data: Any,
        at: Mapping[Hashable, Any] | None = None,
        *,
        truth: Any = None,
        **reading: Unpack[ReadKeywords],
    ) -> Picture:
        """Plot a two-way slice of `data` as observed, as filled, and its error.

        `at` maps dimensions to the row to show: an integer is a position, and anything else a label, which
        may be an xarray scalar. A number or a time between labels gives the nearest. What it leaves open
        is chosen. The error is against `truth` if that is given; otherwise it is the standard error, or for a
        model without one, the residual. Only the slice and its halo are read.
        A series is drawn as a line. Of a joint model, `var` names the variable to show.
        """
        known = None if truth is None else self.model.open(truth)
        return draw_slice(self.model, self.model.open(data, **reading), at or {}, known)

    @property
    def _modes(self) -> range:
        return range(self.model.shown_order)

    @property
    def _names(self) -> list[str]:
        return [literal(name) for name in dim_names(self.model.dims, len(self.model.shape))][
            : len(self._modes)
        ]

    def _spectra(self) -> list[Array]:
        if given := self.model.report.spectra:
            return [np.array(values) for values in given]
        return hosvd(self.model.low_rank.tucker)[1][: len(self._modes)]
