"""One fit of an input that is open: from its checked options, through a solver, to a model."""

import json
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from math import isfinite, prod
from os import PathLike
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from dtucker.algebra.parts import rank_bound
from dtucker.errors import InputError
from dtucker.execution.protocols import DataTensor
from dtucker.execution.runners import runner_for
from dtucker.execution.tensors.in_memory import ArrayTensor
from dtucker.execution.tensors.in_store import StoredTensor
from dtucker.execution.threads import single_threaded_blas
from dtucker.execution.workspace.memory_needs import method_needs
from dtucker.execution.workspace.passes import open_workspace
from dtucker.fitted.filled_cells import count_cells
from dtucker.fitted.matching import check_same, covariate_record, mode_order, model_form
from dtucker.fitted.max_gap import gap_limits
from dtucker.fitted.model import FittedModel
from dtucker.io.input.open import Input
from dtucker.io.input.out_of_range import OutOfRangeCounter
from dtucker.io.input.stacking import Stack, as_given, result_sources
from dtucker.io.input.time_space_and_domain import check_drift, read_geometry
from dtucker.io.limits import MOST_FILLED_CELLS, check_rank
from dtucker.io.output.provenance import recorded_options
from dtucker.jobs.checkpoint import MODEL, Checkpoint
from dtucker.jobs.fingerprint import describe_data, digest, selection
from dtucker.jobs.report_warnings import fit_warnings
from dtucker.jobs.stacked_fit import geometry_of_stack, open_to_fit, options_of_stack, rank_of_stack
from dtucker.kernels.scan import Scan
from dtucker.methods.default.subsamples import thin_list
from dtucker.methods.default.training_data import FitProblem, TrainingData
from dtucker.methods.monitor import Monitor
from dtucker.methods.solution import Geometry, Solution, WarmStart
from dtucker.methods.solve import solve
from dtucker.options.dimensions import Rank
from dtucker.options.fit import Options
from dtucker.report import Report, StopReason
from dtucker.terms.fill import Fill
from dtucker.terms.land_and_domain import find_domain
from dtucker.terms.standard_error import ErrorModel
from dtucker.terms.transform import choose_bounds, narrowed

if TYPE_CHECKING:
    from distributed import Client


@dataclass(frozen=True)
class Fitting:
    """What is to be fitted, and how. `limit` is the highest rank of each mode."""

    source: Input
    geometry: Geometry
    options: Options
    limit: tuple[int, ...]
    warm_start: WarmStart | None = None
    selection: str | None = None

    @classmethod
    def of(
        cls, data: Any, rank: Rank, options: Options, reading: Mapping[str, Any], init: Any = None
    ) -> Self:
        """Open `data`, and refuse what can be refused before any work is done."""
        source = open_to_fit(data, options, reading)
        options = replace(options, max_gap=gap_limits(options.max_gap, result_sources(source)[0]))
        if isinstance(source, Stack):
            rank, options = rank_of_stack(rank, source), options_of_stack(options, source)
        limit = options.limits(rank, source.shape, source.raw.dims)
        check_rank(rank, limit, source.raw.dims)
        if source.form.listed and not options.is_plain and prod(source.shape) > MOST_FILLED_CELLS:
            raise InputError(
                f"This method visits every cell, and the entries span {prod(source.shape):.3g}. "
                "Leave out method and nonnegative: the cost of the default method follows the entries."
            )
        options.check_with(weights=reading.get("weights"), covariates=source.covariates or None, init=init)
        names = [*options.needing_a_grid, *(["covariates"] if source.covariates else [])]
        if names and source.form.listed and thin_list(source.entries()):
            raise InputError(f"{names[0]} does not apply to entries as sparse as these. Leave it out.")
        if (bounds := options.clip()) and isfinite(source.decoder.slack):
            narrowed(bounds, source.decoder.allowed)
        geometry = read_geometry(result_sources(source)[0], data, reading.get("domain"), options.period)
        geometry = geometry_of_stack(geometry, source) if isinstance(source, Stack) else geometry
        if moving := options.drift_by_mode(len(limit), source.raw.dims):
            check_drift(options.drift, moving, geometry)
        warm_start = None if init is None else _warm_start(init, source)
        return cls(source, geometry, options, limit, warm_start, selection(data, reading))

    def identity(self) -> dict[str, str]:
        """All that the result depends on, besides the values of the data, for a checkpoint to compare."""
        geometry = self.geometry
        layout = digest(replace(geometry, dims=None))
        options = {
            name: json.dumps(value) for name, value in recorded_options(self.options, self.limit).items()
        }
        return (
            describe_data(self.source)
            | {"the checksum of the coordinates and domain": layout}
            | {"the checksum of init": digest(self.warm_start)}
            | options
        )

    def run(
        self, tensor: DataTensor, monitor: Monitor, client: "Client | None", journal: Checkpoint | None
    ) -> FittedModel:
        """Fit the model, or take it from the checkpoint. The caller can go on using what `tensor` cached."""
        if (fitted := monitor.resume(MODEL)) is None:
            started = time.perf_counter() - (journal.earlier_seconds if journal else 0)
            dropped = OutOfRangeCounter(self.source, client)
            with single_threaded_blas():
                solution = self._solve(tensor, dropped, monitor, client, journal)
            fill, errors, report = self._conclude(
                solution, monitor, tensor.reads, time.perf_counter() - started
            )
            fitted = fill, errors, dropped.added_to(report), solution.errors and solution.errors.pairs
            # Parts in scratch files do not outlive the run. Their method has its own state to resume from.
            if journal and all(isinstance(part.coefficients, np.ndarray) for part in fill.low_rank.parts):
                journal.conclude(fitted)
        (fill, errors, report, held_out), source = fitted, self.source
        options = recorded_options(self.options, self.limit) | {
            "land_along": self.geometry.land_along,
            "time": self.geometry.time,
        }
        options |= covariate_record(source)
        return FittedModel(fill, errors, model_form(source), report, source.missing_value, options, held_out)

    def with_filled_cells(
        self, model: FittedModel, tensor: DataTensor, monitor: Monitor, client: "Client | None"
    ) -> FittedModel:
        """Return the model with its count of filled cells. That takes a pass unless the fit's counts tell."""
        report, source, before = model.report, self.source, tensor.reads
        may_be_outside = report.outside_cells and (self.geometry.domain is not None or report.outliers)
        if may_be_outside or source.weights or self.options.max_gap or as_given(source) is not source:
            filled = monitor.recall("filled cells", lambda: count_cells(model, source, tensor, client).filled)
        else:
            filled = report.cells - report.observed - report.outside_cells
        reads = report.reads + tensor.reads - before
        return replace(model, report=replace(report, filled_cells=filled, reads=reads))

    def _solve(
        self,
        tensor: DataTensor,
        dropped: OutOfRangeCounter,
        monitor: Monitor,
        client: "Client | None",
        journal: Checkpoint | None,
    ) -> Solution:
        source, form = self.source, self.source.form
        chunks = form.chunks
        if method_needs(
            self.options, tensor.shape, form.dtype, bool(chunks), self.limit, self.geometry.dims
        ).fetched:
            everything = Scan((tuple(map(np.arange, tensor.shape)),))
            tensor, chunks = ArrayTensor(dropped.watch(tensor).reduce(everything).samples[0]), None
        where = tensor, form.dtype, chunks, runner_for(client), self.options.scratch
        workspace = partial(
            open_workspace,
            *where,
            progress=monitor.read,
            checkpoint_store=journal.checkpoint_store if journal else None,
        )
        data = TrainingData(dropped.watch(tensor), thin_list(source.entries()) if form.listed else None)
        return solve(
            FitProblem(
                data,
                self.limit,
                self.geometry,
                self.warm_start,
                monitor,
                ArrayTensor,
                bool(source.covariates),
            ),
            workspace,
        )

    def _conclude(
        self, solution: Solution, monitor: Monitor, reads: float, seconds: float
    ) -> tuple[Fill, ErrorModel | None, Report]:
        """Decide where and within which bounds the solution fills, and write its report."""
        geometry, scan, measured = self.geometry, solution.scan, solution.errors
        # Constant data leaves nothing to choose, but the gaps of a constant series are still filled.
        asked = self.options.smooth_modes(len(scan.counts), geometry.dims) or ()
        smooth = solution.bridged_modes if solution.choices else asked
        domain, empty = find_domain(scan, geometry.domain, smooth)
        given, transform = self.options.clip(), solution.transform
        bounds = choose_bounds(given, scan, solution.shown_bounds, geometry.valid)
        if transform.by_slice and (given or solution.stop_reason is StopReason.EXACT):
            transform = replace(transform, by_slice=transform.by_slice.unbounded())
        fill = Fill(transform, solution.low_rank, solution.terms, domain).with_bounds(bounds).as_saved()
        tucker = solution.transform.inverse_term(solution.low_rank).tucker
        low, high = (bound if isfinite(bound) else None for bound in bounds)
        report = Report(
            converged=solution.stop_reason not in (StopReason.MAX_PASSES, StopReason.CALLBACK),
            stop_reason=solution.stop_reason,
            rank=rank_bound(tucker, solution.low_rank.parts),
            passes=len(monitor.history),
            reads=reads,
            cells=prod(fill.shape),
            observed=solution.observed,
            training_rmse=solution.training_rmse,
            validation_rmse=measured.rmse if measured else None,
            seconds=seconds,
            history=tuple(monitor.history),
            spectra=solution.spectra,
            duality_gap=solution.duality_gap,
            trivial_rmse=measured.mean_fill_rmse if measured else None,
            choices=solution.choices,
            bounds=(low, high),
            outside_cells=domain.outside_cells(fill.shape),
            empty_slices=sum(empty),
            bridged_slices=sum(empty[mode] for mode in smooth),
            outliers=solution.outliers,
        )
        has_land = geometry.domain is None and bool(find_domain(scan, None, range(len(empty)))[0].masks)
        report = report.with_warnings(*monitor.warnings, *fit_warnings(report, transform, has_land))
        return fill, measured.model if measured else None, report


@contextmanager
def released_on_error(tensor: DataTensor) -> Iterator[None]:
    """Free the workers' caches on an error, since a notebook's traceback would keep them alive."""
    try:
        yield
    except BaseException:
        if isinstance(tensor, StoredTensor):
            tensor.runner.release()
        raise


def _warm_start(init: Any, source: Input) -> WarmStart:
    if isinstance(init, str | PathLike):
        from dtucker.fitted.storage import read_model

        init = read_model(init)
    if not isinstance(init, FittedModel) or init.fill.low_rank.parts:
        raise InputError("init is not a model with a core. Give one, or the path of one.")
    # Only the low-rank term is started from.
    model = replace(init, fill=replace(init.fill, terms=())).covering(source)
    try:
        check_same(model.form, model.shape, source)
    except InputError as error:
        raise InputError(f"init does not suit the data. {error} For new slices, extend it first.") from error
    order, choices = mode_order(model.form, source), model.report.choices
    if choices is None:
        return WarmStart(model.low_rank.transpose(order))
    means = () if choices.mean_along is None else (order.index(choices.mean_along),)
    return WarmStart(model.low_rank.transpose(order), choices.shrinkage, means)
