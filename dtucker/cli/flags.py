"""The flags, in the groups that commands share. Each takes its default from the option of the same name."""

from collections.abc import Callable
from typing import Any

import click
from click import option

from dtucker.cli.flag_types import (
    parse_bounds,
    parse_list,
    parse_mode,
    parse_mode_or_none,
    parse_mode_weights,
    parse_modes,
    parse_rank,
)
from dtucker.io.read_options import AGGREGATES
from dtucker.options.batch import Batch
from dtucker.options.choices import VALIDATIONS, PriorOptions
from dtucker.options.fit import Options
from dtucker.options.methods import METHODS, STARTS, MethodOptions

Command = Callable[..., Any]


def together(*flags: Callable[[Command], Command]) -> Callable[[Command], Command]:
    """One decorator that adds `flags`, in the order in which the help lists them."""

    def decorate(command: Command) -> Command:
        for flag in reversed(flags):
            command = flag(command)
        return command

    return decorate


def _parsed(parse: Callable[[str], Any]) -> Callable[..., Any]:
    """A callback that parses a flag if it is given. As a `type`, Click would drop the error's message."""
    return lambda context, flag, text: None if text is None else parse(text)


spelling = together(
    option(
        "--dims",
        metavar="A,B,C",
        callback=_parsed(parse_list),
        help="Tables: the columns that label an entry.",
    ),
    option("--decimal", metavar="MARK", help="Tables: '.' or ',', where the numbers could have either."),
    option("--date-format", metavar="FORMAT", help="Tables: such as %d/%m/%Y, where dates are unclear."),
    option("--encoding", metavar="NAME", help="Tables: that of the text, if it is not UTF-8."),
)
reading = together(
    option(
        "--var",
        "--value",
        "var",
        metavar="NAME",
        multiple=True,
        help="The variable, or column of values, where there are several. `complete` takes more than one.",
    ),
    option("--mask", metavar="PATH_OR_VAR", help="An array that is true where the data is observed."),
    option("--missing-value", type=float, help="One more stored value that marks a gap."),
    spelling,
    option("--aggregate", type=click.Choice(AGGREGATES), help="Tables: how to join repeated entries."),
)
weights = option(
    "--weights", metavar="PATH_OR_VAR", help="How much each entry counts: 1 over its error's variance."
)
# Where and within what to fill, and what validation would otherwise choose.
priors = together(
    option("--domain", metavar="PATH_OR_VAR", help="An array that is true where to fill, or `all`."),
    option(
        "--bounds",
        metavar="LOW,HIGH",
        callback=_parsed(parse_bounds),
        help="Clip the filled values. An end that is left out is open.",
    ),
    option(
        "--validation",
        type=click.Choice(VALIDATIONS),
        default=PriorOptions.validation,
        help="Hold out entries shaped like the gaps, or at random.",
    ),
    option("--robust", is_flag=True, help="Keep entries that lie far from the model out of the fit."),
    option("--shrinkage", type=float, help="The penalty, as in a report. Left out, it is chosen."),
    option(
        "--mean-along",
        metavar="DIM",
        callback=_parsed(parse_mode_or_none),
        help="Take out each location's mean along this dimension, or `none`. Left out, it is chosen.",
    ),
    option(
        "--smooth",
        metavar="DIMS",
        callback=_parsed(parse_modes),
        help="The dimensions whose neighbours are alike, or `none`. Left out, they are found.",
    ),
    option(
        "--local/--no-local",
        default=None,
        help="Correct the fill from nearby values. Left out, it is chosen.",
    ),
)
# The options that only some methods take.
methods = together(
    option("--nonnegative", is_flag=True, help="auto, block-cg: a non-negative core and factors."),
    option(
        "--start",
        type=click.Choice(STARTS),
        default=MethodOptions.start,
        help="block-cg: what fills the gaps for the first HOSVD.",
    ),
    option(
        "--penalty",
        default=MethodOptions.penalty,
        help="Convex methods: λ, in standard deviations of the data. 0 fits it exactly.",
    ),
    option(
        "--mode-weights",
        metavar="WEIGHTS",
        callback=_parsed(parse_mode_weights),
        help="constraint, mixture: γ for each dimension, as 1,1,0.5 or time=0.5. 0 leaves it out.",
    ),
    option(
        "--mode",
        metavar="DIM",
        callback=_parsed(parse_mode),
        help="matrix: the name or number of the low-rank dimension.",
    ),
    option(
        "--unshrunk",
        default=MethodOptions.unshrunk,
        help="Convex methods: the share of each mode's singular values to leave unshrunk.",
    ),
    option(
        "--scratch", metavar="DIR", help="All but auto: a folder for working files that every worker sees."
    ),
)
cluster = together(
    option("--workers", type=click.IntRange(1), help="Worker processes of one thread for the local cluster."),
    option("--memory-limit", metavar="SIZE", help="Memory for each local worker, such as 2GB."),
    option("--scheduler", metavar="ADDRESS", help="Run on this Dask scheduler, not on a local cluster."),
    option("--scheduler-file", metavar="PATH", help="Run on the Dask scheduler that wrote this file."),
)
batch = together(
    option(
        "--checkpoint",
        metavar="DIR",
        help="Keep the work here, and resume from it when the command is run again.",
    ),
    option(
        "--checkpoint-every",
        metavar="TIME",
        default=str(Batch.checkpoint_every),
        help="The time between checkpoints.",
    ),
    option(
        "--time-limit", metavar="TIME", help="Save and exit with 75 before this is up: 5400, 90m or 01:30:00."
    ),
)
solver = together(
    option(
        "--rank",
        metavar="RANK",
        callback=_parsed(parse_rank),
        help="The highest rank to allow: 40, or 40,60,60, or time=40,lat=60. Left out, it is found.",
    ),
    option("--method", type=click.Choice(METHODS), default=Options.method, help="The algorithm."),
    option("--max-passes", default=Options.max_passes, help="The most evaluations of the gradient."),
    option("--tol", type=float, help="The relative residual or duality gap to stop at; set by --method."),
    option("--random-state", default=Options.random_state, help="The seed of the samples."),
    weights,
    priors,
    methods,
)
fitting = together(
    solver, option("--init", metavar="MODEL", help="A saved model of such data, to start from.")
)
uncertainty = option(
    "--uncertainty", is_flag=True, help="Also write each value's standard error, and whether it was filled."
)
as_json = option("--json", "as_json", is_flag=True, help="Print the report as one JSON object.")
overwrite = option("--overwrite", is_flag=True, help="Replace an existing output.")
report = option("--report", metavar="FILE.html", help="Also write the report, with plots, as one page.")
output = together(overwrite, batch, report, as_json)
model = option("--model", "saved", metavar="MODEL", required=True, help="A model that `dtucker fit` saved.")
dim = option(
    "--dim",
    metavar="DIM",
    required=True,
    callback=_parsed(parse_mode),
    help="The name or number of the dimension along which the slices are new.",
)
