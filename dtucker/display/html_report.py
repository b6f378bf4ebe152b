"""A model's report as one HTML file, with its plots inside."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from dtucker.display.markup import image, page, table, tag
from dtucker.display.model_summary import model_rows
from dtucker.display.wording import name_of
from dtucker.fitted.model import FittedModel
from dtucker.io.input.open import Input
from dtucker.paths import Location, write_whole
from dtucker.version import __version__

CAPTIONS = {
    "A slice": "Grey cells have no value. The standard error is zero where the data is observed.",
    "Held-out entries": "Observed entries that were hidden like the real gaps, against their fill.",
    "Convergence": "The search tries several models, so curves can jump. Shading marks a change of phase.",
    "Spectra": "The strength of each component, for each dimension.",
    "Factors": "The strongest components, for each dimension.",
}


def write_report(path: Location, subjects: Sequence[tuple[FittedModel, Input | None]]) -> None:
    """Write a section for each model. One that comes with its data also gets a picture of a slice."""
    pieces = [piece for subject in subjects for piece in _section(*subject)]
    if isinstance(path, Path):
        path.parent.mkdir(parents=True, exist_ok=True)
    write_whole(path, page("dtucker report", [*pieces, tag("p", f"Made by dtucker {__version__}.")]).encode())


def _section(model: FittedModel, source: Input | None) -> Iterator[str]:
    from dtucker.display.plots import Plots
    from dtucker.display.slice_plot import draw_slice

    yield tag("h1", f"Model of {name_of(model.form) or 'an array'}")
    yield table("", model_rows(model).items())
    plot = Plots(model)
    pictures = (
        # Entries that were never made a grid are too thin to make a picture.
        source is not None and not source.form.listed and draw_slice(model, source, {}),
        model.held_out is not None and plot.held_out(),
        bool(model.report.history) and plot.convergence(),
        plot.spectra(),
        plot.factors(),
    )
    for (title, caption), picture in zip(CAPTIONS.items(), pictures, strict=True):
        if picture:
            yield tag("h2", title) + tag("p", caption) + image(picture._repr_png_(), title)
