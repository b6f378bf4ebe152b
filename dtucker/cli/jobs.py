"""One run of a command: check everything, start the cluster, fit, write."""

import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, fields, replace
from math import prod
from pathlib import Path
from typing import Any

from distributed import Client

from dtucker.api import load
from dtucker.batch_options import Alarm, Batch
from dtucker.cli.display import announce, progress_display
from dtucker.errors import InputError
from dtucker.execution.data import Data
from dtucker.execution.local import Cluster, connect
from dtucker.execution.runners import runner_for
from dtucker.execution.threads import single_threaded_blas
from dtucker.fitting import Fitting
from dtucker.io.geometry import read_geometry
from dtucker.io.identity import describe_data, digest
from dtucker.io.inputs import Input, open_input
from dtucker.io.models import Stored, check_model_path, write_model
from dtucker.io.outputs import Variable, variables, write_output
from dtucker.io.provenance import provenance
from dtucker.io.staging import Draft, check_free, check_place, claimed
from dtucker.journal import OUTPUT, checkpointed, deliver, watched
from dtucker.kernels.fill import WasFilled
from dtucker.locations import Location, locate
from dtucker.model import Model
from dtucker.options import Options, Rank
from dtucker.planning import Plan, make_plan
from dtucker.report import Phase


@dataclass(frozen=True)
class Request:
    """A command's flags, checked, and its inputs, open. With a saved `model`, nothing is to be fitted."""

    fitting: Fitting
    model: Model | None
    cluster: Cluster
    inputs: Sequence[Location]
    named: dict[str, Any]

    @property
    def size(self) -> int:
        return prod(self.fitting.source.shape) * self.fitting.source.decoder.dtype.itemsize

    def plan(self, client: Client | None = None) -> Plan | None:
        """For a running scheduler there is none until it has a worker."""
        resources = runner_for(client).resources() if client else self.cluster.resources(self.size)
        fitting = self.fitting
        return make_plan(fitting.source, fitting.options, fitting.limit, resources) if resources else None

    def identity(self, tensor: Data) -> dict[str, str]:
        if self.model is None:
            return self.fitting.identity(tensor)
        model = digest((self.model.tucker, self.model.report))
        return describe_data(self.fitting.source, tensor) | {"the checksum of the saved model": model}


def read_request(
    data: str | Path,
    *,
    saved: str | None = None,
    rank: Rank = None,
    var: str | None = None,
    mask: str | None = None,
    domain: str | None = None,
    missing_value: float | None = None,
    **flags: Any,
) -> Request:
    cluster = Cluster(**{each.name: flags.pop(each.name, None) for each in fields(Cluster)})
    options, model = Options(**flags), load(saved) if saved else None
    source = (
        model.open(data, mask, var, missing_value) if model else open_input(data, var, mask, missing_value)
    )
    limit = options.limits(rank, source.shape, source.raw.dims)
    fitting = Fitting(source, read_geometry(source, data, domain), options, limit)
    named = {"data": os.fspath(data), "var": var, "mask": mask, "domain": domain, "model": saved}
    inputs = (*source.paths, *(locate(given) for given in (data, saved) if given))
    return Request(fitting, model, cluster, inputs, named | {"missing_value": source.missing_value})


def plan(**flags: Any) -> Plan:
    request = read_request(**flags)
    with ExitStack() as stack:
        client = None if request.cluster.is_local else stack.enter_context(connect(request.cluster, 0))
        if (found := request.plan(client)) is None:
            raise InputError(
                "The scheduler has no workers. Start them, or give --workers and --memory-limit."
            )
    return found


def run(
    batch: Batch,
    alarm: Alarm,
    *,
    out: str | Path | None = None,
    save: str | None = None,
    uncertainty: bool = False,
    overwrite: bool = False,
    **flags: Any,
) -> Model:
    """Fit the data, unless a model is `saved`; then `save` the model, or write the filled data to `out`."""
    request = read_request(**flags)
    fitting, source, resumable = request.fitting, request.fitting.source, batch.checkpoint is not None
    # Refuse what can be refused before a cluster is started.
    if request.model:
        _results(request.model, source, uncertainty)
    elif uncertainty and fitting.options.method != Options.method:
        raise InputError(
            "--uncertainty needs held-out entries, which only the default method has. Leave one out."
        )
    path = check_model_path(save, request.inputs) if save else check_place(out, request.inputs)
    apart = (*request.inputs, path)
    if resumable:
        check_place(batch.checkpoint, apart, "checkpoint")

    with claimed(path, overwrite, resumable) as claim:
        # With a checkpoint, an output that is there may be this job's own.
        check_free(path, overwrite or resumable)
        with _cluster(request) as client, progress_display() as show:
            monitor = watched(replace(fitting.options, callback=show), alarm)
            tensor = source.tensor(client, monitor.read)
            with checkpointed(batch, monitor, lambda: request.identity(tensor), apart) as journal:
                check_free(path, overwrite or monitor.resume(OUTPUT) is not None)
                model = request.model or fitting.run(tensor, monitor, client, journal)

                def write(draft: Draft) -> None:
                    if save:
                        return write_model(Stored(**vars(model)), draft.path)
                    monitor.enter(Phase.WRITE)
                    attrs = provenance(model.options, model.report, request.named)
                    with single_threaded_blas():
                        write_output(
                            source, tensor, _results(model, source, uncertainty), draft, attrs, client
                        )

                deliver(claim, journal, "model" if save else f"fill, uncertainty {uncertainty}", write)
    return replace(model, report=replace(model.report, reads=tensor.reads))


@contextmanager
def _cluster(request: Request) -> Iterator[Client]:
    """A client, if the job fits on its workers."""
    if request.cluster.is_local and (found := request.plan()):
        found.require()
    with connect(request.cluster, request.size) as client:
        if not request.cluster.is_local and (found := request.plan(client)):
            found.require()
        announce(client)
        yield client


def _results(model: Model, source: Input, uncertainty: bool) -> list[Variable]:
    fill = model.aligned(model.filling, source)
    if not uncertainty:
        return variables(source, fill, None)
    errors, flag = (
        model.aligned(function, source) for function in (model.errors(), WasFilled(model.filling))
    )
    return variables(source, fill, (errors, flag))
