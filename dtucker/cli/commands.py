"""The commands, and how their errors and logs are shown. The engine is imported only when one runs."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import fields
from traceback import format_exc
from typing import Any

import click

from dtucker.cli import flags
from dtucker.cli.flags import together
from dtucker.errors import InputError, RunError
from dtucker.jobs.stopping import stoppable
from dtucker.options.batch import Batch
from dtucker.paths import redact
from dtucker.report import EVALUATED_CELLS
from dtucker.version import __version__


class _Lines(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        click.echo(redact(record.getMessage()), err=True)


@contextmanager
def _logging_to_stderr() -> Iterator[None]:
    """Show the library's log as plain lines."""
    log, lines = logging.getLogger("dtucker"), _Lines()
    level = log.level
    log.addHandler(lines)
    log.setLevel(logging.INFO)
    try:
        yield
    finally:
        log.removeHandler(lines)
        log.setLevel(level)


class BadInput(click.ClickException):
    exit_code = 2


class Commands(click.Group):
    """Bad input exits with 2 and a failed run with 1, each with one message."""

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

    IN is a Zarr store, a file (.nc .h5 .mat .npy .npz .csv .parquet .tns), or a quoted pattern of files
    to join. OUT has the format of its suffix, and is otherwise Zarr.
    Either may be a URL, such as s3://bucket/data.zarr.
    """


@main.command()
@click.argument("data", metavar="IN")
@click.argument("out", metavar="OUT")
@together(flags.reading, flags.fitting, flags.init, flags.cluster, flags.uncertainty, flags.output)
def complete(as_json: bool, **given: Any) -> None:
    """Fit a model to IN, and write IN with its gaps filled to OUT."""
    _run(given, as_json, given["out"])


@main.command()
@click.argument("data", metavar="IN")
@click.argument("save", metavar="MODEL")
@together(flags.reading, flags.fitting, flags.init, flags.cluster, flags.output)
def fit(as_json: bool, **given: Any) -> None:
    """Fit a model to IN, and save it as MODEL."""
    _run(given, as_json, given["save"])


@main.command()
@click.argument("data", metavar="IN")
@click.argument("out", metavar="OUT")
@together(flags.model, flags.reading, flags.cluster, flags.uncertainty, flags.output)
def fill(as_json: bool, **given: Any) -> None:
    """Write IN to OUT with its gaps filled from a saved model."""
    _run(given, as_json, given["out"])


@main.command()
@click.argument("data", metavar="NEW")
@click.argument("out", metavar="OUT")
@together(flags.model, flags.dim)
@click.option("--save", metavar="NEW_MODEL", help="Also save the model with the new slices.")
@together(flags.reading, flags.cluster, flags.uncertainty, flags.output)
def extend(as_json: bool, **given: Any) -> None:
    """Write the slices NEW to OUT with their gaps filled from a saved model, without a refit."""
    _run(given, as_json, given["out"])


@main.command()
@click.argument("entries", metavar="ENTRIES")
@click.argument("out", metavar="OUT")
@together(flags.model, flags.table_text, flags.overwrite, flags.as_json)
def predict(as_json: bool, **given: Any) -> None:
    """Write a saved model's values at the ENTRIES of a table or .tns file to the table OUT."""
    from dtucker.cli import predictions
    from dtucker.cli import printing as display

    display.summarise_predictions(predictions.run(**given), as_json, given["out"])


@main.command()
@click.argument("data", metavar="IN")
@together(flags.reading, flags.fitting, flags.init, flags.cluster, flags.as_json)
def plan(as_json: bool, **given: Any) -> None:
    """Say what completing IN would take, without reading it. Exit with 2 if it cannot fit."""
    from dtucker.cli import jobs
    from dtucker.cli import printing as display

    found = jobs.plan(**given)
    display.show(found.to_dict(), found.rows(), as_json)
    found.require()


@main.command()
@click.argument("path", metavar="MODEL")
@together(flags.report, flags.overwrite, flags.as_json)
def info(path: str, report: str | None, overwrite: bool, as_json: bool) -> None:
    """Describe a saved model."""
    from dtucker.api import load
    from dtucker.cli import printing as display

    model = load(path)
    if report:
        model.save_report(report, overwrite=overwrite)
    display.summarise(model._fitted, as_json)


@main.command()
@click.argument("data", metavar="IN")
@together(flags.reading, flags.fitting)
@click.option(
    "--max-cells", default=EVALUATED_CELLS, help="Of larger data, test a contiguous part this large."
)
@flags.as_json
def evaluate(as_json: bool, var: tuple[str, ...], **given: Any) -> None:
    """Hide entries of IN as its gaps do, fill them, and print the error beside those of simpler fills."""
    from dtucker import api
    from dtucker.cli import printing as display

    given["var"] = var[0] if len(var) == 1 else var or None
    evaluation = api.evaluate(**given, progress=True)
    display.show(evaluation.to_dict(), evaluation.rows(), as_json)


@main.command()
@together(flags.cluster, flags.as_json)
def demo(**given: Any) -> None:
    """Make a store with gaps, complete it on a local cluster, and print the true error."""
    with stoppable(Batch()) as alarm:
        from dtucker.cli.demo import run_demo

        run_demo(alarm, **given)


def _run(given: dict[str, Any], as_json: bool, written: str) -> None:
    batch = Batch(**{each.name: given.pop(each.name) for each in fields(Batch)})
    with stoppable(batch) as alarm:
        from dtucker.cli import jobs
        from dtucker.cli import printing as display

        models = jobs.run_each(batch, alarm, **given)
    display.summarise_each(models, as_json, written)
