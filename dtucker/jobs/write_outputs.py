"""What a job writes: the checks that come before any work, and the atomic write that can be resumed."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Self
from uuid import uuid4

from dtucker.errors import InputError, RunError
from dtucker.execution.protocols import DataTensor, Mappable
from dtucker.execution.threads import single_threaded_blas
from dtucker.fitted.ensemble import ensemble, require_members
from dtucker.fitted.model import FittedModel
from dtucker.io.file_types import Format, format_of, is_single_file
from dtucker.io.input.change_detection import Snapshot
from dtucker.io.input.open import Input
from dtucker.io.input.stacking import result_sources, result_tensors
from dtucker.io.output.atomic_write import Draft, OutputLock, signature
from dtucker.io.output.destinations import (
    check_free,
    check_model_path,
    check_place,
    check_report_path,
)
from dtucker.io.output.provenance import provenance
from dtucker.io.output.result_variables import (
    CompletedVariable,
    ResultVariable,
    members_variable,
    result_variables,
)
from dtucker.io.output.write import check_output, write_output
from dtucker.io.stored_array import is_a
from dtucker.jobs.checkpoint import OUTPUT, RUN, Checkpoint
from dtucker.jobs.fill_or_extend import Reuse
from dtucker.jobs.request import Request, describe_input
from dtucker.options.job import OutputOptions
from dtucker.paths import Location, locate

if TYPE_CHECKING:
    from distributed import Client

log = logging.getLogger("dtucker")


@dataclass(frozen=True)
class ModelledVariable:
    """A variable of the input that has its model.

    The part of the model that is `covering` fills `source`, and `open` gives the tensor of that `as_given`.
    `run` is the token of the checkpointed fit, if there was one.
    """

    source: Input
    model: FittedModel
    covering: FittedModel
    open: Callable[[], DataTensor]
    run: str | None

    def result_tensor(self, result: int) -> Mappable:
        return result_tensors(self.source, self.open())[result]


@dataclass(frozen=True)
class Outputs:
    """The outputs of a request, checked. `path` gets the filled data or, if none is asked for, the model.

    `snapshot` has the files of the input as they were when the job began.
    """

    request: Request
    options: OutputOptions
    path: Location
    report_path: Location | None
    snapshot: Snapshot

    @classmethod
    def of(cls, request: Request, options: OutputOptions) -> Self:
        """Refuse whatever cannot be written, or would be written over an input or over another output."""
        if options.out is not None:
            _check_filled_data(request, options)
        snapshot = Snapshot.of(*request.sources, carried=options.out is not None)
        # The snapshot also knows the files behind an xarray or Dask object.
        taken = [*request.paths, *(listing.root for listing in snapshot.listings)]
        path = (
            check_model_path(options.save, taken) if options.out is None else check_place(options.out, taken)
        )
        taken.append(path)
        # With a checkpoint, an output that is there may be this job's own.
        may_exist = options.overwrite or request.batch.checkpoint is not None
        if options.out is not None and options.save is not None:
            taken.append(check_model_path(options.save, taken))
            check_free(taken[-1], may_exist)
        if request.batch.checkpoint is not None:
            taken.append(check_place(request.batch.checkpoint, taken, "checkpoint"))
        report_path = None if options.report is None else check_report_path(options.report, may_exist, taken)
        return cls(request, options, path, report_path, snapshot)

    @property
    def has_filled_data(self) -> bool:
        return self.options.out is not None

    @property
    def is_written_by_workers(self) -> bool:
        """Workers write only filled Zarr stores. The driver writes models, lists and single files."""
        listed = all(source.form.listed for source in self.request.variables)
        return self.has_filled_data and not listed and not is_single_file(self.path)

    def write(
        self,
        variables: Sequence[ModelledVariable],
        lock: OutputLock,
        journal: Checkpoint | None,
        client: "Client | None",
        announce: Callable[[], None],
    ) -> None:
        """Write the output at `path`, unless an earlier run of the job did. `announce` marks the start.

        The output is put in place only if the input has not changed.
        """
        stamp = None if journal is None else self._stamp(variables, journal)
        if journal and journal.get(OUTPUT) == (stamp, signature(self.path)):
            log.info("%s is already whole.", self.path)
            return
        with lock.draft(stamp) as draft:
            try:
                self._write_draft(variables, draft, client, announce)
            finally:
                try:
                    self.snapshot.check()
                except RunError:
                    # The draft may hold parts of two versions of the input, so it must never be resumed.
                    draft.stamp = None
                    raise
            if journal:
                # This is noted before the move, so a job that is killed just after it knows its own output.
                journal.put(OUTPUT, (stamp, signature(draft.path)))
                journal.flush()

    def write_extras(self, variables: Sequence[ModelledVariable], client: "Client | None") -> None:
        """Write the model that is saved beside filled data, and the HTML report, if they are asked for."""
        options, model = self.options, variables[0].model
        if self.has_filled_data and options.save is not None:
            from dtucker.fitted.storage import read_model, save_model

            is_resumed = self.request.batch.checkpoint is not None and locate(options.save).exists()
            replacing = options.overwrite or (is_resumed and read_model(options.save).report == model.report)
            save_model(model, options.save, replacing)
        if self.report_path:
            from dtucker.display.html_report import write_report

            request = self.request
            job = {
                "Input": describe_input(request.data),
                "Output": options.out,
                "Model": options.save
                or (request.model_path if isinstance(request.steps[0], Reuse) else None),
                "Command": request.command,
            }
            subjects = [(one.covering, one.source) for one in variables]
            write_report(self.report_path, subjects, {k: str(v) for k, v in job.items() if v}, client)

    def _stamp(self, variables: Sequence[ModelledVariable], journal: Checkpoint) -> str:
        """Return text that two runs share only if they would write the same output."""
        if journal.get(RUN) is None:
            journal.put(RUN, uuid4().hex)
            journal.flush()
        words = [journal.get(RUN), *(f"after {one.run}" for one in variables[:-1])]
        extras = f"uncertainty {self.options.uncertainty}, members {self.options.members}"
        words.append(f"fill, {extras}" if self.has_filled_data else "model")
        data = self.request.data
        if any(is_a(data, *kind) for kind in _LABELLED):
            # The checkpoint compares the files of an input, but not what else an object carries over.
            from dask.base import tokenize

            words.append(tokenize(data))
        return ", ".join(words)

    def _write_draft(
        self,
        variables: Sequence[ModelledVariable],
        draft: Draft,
        client: "Client | None",
        announce: Callable[[], None],
    ) -> None:
        """Write the data or the model. Of several variables, each has a provenance of its own."""
        if not self.has_filled_data:
            from dtucker.fitted.storage import write_model

            return write_model(variables[0].model, draft.path)
        announce()
        parts, records = [], []
        for number, one in enumerate(variables):
            records.append(
                provenance(one.model.options, one.model.report, self.request.described_inputs(number))
            )
            for k, source in enumerate(result_sources(one.source)):
                results = _results(one.covering, one.source, k, self.options)
                part = CompletedVariable(source, partial(one.result_tensor, k), results)
                parts.append(part.described(records[-1]) if len(variables) > 1 else part)
        with single_threaded_blas():
            write_output(parts, draft, records[0], client)


_LABELLED = (("xarray", "Dataset"), ("xarray", "DataArray"), ("pandas", "DataFrame"), ("pandas", "Series"))


def _check_filled_data(request: Request, options: OutputOptions) -> None:
    """Refuse filled data or standard errors that the job cannot make, or that the format cannot hold."""
    step, sources = request.steps[0], request.variables
    if isinstance(step, Reuse) and step.mode is None:
        _results(step.model, step.source, 0, options)
    elif isinstance(step, Reuse) and options.uncertainty:
        step.model.require_errors()
    elif options.uncertainty:
        step.options.check_with(uncertainty=True)
    if options.members:
        _check_members(request, options)
    for source in sources:
        source.form.check_size(source.shape)
    # The standard errors and the flags of what was filled are two more arrays for each variable.
    check_output(sources, options.out, 3 if options.uncertainty else 1)


def _check_members(request: Request, options: OutputOptions) -> None:
    if isinstance(step := request.steps[0], Reuse):
        require_members(step.model)
    else:
        step.options.check_with(members=options.members)
    if format_of(options.out) not in (None, Format.ZARR, Format.NETCDF, Format.NPZ):
        raise InputError(
            f"{options.out} has no room for the dimension that members adds. End it in .nc, .zarr or .npz."
        )


def _results(model: FittedModel, source: Input, result: int, options: OutputOptions) -> list[ResultVariable]:
    fill, part = model.fill_map(source, result), result_sources(source)[result]
    others = (
        (model.error_map(source, result), model.flag_map(source, result)) if options.uncertainty else None
    )
    results = result_variables(part, fill, others)
    if options.members:
        seed = model.options.get("random_state", 0)
        results.append(members_variable(part, *ensemble(model, source, result, options.members, seed)))
    return results
