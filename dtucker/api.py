"""The functions that users call."""

import time
from collections.abc import Hashable
from functools import partial
from math import isfinite, prod
from os import PathLike
from typing import TYPE_CHECKING, Any, Unpack

from dtucker.algebra.parts import rank_bound
from dtucker.execution.data import Data
from dtucker.execution.memory import ArrayTensor
from dtucker.execution.runners import active_client, runner_for
from dtucker.execution.state import open_workspace
from dtucker.execution.threads import single_threaded_blas
from dtucker.io.geometry import read_geometry
from dtucker.io.inputs import Input, open_input
from dtucker.kernels.fill import Fill
from dtucker.kernels.surface import Surface
from dtucker.kernels.survey import Survey
from dtucker.model import Model
from dtucker.options import Keywords, Options, Rank
from dtucker.report import Report, StopReason
from dtucker.solvers.extent import Extent
from dtucker.solvers.methods import solve
from dtucker.solvers.monitor import Monitor
from dtucker.solvers.solution import Geometry

if TYPE_CHECKING:
    from distributed import Client


def fit(
    data: Any,
    rank: Rank = None,
    *,
    mask: Any = None,
    domain: Any = None,
    var: Hashable | None = None,
    missing_value: float | None = None,
    client: "Client | None" = None,
    **options: Unpack[Keywords],
) -> Model:
    """Fit a Tucker model to the observed entries of `data`.

    Parameters
    ----------
    data
        A NumPy, Dask or Zarr array, a DataArray or Dataset, or the path of a Zarr store or NetCDF file.
        NaN and CF fill values mark the gaps. It is never changed.
    rank
        The highest rank to allow: one number, one for each dimension, or a mapping from dimension names.
        The fit drops what the data does not support. Left out, the rank is found.
    mask
        True where the data is observed: an array, a path, or the name of a variable beside the data.
    domain
        True where gaps are to be filled, given as `mask` is; or "all". By default, a location that is never
        observed in data with time and space stays missing.
    var
        The variable to use, where there are several.
    missing_value
        One more stored value that marks a gap.
    client
        The Dask client to run on. The default is the active one if there is one, and otherwise threads.
    method
        "auto", "block-cg", "constraint", "mixture" or "matrix".
    nonnegative, start, penalty, mode_weights, mode, unshrunk, scratch
        The options of particular methods; see docs/methods.md.
    validation, shrinkage, mean_along, smooth, local
        What the default method otherwise chooses on held-out entries; see docs/real-data.md.
    bounds
        The lowest and highest value to fill with, None being open. By default, data that is never negative
        is not filled with negative values. The data's CF valid range always holds.
    max_passes
        The most evaluations of the gradient.
    tol
        The residual, as a share of the data's spread, at which a fit counts as exact. For the convex
        methods, the relative duality gap. Each method has its default.
    random_state
        The seed of the samples and of the held-out entries.
    callback
        Called with a `Progress` as the fit goes. If it returns True, the fit stops with the model so far.
    """
    source, monitor = open_input(data, var, mask, missing_value), Monitor(Options(**options))
    client, geometry = client or active_client(), read_geometry(source, data, domain)
    return fit_tensor(source, source.tensor(client, monitor.read), geometry, rank, monitor, client)


def complete(
    data: Any,
    rank: Rank = None,
    *,
    mask: Any = None,
    domain: Any = None,
    var: Hashable | None = None,
    missing_value: float | None = None,
    client: "Client | None" = None,
    **options: Unpack[Keywords],
) -> Any:
    """`data` with its gaps filled and its observed values as they were. The arguments are those of `fit`.

    The result is the kind of array that was given, and lazy if that was chunked.
    """
    source, monitor = open_input(data, var, mask, missing_value), Monitor(Options(**options))
    client, geometry = client or active_client(), read_geometry(source, data, domain)
    tensor = source.tensor(client, monitor.read)
    model = fit_tensor(source, tensor, geometry, rank, monitor, client)
    with single_threaded_blas():
        return source.form.wrap(tensor.map(model.filling))


def load(path: str | PathLike[str]) -> Model:
    """The model that `Model.save` wrote at `path`."""
    from dtucker.io.models import read_model

    return Model(**vars(read_model(path)))


def fit_tensor(
    source: Input, tensor: Data, geometry: Geometry, rank: Rank, monitor: Monitor, client: "Client | None"
) -> Model:
    """`fit` for an input that is open, so that the caller can go on using the blocks that `tensor` cached."""
    options, form = monitor.options, source.form
    limit, started = options.limits(rank, source.shape, source.raw.dims), time.perf_counter()
    workspace = partial(open_workspace, tensor, form.dtype, form.chunks, runner_for(client), options.scratch)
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
    return Model(filling, solution.spread, form, report, source.missing_value)
