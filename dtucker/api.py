"""The functions that users call."""

from collections.abc import Hashable
from dataclasses import replace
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
from dtucker.io.read_options import ReadOptions, TableKeywords
from dtucker.jobs.checkpoint import checkpointed, watched
from dtucker.jobs.fingerprint import Contents
from dtucker.jobs.fit import Fitting, released_on_error
from dtucker.jobs.memory_plan import Plan, make_plan
from dtucker.model import Model
from dtucker.options.batch import Alarm, Batch, BatchKeywords
from dtucker.options.fit import Keywords, Options, Rank
from dtucker.report import EVALUATED_CELLS

if TYPE_CHECKING:
    from distributed import Client

__all__ = ["Evaluation", "Model", "Plan", "complete", "evaluate", "fit", "interrupted", "load", "plan"]

_interrupted: list[Model] = []


class PlanKeywords(Keywords, TableKeywords, total=False):
    """The options that say what a fit is."""


class FitKeywords(PlanKeywords, BatchKeywords, total=False):
    """Every option of a fit."""


def fit(
    data: Any,
    rank: Rank = None,
    *,
    mask: Any = None,
    weights: Any = None,
    domain: Any = None,
    init: "Model | str | PathLike[str] | None" = None,
    var: Hashable | None = None,
    missing_value: float | None = None,
    client: "Client | None" = None,
    progress: bool | None = None,
    **options: Unpack[FitKeywords],
) -> Model:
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
    method
        "auto", "block-cg", "constraint", "mixture" or "matrix".
    nonnegative, start, penalty, mode_weights, mode, unshrunk, scratch
        The options of particular methods; see docs/methods.md.
    validation, shrinkage, mean_along, smooth, local
        What the default method otherwise chooses on held-out entries; see docs/real-data.md.
    robust
        Keep entries that lie far from the model out of the fit. They still come back as they were.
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
    checkpoint
        The path or URL of a folder in which the work is kept. The same call resumes from it.
    checkpoint_every
        The time between checkpoints: seconds, or text such as "5m".
    time_limit
        Save the checkpoint and raise `Stopped` shortly before this much time is up.
    """
    reading = {"mask": mask, "weights": weights, "domain": domain, "var": var, "missing_value": missing_value}
    reading |= ReadOptions.taken_from(options)
    batch = Batch.taken_from(options)
    return Model(_fit(_open(data, rank, options, reading, init), batch, client, progress)[1])


def complete(
    data: Any,
    rank: Rank = None,
    *,
    mask: Any = None,
    weights: Any = None,
    domain: Any = None,
    init: "Model | str | PathLike[str] | None" = None,
    var: Hashable | list[Hashable] | None = None,
    missing_value: float | None = None,
    client: "Client | None" = None,
    progress: bool | None = None,
    **options: Unpack[FitKeywords],
) -> Any:
    """`data` with its gaps filled and its observed values as they were. The arguments are those of `fit`.

    The result is the kind of array that was given, and lazy if that was chunked. The variables of a Dataset,
    or those that a list `var` names, are completed one by one into one result.
    """
    reading = {"mask": mask, "weights": weights, "domain": domain, "var": var, "missing_value": missing_value}
    each, several = options_per_variable(data, reading | ReadOptions.taken_from(options))
    batch = Batch.taken_from(options)
    fittings = [_open(data, rank, options, one, init) for one in each]
    alarm = Alarm(batch.working_seconds)
    for fitting in fittings:
        fitting.source.form.check_size(fitting.source.shape)

    def completed(number: int, fitting: Fitting) -> Any:
        read, model = _fit(fitting, batch.for_variable(number, len(each)), client, progress, alarm)
        with single_threaded_blas():
            return fitting.source.form.wrap(checked_map(read.source, read.tensor, model.fill, read.snapshot))

    results = [completed(*pair) for pair in enumerate(fittings)]
    return gather_results(data, [fitting.source for fitting in fittings], results) if several else results[0]


def evaluate(
    data: Any,
    rank: Rank = None,
    *,
    mask: Any = None,
    weights: Any = None,
    domain: Any = None,
    var: Hashable | None = None,
    missing_value: float | None = None,
    max_cells: int = EVALUATED_CELLS,
    progress: bool | None = None,
    **options: Unpack[PlanKeywords],
) -> Evaluation:
    """Hide entries as the gaps hide others, fit without them, and compare the fill with simpler ones.

    Of data with more than `max_cells` cells, a contiguous part is tested, which the result names. The test
    runs in this process. The other arguments are those of `fit`.
    """
    reading = {"mask": mask, "weights": weights, "domain": domain, "var": var, "missing_value": missing_value}
    reading |= ReadOptions.taken_from(options)
    fitting = _open(data, rank, options, reading)
    _interrupted.clear()
    return run_evaluation(fitting, max_cells, lambda part: _fit(part, Batch(), None, progress, kept=False)[1])


def interrupted() -> Model:
    """The model that the last fit had come to when it was interrupted. The next fit forgets it."""
    if not _interrupted:
        raise InputError("The last fit was not interrupted after its first pass, so it left no model.")
    return _interrupted[0]


def load(path: str | PathLike[str]) -> Model:
    """The model that `Model.save` wrote at `path`."""
    from dtucker.fitted.storage import read_model

    return Model(read_model(path))


def plan(
    data: Any,
    rank: Rank = None,
    *,
    mask: Any = None,
    weights: Any = None,
    var: Hashable | None = None,
    missing_value: float | None = None,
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

    reading = {"mask": mask, "weights": weights, "var": var, "missing_value": missing_value}
    reading |= ReadOptions.taken_from(options)
    fitting = Fitting.of(data, rank, _options(options), reading)
    if workers is not None or memory_limit is not None:
        resources = Cluster(workers=workers, memory_limit=memory_limit).resources()
    elif found := runner_for(client or active_client()).resources():
        resources = found
    else:
        raise InputError("The client has no workers. Start them, or give workers and memory_limit.")
    return make_plan(fitting.source, fitting.options, fitting.limit, resources)


def _options(keywords: Any) -> Options:
    """From the keywords that are left once those of reading and of batch runs are taken."""
    return Options(**keywords)


def _open(data: Any, rank: Rank, options: Any, reading: dict[str, Any], init: Any = None) -> Fitting:
    """A fit that is interrupted while it opens its data is the last one too. One that is refused is not."""
    try:
        return Fitting.of(data, rank, _options(options), reading, init)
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
