"""The report of a fill as one HTML file: a verdict, where the gaps were, their errors, and the model."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from math import prod
from pathlib import Path
from typing import TYPE_CHECKING

from dtucker.display.axes import DimensionAxis, Picture
from dtucker.display.fill_plots import draw_errors, draw_map, draw_shares
from dtucker.display.fill_survey import MOST_ERROR_CELLS, FillSurvey
from dtucker.display.markup import box, images, page, table, tag
from dtucker.display.model_summary import model_rows
from dtucker.display.plots import Plots
from dtucker.display.slice_plot import draw_slice
from dtucker.display.verdict import approval, doubt, findings
from dtucker.display.wording import amount, dim_names, name_of, percent, times
from dtucker.fitted.model import FittedModel
from dtucker.io.input.open import Input
from dtucker.io.input.stacking import Stack, result_sources
from dtucker.io.input.time_space_and_domain import time_modes
from dtucker.io.output.provenance import recorded_options
from dtucker.options.fit import Options
from dtucker.paths import Location, redact, write_whole
from dtucker.version import __version__

if TYPE_CHECKING:
    from distributed import Client

# Slices with scales of their own get a table if there are no more than this.
MOST_ROWS = 40
CAPTIONS = {
    "Map": "The share of the values at each place that are filled. Grey places have no value.",
    "Along each dimension": "The share of the values in each slice that are filled.",
    "Error by slice": "The standard error of the filled values. Nine in ten should lie within 1.645 standard "
    "errors of the truth.",
    "A slice with filled gaps": "The data as it was given and as it is filled, and the error.",
    "Hidden observations": "Some of the observations that were hidden like the real gaps, against their "
    "fill. A good fill lies along the diagonal.",
    "Convergence": "The search tries several models, so curves can jump. Shading marks a change of phase.",
    "Spectra": "The strength of each component, for each dimension.",
    "Factors": "The strongest components, for each dimension.",
}
GLOSSARY = (
    "The rank is the number of components along each dimension. The training RMSE is the misfit of those "
    "components to the observations, the held-out RMSE is the error to expect in the gaps, and the mean's "
    "RMSE is that of filling with the mean."
)


def write_report(
    path: Location,
    subjects: Sequence[tuple[FittedModel, Input | None]],
    job: Mapping[str, str],
    client: "Client | None" = None,
) -> None:
    """Write a section for each model and the data that it fills. `job` names the files and the command."""
    pieces = [piece for model, source in subjects for piece in _section(model, source, job, client)]
    if isinstance(path, Path):
        path.parent.mkdir(parents=True, exist_ok=True)
    write_whole(path, page("dtucker report", [*pieces, tag("p", f"Made by dtucker {__version__}.")]).encode())


def _section(
    model: FittedModel, source: Input | None, job: Mapping[str, str], client: "Client | None"
) -> Iterator[str]:
    about = {name: redact(text) for name, text in (dict(job) | _given_options(model, job)).items()}
    # Entries that span a large grid are too thin to make pictures.
    if source is None or (source.form.listed and prod(source.shape) > MOST_ERROR_CELLS):
        yield from _opening(model, None, about)
    else:
        model = model.for_filling(source)
        for result in range(len(result_sources(source))):
            survey = FillSurvey.of(model, source, result, client)
            yield from _opening(model, survey, about)
            alone = replace(source, wanted=(source.wanted[result],)) if isinstance(source, Stack) else source
            if survey.counts.filled:
                yield from _filled(survey, draw_slice(model, alone, survey.at))
    plot, rows = Plots(model), model_rows(model)
    if model.held_out is not None:
        note = " They are drawn on one common scale." * bool(model.fill.transform.by_slice)
        yield _figure("Hidden observations", plot.held_out(), note)
    yield tag("h2", f"Model of {name_of(model.form) or 'the array'}") + tag("p", GLOSSARY)
    yield table("", (row for row in rows.items() if row[0] not in ("Warnings", "Filled", "Not filled")))
    if model.report.history:
        yield _figure("Convergence", plot.convergence())
    # The components of a model that learned little are noise.
    if not model.report.learned_little:
        yield _figure("Spectra", plot.spectra()) + _figure("Factors", plot.factors())


def _opening(model: FittedModel, survey: FillSurvey | None, about: Mapping[str, str]) -> Iterator[str]:
    report, (form, shape) = model.report, model.data_grid
    form, shape = (survey.variable.form, survey.variable.shape) if survey else (form, shape)
    filled = survey.counts.filled if survey else report.filled_cells
    yield tag("h1", f"Filled gaps in {name_of(form) or 'an array'}")
    reason = doubt(report, filled)
    yield box("doubt" if reason else "verdict", reason or approval(report), findings(model, survey))
    if report.warnings:
        yield box("doubt", "Warnings", (("", warning) for warning in report.warnings))
    names = f" ({', '.join(map(str, form.labels.dims))})" if form.labels else ""
    rows = {"Grid": times(shape) + names}
    for mode in time_modes(survey.variable)[:1] if survey else [model.options.get("time")]:
        if mode is not None and form.labels and (index := form.labels.index(mode)) is not None:
            ends = (DimensionAxis.text_at(form, shape, mode, row) for row in (index.argmin(), index.argmax()))
            rows["Period"] = " to ".join(ends)
    yield table("", (dict(about) | rows).items())


def _filled(survey: FillSurvey, one_slice: Picture) -> Iterator[str]:
    if len(survey.shown) == 2:
        yield _figure("Map", draw_map(survey))
    yield _figure("Along each dimension", draw_shares(survey))
    if survey.unlike_modes:
        note = " They were measured on a sample of the data." * survey.is_sampled
        note += " A slice's spread is its standard deviation." * (survey.spreads is not None)
        yield _figure("Error by slice", draw_errors(survey), note) + _slice_table(survey)
    form, shape = survey.variable.form, survey.variable.shape
    names = dim_names(survey.variable.raw.dims, len(shape))
    place = ", ".join(
        f"{names[m]} = {DimensionAxis.text_at(form, shape, m, row)}" for m, row in survey.at.items()
    )
    yield _figure("A slice with filled gaps", one_slice, f" The slice is at {place}." * bool(place))


def _slice_table(survey: FillSurvey) -> str:
    """Return the error of each slice that has a scale of its own, in its own units."""
    mode, form, shape = survey.scaled, survey.variable.form, survey.variable.shape
    if mode is None or survey.spreads is None or shape[mode] > MOST_ROWS:
        return ""
    rows = (
        (DimensionAxis.text_at(form, shape, mode, row), percent(share, 1), amount(error), amount(spread))
        for row, (share, error, spread) in enumerate(
            zip(survey.share_along(mode), survey.errors[mode], survey.spreads, strict=True)
        )
        if share > 0
    )
    name = dim_names(survey.variable.raw.dims, len(shape))[mode]
    return table("", [(name, "filled", "error", "spread"), *rows])


def _given_options(model: FittedModel, job: Mapping[str, str]) -> dict[str, str]:
    """Return a row with the options of the fit that are not the defaults, unless a command shows them."""
    defaults = recorded_options(Options(), ())
    given = [
        f"{name}={json.dumps(value, ensure_ascii=False)}"
        for name, value in model.options.items()
        if name != "rank" and value != defaults.get(name, value)
    ]
    return {} if "Command" in job else {"Options": ", ".join(given) or "the defaults"}


def _figure(title: str, picture: Picture, note: str = "") -> str:
    return tag("h2", title) + tag("p", CAPTIONS[title] + note) + images(picture.pieces(), title)
