"""A test of the fill: hide entries as the gaps hide others, fit without them, and compare."""

from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from math import ceil, prod
from numbers import Integral
from typing import Any

import numpy as np

from dtucker.algebra.interpolation import interpolate_gaps
from dtucker.algebra.products import Array
from dtucker.algebra.tucker import Box, even_sides, whole_box
from dtucker.display import markup
from dtucker.display.wording import dim_names, times, units_of
from dtucker.errors import InputError
from dtucker.execution.protocols import DataTensor
from dtucker.execution.tensors.in_memory import ArrayTensor
from dtucker.execution.threads import single_threaded_blas
from dtucker.fitted.model import FittedModel
from dtucker.io.cf_decoding import Decoder
from dtucker.io.input.open import Input, open_input
from dtucker.io.input.stacking import Stack, as_given
from dtucker.jobs import run
from dtucker.jobs.fit import Fitting
from dtucker.jobs.request import Request
from dtucker.kernels.block import Block
from dtucker.methods.default.holdout import HELD_SHARE, Folds, Holdout, rms
from dtucker.methods.default.training_data import Sample
from dtucker.methods.monitor import Monitor
from dtucker.report import Report
from dtucker.terms.land_and_domain import Domain
from dtucker.terms.standard_error import Uncertainty

# A part in the middle of the data serves if this share of it is observed. Otherwise, other places are tried.
ENOUGH, PLACES = 0.05, 8
FEWEST_HIDDEN = 5
# About this share of a series is hidden.
SERIES_SHARE = 0.1
NORMAL_95 = 1.96


@dataclass(frozen=True)
class Evaluation:
    """`errors` has the RMSE, in the data's `units`, of dtucker and of simpler fills on `hidden` entries.

    The share `in_patches` of the data's gaps is solid, and the entries hidden in patches count for that
    share. `covered` is the share within 1.96 standard errors. `part` has the first row and the end of each
    dimension that was cut to keep the test in memory. `report` is that of the fit without the entries.
    """

    errors: dict[str, float]
    units: str
    hidden: int
    in_patches: float
    covered: float | None
    part: dict[str, tuple[int, int]]
    report: Report

    @property
    def rmse(self) -> float:
        return self.errors["dtucker"]

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)

    def rows(self) -> dict[str, str]:
        part = ", ".join(f"{dim} {start}:{stop}" for dim, (start, stop) in self.part.items())
        patches = f", as {self.in_patches:.0%} patches and the rest scattered"
        return {
            "Data": f"the part {part}" if part else "all of it",
            "Hidden": f"{self.hidden} entries{patches if self.in_patches else ', scattered'}",
            "Rank": times(self.report.rank) + ("" if self.report.converged else "; NOT converged"),
            **{f"RMSE of {name}": f"{e:.4g} {self.units}".rstrip() for name, e in self.errors.items()},
            **({} if self.covered is None else {"Within 1.96 standard errors": f"{self.covered:.0%}"}),
        }

    def __repr__(self) -> str:
        return markup.text_table(self.rows())

    def _repr_html_(self) -> str:
        return markup.table("dtucker.Evaluation", self.rows().items())


def run_evaluation(request: Request, max_cells: int) -> Evaluation:
    """Test the fill of the request's variable. The hidden entries are gone from the data that is fitted."""
    (fitting,) = request.steps
    assert isinstance(fitting, Fitting)

    def fit(training: Fitting) -> FittedModel:
        return run.fit(replace(request, steps=(training,)), keep_interrupted=False)

    if not (isinstance(max_cells, Integral) and max_cells >= 1000):
        raise InputError(f"max_cells is {max_cells!r}. Give a whole number of 1000 or more.")
    if isinstance(fitting.source, Stack) and len(fitting.source.parts) > 1:
        raise InputError("joint cannot be evaluated, since its variables have no one error. Test each alone.")
    if fitting.options.max_gap:
        raise InputError("max_gap would leave hidden entries unfilled, and changes no other. Leave it out.")
    rng = Monitor(fitting.options).rng("evaluation")
    if fitting.source.form.listed:
        return _of_entries(fitting, rng, fit)
    return _of_grid(fitting, max_cells, rng, fit)


def _of_grid(
    fitting: Fitting, max_cells: int, rng: np.random.Generator, fit: Callable[[Fitting], FittedModel]
) -> Evaluation:
    """The test on a box of at most `max_cells`, beside the mean and interpolation along each dimension."""
    source, geometry = fitting.source, fitting.geometry
    circle = source.variables[0].circle if isinstance(source, Stack) else None
    box, block = _part(as_given(source).tensor(None), max_cells, rng)
    values, weights = block.values, block.weights
    _require(int(np.count_nonzero(values == values)))
    grid = tuple(np.arange(side.start, side.stop) for side in box)
    sample = Sample(Block(values), ArrayTensor)
    if isinstance(source, Stack) and values.ndim == 2:
        split = _split_series(sample, rng)
    else:
        split = Folds.of("evaluation", sample, grid, geometry, Monitor(fitting.options)).first(1)[0]
    _require(len(split.positions))

    training = split.training.block.values
    if circle:
        # The angles were hidden, and so are both their cosines and their sines.
        training, box = np.concatenate(circle.points(training), -1), (*box[:-1], slice(0, 2))

    def misses_of(filled: Array) -> Array:
        if circle is None:
            return split.errors(filled)
        angles = circle.angles(filled).flat[split.positions]
        return np.asarray(circle.difference(angles, split.values) * split.sqrt_weights, float)

    geometry = geometry.within(box)
    # Stations have no line to interpolate along, so they are taken in their order.
    places = [rows if rows.ndim == 1 else np.arange(len(rows)) for rows in geometry.positions]
    limit = tuple(map(min, fitting.limit, training.shape))
    opened = open_input(training, weights=weights, covariates=block.covariates)
    model = fit(Fitting(opened, geometry, fitting.options, limit))

    # A location whose every entry was hidden is no land.
    fill, tensor, covered = (
        replace(model.fill, domain=Domain()),
        opened.tensor(None),
        None,
    )
    with single_threaded_blas():
        misses = misses_of(tensor.map(fill))
        if model.errors:
            errors = tensor.map(Uncertainty(fill, model.errors))
            errors = (circle.errors(errors) if circle else errors).flat[split.positions]
            inside = np.abs(misses) <= NORMAL_95 * errors * split.sqrt_weights
            covered = float(np.average(inside, weights=split.sqrt_weights**2))
    mean = np.nanmean(training, tuple(range(training.ndim - bool(circle))), dtype=float)
    scores = {"dtucker": rms(misses), "the mean": rms(misses_of(np.broadcast_to(mean, training.shape)))}
    names = dim_names(source.raw.dims, len(box))
    for mode in (mode for mode, length in enumerate(values.shape) if length > 1):
        order = np.argsort(places[mode])
        lines = interpolate_gaps(training.take(order, mode), mode, places[mode][order])
        lines = lines.take(np.argsort(order), mode)
        scores[f"interpolation along {names[mode]}"] = rms(misses_of(lines))
    cut = zip(names, box, source.shape, strict=True)
    part = {name: (side.start, side.stop) for name, side, length in cut if side != slice(0, length)}
    patches = split.contiguous_share if split.contiguous.any() else 0.0
    return Evaluation(scores, units_of(source.form), len(misses), patches, covered, part, model.report)


def _split_series(sample: Sample, rng: np.random.Generator) -> Holdout:
    """Hide runs of a series that are as long as its gaps, or single entries if it has none."""
    values = sample.block.values
    seen = np.asarray(values == values).ravel()
    runs = np.diff(np.flatnonzero(np.r_[True, seen, True])) - 1
    # A longer run would leave too little of the series to fit.
    runs = np.minimum(runs[runs > 0] if runs.any() else np.ones(1, int), len(seen) // 10 + 1)
    lengths, hidden = rng.choice(runs, ceil(SERIES_SHARE * len(seen) / runs.mean())), np.zeros_like(seen)
    for start, length in zip(rng.integers(len(seen) - lengths + 1), lengths, strict=True):
        hidden[start : start + length] = True
    positions, training = np.flatnonzero(hidden & seen), np.where(hidden[:, None], np.nan, values)
    in_runs = np.full(len(positions), runs.max() > 1)
    return Holdout(
        sample.with_values(training), positions, values.flat[positions], in_runs, in_runs.any() * 1.0
    )


def _of_entries(
    fitting: Fitting, rng: np.random.Generator, fit: Callable[[Fitting], FittedModel]
) -> Evaluation:
    """A list that is too thin for a grid has no neighbours to interpolate, and is all in memory already."""
    source = fitting.source
    entries = source.entries().counted()
    observed = np.flatnonzero(entries.values == entries.values)
    hidden = np.sort(rng.choice(observed, round(HELD_SHARE * len(observed)), replace=False))
    _require(len(hidden))
    values, truth = entries.values.copy(), entries.values[hidden]
    values[hidden] = np.nan
    raw = replace(source.raw, array=source.raw.array.with_values(values), decoded=True)
    training: Input = replace(source, raw=raw, decoder=Decoder.of(raw))
    model = fit(replace(fitting, source=training))
    predicted = np.clip(model.low_rank.predict_at(entries.indices[:, hidden]), *model.fill.transform.bounds)
    scores = {"dtucker": rms(predicted - truth), "the mean": rms(np.nanmean(values, dtype=float) - truth)}
    return Evaluation(scores, units_of(source.form), len(hidden), 0.0, None, {}, model.report)


def _part(tensor: DataTensor, max_cells: int, rng: np.random.Generator) -> tuple[Box, Block]:
    """A contiguous box and its values. A thinned grid would lose the shape of the gaps, and neighbours."""
    shape = tensor.shape

    def read(box: Box) -> tuple[Box, Block]:
        return box, tensor.peek(box).each(np.ascontiguousarray).counted()

    if prod(shape) <= max_cells:
        return read(whole_box(shape))
    lengths, tried = even_sides(shape, max_cells), []
    for shares in (np.full(len(shape), 0.5), *rng.random((PLACES - 1, len(shape)))):
        starts = (round(share * (n - side)) for share, n, side in zip(shares, shape, lengths, strict=True))
        box, block = read(
            tuple(slice(start, start + side) for start, side in zip(starts, lengths, strict=True))
        )
        if (seen := 1 - np.isnan(block.values).mean()) >= ENOUGH:
            return box, block
        tried.append((seen, box))
    return read(max(tried, key=lambda pair: pair[0])[1])


def _require(count: int) -> None:
    if count < FEWEST_HIDDEN:
        raise InputError(
            "Too few entries are observed to hide some for a test. Give more data, or if only a part of it "
            "was read, raise max_cells."
        )
