"""One run of a command: check everything, start the cluster, fit, write."""

from collections.abc import Hashable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from distributed import Client

from dtucker.api import load
from dtucker.cli.printing import announce
from dtucker.cli.requests import Request, read_requests
from dtucker.display.html_report import write_report
from dtucker.display.watch_and_interrupt import watching
from dtucker.errors import InputError
from dtucker.execution.cluster.local_cluster import connect
from dtucker.execution.protocols import DataTensor
from dtucker.execution.runners import runner_for
from dtucker.execution.threads import single_threaded_blas
from dtucker.fitted.extension import extend
from dtucker.fitted.model import FittedModel
from dtucker.io.file_types import is_single_file
from dtucker.io.input.change_detection import Snapshot
from dtucker.io.input.open import Input
from dtucker.io.output.atomic_write import Draft, OutputLock, lock_output
from dtucker.io.output.destinations import (
    check_export,
    check_free,
    check_model_path,
    check_place,
    check_report_path,
)
from dtucker.io.output.provenance import provenance
from dtucker.io.output.result_variables import CompletedVariable, ResultVariable, result_variables
from dtucker.io.output.write import check_output, write_output
from dtucker.jobs.checkpoint import MODEL, OUTPUT, RUN, Checkpoint, checkpointed, deliver, watched
from dtucker.jobs.fingerprint import Contents
from dtucker.jobs.memory_plan import Plan
from dtucker.methods.monitor import Monitor
from dtucker.model import Model
from dtucker.options.batch import Alarm, Batch
from dtucker.paths import Location, locate
from dtucker.report import Phase


def plan(**flags: Any) -> Plan:
    request = _largest(read_requests(**flags))
    with ExitStack() as stack:
        client = None if request.cluster.is_local else stack.enter_context(connect(request.cluster))
        if (found := request.plan(client)) is None:
            raise InputError(
                "The scheduler has no workers. Start them, or give --workers and --memory-limit."
            )
    return found


def run_each(
    batch: Batch,
    alarm: Alarm,
    *,
    out: str | Path | None = None,
    save: str | None = None,
    uncertainty: bool = False,
    overwrite: bool = False,
    report: str | None = None,
    **flags: Any,
) -> list[tuple[Hashable, FittedModel]]:
    """Fit each variable, unless a model is `saved`; then write the filled data to `out`, or `save` the model.

    A model that is extended may go to `save` as well.
    """
    requests, resumable = read_requests(**flags), batch.checkpoint is not None
    path = _check(requests, out, save, uncertainty, overwrite or resumable)
    apart = (*(place for request in requests for place in request.inputs), path)
    if resumable:
        check_place(batch.checkpoint, apart, "checkpoint")
    others = (*apart, *(locate(place) for place in (save, batch.checkpoint) if place))
    page = check_report_path(report, overwrite or resumable, others) if report else None
    snapshot = Snapshot.of(*(request.fitting.source for request in requests), carried=bool(out))

    with lock_output(path, overwrite, resumable) as claim:
        # With a checkpoint, an output that is there may be this job's own.
        check_free(path, overwrite or resumable)
        with _cluster(_largest(requests)) as client:
            job = _Job(
                requests,
                snapshot,
                claim,
                client,
                batch,
                alarm,
                apart,
                filling=bool(out),
                uncertainty=uncertainty,
            )
            done: list[_Done] = []
            with job.sharing_output():
                for _ in requests:
                    done.append(job.next_variable(done))
    if out and save:
        Model(done[0].whole).save(save, overwrite=overwrite or (resumable and _is_same(save, done[0].whole)))
    if page:
        write_report(page, [(one.covering, one.output.source) for one in done])
    return [(one.output.source.name, one.whole) for one in done]


@dataclass(frozen=True)
class _Done:
    """One variable: its model, the part of that `covering` the data, and the name of its checkpointed run."""

    whole: FittedModel
    covering: FittedModel
    output: CompletedVariable
    run: Any

    def counting(self, reads: float) -> "_Done":
        report = replace(self.whole.report, reads=reads)
        return replace(
            self, whole=replace(self.whole, report=report), covering=replace(self.covering, report=report)
        )


@dataclass(frozen=True)
class _Job:
    """The output is the data if `filling`, and otherwise the model. Nothing may be written to `apart`."""

    requests: Sequence[Request]
    snapshot: Snapshot
    claim: OutputLock
    client: Client
    batch: Batch
    alarm: Alarm
    apart: Sequence[Location]
    filling: bool
    uncertainty: bool

    def sharing_output(self) -> AbstractContextManager[None]:
        """Workers write only filled Zarr stores. The driver writes models and single files."""
        listed = all(request.fitting.source.form.listed for request in self.requests)
        if not self.filling or listed or is_single_file(self.claim.path):
            return nullcontext()
        return runner_for(self.client).sharing(self.claim.lease.proof)

    def next_variable(self, earlier: Sequence[_Done]) -> _Done:
        """Fit the variable after those that are `earlier`. With the last one, write the output too."""
        request, client = self.requests[len(earlier)], self.client
        source, last = request.fitting.source, request is self.requests[-1]
        batch = self.batch.for_variable(len(earlier), len(self.requests))
        with watching(source, client, True) as show:
            monitor = watched(replace(request.fitting.options, callback=show), self.alarm)
            tensor = source.tensor(client, monitor.read)
            selection, carried = request.fitting.selection, last and self.filling
            contents = Contents(source, selection, tensor, self.snapshot, client, monitor.read, carried)
            with checkpointed(batch, monitor, request.identity, contents, self.apart) as journal:
                resumed = monitor.resume(OUTPUT if last else MODEL) is not None
                check_free(self.claim.path, self.claim.overwrite or resumed)
                whole, covering = _model(request, tensor, monitor, client, journal)
                # Only the last variable keeps its cache, so that each has all the room for its fit.
                opened = (lambda: tensor) if last else partial(source.tensor, client, monitor.read)
                results = _results(covering, source, self.uncertainty) if self.filling else ()
                done = _Done(whole, covering, CompletedVariable(source, opened, results), monitor.resume(RUN))
                if last:
                    recipe = f"fill, uncertainty {self.uncertainty}" if self.filling else "model"
                    recipe += "".join(f", after {one.run}" for one in earlier)
                    deliver(
                        self.claim,
                        journal,
                        self.snapshot,
                        recipe,
                        partial(self._write, [*earlier, done], monitor),
                    )
        return done.counting(tensor.reads)

    def _write(self, done: Sequence[_Done], monitor: Monitor, draft: Draft) -> None:
        """The output has the provenance of its first variable, and each of several variables its own."""
        if not self.filling:
            from dtucker.fitted.storage import write_model

            return write_model(done[0].whole, draft.path)
        monitor.enter(Phase.WRITE)
        pairs = list(zip(done, self.requests, strict=True))
        records = [provenance(one.whole.options, one.whole.report, request.named) for one, request in pairs]
        parts = [one.output for one in done]
        if len(parts) > 1:
            parts = [part.described(record) for part, record in zip(parts, records, strict=True)]
        with single_threaded_blas():
            write_output(parts, draft, records[0], self.client)


def _check(
    requests: Sequence[Request], out: Any, save: str | None, uncertainty: bool, replacing: bool
) -> Location:
    """Refuse what can be refused before a cluster is started, and return the place of the output."""
    first, inputs = requests[0], [place for request in requests for place in request.inputs]
    if len(requests) > 1 and (save or first.model):
        raise InputError("A model is of one variable. Give one --var, or use `dtucker complete`.")
    if first.model and first.dim is None:
        _results(first.model, first.fitting.source, uncertainty)
    elif uncertainty and not first.fitting.options.is_plain:
        raise InputError(
            "--uncertainty needs held-out entries, which only the default method without --nonnegative "
            "has. Leave one out."
        )
    if out is None:
        return check_model_path(save, inputs)
    sources = [request.fitting.source for request in requests]
    for source in sources:
        source.form.check_size(source.shape)
    shapes = [source.shape for source in sources for _ in range(3 if uncertainty else 1)]
    check_export(out, shapes, max(source.decoder.dtype.itemsize for source in sources))
    check_output(sources, out)
    path = check_place(out, inputs)
    if save:
        check_free(check_model_path(save, (*inputs, path)), replacing)
    return path


def _largest(requests: Sequence[Request]) -> Request:
    return max(requests, key=lambda request: (request.heavy, request.size))


def _model(
    request: Request, tensor: DataTensor, monitor: Monitor, client: Client, journal: Checkpoint | None
) -> tuple[FittedModel, FittedModel]:
    """The job's model, and the part of it that covers the data."""
    if request.model is None or request.dim is None:
        model = request.model or request.fitting.run(tensor, monitor, client, journal)
        return model, model
    source, mode = request.fitting.source, request.model.mode(request.dim)
    whole = extend(request.model, source, tensor, mode, client)
    return whole, whole.select(mode, slice(request.model.shape[mode], whole.shape[mode])).for_filling(source)


def _is_same(path: str, model: FittedModel) -> bool:
    """Whether an earlier run of this job saved the model at `path`."""
    return locate(path).exists() and load(path).report == model.report


@contextmanager
def _cluster(request: Request) -> Iterator[Client]:
    """A client, if the job fits on its workers."""
    if request.cluster.is_local and (found := request.plan()):
        found.require()
    with connect(request.cluster, request.heavy) as client:
        if not request.cluster.is_local and (found := request.plan(client)):
            found.require()
        announce(client)
        yield client


def _results(model: FittedModel, source: Input, uncertainty: bool) -> list[ResultVariable]:
    fill = model.fill_map(source)
    if not uncertainty:
        return result_variables(source, fill, None)
    errors, flag = model.error_map(source), model.flag_map(source)
    return result_variables(source, fill, (errors, flag))
