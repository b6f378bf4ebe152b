"""A model's fill and form for more slices than it was fitted to."""

from dataclasses import dataclass, replace
from math import prod
from typing import TYPE_CHECKING, Any

import numpy as np

from dtucker.algebra.parts import require_core
from dtucker.algebra.products import Array
from dtucker.algebra.tucker import with_factor
from dtucker.errors import InputError, check_finite
from dtucker.execution.data import Data
from dtucker.execution.threads import single_threaded_blas
from dtucker.io.dropped import DroppedValues
from dtucker.io.forms import Form
from dtucker.io.geometry import positions_of
from dtucker.io.inputs import Input
from dtucker.io.limits import MOST_FILLED_CELLS
from dtucker.io.matching import joined_labels, mode_order
from dtucker.methods.default.empty_slices import bridged_rows, with_bridges
from dtucker.methods.default.new_slices import Errors, new_slices, usual_slices
from dtucker.methods.default.outliers import trimmed
from dtucker.methods.default.training_data import Observed
from dtucker.methods.domain import outside_cells
from dtucker.report import Report
from dtucker.terms.fill import Fill
from dtucker.terms.low_rank import LowRankTerm
from dtucker.terms.resizing import appended
from dtucker.terms.standard_error import ErrorModel

if TYPE_CHECKING:
    from distributed import Client


@dataclass(frozen=True)
class Fitted:
    """The parts of a model that new slices change. `options` are those of the fit."""

    filling: Fill
    spread: ErrorModel | None
    form: Form
    report: Report
    options: dict[str, Any]


def extended(model: Fitted, source: Input, tensor: Data, mode: int, client: "Client | None") -> Fitted:
    """With the slices of `source`, which has been checked, after the others along `mode`."""
    fill, spread, report = model.filling, model.spread, model.report
    require_core(fill.surface.parts)
    order, land_along = mode_order(model.form, source), model.options.get("land_along")
    dropped = DroppedValues(source, client)
    data = Observed(dropped.watch(tensor), dropped.watch(source.weighted(client)))
    with single_threaded_blas():
        census = data.census(None if land_along is None else order.index(land_along))
        if not census.observed:
            raise InputError("The new data has no observed entries. Check the variable and the mask.")
        check_finite(census.lowest, census.highest)
        new, empty = _fit_slices(model, data, mode, order)
    known = fill.surface.tucker.shape[mode]
    length = known + len(empty)

    if labels := model.form.labels:
        labels = joined_labels(labels, source.raw.labels, mode)
    positions = positions_of(labels, mode, length)
    smooth = report.choices is not None and mode in report.choices.smooth
    if smooth and empty.any():
        new = _bridged(fill.surface, new, mode, positions, empty)
    ever = None if census.ever is None else census.ever.transpose(np.argsort(order))
    fill = _appended(fill, new, mode, positions, ~empty | smooth, land_along, ever)
    if census.lowest < 0 and fill.bounds[0] == 0 and model.options.get("bounds") is None:
        fill, report = _signed(fill), replace(report, bounds=(None, report.bounds[1]))
    if smooth:
        bridged = np.concatenate([np.zeros(known, bool), empty])
        spread = with_bridges(spread, fill.surface.tucker, mode, bridged, positions, report.training_rmse)
    report = replace(
        report,
        cells=report.cells // known * length,
        observed=report.observed + census.observed,
        empty_slices=report.empty_slices + int(empty.sum()),
        bridged_slices=report.bridged_slices + int(empty.sum()) * smooth,
        rank=fill.surface.tucker.rank,
        outside_cells=outside_cells(fill.domain, fill.surface.tucker.shape),
    )
    options = model.options | {"rank": _limits(model, mode, length)}
    return Fitted(fill, spread, replace(model.form, labels=labels), dropped.added_to(report), options)


def _limits(model: Fitted, mode: int, length: int) -> list[int]:
    """The rank limits once `mode` has `length` slices. A limit that was only its length grows with it."""
    limits = list(model.options["rank"])
    if limits[mode] >= model.filling.surface.tucker.shape[mode]:
        limits[mode] = length
    return limits


def _fit_slices(model: Fitted, data: Observed, mode: int, order: list[int]) -> tuple[LowRankTerm, Array]:
    """The surface of the new slices, and which are empty. Mode k of `data` is the model's `order[k]`."""
    report, surface, along = model.report, model.filling.surface.transpose(order), order.index(mode)
    errors = Errors(report.training_rmse, max(report.training_rmse, report.validation_rmse or 0.0))
    if model.options.get("robust") and prod(data.shape) <= MOST_FILLED_CELLS:
        least = max(errors.unseen, 1e-6 * (report.trivial_rmse or 0))
        start = usual_slices(surface, along, data.shape[along])
        data = trimmed(data, start, least, lambda kept: new_slices(surface, kept, along, errors, 0)[0])
    limit = _limits(model, mode, surface.tucker.shape[along] + data.shape[along])[mode]
    room = max(limit - surface.tucker.rank[along], 0)
    new, counts = new_slices(surface, data, along, errors, room)
    return new.transpose(np.argsort(order).tolist()), counts == 0


def _appended(
    fill: Fill,
    new: LowRankTerm,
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


def _bridged(old: LowRankTerm, new: LowRankTerm, mode: int, positions: Array, empty: Array) -> LowRankTerm:
    """Empty slices get their rows from their neighbours."""
    spare = new.tucker.rank[mode] - old.tucker.rank[mode]
    rows = np.vstack([np.pad(old.tucker.factors[mode], [(0, 0), (0, spare)]), new.tucker.factors[mode]])
    known = np.concatenate([np.ones(len(rows) - len(empty), bool), ~empty])
    rows = bridged_rows(rows, known, positions)[-len(empty) :]
    return replace(new, tucker=with_factor(new.tucker, mode, rows))
