"""The commands and their flags. The engine is imported only when one runs."""

import re
from collections.abc import Callable
from traceback import format_exc
from typing import Any

import click

from dtucker.batch_options import Batch
from dtucker.cli.batch_flags import BATCH_FLAGS, CLUSTER_FLAGS
from dtucker.cli.input_flags import INPUT_FLAGS, SPELLING_FLAGS, WEIGHTS_FLAG
from dtucker.cli.logs import logging_to_stderr
from dtucker.cli.method_flags import METHOD_FLAGS, parse_mode
from dtucker.cli.prior_flags import PRIOR_FLAGS
from dtucker.cli.signals import stoppable
from dtucker.errors import InputError, RunError
from dtucker.locations import redact
from dtucker.method_options import METHODS
from dtucker.options import Options, Rank
from dtucker.report import EVALUATED_CELLS
from dtucker.version import __version__

Command = Callable[..., Any]


class BadInput(click.ClickException):
    exit_code = 2


class Commands(click.Group):
    """Bad input exits with 2 and a failed run with 1, each with one message."""

    def invoke(self, ctx: click.Context) -> Any:
        try:
            with logging_to_stderr():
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


def parse_rank(text: str | None) -> Rank:
    if text is None:
        return None
    parts = [part.strip() for part in text.strip("()[] ").split(",")]
    if all(part.isdecimal() for part in parts):
        return int(parts[0]) if len(parts) == 1 else [int(part) for part in parts]
    pairs = [re.fullmatch(r"(.+?)\s*=\s*(\d+)", part) for part in parts]
    named: dict[Any, int] = {pair[1]: int(pair[2]) for pair in pairs if pair}
    if len(named) < len(parts):
        raise InputError(f"--rank is {text!r}. Give whole numbers, as in 40, or 40,60,60, or time=40,lat=60.")
    return named


def _flags(*options: Callable[[Command], Command]) -> Callable[[Command], Command]:
    def decorate(command: Command) -> Command:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate


input_flags = _flags(*INPUT_FLAGS)
solver_flags = _flags(
    click.option(
        "--rank",
        metavar="RANK",
        callback=lambda _, __, text: parse_rank(text),
        help="The highest rank to allow: 40, or 40,60,60, or time=40,lat=60. Left out, it is found.",
    ),
    click.option("--method", type=click.Choice(METHODS), default=Options.method, help="The algorithm."),
    click.option("--max-passes", default=Options.max_passes, help="The most evaluations of the gradient."),
    click.option(
        "--tol", type=float, help="The relative residual or duality gap to stop at; set by --method."
    ),
    click.option("--random-state", default=Options.random_state, help="The seed of the samples."),
    WEIGHTS_FLAG,
    *PRIOR_FLAGS,
    *METHOD_FLAGS,
)
fit_flags = _flags(
    solver_flags, click.option("--init", metavar="MODEL", help="A saved model of such data, to start from.")
)
run_flags = _flags(*CLUSTER_FLAGS)
uncertainty_flag = click.option(
    "--uncertainty", is_flag=True, help="Also write each value's standard error, and whether it was filled."
)
json_flag = click.option("--json", "as_json", is_flag=True, help="Print the report as one JSON object.")
overwrite_flag = click.option("--overwrite", is_flag=True, help="Replace an existing output.")
report_flag = click.option(
    "--report", metavar="FILE.html", help="Also write the report, with plots, as one page."
)
output_flags = _flags(overwrite_flag, *BATCH_FLAGS, report_flag, json_flag)
model_flag = click.option(
    "--model", "saved", metavar="MODEL", required=True, help="A model that `dtucker fit` saved."
)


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
@_flags(input_flags, fit_flags, run_flags, uncertainty_flag, output_flags)
def complete(as_json: bool, **flags: Any) -> None:
    """Fit a model to IN, and write IN with its gaps filled to OUT."""
    _run(flags, as_json, flags["out"])


@main.command()
@click.argument("data", metavar="IN")
@click.argument("save", metavar="MODEL")
@_flags(input_flags, fit_flags, run_flags, output_flags)
def fit(as_json: bool, **flags: Any) -> None:
    """Fit a model to IN, and save it as MODEL."""
    _run(flags, as_json, flags["save"])


@main.command()
@click.argument("data", metavar="IN")
@click.argument("out", metavar="OUT")
@_flags(model_flag, input_flags, run_flags, uncertainty_flag, output_flags)
def fill(as_json: bool, **flags: Any) -> None:
    """Write IN to OUT with its gaps filled from a saved model."""
    _run(flags, as_json, flags["out"])


@main.command()
@click.argument("data", metavar="NEW")
@click.argument("out", metavar="OUT")
@model_flag
@click.option(
    "--dim",
    metavar="DIM",
    required=True,
    callback=lambda _, __, text: parse_mode(text),
    help="The name or number of the dimension along which the slices are new.",
)
@click.option("--save", metavar="NEW_MODEL", help="Also save the model with the new slices.")
@_flags(input_flags, WEIGHTS_FLAG, run_flags, uncertainty_flag, output_flags)
def extend(as_json: bool, **flags: Any) -> None:
    """Write the slices NEW to OUT with their gaps filled from a saved model, without a refit."""
    _run(flags, as_json, flags["out"])


@main.command()
@click.argument("entries", metavar="ENTRIES")
@click.argument("out", metavar="OUT")
@_flags(model_flag, *SPELLING_FLAGS, overwrite_flag, json_flag)
def predict(as_json: bool, **flags: Any) -> None:
    """Write a saved model's values at the ENTRIES of a table or .tns file to the table OUT."""
    from dtucker.cli import display, predictions

    display.summarise_predictions(predictions.run(**flags), as_json, flags["out"])


def _run(flags: dict[str, Any], as_json: bool, written: str) -> None:
    batch = Batch.taken_from(flags)
    with stoppable(batch) as alarm:
        from dtucker.cli import display, jobs

        models = jobs.run_each(batch, alarm, **flags)
    display.summarise_each(models, as_json, written)


@main.command()
@click.argument("data", metavar="IN")
@_flags(input_flags, fit_flags, run_flags, json_flag)
def plan(as_json: bool, **flags: Any) -> None:
    """Say what completing IN would take, without reading it. Exit with 2 if it cannot fit."""
    from dtucker.cli import display, jobs

    display.show_plan(found := jobs.plan(**flags), as_json)
    found.require()


@main.command()
@click.argument("path", metavar="MODEL")
@_flags(report_flag, overwrite_flag, json_flag)
def info(path: str, report: str | None, overwrite: bool, as_json: bool) -> None:
    """Describe a saved model."""
    from dtucker.api import load
    from dtucker.cli import display

    model = load(path)
    if report:
        model.save_report(report, overwrite=overwrite)
    display.summarise(model, as_json)


@main.command()
@click.argument("data", metavar="IN")
@_flags(input_flags, solver_flags)
@click.option(
    "--max-cells", default=EVALUATED_CELLS, help="Of larger data, test a contiguous part this large."
)
@json_flag
def evaluate(as_json: bool, var: tuple[str, ...], **flags: Any) -> None:
    """Hide entries of IN as its gaps do, fill them, and print the error beside those of simpler fills."""
    from dtucker import api
    from dtucker.cli import display

    flags["var"] = var[0] if len(var) == 1 else var or None
    display.summarise_evaluation(api.evaluate(**flags, progress=True), as_json)


@main.command()
@_flags(run_flags, json_flag)
def demo(**flags: Any) -> None:
    """Make a store with gaps, complete it on a local cluster, and print the true error."""
    with stoppable(Batch()) as alarm:
        from dtucker.cli.demo import run_demo

        run_demo(alarm, **flags)
