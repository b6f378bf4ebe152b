"""The flags, in the groups that commands share. Most are made from the options of the same names."""

from collections.abc import Callable
from dataclasses import Field, fields
from pathlib import Path
from typing import Any

import click
from click import option

from dtucker.cli.flag_types import FLAG_TYPES
from dtucker.io.read_options import AGGREGATES
from dtucker.options.combinations import SCOPES
from dtucker.options.fit import Options
from dtucker.options.job import BatchOptions, OutputOptions

Command = Callable[..., Any]
Flag = Callable[[Command], Command]


def together(*flags: Flag) -> Flag:
    """Return one decorator that adds `flags`, in the order in which the help is to list them."""

    def decorate(command: Command) -> Command:
        for flag in reversed(flags):
            command = flag(command)
        return command

    return decorate


def _flags_of(options: Any) -> Flag:
    """Return the flags of the options that a dataclass declares."""
    return together(*(_flag(declared) for declared in fields(options) if declared.metadata["kind"].syntax))


def _flag(declared: Field[Any]) -> Flag:
    word = declared.name.replace("_", "-")
    syntax, meaning = declared.metadata["kind"].syntax, declared.metadata["meaning"]
    if scope := SCOPES.get(declared.name):
        meaning += f" For --method {', '.join(scope.methods)}."
    if syntax is bool:
        # A choice that is left to validation can also be turned off.
        names = f"--{word}/--no-{word}" if declared.default is None else f"--{word}"
        return option(names, is_flag=True, default=declared.default, help=meaning)
    if isinstance(syntax, tuple):
        syntax = click.Choice(syntax)
    elif isinstance(syntax, str):
        syntax = FLAG_TYPES[syntax]
    return option(f"--{word}", type=syntax, default=declared.default, help=meaning)


def _split(text: str) -> list[str]:
    """Return the names in a list with commas. A path that exists may have commas of its own."""
    return [text] if Path(text).exists() else [name.strip() for name in text.split(",")]


table_text = together(
    option("--dims", type=FLAG_TYPES["A,B,C"], help="The columns that label a row of a table."),
    option("--decimal", metavar="MARK", help="'.' or ',', where a table's numbers could have either."),
    option("--date-format", metavar="FORMAT", help="Such as %d/%m/%Y, where a table's dates are unclear."),
    option("--encoding", metavar="NAME", help="The encoding of a table's text, if it is not UTF-8."),
    option("--sheet", metavar="NAME", help="The sheet of a workbook that has several."),
)
reading = together(
    option(
        "--var",
        "--value",
        "var",
        metavar="NAME",
        multiple=True,
        callback=lambda context, flag, names: names[0] if len(names) == 1 else list(names) or None,
        help="The variable, or column of values, where there are several. `complete` takes more than one.",
    ),
    option("--mask", metavar="PATH_OR_VAR", help="An array that is true where the data is observed."),
    option(
        "--weights", metavar="PATH_OR_VAR", help="How much each entry counts: 1 over its error's variance."
    ),
    option(
        "--covariates",
        metavar="PATH_OR_VAR,...",
        multiple=True,
        callback=lambda context, flag, lists: [one for text in lists for one in _split(text)] or None,
        help="Other variables that the data depends on, such as the weather.",
    ),
    option("--missing-value", type=float, help="One more stored value that marks a gap."),
    table_text,
    option("--aggregate", type=click.Choice(AGGREGATES), help="How to join the repeated entries of a table."),
    option(
        "--wide",
        is_flag=True,
        default=None,
        help="The table has a column for each sensor, though it could be long.",
    ),
    option("--restore-rows", is_flag=True, help="Add the rows that a wide table's regular time axis lacks."),
)
fitting = together(
    option(
        "--rank",
        type=FLAG_TYPES["RANK"],
        help="The highest rank to allow: 40, or 40,60,60, or time=40,lat=60. By default it is found.",
    ),
    option("--domain", metavar="PATH_OR_VAR", help="An array that is true where to fill, or `all`."),
    _flags_of(Options),
)
max_gap = _flag(next(declared for declared in fields(Options) if declared.name == "max_gap"))
init = option("--init", metavar="MODEL", help="A saved model of such data, to start from.")
cluster = together(
    option("--workers", type=click.IntRange(1), help="Worker processes of one thread for the local cluster."),
    option("--memory-limit", metavar="SIZE", help="Memory for each local worker, such as 2GB."),
    option("--scheduler", metavar="ADDRESS", help="Run on this Dask scheduler, not on a local cluster."),
    option("--scheduler-file", metavar="PATH", help="Run on the Dask scheduler that wrote this file."),
)
_OUTPUT = {declared.name: declared for declared in fields(OutputOptions)}
uncertainty = together(_flag(_OUTPUT["uncertainty"]), _flag(_OUTPUT["members"]))
overwrite = _flag(_OUTPUT["overwrite"])
report, save = _flag(_OUTPUT["report"]), _flag(_OUTPUT["save"])
as_json = option("--json", "as_json", is_flag=True, help="Print the report as one JSON object.")
output = together(overwrite, _flags_of(BatchOptions), report, as_json)
model = option(
    "--model", "model_path", metavar="MODEL", required=True, help="A model that `dtucker fit` saved."
)
dim = option(
    "--dim",
    type=FLAG_TYPES["DIM"],
    required=True,
    help="The name or number of the dimension along which the slices are new.",
)
