"""One run of a command: check everything, start the cluster, fit, write."""

from dataclasses import replace
from math import prod
from pathlib import Path
from typing import Any

from dtucker.api import fit_tensor, load
from dtucker.cli.display import announce, progress_display
from dtucker.errors import InputError
from dtucker.execution.local import connect
from dtucker.execution.threads import single_threaded_blas
from dtucker.io.geometry import read_geometry
from dtucker.io.inputs import Input, open_input
from dtucker.io.models import check_model_path
from dtucker.io.outputs import Variable, variables, write_output
from dtucker.io.staging import check_output
from dtucker.kernels.fill import WasFilled
from dtucker.model import Model
from dtucker.options import Options, Rank
from dtucker.report import Phase
from dtucker.solvers.monitor import Monitor


def run(
    data: str | Path,
    *,
    out: str | Path | None = None,
    save: str | None = None,
    saved: str | None = None,
    rank: Rank = None,
    var: str | None = None,
    mask: str | None = None,
    domain: str | None = None,
    uncertainty: bool = False,
    missing_value: float | None = None,
    workers: int | None = None,
    memory_limit: str | None = None,
    scheduler: str | None = None,
    overwrite: bool = False,
    **flags: Any,
) -> Model:
    """Fit `data`, unless a model is `saved`; then `save` the model, or write the filled data to `out`."""
    options, model = Options(**flags), load(saved) if saved else None
    source = (
        model.open(data, mask, var, missing_value) if model else open_input(data, var, mask, missing_value)
    )
    inputs = (*source.paths, Path(saved)) if saved else source.paths
    # Refuse what can be refused before a cluster is started.
    options.limits(rank, source.shape, source.raw.dims)
    geometry = read_geometry(source, data, domain)
    if model:
        _results(model, source, uncertainty)
    elif uncertainty and options.method != Options.method:
        raise InputError(
            "--uncertainty needs held-out entries, which only the default method has. Leave one out."
        )
    if save:
        check_model_path(save, overwrite, inputs)
    path = None if out is None else check_output(out, overwrite, inputs)

    with connect(
        scheduler, workers, memory_limit, prod(source.shape) * source.decoder.dtype.itemsize
    ) as client:
        announce(client)
        with progress_display() as show:
            monitor = Monitor(replace(options, callback=show))
            tensor = source.tensor(client, monitor.read)
            model = model or fit_tensor(source, tensor, geometry, rank, monitor, client)
            if save:
                model.save(save, overwrite=overwrite)
            if path:
                monitor.enter(Phase.WRITE)
                with single_threaded_blas():
                    write_output(
                        source, tensor, _results(model, source, uncertainty), path, overwrite, client
                    )
    return replace(model, report=replace(model.report, reads=tensor.reads))


def _results(model: Model, source: Input, uncertainty: bool) -> list[Variable]:
    fill = model.aligned(model.filling, source)
    if not uncertainty:
        return variables(source, fill, None)
    errors, flag = (
        model.aligned(function, source) for function in (model.errors(), WasFilled(model.filling))
    )
    return variables(source, fill, (errors, flag))
