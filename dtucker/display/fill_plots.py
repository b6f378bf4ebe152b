"""The plots of where a variable is filled, and of its error by slice."""

from typing import Any

import numpy as np
from matplotlib.colors import Normalize

from dtucker.algebra.products import Array
from dtucker.display.axes import DimensionAxis, Picture, panels, value_label
from dtucker.display.fill_survey import FillSurvey
from dtucker.display.slice_plot import paint

MOST_BARS = 60
SHARE = "values filled [%]"


def draw_map(survey: FillSurvey) -> Picture:
    """Draw the share of filled values on the plane of two dimensions."""
    picture, (panel,) = panels(1, (5.25, 4.2))
    form, shape = survey.variable.form, survey.variable.shape
    scales = [
        DimensionAxis.of(form, shape, mode, slice(step // 2, pixels * step, step))
        for mode, step, pixels in zip(survey.shown, survey.steps, survey.shares.shape, strict=True)
    ]
    percent = 100 * survey.shares
    colours = Normalize(0, np.nanmax(percent, initial=0) or 100)
    paint(panel, scales, "", percent, "Blues", colours, SHARE)
    return picture


def draw_shares(survey: FillSurvey) -> Picture:
    """Draw the share of filled values along each dimension."""
    picture, axes = panels(len(survey.filled))
    for mode, panel in enumerate(axes):
        _along(panel, survey, mode, 100 * survey.share_along(mode), SHARE, "C0")
    return picture


def draw_errors(survey: FillSurvey) -> Picture:
    """Draw the standard error along each dimension whose slices differ in it."""
    picture, axes = panels(len(survey.unlike_modes))
    for mode, panel in zip(survey.unlike_modes, axes, strict=True):
        errors, label = survey.errors[mode], value_label(survey.variable.form, "standard error")
        if survey.spreads is not None:
            errors, label = 100 * errors / survey.spreads, "error [% of spread]"
        _along(panel, survey, mode, errors, label, "C1")
    return picture


def _along(panel: Any, survey: FillSurvey, mode: int, values: Array, label: str, colour: str) -> None:
    scale = DimensionAxis.of(survey.variable.form, survey.variable.shape, mode)
    if len(values) <= MOST_BARS:
        panel.vlines(scale.places, 0, values, colour, linewidth=min(130 / len(values), 12))
    else:
        panel.plot(scale.places, values, ".-", color=colour, linewidth=0.8, markersize=1.5)
    panel.set(ylabel=label, ylim=(0, None))
    scale.label(panel.xaxis)
