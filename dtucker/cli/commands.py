"""The commands, and how their errors and logs are shown. The engine is imported only when one runs."""

import logging
import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from traceback import format_exc
from typing import Any

import click

from dtucker.cli import flags
from dtucker.cli.flags import together
from dtucker.errors import InputError, RunError, Stopped
from dtucker.jobs.stopping import StopRequest, stopping_on_signals
from dtucker.options.job import BatchOptions, OutputOptions
from dtucker.options.keywords import fields_in
from dtucker.paths import redact
from dtucker.report import EVALUATED_CELLS
from dtucker.version import __version__

BAD_INPUT_STATUS, RESUMABLE_STATUS = 2, 75


class BadInput(click.ClickException):
    exit_code = BAD_INPUT_STATUS


class Commands(click.Group):
    """A group of commands in which bad input exits with 2 and a failed run with 1, each with one message."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        ctx.meta["command"] = shlex.join(["dtucker", *map(redact, args)])
        return super().parse_args(ctx, args)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            with _logging_to_stderr():
                return super().invoke(ctx)
        except InputError as error:
            raise BadInput(redact(str(error))) from error
        except (click.ClickException, click.exceptions.Exit, click.Abort):
            raise
        except Exception as error:
            if ctx.params["traceback"]:
                click.echo(redact(format_exc()), err=True)
            if isinstance(error, RunError):
                raise click.ClickException(redact(str(error))) from error
            raise click.ClickException(
                f"The run failed with {type(error).__name__}: {redact(str(error))}\n"
                "Start the command with `dtucker --traceback` to see where."
            ) from error


@click.group(cls=Commands, context_settings={"show_default": True, "help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="dtucker")
@click.option("--traceback", is_flag=True, help="Show where a failed run failed.")
def main(traceback: bool) -> None:
    """Fill the gaps in N-way arrays with a low-rank Tucker model.

    IN is a Zarr store, a file (.nc .h5 .tif .grib .mat .npy .npz .csv .xlsx .parquet .tns), or a quoted
    pattern of files to join. OUT has the format of its suffix, and is otherwise Zarr.
    Either may be a URL, such as s3://bucket/data.zarr.
    """


@main.command()
@click.argument("data", metavar="IN")
@click.argument("out", metavar="OUT")
@together(flags.reading, flags.fitting, flags.init, flags.cluster, flags.uncertainty, flags.output)
def complete(**given: Any) -> None:
    """Fit a model to IN, and write IN with its gaps filled to OUT."""
    _run_job(**given)


@main.command()
@click.argument("data", metavar="IN")
@click.argument("save", metavar="MODEL")
@together(flags.reading, flags.fitting, flags.init, flags.cluster, flags.output)
def fit(**given: Any) -> None:
    """Fit a model to IN, and save it as MODEL."""
    _run_job(**given)


@main.command()
@click.argument("data", metavar="IN")
@click.argument("out", metavar="OUT")
@together(flags.model, flags.reading, flags.max_gap, flags.cluster, flags.uncertainty, flags.output)
def fill(**given: Any) -> None:
    """Write IN to OUT with its gaps filled from a saved model."""
    _run_job(**given)


@main.command()
@click.argument("data", metavar="NEW")
@click.argument("out", metavar="OUT")
@together(flags.model, flags.dim, flags.save, flags.reading, flags.max_gap)
@together(flags.cluster, flags.uncertainty, flags.output)
def extend(**given: Any) -> None:
    """Write the slices NEW to OUT with their gaps filled from a saved model, without a refit."""
    _run_job(**given)


@main.command()
@click.argument("entries", metavar="ENTRIES")
@click.argument("out", metavar="OUT")
@together(flags.model, flags.table_text, flags.overwrite, flags.as_json)
def predict(as_json: bool, **given: Any) -> None:
    """Write a saved model's values at the ENTRIES of a table or .tns file to the table OUT."""
    from dtucker.cli.printing import print_predictions
    from dtucker.jobs.predict import write_predictions

    print_predictions(write_predictions(**given), as_json, given["out"])


@main.command()
@click.argument("data", metavar="IN")
@together(flags.reading, flags.fitting, flags.init, flags.cluster, flags.as_json)
def plan(data: str, as_json: bool, **given: Any) -> None:
    """Say what completing IN would take, without reading it. Exit with 2 if it cannot fit."""
    from dtucker.cli.printing import print_result
    from dtucker.execution.cluster.local_cluster import Cluster
    from dtucker.jobs import run
    from dtucker.jobs.request import Request

    cluster = Cluster(**fields_in(given, Cluster))
    found = run.plan(Request.to_fit(data, given["rank"], given, several=True), cluster)
    print_result(found.to_dict(), found.rows(), as_json)
    found.require()


@main.command()
@click.argument("path", metavar="MODEL")
@together(flags.report, flags.overwrite, flags.as_json)
def info(path: str, report: str | None, overwrite: bool, as_json: bool) -> None:
    """Describe a saved model."""
    from dtucker.api import load
    from dtucker.cli.printing import print_model

    model = load(path)
    if report:
        model.save_report(report, overwrite=overwrite)
    print_model(model._fitted, as_json)


@main.command()
@click.argument("data", metavar="IN")
@together(flags.reading, flags.fitting)
@click.option(
    "--max-cells", default=EVALUATED_CELLS, help="Of larger data, test a contiguous part this large."
)
@flags.as_json
def evaluate(as_json: bool, **given: Any) -> None:
    """Hide entries of IN as its gaps do, fill them, and print the error beside those of simpler fills."""
    from dtucker import api
    from dtucker.cli.printing import print_result

    evaluation = api.evaluate(**given, progress=True)
    print_result(evaluation.to_dict(), evaluation.rows(), as_json)


@main.command()
@together(flags.cluster, flags.as_json)
def demo(as_json: bool, **given: Any) -> None:
    """Make a store with gaps, complete it on a local cluster, and print the true error."""
    with _exiting_on_stop(BatchOptions()) as stop:
        from dtucker.cli.demo import run_demo
        from dtucker.cli.printing import print_model
        from dtucker.execution.cluster.local_cluster import Cluster

        model, true_rmse = run_demo(Cluster(**given), stop)
    print_model(model, as_json, true_rmse=true_rmse)


def _run_job(data: str, as_json: bool, model_path: str | None = None, **given: Any) -> None:
    """Run a command that writes filled data or a model, and print its reports."""
    outputs = OutputOptions(**fields_in(given, OutputOptions))
    with _exiting_on_stop(BatchOptions(**fields_in(given, BatchOptions))) as stop:
        from dtucker.cli.printing import print_models
        from dtucker.execution.cluster.local_cluster import Cluster
        from dtucker.jobs import run
        from dtucker.jobs.request import Request

        cluster, given = Cluster(**fields_in(given, Cluster)), given | {"stop": stop, "progress": True}
        given["command"] = click.get_current_context().meta["command"]
        if model_path is None:
            request = Request.to_fit(data, given["rank"], given, several=outputs.out is not None)
        else:
            request = Request.to_reuse(model_path, data, given, given.get("dim"))
        models = run.write(request, outputs, cluster)
    print_models(models, as_json, str(outputs.out or outputs.save))


@contextmanager
def _exiting_on_stop(batch: BatchOptions) -> Iterator[StopRequest]:
    """Stop on a signal or at the time limit, and exit with 75 if the job can be resumed, or else with 1."""
    try:
        with stopping_on_signals(batch.working_seconds) as stop:
            yield stop
    except Stopped as error:
        if batch.checkpoint is None:
            raise click.ClickException(
                f"{error} To keep the work another time, give --checkpoint."
            ) from error
        click.echo(f"{error} Run the same command again to go on.", err=True)
        raise click.exceptions.Exit(RESUMABLE_STATUS) from error


class _StderrHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        click.echo(redact(record.getMessage()), err=True)


@contextmanager
def _logging_to_stderr() -> Iterator[None]:
    """Show the library's log as plain lines."""
    log, handler = logging.getLogger("dtucker"), _StderrHandler()
    level = log.level
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    try:
        yield
    finally:
        log.removeHandler(handler)
        log.setLevel(level)
