"""The functions that users call."""

from collections.abc import Hashable, Mapping
from inspect import getdoc
from os import PathLike
from typing import TYPE_CHECKING, Any, TypeVar, Unpack, overload

import numpy as np
from numpy.typing import NDArray

from dtucker.errors import InputError
from dtucker.evaluation import Evaluation, run_evaluation
from dtucker.io.read_options import ReadKeywords
from dtucker.io.stored_array import is_a
from dtucker.jobs import run
from dtucker.jobs.memory_plan import Plan
from dtucker.jobs.request import Request
from dtucker.model import Model, RunKeywords
from dtucker.options.declaration import describe_options
from dtucker.options.dimensions import Rank
from dtucker.options.fit import OptionKeywords, Options
from dtucker.options.job import BatchOptions, OutputKeywords, OutputOptions
from dtucker.options.keywords import checks_keywords, fields_in, require_out
from dtucker.report import EVALUATED_CELLS, Report

if TYPE_CHECKING:
    import xarray as xr
    from distributed import Client

__all__ = ["Evaluation", "Model", "Plan", "complete", "evaluate", "fit", "interrupted", "load", "plan"]

Labelled = TypeVar("Labelled", "xr.DataArray", "xr.Dataset")


class PlanKeywords(ReadKeywords, OptionKeywords, total=False):
    """The keywords that say what is to be fitted, and how."""

    domain: Any


class FitKeywords(PlanKeywords, RunKeywords, total=False):
    """All the keywords of a fit."""

    init: Model | str | PathLike[str] | None


class CompleteKeywords(FitKeywords, OutputKeywords, total=False):
    """The keywords of a fit, and those that go with `out`."""


@checks_keywords
def fit(data: Any, rank: Rank = None, **options: Unpack[FitKeywords]) -> Model:
    """Fit a Tucker model to the observed entries of `data`.

    Parameters
    ----------
    data
        A NumPy, Dask, Zarr or sparse array, a DataArray or Dataset, a Series or DataFrame, or a path, URL,
        pattern or list of files; see docs/inputs.md.
        NaN and CF fill values mark the gaps. It is never changed.
    rank
        The highest rank to allow: one number, one for each dimension, or a mapping from dimension names.
        The fit drops what the data does not support. Left out, the rank is found.
    mask
        True where the data is observed: an array, a path, or the name of a variable beside the data.
    weights
        How much each entry counts, such as one over the variance of its error; given as `mask` is.
    covariates
        A list of other variables that the data depends on, each given as `mask` is. They may have gaps and
        fewer dimensions, and are not themselves completed. The model needs them again to fill.
    domain
        True where gaps are to be filled, given as `mask` is; or "all". By default, a location that is never
        observed in data with time and space stays missing.
    init
        A model of such data, or its path, to start from.
    var
        The variable to use, where there are several; or with `joint`, a list of them.
    missing_value
        One more stored value that marks a gap.
    dims, value, aggregate
        For a long table: the columns of its labels and of its values, and how to join repeated entries.
    wide, restore_rows
        For a table with a column for each sensor: to read it so although it could be long, and to add the
        rows that its regular time axis lacks.
    decimal, date_format, encoding, sheet
        How the text of a table is spelt where that is unclear, and which sheet of a workbook holds it.
    client
        The Dask client to run on. The default is the active one if there is one, and otherwise threads.
    progress
        Whether to show the progress; by default, only in a notebook. Where it is shown, and at a prompt, an
        interrupt leaves the model so far in `dtucker.interrupted()`.
    """
    return Model(run.fit(_open(data, rank, options)))


fit.__doc__ = f"{getdoc(fit)}\n{describe_options(Options, BatchOptions)}"


@overload
def complete(
    data: Any, rank: Rank = None, *, out: str | PathLike[str], **options: Unpack[CompleteKeywords]
) -> Report | dict[Hashable, Report]: ...
@overload
def complete(
    data: Labelled, rank: Rank = None, *, out: None = None, **options: Unpack[CompleteKeywords]
) -> Labelled: ...
@overload
def complete(
    data: NDArray[Any], rank: Rank = None, *, out: None = None, **options: Unpack[CompleteKeywords]
) -> NDArray[np.floating]: ...
@overload
def complete(
    data: Any, rank: Rank = None, *, out: None = None, **options: Unpack[CompleteKeywords]
) -> Any: ...
@checks_keywords
def complete(
    data: Any,
    rank: Rank = None,
    *,
    out: str | PathLike[str] | None = None,
    **options: Unpack[CompleteKeywords],
) -> Any:
    """Return `data` with its gaps filled and its observed values as they were, or write that to `out`.

    The result is the kind of array that was given, and lazy if that was chunked. The variables of a Dataset,
    or those that a list `var` names, are completed into one result, one by one unless `joint`. The arguments
    are those of `fit`, and these:

    Parameters
    ----------
    out
        A path or URL to write the result to, as `dtucker complete` does. It has the format of its suffix, and
        is otherwise Zarr. It appears only once it is whole, and with a `checkpoint` the write can be resumed.
        The fit's `Report` is then returned. If `var` is a list, or is left out for a Dataset, a dict has the
        report of each variable, unless they are fitted `joint`.
    overwrite
        Replace an existing `out`. An input is never replaced.
    uncertainty
        Also write each value's standard error, and whether it was filled, to `out`.
    members
        Also write so many plausible fills to `out`, as `Model.sample` gives them.
    """
    outputs = OutputOptions(out=out, **fields_in(options, OutputOptions))
    if out is None:
        require_out(options, OutputKeywords.__annotations__)
        return run.complete(_open(data, rank, options, several=True))
    models = run.write(_open(data, rank, options, several=True), outputs)
    reports = {name: model.report for name, model in models.items()}
    var = options.get("value") if options.get("var") is None else options["var"]
    by_name = isinstance(var, list | tuple) or (var is None and is_a(data, "xarray", "Dataset"))
    return reports if by_name and not options.get("joint") else reports.popitem()[1]


@checks_keywords
def evaluate(
    data: Any,
    rank: Rank = None,
    *,
    max_cells: int = EVALUATED_CELLS,
    progress: bool | None = None,
    **options: Unpack[PlanKeywords],
) -> Evaluation:
    """Hide entries as the gaps hide others, fit without them, and compare the fill with simpler ones.

    Of data with more than `max_cells` cells, a contiguous part is tested, which the result names. The test
    runs in this process. The other arguments are those of `fit`.
    """
    request = _open(data, rank, {**options, "progress": progress})
    run.interrupted_model.clear()
    return run_evaluation(request, max_cells)


def interrupted() -> Model:
    """Return the model that the last fit had come to when it was interrupted. The next fit forgets it."""
    if not run.interrupted_model:
        raise InputError("The last fit was not interrupted after its first pass, so it left no model.")
    return Model(run.interrupted_model[0])


@checks_keywords
def load(path: str | PathLike[str]) -> Model:
    """Return the model that `Model.save` wrote at `path`."""
    from dtucker.fitted.storage import read_model

    return Model(read_model(path))


@checks_keywords
def plan(
    data: Any,
    rank: Rank = None,
    *,
    client: "Client | None" = None,
    workers: int | None = None,
    memory_limit: int | str | None = None,
    **options: Unpack[PlanKeywords],
) -> Plan:
    """Return what `complete` would take, from metadata alone.

    The plan is for `workers` processes of `memory_limit` each if either is given, and otherwise for where
    `fit` would run. The other arguments are those of `fit`.
    """
    from dtucker.execution.cluster.local_cluster import Cluster

    is_shaped = workers is not None or memory_limit is not None
    cluster = Cluster(workers=workers, memory_limit=memory_limit) if is_shaped else None
    return run.plan(Request.to_fit(data, rank, {**options, "client": client}, several=True), cluster)


def _open(data: Any, rank: Rank, options: Mapping[str, Any], several: bool = False) -> Request:
    """Check the options of a fit, and open its data."""
    if isinstance(init := options.get("init"), Model):
        options = {**options, "init": init._fitted}
    try:
        return Request.to_fit(data, rank, options, several)
    except KeyboardInterrupt:
        # A fit that is interrupted while it opens its data is the last fit too. One that is refused is not.
        run.interrupted_model.clear()
        raise
