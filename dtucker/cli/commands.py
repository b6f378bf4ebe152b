"""The commands and their flags. The engine is imported only when one runs."""

import re
from collections.abc import Callable
from typing import Any

import click

from dtucker.cli.method_flags import METHOD_FLAGS
from dtucker.cli.prior_flags import PRIOR_FLAGS
from dtucker.errors import InputError
from dtucker.method_options import METHODS
from dtucker.options import Options, Rank
from dtucker.version import __version__

Command = Callable[..., Any]


class BadInput(click.ClickException):
    exit_code = 2


class Commands(click.Group):
    """Bad input exits with 2 and a failed run with 1, each with one message."""

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except InputError as error:
            raise BadInput(str(error)) from error
        except (click.ClickException, click.exceptions.Exit, click.Abort):
            raise
        except Exception as error:
            if ctx.params["traceback"]:
                raise
            raise click.ClickException(
                f"The run failed with {type(error).__name__}: {error}\n"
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


input_flags = _flags(
    click.option("--var", metavar="NAME", help="The variable to use, where there are several."),
    click.option("--mask", metavar="PATH_OR_VAR", help="An array that is true where the data is observed."),
    click.option("--missing-value", type=float, help="One more stored value that marks a gap."),
)
fit_flags = _flags(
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
    *PRIOR_FLAGS,
    *METHOD_FLAGS,
)
run_flags = _flags(
    click.option(
        "--workers", type=click.IntRange(1), help="Worker processes of one thread for the local cluster."
    ),
    click.option("--memory-limit", metavar="SIZE", help="Memory for each local worker, such as 2GB."),
    click.option(
        "--scheduler", metavar="ADDRESS", help="Run on this Dask scheduler, not on a local cluster."
    ),
)
uncertainty_flag = click.option(
    "--uncertainty", is_flag=True, help="Also write each value's standard error, and whether it was filled."
)
json_flag = click.option("--json", "as_json", is_flag=True, help="Print the report as one JSON object.")
output_flags = _flags(
    click.option("--overwrite", is_flag=True, help="Replace an existing output."), json_flag
)


@click.group(cls=Commands, context_settings={"show_default": True, "help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="dtucker")
@click.option("--traceback", is_flag=True, help="Show where a failed run failed.")
def main(traceback: bool) -> None:
    """Fill the gaps in N-way arrays with a low-rank Tucker model.

    IN is a Zarr store or a NetCDF file. OUT is NetCDF if it ends in .nc, and otherwise Zarr.
    """


@main.command()
@click.argument("data", metavar="IN")
@click.argument("out", metavar="OUT")
@_flags(input_flags, fit_flags, run_flags, uncertainty_flag, output_flags)
def complete(as_json: bool, **flags: Any) -> None:
    """Fit a model to IN, and write IN with its gaps filled to OUT."""
    from dtucker.cli import display, jobs

    display.summarise(jobs.run(**flags), as_json, flags["out"])


@main.command()
@click.argument("data", metavar="IN")
@click.argument("save", metavar="MODEL")
@_flags(input_flags, fit_flags, run_flags, output_flags)
def fit(as_json: bool, **flags: Any) -> None:
    """Fit a model to IN, and save it as MODEL."""
    from dtucker.cli import display, jobs

    display.summarise(jobs.run(**flags), as_json, flags["save"])


@main.command()
@click.argument("data", metavar="IN")
@click.argument("out", metavar="OUT")
@click.option("--model", "saved", metavar="MODEL", required=True, help="A model that `dtucker fit` saved.")
@_flags(input_flags, run_flags, uncertainty_flag, output_flags)
def fill(as_json: bool, **flags: Any) -> None:
    """Write IN to OUT with its gaps filled from a saved model."""
    from dtucker.cli import display, jobs

    display.summarise(jobs.run(**flags), as_json, flags["out"])


@main.command()
@click.argument("path", metavar="MODEL")
@json_flag
def info(path: str, as_json: bool) -> None:
    """Describe a saved model."""
    from dtucker.api import load
    from dtucker.cli import display

    display.summarise(load(path), as_json)


@main.command()
@_flags(run_flags, json_flag)
def demo(**flags: Any) -> None:
    """Make a store with gaps, complete it on a local cluster, and print the true error."""
    from dtucker.cli.demo import run_demo

    run_demo(**flags)
