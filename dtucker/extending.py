"""A model's fill and form for more slices than it was fitted to."""

from dataclasses import dataclass, replace
from math import prod
from typing import TYPE_CHECKING, Any

import numpy as np

from dtucker.algebra.parts import require_core
from dtucker.algebra.products import Array
from dtucker.errors import check_finite
from dtucker.execution.data import Data
from dtucker.execution.threads import single_threaded_blas
from dtucker.io.forms import Form
from dtucker.io.geometry import positions_of
from dtucker.io.inputs import Input
from dtucker.io.limits import MOST_FILLED_CELLS
from dtucker.io.matching import joined_labels, mode_order
from dtucker.kernels.fill import Fill
from dtucker.kernels.resizing import appended
from dtucker.kernels.spread import Spread
from dtucker.kernels.surface import Surface
from dtucker.kernels.survey import Survey
from dtucker.kernels.trimming import Trimmed
from dtucker.report import Report
from dtucker.solvers.bridges import bridged_rows, with_bridges
from dtucker.solvers.extension import new_slices, usual_slices
from dtucker.solvers.outliers import trimmed_rounds

if TYPE_CHECKING:
    from distributed import Client


@dataclass(frozen=True)
class Fitted:
    """The parts of a model that new slices change. `options` are those of the fit."""

    filling: Fill
    spread: Spread | None
    form: Form
    report: Report
    options: dict[str, Any]


def extended(model: Fitted, source: Input, tensor: Data, mode: int, client: "Client | None") -> Fitted:
    """With the slices of `source`, which has been checked, after the others along `mode`."""
    fill, spread, form, report, options = model.filling, model.spread, model.form, model.report, model.options
    require_core(fill.surface.parts)
    old, order, labels = fill.surface.tucker.shape, mode_order(form, source), form.labels
    errors = report.training_rmse, report.validation_rmse or 0.0
    # A limit that was only the length of the mode grows with it.
    limit = options["rank"][mode]
    room = limit - fill.surface.tucker.rank[mode] if limit < old[mode] else source.shape[order.index(mode)]
    weighted = None if source.form.listed else source.weighted(client)
    land_along, surface, along = (
        options.get("land_along"),
        fill.surface.transpose(order),
        order.index(mode),
    )

    def slices(reference: Surface | None, farthest: float, room: int) -> tuple[Surface, Array]:
        data, pairs = (
            t if t is None or reference is None else Trimmed(t, reference, farthest)
            for t in (tensor, weighted)
        )
        assert data is not None
        return new_slices(surface, data, pairs, along, errors, room)

    with single_threaded_blas():
        census = tensor.reduce(Survey(along=None if land_along is None else order.index(land_along)))
        check_finite(census.lowest, census.highest)
        reference, farthest = None, np.inf
        if options.get("robust") and census.observed and prod(source.shape) <= MOST_FILLED_CELLS:
            least = max(*errors, 1e-6 * (report.trivial_rmse or 0))
            start = usual_slices(surface, along, source.shape[along])
            reference, farthest = trimmed_rounds(
                tensor, start, least, lambda near, far: slices(near, far, 0)[0]
            )
        new, counts = slices(reference, farthest, max(room, 0))
    new, length = new.transpose(np.argsort(order).tolist()), old[mode] + len(counts)

    marks = None
    if labels:
        labels = joined_labels(labels, source.raw.labels, dim := labels.dims[mode])
        marks = labels.coords[dim].to_numpy() if dim in labels.coords else None
    positions, empty = positions_of(marks, length), counts == 0
    smooth = report.choices is not None and mode in report.choices.smooth
    if smooth and empty.any():
        new = _bridged(fill.surface, new, mode, positions, empty)
    ever = None if census.ever is None else census.ever.transpose(np.argsort(order))
    fill = _appended(fill, new, mode, positions, ~empty | smooth, land_along, ever)
    if census.lowest < 0 and fill.bounds[0] == 0 and options.get("bounds") is None:
        fill, report = _signed(fill), replace(report, bounds=(None, report.bounds[1]))
    if smooth:
        every = np.concatenate([np.zeros(old[mode], bool), empty])
        spread = with_bridges(spread, fill.surface.tucker, mode, every, positions, report.training_rmse)
    report = replace(
        report,
        cells=report.cells // old[mode] * length,
        observed=report.observed + census.observed,
        empty_slices=report.empty_slices + int(empty.sum()),
        bridged_slices=report.bridged_slices + int(empty.sum()) * smooth,
        rank=fill.surface.tucker.rank,
        outside_cells=outside_cells(fill),
    )
    limits = [length if n == mode and most >= old[n] else most for n, most in enumerate(options["rank"])]
    return Fitted(fill, spread, form.relabelled(labels, mode), report, {**options, "rank": limits})


def _appended(
    fill: Fill,
    new: Surface,
    mode: int,
    positions: Array,
    inside: Array,
    land_along: int | None,
    ever: Array | None,
) -> Fill:
    """`appended`, in which land is where neither the old slices nor the new ones were `ever` observed."""
    if ever is None:
        return appended(fill, new, mode, positions, inside)
    shape = tuple(1 if n == land_along else length for n, length in enumerate(fill.surface.tucker.shape))
    has_land = bool(fill.domain) and fill.domain[0].shape == shape
    sea = fill.domain[0] if has_land else np.ones(shape, bool)
    sea = sea | ever if mode == land_along else np.concatenate([sea, ever], mode)
    fill = appended(replace(fill, domain=fill.domain[has_land:]), new, mode, positions, inside)
    return fill if sea.all() else replace(fill, domain=(sea, *fill.domain))


def _signed(fill: Fill) -> Fill:
    """Without what was concluded from data that was never negative."""
    rooted = fill.local is not None and any(field.view.floor is not None for field in fill.local.fields)
    return replace(fill, bounds=(-np.inf, fill.bounds[1]), local=None if rooted else fill.local)


def outside_cells(fill: Fill) -> int:
    """The cells that a fill leaves alone, counted without an array of the data's size."""
    shape = fill.surface.tucker.shape
    varying = [[mode for mode, n in enumerate(part.shape) if n > 1] for part in fill.domain]
    operands = [
        x
        for part, modes in zip(fill.domain, varying, strict=True)
        for x in (part.squeeze().astype(float), modes)
    ]
    inside = round(float(np.einsum(*operands, [], optimize=True))) if operands else 1
    return prod(shape) - inside * prod(
        n for mode, n in enumerate(shape) if not any(mode in modes for modes in varying)
    )


def _bridged(old: Surface, new: Surface, mode: int, positions: Array, empty: Array) -> Surface:
    """Empty slices get their rows from their neighbours."""
    spare = new.tucker.rank[mode] - old.tucker.rank[mode]
    rows = np.vstack([np.pad(old.tucker.factors[mode], [(0, 0), (0, spare)]), new.tucker.factors[mode]])
    known = np.concatenate([np.ones(len(rows) - len(empty), bool), ~empty])
    rows = bridged_rows(rows, known, positions)[-len(empty) :]
    factors = (*new.tucker.factors[:mode], rows, *new.tucker.factors[mode + 1 :])
    return replace(new, tucker=replace(new.tucker, factors=factors))
