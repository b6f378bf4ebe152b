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
from dtucker.kernels.reordering import Reordered, in_order
from dtucker.kernels.scan import Scan
from dtucker.kernels.slice_moments import MeasureSlices
from dtucker.methods.default.errors.empty_slices import bridging_errors
from dtucker.methods.default.new_slices import ModelErrors, fit_new_slices, without_new_outliers
from dtucker.methods.default.slice_scaling import measure_slices
from dtucker.methods.default.subsamples import RandomGrids, keep_subsample
from dtucker.methods.default.training_data import TrainingData, Transformed
from dtucker.terms.low_rank import LowRankTerm, NewSlices, kriged_factor
from dtucker.terms.transform import OPEN, Transform

if TYPE_CHECKING:
    from distributed import Client

# A new slice does not fit if it leaves MISFIT times the model's usual error. That gets a warning if it is the
# share NOTICEABLE of the data's spread, which the rounding of an exact model is not.
MISFIT, NOTICEABLE = 2.0, 1e-3


def extend(
    model: FittedModel, source: Input, tensor: DataTensor, mode: int, client: "Client | None"
) -> FittedModel:
    """Return the model with the slices of `source`, which has been checked, after its own along `mode`."""
    fill, errors, report = model.fill, model.errors, model.report
    require_core(fill.low_rank.parts)
    order, land_along = mode_order(model.form, source), model.options.get("land_along")
    dropped, entries = (
        OutOfRangeCounter(source, client),
        source.entries().counted() if source.form.listed and not source.covariates else None,
    )
    data = TrainingData(Reordered(dropped.watch(tensor), tuple(order)), entries and in_order(entries, order))
    with single_threaded_blas():
        given = data.reduce(Scan(along=land_along))
        if not given.observed:
            raise InputError("The new data has no observed entries. Check the variable and the mask.")
        check_finite(given.lowest, given.highest)
        data, transform = _prepared(data, fill.transform, mode)
        scan = data.reduce(Scan()) if data.preparation else given
        data, fitted, empty = _fit_slices(model, data, mode)
        misfits = _misfits(model, data, fitted, mode)
        known, length = model.shape[mode], model.shape[mode] + len(empty)

        labels = model.form.labels and joined_labels(model.form.labels, source.raw.labels, mode)
        positions = positions_of(labels, mode, length)
        is_time = mode == model.options.get("time") and model.options.get("smooth") is None
        smooth = report.choices is not None and (mode in report.choices.smooth or is_time)
        bridged = np.concatenate([np.zeros(known, bool), empty & smooth])
        new = NewSlices(
            mode,
            fill.low_rank,
            transform.forward_term(fitted),
            positions,
            ~bridged,
            lambda kernel: data.reduce(Transformed(kernel, transform), None, scan.mean_weight),
            float(transform.forward(np.array(scan.lowest))),
            scan.mean_weight is not None,
        )
        rows = kriged_factor(with_factor(new.fitted.tucker, mode, new.all_rows), mode, ~bridged, positions)[
            known:
        ]
        new = replace(new, fitted=replace(new.fitted, tucker=with_factor(new.fitted.tucker, mode, rows)))
        domain = fill.domain.extend(model.shape, mode, ~empty | smooth, land_along, given.ever_observed)
        fill = replace(fill, transform=transform).extend(new, domain)
    if model.options.get("bounds") is None:
        # The bounds were concluded from the old data, and hold only as far as the new data keeps them.
        fill = replace(fill, transform=transform.opened_for(given.lowest, given.highest))
        low, high = (end if np.isfinite(end) else None for end in fill.transform.bounds)
        report = replace(report, bounds=(low, high))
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
    doubts = bridging_errors(tucker, mode, bridged, positions, report.training_rmse)
    doubts[known:] += misfits
    if misfits.max() > NOTICEABLE * (report.trivial_rmse or np.inf):
        report = report.with_warnings(
            f"The new data does not fit the model: it misses the observations of {np.count_nonzero(misfits)} "
            f"of the {len(misfits)} new slices by up to {misfits.max():.3g}. Their standard errors include "
            "that. Check the data, or fit it together with the old."
        )
    longer = replace(
        model,
        errors=errors and errors.with_bridges(mode, doubts),
        form=replace(model.form, labels=labels),
        report=dropped.added_to(report),
        options=model.options | {"rank": _limits(model, mode, length)},
    )
    return longer.with_fill(fill, "it does not hold for the new slices")


def _misfits(model: FittedModel, data: TrainingData, fitted: LowRankTerm, mode: int) -> Array:
    """Return the RMS residual of each new slice that the model plainly does not fit, and zero for others."""
    report, left = model.report, data.reduce(MeasureSlices(mode), less=fitted)
    usual = max(
        report.training_rmse,
        report.validation_rmse or 0,
        model.errors.uncorrected or 0 if model.errors else 0,
    )
    residuals = np.hypot(left.means, left.spreads)
    # The residual of a few entries may be large by chance.
    return np.where(residuals > usual * (MISFIT + 3 / np.sqrt(left.counts.clip(1))), residuals, 0)


def _limits(model: FittedModel, mode: int, length: int) -> list[int]:
    """Return the rank limits once `mode` has `length` slices. A limit that was only its length grows too."""
    limits = list(model.options["rank"])
    if limits[mode] >= model.shape[mode]:
        limits[mode] = length
    return limits


def _prepared(data: TrainingData, transform: Transform, mode: int) -> tuple[TrainingData, Transform]:
    """Return the new data in the model's common units, and the transform of all the slices."""
    if not (transform.by_slice or transform.has_sentinels):
        return data, transform
    if (scaling := transform.by_slice) is None:
        return replace(data, preparation=transform), transform
    if scaling.mode != mode:
        as_given = replace(scaling, centres=0 * scaling.centres, scales=np.ones_like(scaling.scales))
        found = replace(data, preparation=replace(transform, by_slice=as_given)).reduce(
            MeasureSlices(scaling.mode)
        )
        transform = replace(transform, by_slice=scaling.opened_for(found.lowest, found.highest))
        return replace(data, preparation=transform), transform
    subsample = keep_subsample(data, RandomGrids.draw(data.shape, np.random.default_rng(0)))[1]
    own = measure_slices(data, subsample, mode, scaling.spread)
    # New slices have units of their own, in which the old ones' sentinels may be ordinary values.
    old = replace(scaling, plausible=np.clip(scaling.plausible, *transform.plausible))
    transform = replace(transform, plausible=OPEN, by_slice=old.followed_by(own))
    return replace(data, preparation=replace(transform, by_slice=own)), transform


def _fit_slices(model: FittedModel, data: TrainingData, mode: int) -> tuple[TrainingData, LowRankTerm, Array]:
    """Return the new data without any outliers, the term of its slices, and which of those are empty."""
    report, term = model.report, model.fill.transform.inverse_term(model.fill.low_rank)
    errors = ModelErrors(report.training_rmse, max(report.training_rmse, report.validation_rmse or 0.0))
    if model.options.get("robust"):
        data = without_new_outliers(term, data, mode, errors, 1e-6 * (report.trivial_rmse or 0))
    limit = _limits(model, mode, term.shape[mode] + data.shape[mode])[mode]
    new, counts = fit_new_slices(term, data, mode, errors, max(limit - term.tucker.rank[mode], 0))
    return data, new, counts == 0
