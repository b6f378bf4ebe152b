"""One fit of an input that is open: from its checked options, through a solver, to a model."""

import json
import time
from dataclasses import dataclass
from functools import partial
from math import isfinite, prod
from typing import TYPE_CHECKING

import numpy as np

from dtucker.algebra.parts import rank_bound
from dtucker.execution.data import Data
from dtucker.execution.memory import ArrayTensor
from dtucker.execution.runners import runner_for
from dtucker.execution.state import open_workspace
from dtucker.execution.threads import single_threaded_blas
from dtucker.io.inputs import Input
from dtucker.io.provenance import settings
from dtucker.journal import MODEL, Checkpoint
from dtucker.kernels.fill import Fill
from dtucker.kernels.spread import Spread
from dtucker.kernels.surface import Surface
from dtucker.kernels.survey import Survey
from dtucker.model import Model
from dtucker.options import Options
from dtucker.report import Report, StopReason
from dtucker.solvers.extent import Extent
from dtucker.solvers.methods import solve
from dtucker.solvers.monitor import Monitor
from dtucker.solvers.solution import Geometry

if TYPE_CHECKING:
    from distributed import Client


@dataclass(frozen=True)
class Fitting:
    """What is to be fitted, and how. `limit` is the highest rank of each mode."""

    source: Input
    geometry: Geometry
    options: Options
    limit: tuple[int, ...]

    def identity(self, tensor: Data) -> dict[str, str]:
        """All that the result depends on, for a checkpoint to compare."""
        from dtucker.io.identity import describe_data, digest

        geometry = self.geometry
        layout = digest((geometry.positions, geometry.domain, geometry.land_along, geometry.valid))
        options = {name: json.dumps(value) for name, value in settings(self.options, self.limit).items()}
        return (
            describe_data(self.source, tensor)
            | {"the checksum of the coordinates and domain": layout}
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
        (filling, spread, report), source = fitted, self.source
        return Model(
            filling, spread, source.form, report, source.missing_value, settings(self.options, self.limit)
        )

    def _solve(
        self, tensor: Data, monitor: Monitor, client: "Client | None", journal: Checkpoint | None
    ) -> tuple[Fill, Spread | None, Report]:
        source, geometry, options, limit = self.source, self.geometry, self.options, self.limit
        form, started = source.form, time.perf_counter() - (journal.earlier_seconds if journal else 0)
        where = (tensor, form.dtype, form.chunks, runner_for(client), options.scratch)
        workspace = partial(
            open_workspace, *where, progress=monitor.read, vault=journal.vault if journal else None
        )
        with single_threaded_blas():
            solution = solve(tensor, limit, monitor, ArrayTensor, geometry, workspace)
            census = solution.census or tensor.reduce(Survey(along=geometry.land_along))
        extent = Extent.of(solution, census, geometry, options.clip())
        low, high = (bound if isfinite(bound) else None for bound in extent.bounds)
        report = Report(
            converged=solution.stop_reason not in (StopReason.MAX_PASSES, StopReason.CALLBACK),
            stop_reason=solution.stop_reason,
            rank=rank_bound(solution.model, solution.parts),
            passes=len(monitor.history),
            reads=tensor.reads,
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
        )
        surface = Surface.of(solution.model, solution.means, solution.parts)
        filling = Fill(surface, solution.local, extent.bounds, extent.domain)
        return filling, solution.spread, report
