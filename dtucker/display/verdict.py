"""Saying in words what was filled, where, and how far to trust it."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from dtucker.display.axes import DimensionAxis
from dtucker.display.wording import amount, dim_names, percent, units_of
from dtucker.fitted.model import FittedModel
from dtucker.io.input.time_space_and_domain import time_modes
from dtucker.report import STAY_MISSING, Report

if TYPE_CHECKING:
    from dtucker.display.fill_survey import FillSurvey

# A fill whose error is under this share of the mean's explains three quarters of the variance.
MUCH_LEARNED = 0.5
MOST_NAMED = 5


def doubt(report: Report, filled: int) -> str | None:
    """Return the chief reason not to take the result as it is, if there is one."""
    if not filled:
        return "Nothing is filled."
    if report.learned_little:
        return "Do not rely on the filled values: they are little better than the mean."
    if not report.converged:
        return "The fit did not finish, so the filled values could be better."
    if report.validation_rmse is None:
        return "The error of the filled values was not measured."
    if any(STAY_MISSING not in warning for warning in report.warnings):
        return "Read the warnings below before you use the filled values."
    return None


def approval(report: Report) -> str:
    how = "much " * ((report.relative_error or 0) < MUCH_LEARNED)
    return f"In a test, the fill did {how}better than the mean."


def findings(model: FittedModel, survey: "FillSurvey | None") -> Iterator[tuple[str, str]]:
    """Yield the answers to a reader's questions. Without a `survey` the model's report gives them."""
    report = model.report
    if survey is None:
        yield "What", f"{report.filled_cells:,} cells are filled from {report.observed:,} observations."
    else:
        counts = survey.counts
        share = percent(counts.filled, counts.filled + counts.given)
        what = (
            f"{counts.filled:,} cells are filled, which is {share} of the result's values. "
            f"The {counts.given:,} given values are unchanged."
        )
        yield "What", what + f" {counts.left_missing:,} cells stay missing." * bool(counts.left_missing)
        if counts.filled:
            yield "Where", " ".join(_where(survey))
    yield "Error", " ".join([_tested(model), *(_standard_errors(survey) if survey else ())])


def _where(survey: "FillSurvey") -> Iterator[str]:
    """Describe the filled cells along time, or the first dimension, and along any that confines them."""
    first = (*time_modes(survey.variable), 0)[0]
    for mode, filled in enumerate(survey.filled):
        rows, name = np.flatnonzero(filled), _name(survey, mode)
        if len(rows) <= min(MOST_NAMED, len(filled) / 2):
            labels = ", ".join(_label(survey, mode, row) for row in rows.tolist())
            yield f"They lie at only {len(rows)} of the {len(filled):,} positions along {name}: {labels}."
        elif mode in (first, survey.scaled):
            shares, some = survey.share_along(mode), "all" if filled.all() else f"{len(rows):,} of the"
            most = int(np.nanargmax(shares))
            whole = np.count_nonzero(shares == 1)
            yield f"They lie at {some} {len(filled):,} positions along {name}" + (
                f", of which {whole:,} had no value at all."
                if whole > 1
                else f", most of all at {_label(survey, mode, most)} ({percent(shares[most], 1)} filled)."
            )


def _tested(model: FittedModel) -> str:
    report, units = model.report, units_of(model.form)
    if report.validation_rmse is None:
        return "No observations were hidden to test this model. dtucker evaluate makes such a test."
    test = "Judged by observations that were hidden as a test, a filled value"
    error = f"is typically off by {amount(report.validation_rmse, units)} (RMSE)"
    if report.relative_error is None or report.trivial_rmse is None:
        return f"{test} {error}."
    if model.fill.transform.by_slice or (model.shape[-1] > 1 and model.variables):
        return f"{test} has {percent(report.relative_error, 1)} of the error of filling with the mean."
    return f"{test} {error}; the mean would be off by {amount(report.trivial_rmse, units)}."


def _standard_errors(survey: "FillSurvey") -> Iterator[str]:
    if survey.error is None:
        return
    units = units_of(survey.variable.form)
    if survey.scaled is None or survey.spreads is None:
        yield f"The standard error of the cells that are filled here is {amount(survey.error, units)}."
        for mode in survey.unlike_modes[:1]:
            errors, worst = survey.errors[mode], int(np.nanargmax(survey.errors[mode]))
            yield (
                f"Along {_name(survey, mode)} it runs from {amount(np.nanmin(errors), units)} to "
                f"{amount(errors[worst], units)}, at {_label(survey, mode, worst)}."
            )
        return
    shares = survey.errors[survey.scaled] / survey.spreads
    least, most = (
        f"{percent(shares[row], 1)} for {_label(survey, survey.scaled, int(row))}"
        for row in (np.nanargmin(shares), np.nanargmax(shares))
    )
    yield (
        f"Each {_name(survey, survey.scaled)} has a scale of its own. As a share of its standard deviation, "
        f"the standard error runs from {least} to {most}."
    )


def _name(survey: "FillSurvey", mode: int) -> str:
    return dim_names(survey.variable.raw.dims, len(survey.filled))[mode]


def _label(survey: "FillSurvey", mode: int, row: int) -> str:
    return DimensionAxis.text_at(survey.variable.form, survey.variable.shape, mode, row)
