"""The functions that users call."""

from dataclasses import replace
from inspect import getdoc
from os import PathLike
from typing import TYPE_CHECKING, Any, Unpack

from dtucker.display.watch_and_interrupt import watching
from dtucker.errors import InputError
from dtucker.evaluation import Evaluation, run_evaluation
from dtucker.execution.runners import active_client, runner_for
from dtucker.execution.threads import single_threaded_blas
from dtucker.fitted.model import FittedModel
from dtucker.io.input.change_detection import Snapshot, checked_map
from dtucker.io.input.several_variables import gather_results, options_per_variable
from dtucker.io.read_options import ReadKeywords, ReadOptions
from dtucker.jobs.checkpoint import checkpointed, watched
from dtucker.jobs.fingerprint import Contents
from dtucker.jobs.fit import Fitting, released_on_error
from dtucker.jobs.memory_plan import Plan, make_plan
from dtucker.model import Model
from dtucker.options.batch import Alarm, Batch, BatchKeywords
from dtucker.options.declaration import describe_options
from dtucker.options.dimensions import Rank
from dtucker.options.fit import OptionKeywords, Options
from dtucker.options.keywords import checks_keywords, fields_in
from dtucker.report import EVALUATED_CELLS

if TYPE_CHECKING:
    from distributed import Client

__all__ = ["Evaluation", "Model", "Plan", "complete", "evaluate", "fit", "interrupted", "load", "plan"]

_interrupted: list[Model] = []


class PlanKeywords(ReadKeywords, OptionKeywords, total=False):
    """The keywords that say what is to be fitted, and how."""

    domain: Any


class FitKeywords(PlanKeywords, BatchKeywords, total=False):
    """All the keywords of a fit."""

    init: Model | str | PathLike[str] | None
    client: "Client | None"
    progress: bool | None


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
    domain
        True where gaps are to be filled, given as `mask` is; or "all". By default, a location that is never
        observed in data with time and space stays missing.
    init
        A model of such data, or its path, to start from.
    var
        The variable to use, where there are several.
    missing_value
        One more stored value that marks a gap.
    dims, value, aggregate, decimal, date_format, encoding
        For a table: the columns of its labels and of its values, how to join repeated entries, and how its
        text is spelt where that is unclear.
    client
        The Dask client to run on. The default is the active one if there is one, and otherwise threads.
    progress
        Whether to show the progress; by default, only in a notebook. Where it is shown, and at a prompt, an
        interrupt leaves the model so far in `dtucker.interrupted()`.
    """
    batch, fitting = (
        Batch(**fields_in(options, Batch)),
        _open(data, rank, options, fields_in(options, ReadOptions)),
    )
    return Model(_fit(fitting, batch, options.get("client"), options.get("progress"))[1])


fit.__doc__ = f"{getdoc(fit)}\n{describe_options(Options, Batch)}"


@checks_keywords
def complete(data: Any, rank: Rank = None, **options: Unpack[FitKeywords]) -> Any:
    """`data` with its gaps filled and its observed values as they were. The arguments are those of `fit`.

    The result is the kind of array that was given, and lazy if that was chunked. The variables of a Dataset,
    or those that a list `var` names, are completed one by one into one result.
    """
    each, several = options_per_variable(data, fields_in(options, ReadOptions))
    batch, client, progress = (
        Batch(**fields_in(options, Batch)),
        options.get("client"),
        options.get("progress"),
    )
    fittings = [_open(data, rank, options, one) for one in each]
    alarm = Alarm(batch.working_seconds)
    for fitting in fittings:
        fitting.source.form.check_size(fitting.source.shape)

    def completed(number: int, fitting: Fitting) -> Any:
        read, model = _fit(fitting, batch.for_variable(number, len(each)), client, progress, alarm)
        with single_threaded_blas():
            return fitting.source.form.wrap(checked_map(read.source, read.tensor, model.fill, read.snapshot))

    results = [completed(*pair) for pair in enumerate(fittings)]
    return gather_results(data, [fitting.source for fitting in fittings], results) if several else results[0]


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
    fitting = _open(data, rank, options, fields_in(options, ReadOptions))
    _interrupted.clear()
    return run_evaluation(fitting, max_cells, lambda part: _fit(part, Batch(), None, progress, kept=False)[1])


def interrupted() -> Model:
    """The model that the last fit had come to when it was interrupted. The next fit forgets it."""
    if not _interrupted:
        raise InputError("The last fit was not interrupted after its first pass, so it left no model.")
    return _interrupted[0]


@checks_keywords
def load(path: str | PathLike[str]) -> Model:
    """The model that `Model.save` wrote at `path`."""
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
    """What `complete` would take, from metadata alone.

    The plan is for `workers` processes of `memory_limit` each if either is given, and otherwise for where
    `fit` would run. The other arguments are those of `fit`.
    """
    from dtucker.execution.cluster.local_cluster import Cluster

    fitting = _open(data, rank, options, fields_in(options, ReadOptions))
    if workers is not None or memory_limit is not None:
        resources = Cluster(workers=workers, memory_limit=memory_limit).resources()
    elif found := runner_for(client or active_client()).resources():
        resources = found
    else:
        raise InputError("The client has no workers. Start them, or give workers and memory_limit.")
    return make_plan(fitting.source, fitting.options, fitting.limit, resources)


def _open(data: Any, rank: Rank, options: Any, reading: dict[str, Any]) -> Fitting:
    """A fit that is interrupted while it opens its data is the last one too. One that is refused is not."""
    try:
        return Fitting.of(data, rank, Options(**fields_in(options, Options)), reading, options.get("init"))
    except KeyboardInterrupt:
        _interrupted.clear()
        raise


def _fit(
    fitting: Fitting,
    batch: Batch,
    client: "Client | None",
    progress: bool | None,
    alarm: Alarm | None = None,
    kept: bool = True,
) -> tuple[Contents, FittedModel]:
    """If the fit is interrupted, its model is `kept` for `interrupted`."""
    _interrupted.clear()
    source, options, client = fitting.source, fitting.options, client or active_client()
    if source.form.chunks and (resources := runner_for(client).resources()):
        make_plan(source, options, fitting.limit, resources).require()
    with watching(source, client, progress, options.callback) as watch, watch.interruptible(client):
        monitor = watched(replace(options, callback=watch), alarm or Alarm(batch.working_seconds))
        with released_on_error(tensor := source.tensor(client, monitor.read)):
            contents = Contents(source, fitting.selection, tensor, Snapshot.of(source), client, monitor.read)
            with checkpointed(batch, monitor, fitting.identity, contents, source.paths) as journal:
                model = fitting.run(tensor, monitor, client, journal)
            contents.check()
            if watch.interrupted and not kept:
                raise KeyboardInterrupt
            if watch.interrupted:
                _interrupted[:] = [Model(model)]
                raise KeyboardInterrupt(
                    f"The model after {model.report.passes} passes is dtucker.interrupted()"
                )
    return contents, model
