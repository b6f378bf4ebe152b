"""Extending a fitted model to new slices, without a refit."""

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from dtucker.algebra.parts import require_core
from dtucker.algebra.products import Array
from dtucker.algebra.tucker import with_factor
from dtucker.errors import InputError, check_finite
from dtucker.execution.protocols import DataTensor
from dtucker.execution.threads import single_threaded_blas
from dtucker.fitted.matching import joined_labels, mode_order
from dtucker.fitted.model import FittedModel
from dtucker.io.input.open import Input
from dtucker.io.input.out_of_range import OutOfRangeCounter
from dtucker.io.input.time_space_and_domain import positions_of
from dtucker.kernels.scan import Scan
from dtucker.methods.default.empty_slices import bridged_rows, with_bridges
from dtucker.methods.default.new_slices import ModelErrors, fit_new_slices, without_new_outliers
from dtucker.methods.default.training_data import TrainingData
from dtucker.terms.low_rank import LowRankTerm, NewSlices

if TYPE_CHECKING:
    from distributed import Client


def extend(
    model: FittedModel, source: Input, tensor: DataTensor, mode: int, client: "Client | None"
) -> FittedModel:
    """Return the model with the slices of `source`, which has been checked, after its own along `mode`."""
    fill, errors, report = model.fill, model.errors, model.report
    require_core(fill.low_rank.parts)
    order, land_along = mode_order(model.form, source), model.options.get("land_along")
    dropped = OutOfRangeCounter(source, client)
    data = TrainingData(dropped.watch(tensor), source.entries().counted() if source.form.listed else None)
    with single_threaded_blas():
        scan = data.reduce(Scan(along=None if land_along is None else order.index(land_along)))
        if not scan.observed:
            raise InputError("The new data has no observed entries. Check the variable and the mask.")
        check_finite(scan.lowest, scan.highest)
        fitted, empty = _fit_slices(model, data, mode, order)
    known, length = model.shape[mode], model.shape[mode] + len(empty)

    labels = model.form.labels and joined_labels(model.form.labels, source.raw.labels, mode)
    positions = positions_of(labels, mode, length)
    smooth = report.choices is not None and mode in report.choices.smooth
    weighted = scan.mean_weight is not None
    new = NewSlices(
        mode, fill.low_rank, fill.transform.forward_term(fitted), positions, scan.lowest, weighted
    )
    bridged = np.concatenate([np.zeros(known, bool), empty & smooth])
    if bridged.any():
        rows = bridged_rows(new.all_rows, ~bridged, positions)[known:]
        new = replace(new, fitted=replace(new.fitted, tucker=with_factor(new.fitted.tucker, mode, rows)))
    seen = None if scan.ever_observed is None else scan.ever_observed.transpose(np.argsort(order))
    fill = fill.extend(new, fill.domain.extend(model.shape, mode, ~empty | smooth, land_along, seen))
    if scan.lowest < 0 and fill.transform.bounds[0] == 0 and model.options.get("bounds") is None:
        # The bound was concluded from data that was never negative.
        fill, report = (
            fill.with_bounds((-np.inf, fill.transform.bounds[1])),
            replace(report, bounds=(None, report.bounds[1])),
        )
    tucker = fill.transform.inverse_term(fill.low_rank).tucker
    report = replace(
        report,
        cells=report.cells // known * length,
        observed=report.observed + scan.observed,
        empty_slices=report.empty_slices + int(empty.sum()),
        bridged_slices=report.bridged_slices + int(bridged.sum()),
        rank=tucker.rank,
        outside_cells=fill.domain.outside_cells(fill.shape),
    )
    longer = replace(
        model,
        errors=with_bridges(errors, tucker, mode, bridged, positions, report.training_rmse),
        form=replace(model.form, labels=labels),
        report=dropped.added_to(report),
        options=model.options | {"rank": _limits(model, mode, length)},
    )
    return longer.with_fill(fill, "it does not hold for the new slices")


def _limits(model: FittedModel, mode: int, length: int) -> list[int]:
    """Return the rank limits once `mode` has `length` slices. A limit that was only its length grows too."""
    limits = list(model.options["rank"])
    if limits[mode] >= model.shape[mode]:
        limits[mode] = length
    return limits


def _fit_slices(
    model: FittedModel, data: TrainingData, mode: int, order: list[int]
) -> tuple[LowRankTerm, Array]:
    """Return the term of the new slices, and which are empty. Mode k of `data` is the model's `order[k]`."""
    report, term, along = model.report, model.low_rank.transpose(order), order.index(mode)
    errors = ModelErrors(report.training_rmse, max(report.training_rmse, report.validation_rmse or 0.0))
    if model.options.get("robust"):
        data = without_new_outliers(term, data, along, errors, 1e-6 * (report.trivial_rmse or 0))
    limit = _limits(model, mode, term.shape[along] + data.shape[along])[mode]
    new, counts = fit_new_slices(term, data, along, errors, max(limit - term.tucker.rank[along], 0))
    return new.transpose(np.argsort(order).tolist()), counts == 0
