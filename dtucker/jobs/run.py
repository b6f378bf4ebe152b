"""Running a job, for Python and the command line alike.

A job takes the variables of its request in turn. Each gets its model under a progress display, a checkpoint
and the means to stop. The result is then a model (`fit`), filled data (`complete`) or files (`write`).
"""

import logging
import sys
from collections.abc import Hashable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any
from uuid import uuid4

from dtucker.display.progress_watcher import watching
from dtucker.errors import InputError
from dtucker.execution.protocols import DataTensor
from dtucker.execution.runners import active_client, runner_for
from dtucker.fitted.model import FittedModel
from dtucker.io.input.change_detection import Snapshot
from dtucker.io.input.several_variables import gather_results
from dtucker.io.input.stacking import Stack, as_given
from dtucker.io.output.atomic_write import OutputLock, lock_output
from dtucker.io.output.destinations import check_free
from dtucker.jobs.checkpoint import MODEL, OUTPUT, RUN, Checkpoint, checkpointed
from dtucker.jobs.fill_or_extend import Reuse, mapped_variables
from dtucker.jobs.fingerprint import Fingerprint
from dtucker.jobs.fit import released_on_error
from dtucker.jobs.memory_plan import Plan, gains_from_processes, plan_job
from dtucker.jobs.request import Request, Step
from dtucker.jobs.stacked_fit import with_variables
from dtucker.jobs.stopping import Interrupt, StopRequest, can_catch_ctrl_c
from dtucker.jobs.write_outputs import ModelledVariable, Outputs
from dtucker.methods.monitor import Monitor
from dtucker.options.job import OutputOptions
from dtucker.paths import locate
from dtucker.report import Callback, Phase, Progress

if TYPE_CHECKING:
    from distributed import Client

    from dtucker.execution.cluster.local_cluster import Cluster

log = logging.getLogger("dtucker")

# The model of the last fit, if Ctrl-C ended that fit.
interrupted_model: list[FittedModel] = []


def fit(request: Request, keep_interrupted: bool = True) -> FittedModel:
    """Return the model of the request's only variable."""
    with _workers(request) as client, _turn(request, 0, client, keep_interrupted=keep_interrupted) as turn:
        return turn.make_model()


def complete(request: Request) -> Any:
    """Return the data with its gaps filled, as the kind of object that was given."""
    for source in request.variables:
        source.form.check_size(source.shape)

    def filled(number: int, client: "Client | None") -> list[Any]:
        with _turn(request, number, client) as turn:
            model = turn.make_model()
        source = turn.step.source
        return mapped_variables(source, turn.given_tensor, model.fill_map, turn.fingerprint.snapshot)

    with _workers(request) as client:
        results = [result for number in range(len(request.steps)) for result in filled(number, client)]
    return gather_results(request.data, request.variables, results) if request.is_collection else results[0]


def write(
    request: Request, options: OutputOptions, cluster: "Cluster | None" = None
) -> dict[Hashable, FittedModel]:
    """Write the outputs, and return each variable's model. Its report counts the reads of the whole job."""
    outputs, is_resumable = Outputs.of(request, options), request.batch.checkpoint is not None
    variables: list[ModelledVariable] = []
    models = {}
    with lock_output(outputs.path, options.overwrite, is_resumable) as lock:
        # With a checkpoint, an output that is there may be this job's own.
        check_free(outputs.path, options.overwrite or is_resumable)
        with (
            _workers(request, cluster) as client,
            runner_for(client).sharing(lock.lease.proof) if outputs.is_written_by_workers else nullcontext(),
        ):
            for source in request.sources:
                variable, reads = _next_variable(outputs, variables, lock, client)
                variables.append(variable)
                models[source.name] = replace(
                    variable.model, report=replace(variable.model.report, reads=reads)
                )
            outputs.write_extras(variables, client)
    return models


def plan(request: Request, cluster: "Cluster | None" = None) -> Plan:
    """Return what the job would take on `cluster`, or else where Python would run it."""
    if cluster and cluster.is_local:
        return plan_job(request, cluster.resources(gains_from_processes(request)))
    with _connected(request, cluster) as client:
        if resources := runner_for(client).resources():
            return plan_job(request, resources)
    raise InputError(
        "The cluster has no workers. Start them, or plan for workers and memory_limit (--workers, "
        "--memory-limit) without it."
    )


def _next_variable(
    outputs: Outputs, earlier: Sequence[ModelledVariable], lock: OutputLock, client: "Client | None"
) -> tuple[ModelledVariable, float]:
    """Return the variable after those that are `earlier`, and its reads. The last one writes the output."""
    request = outputs.request
    is_last = len(earlier) == len(request.steps) - 1
    with _turn(request, len(earlier), client, outputs.snapshot, is_last and outputs.has_filled_data) as turn:
        step, monitor = turn.step, turn.monitor
        is_resumed = monitor.resume(OUTPUT if is_last else MODEL) is not None
        check_free(outputs.path, outputs.options.overwrite or is_resumed)
        if outputs.options.save is not None and not is_resumed and monitor.resume(MODEL) is None:
            # A model that is there before this job has fitted one is someone else's.
            check_free(locate(outputs.options.save), outputs.options.overwrite)
        model = turn.make_model()
        covering = step.covering(model) if isinstance(step, Reuse) else model
        # Only the last variable keeps its cache, so that each has all the room for its fit.
        opened = (
            (lambda: turn.given_tensor)
            if is_last
            else partial(as_given(step.source).tensor, client, monitor.read)
        )
        # A checkpoint does not keep a fit that a callback cut short, so its output is never resumed.
        token = uuid4().hex if monitor.is_interrupted else monitor.resume(RUN)
        variable = ModelledVariable(step.source, model, covering, opened, token)
        if is_last:
            journal = None if monitor.is_interrupted else turn.journal
            outputs.write([*earlier, variable], lock, journal, client, partial(monitor.enter, Phase.WRITE))
        if isinstance(step, Reuse) and step.mode is None:
            model = step.after_writing(model, turn.tensor, client)
            variable = replace(variable, model=model, covering=model)
    return variable, turn.reads


@dataclass
class _Turn:
    """The work on one variable."""

    step: Step
    client: "Client | None"
    monitor: Monitor
    interrupt: Interrupt
    fingerprint: Fingerprint
    journal: Checkpoint | None
    model: FittedModel | None = None

    @property
    def tensor(self) -> DataTensor:
        return self.fingerprint.tensor

    @cached_property
    def given_tensor(self) -> DataTensor:
        """The tensor that results are made from. It is the fitted one, unless there are directions."""
        source = as_given(self.step.source)
        return self.tensor if source is self.step.source else source.tensor(self.client, self.monitor.read)

    @property
    def reads(self) -> float:
        return self.tensor.reads + (0 if self.given_tensor is self.tensor else self.given_tensor.reads)

    def make_model(self) -> FittedModel:
        """Fit or reuse the model. Fail if the input has changed meanwhile, or if Ctrl-C was pressed."""
        self.model = self.step.run(self.tensor, self.monitor, self.client, self.journal)
        if not isinstance(self.step, Reuse):
            if isinstance(source := self.step.source, Stack):
                self.model = with_variables(self.model, source, self.given_tensor, self.monitor)
            self.model = self.step.with_filled_cells(self.model, self.tensor, self.monitor, self.client)
        self.interrupt.fit_is_over = True
        self.fingerprint.check()
        if self.interrupt.pressed:
            raise KeyboardInterrupt
        return self.model


@contextmanager
def _turn(
    request: Request,
    number: int,
    client: "Client | None",
    snapshot: Snapshot | None = None,
    carries_others: bool = False,
    keep_interrupted: bool = True,
) -> Iterator[_Turn]:
    """Set up the progress display, the means to stop, the tensor and the checkpoint of one variable.

    If it `carries_others` to an output, its checkpoint also compares the input's other variables.
    """
    step = request.steps[number]
    source, interrupt, is_fit = step.source, Interrupt(step.options.callback), not isinstance(step, Reuse)
    if is_fit:
        interrupted_model.clear()
    with ExitStack() as stack:
        watcher = stack.enter_context(watching(source, client, request.progress, interrupt))
        # Ctrl-C keeps the model only where there is a person to take it.
        if (watcher.screen is not None or hasattr(sys, "ps1")) and can_catch_ctrl_c():
            stack.enter_context(interrupt.catching_ctrl_c(watcher.show_stopping))
            if client:
                from dtucker.execution.cluster.interrupts import shielded

                stack.enter_context(shielded(client))
        monitor = _monitor(step, request.stop, watcher)
        tensor = source.tensor(client, monitor.read)
        stack.enter_context(released_on_error(tensor))
        snapshot = snapshot or Snapshot.of(source)
        fingerprint = Fingerprint(
            source, step.selection, tensor, snapshot, client, monitor.read, carries_others
        )
        batch = request.batch.for_variable(number, len(request.steps))
        journal = stack.enter_context(checkpointed(batch, monitor, step.identity, fingerprint, request.paths))
        turn = _Turn(step, client, monitor, interrupt, fingerprint, journal)
        try:
            yield turn
        except KeyboardInterrupt:
            if turn.model is None or not (is_fit and keep_interrupted):
                raise
            interrupted_model.append(turn.model)
            passes = turn.model.report.passes
            raise KeyboardInterrupt(f"The model after {passes} passes is dtucker.interrupted()") from None
        finally:
            watcher.model = turn.model


def _monitor(step: Step, stop: StopRequest, callback: Callback) -> Monitor:
    """Return a monitor whose every report of progress is also a moment to stop or to save the checkpoint."""

    def on_progress(progress: Progress) -> bool | None:
        stop.check()
        if isinstance(monitor.journal, Checkpoint):
            monitor.journal.flush_if_due()
        return callback(progress)

    monitor = Monitor(replace(step.options, callback=on_progress))
    return monitor


@contextmanager
def _workers(request: Request, cluster: "Cluster | None" = None) -> Iterator["Client | None"]:
    """Yield the client to run on, or None for threads. Refuse a job that does not fit in their memory."""
    is_own = cluster is not None and cluster.is_local
    if is_own:
        plan(request, cluster).require()
    with _connected(request, cluster) as client:
        # Arrays that Python holds already need no plan, and making one would import Dask's scheduler.
        needs_plan = not is_own and (cluster or any(source.form.chunks for source in request.sources))
        # A cluster that has no workers yet is waited for.
        if needs_plan and (resources := runner_for(client).resources()):
            plan_job(request, resources).require()
        if cluster and client:
            log.info("Dashboard: %s", client.dashboard_link)
        yield client


@contextmanager
def _connected(request: Request, cluster: "Cluster | None") -> Iterator["Client | None"]:
    """Yield a client of `cluster`, which is started if it is local; or else the client that Python has."""
    if cluster is None:
        yield request.client or active_client()
        return
    from dtucker.execution.cluster.local_cluster import connect

    with connect(cluster, gains_from_processes(request)) as client:
        yield client
