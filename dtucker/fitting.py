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
from dtucker.algebra.products import Array
from dtucker.errors import InputError
from dtucker.execution.data import Data
from dtucker.execution.memory import ArrayTensor
from dtucker.execution.needs import method_needs
from dtucker.execution.paired import StackedPair
from dtucker.execution.runners import runner_for
from dtucker.execution.state import open_workspace
from dtucker.execution.stored import StoredTensor
from dtucker.execution.threads import single_threaded_blas
from dtucker.io.dropped import DroppedValues
from dtucker.io.geometry import read_geometry
from dtucker.io.identity import describe_data, digest, selection
from dtucker.io.inputs import Input, open_input
from dtucker.io.limits import MOST_FILLED_CELLS, check_rank
from dtucker.io.matching import check_same, mode_order, model_form
from dtucker.io.provenance import settings
from dtucker.journal import MODEL, Checkpoint
from dtucker.kernels.scan import Scan
from dtucker.methods.default.empty_slices import with_bridges
from dtucker.methods.domain import Extent, narrowed
from dtucker.methods.monitor import Monitor
from dtucker.methods.solution import Geometry, Solution, WarmStart
from dtucker.methods.solve import solve
from dtucker.model import Model
from dtucker.options import Options, Rank
from dtucker.report import Report, StopReason
from dtucker.terms.fill import Fill
from dtucker.terms.low_rank import LowRankTerm
from dtucker.terms.standard_error import ErrorModel

if TYPE_CHECKING:
    from distributed import Client


@dataclass(frozen=True)
class Fitting:
    """What is to be fitted, and how. `limit` is the highest rank of each mode."""

    source: Input
    geometry: Geometry
    options: Options
    limit: tuple[int, ...]
    guess: WarmStart | None = None
    selection: str | None = None

    @classmethod
    def of(
        cls, data: Any, rank: Rank, options: Options, reading: Mapping[str, Any], init: Any = None
    ) -> Self:
        """Open `data`, and refuse what can be refused before any work is done."""
        source = open_input(data, **reading)
        limit = options.limits(rank, source.shape, source.raw.dims)
        check_rank(rank, limit, source.raw.dims)
        if source.form.listed and not options.is_plain and prod(source.shape) > MOST_FILLED_CELLS:
            raise InputError(
                f"This method visits every cell, and the entries span {prod(source.shape):.3g}. "
                "Leave out method and nonnegative: the cost of the default method follows the entries."
            )
        for name, given in {"weights": reading.get("weights"), "init": init}.items():
            if given is not None and not options.is_plain:
                raise InputError(f"{name} suits only the default method, without nonnegative. Leave one out.")
        if options.local and reading.get("weights") is not None:
            raise InputError("local cannot be combined with weights, which it would ignore. Leave one out.")
        if (bounds := options.clip()) and isfinite(source.decoder.slack):
            narrowed(bounds, source.decoder.allowed)
        geometry = read_geometry(source, data, reading.get("domain"))
        guess = None if init is None else _guess(init, source)
        return cls(source, geometry, options, limit, guess, selection(data, reading))

    def identity(self) -> dict[str, str]:
        """All that the result depends on, besides the values of the data, for a checkpoint to compare."""
        geometry = self.geometry
        layout = digest((geometry.positions, geometry.domain, geometry.land_along, geometry.valid))
        options = {name: json.dumps(value) for name, value in settings(self.options, self.limit).items()}
        return (
            describe_data(self.source)
            | {"the checksum of the coordinates and domain": layout}
            | {"the checksum of init": digest(self.guess)}
            | options
        )

    def run(
        self, tensor: Data, monitor: Monitor, client: "Client | None", journal: Checkpoint | None
    ) -> Model:
        """The caller can go on using the blocks that `tensor` cached."""
        if (fitted := monitor.resume(MODEL)) is None:
            fitted = self._solve(tensor, monitor, client, journal)
            # Parts in scratch files do not outlive the run. Their method has its own state to resume from.
            if journal and all(isinstance(part.coefficients, np.ndarray) for part in fitted[0].surface.parts):
                journal.conclude(fitted)
        (filling, spread, report, held_out), source = fitted, self.source
        return Model(
            filling,
            spread,
            model_form(source),
            report,
            source.missing_value,
            settings(self.options, self.limit) | {"land_along": self.geometry.land_along},
            held_out,
        )

    def _solution(
        self,
        tensor: Data,
        weighted: Any,
        dropped: DroppedValues,
        monitor: Monitor,
        client: "Client | None",
        journal: Checkpoint | None,
    ) -> Solution:
        dtype, chunks = self.source.form.dtype, self.source.form.chunks
        if method_needs(
            self.options, tensor.shape, dtype, bool(chunks), self.limit, self.geometry.dims
        ).fetched:
            everything = Scan((tuple(map(np.arange, tensor.shape)),))
            tensor, chunks = ArrayTensor(dropped.watch(tensor).reduce(everything).samples[0]), None
        where = tensor, dtype, chunks, runner_for(client), self.options.scratch
        workspace = partial(
            open_workspace, *where, progress=monitor.read, vault=journal.vault if journal else None
        )
        return solve(
            dropped.watch(tensor),
            self.limit,
            monitor,
            ArrayTensor,
            self.geometry,
            workspace,
            weighted=dropped.watch(weighted),
            guess=self.guess,
        )

    def _solve(
        self, tensor: Data, monitor: Monitor, client: "Client | None", journal: Checkpoint | None
    ) -> tuple[Fill, ErrorModel | None, Report, Array | None]:
        source, geometry, options = self.source, self.geometry, self.options
        started = time.perf_counter() - (journal.earlier_seconds if journal else 0)
        weighted, dropped = source.weighted(client, monitor.read), DroppedValues(source, client)
        with single_threaded_blas(), released_on_error(weighted):
            solution = self._solution(tensor, weighted, dropped, monitor, client, journal)
            census = solution.census or dropped.watch(tensor).reduce(Scan(along=geometry.land_along))
        extent = Extent.of(solution, census, geometry, options.clip())
        low, high = (bound if isfinite(bound) else None for bound in extent.bounds)
        report = Report(
            converged=solution.stop_reason not in (StopReason.MAX_PASSES, StopReason.CALLBACK),
            stop_reason=solution.stop_reason,
            rank=rank_bound(solution.model, solution.parts),
            passes=len(monitor.history),
            reads=tensor.reads + (weighted.reads if weighted else 0),
            cells=prod(source.shape),
            observed=solution.observed,
            training_rmse=solution.training_rmse,
            validation_rmse=solution.validation_rmse,
            seconds=time.perf_counter() - started,
            history=tuple(monitor.history),
            spectra=solution.spectra,
            duality_gap=solution.duality_gap,
            trivial_rmse=solution.trivial_rmse,
            choices=solution.choices,
            bounds=(low, high),
            outside_cells=extent.outside_cells,
            empty_slices=extent.empty_slices,
            bridged_slices=extent.bridged_slices,
            outliers=solution.outliers,
        )
        surface = LowRankTerm.of(solution.model, solution.means, solution.parts)
        filling = Fill(surface, solution.local, extent.bounds, extent.domain)
        spread = solution.spread
        for mode in solution.choices.smooth if solution.choices and extent.bridged_slices else ():
            empty, positions = census.counts[mode] == 0, geometry.positions[mode]
            spread = with_bridges(spread, solution.model, mode, empty, positions, solution.training_rmse)
        return filling, spread, dropped.added_to(report), solution.held_out


@contextmanager
def released_on_error(data: Any) -> Iterator[None]:
    """The workers' caches go with their tensor, but a notebook keeps its traceback, and so the tensor."""
    try:
        yield
    except BaseException:
        if isinstance(tensor := data.stack if isinstance(data, StackedPair) else data, StoredTensor):
            tensor.runner.release()
        raise


def _guess(init: Any, source: Input) -> WarmStart:
    if isinstance(init, str | PathLike):
        from dtucker.io.models import read_model

        init = Model(**vars(read_model(init)))
    if not isinstance(init, Model) or init.parts:
        raise InputError(f"init is {init!r}. Give a model with a core, or the path of one.")
    model = init.over(source)
    try:
        check_same(model.form, model.shape, source)
    except InputError as error:
        raise InputError(f"init does not suit the data. {error} For new slices, extend it first.") from error
    order, choices = mode_order(model.form, source), model.report.choices
    if choices and choices.mean_along is not None:
        choices = replace(choices, mean_along=order.index(choices.mean_along))
    return WarmStart(model.filling.surface.transpose(order), choices)
