"""The functions that users call."""

import time
from collections.abc import Hashable
from dataclasses import replace
from math import prod
from os import PathLike
from typing import TYPE_CHECKING, Any, Unpack

import numpy as np

from dtucker.execution.data import Data
from dtucker.execution.memory import ArrayTensor
from dtucker.execution.runners import active_client
from dtucker.execution.threads import single_threaded_blas
from dtucker.io.inputs import Input, open_input
from dtucker.model import Model
from dtucker.options import Keywords, Options, Rank, rank_limits
from dtucker.report import Report, StopReason
from dtucker.solvers.auto import solve
from dtucker.solvers.monitor import Monitor

if TYPE_CHECKING:
    from distributed import Client


def fit(
    data: Any,
    rank: Rank = None,
    *,
    mask: Any = None,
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
    var
        The variable to use, where there are several.
    missing_value
        One more stored value that marks a gap.
    client
        The Dask client to run on. The default is the active one if there is one, and otherwise threads.
    method
        The algorithm.
    max_passes
        The most evaluations of the gradient.
    tol
        The residual, as a share of the data's spread, at which a fit counts as exact.
    random_state
        The seed of the samples and of the held-out entries.
    callback
        Called with a `Progress` as the fit goes. If it returns True, the fit stops with the model so far.
    """
    source, monitor = open_input(data, var, mask, missing_value), Monitor(Options(**options))
    return fit_tensor(source, source.tensor(client or active_client(), monitor.read), rank, monitor)


def complete(
    data: Any,
    rank: Rank = None,
    *,
    mask: Any = None,
    var: Hashable | None = None,
    missing_value: float | None = None,
    client: "Client | None" = None,
    **options: Unpack[Keywords],
) -> Any:
    """`data` with its gaps filled and its observed values as they were. The arguments are those of `fit`.

    The result is the kind of array that was given, and lazy if that was chunked.
    """
    source, monitor = open_input(data, var, mask, missing_value), Monitor(Options(**options))
    tensor = source.tensor(client or active_client(), monitor.read)
    model = fit_tensor(source, tensor, rank, monitor)
    with single_threaded_blas():
        return source.form.wrap(tensor.map(model.filler(source)))


def load(path: str | PathLike[str]) -> Model:
    """The model that `Model.save` wrote at `path`."""
    from dtucker.io.models import read_model

    return Model(**vars(read_model(path)))


def fit_tensor(source: Input, tensor: Data, rank: Rank, monitor: Monitor) -> Model:
    """`fit` for an input that is open, so that the caller can go on using the blocks that `tensor` cached."""
    limit, started = rank_limits(rank, source.shape, source.raw.dims), time.perf_counter()
    with single_threaded_blas():
        solution = solve(tensor, limit, monitor, ArrayTensor)
    report = Report(
        converged=solution.stop_reason in (StopReason.EXACT, StopReason.VALIDATION),
        stop_reason=solution.stop_reason,
        rank=solution.model.rank,
        passes=len(monitor.history),
        reads=tensor.reads,
        cells=prod(source.shape),
        observed=solution.observed,
        training_rmse=solution.training_rmse,
        validation_rmse=solution.validation_rmse,
        seconds=time.perf_counter() - started,
        history=tuple(monitor.history),
    )
    offset = np.full((1,) * len(source.shape), solution.model.offset)
    return Model(replace(solution.model, offset=0.0), offset, source.form, report, source.missing_value)
