"""The flags that say how to read the data."""

import click

from dtucker.io.reading import AGGREGATES

SPELLING_FLAGS = (
    click.option(
        "--dims",
        metavar="A,B,C",
        callback=lambda _, __, text: text and [name.strip() for name in text.split(",")],
        help="Tables: the columns that label an entry.",
    ),
    click.option(
        "--decimal", metavar="MARK", help="Tables: '.' or ',', where the numbers could have either."
    ),
    click.option(
        "--date-format", metavar="FORMAT", help="Tables: such as %d/%m/%Y, where dates are unclear."
    ),
    click.option("--encoding", metavar="NAME", help="Tables: that of the text, if it is not UTF-8."),
)
INPUT_FLAGS = (
    click.option(
        "--var",
        "--value",
        "var",
        metavar="NAME",
        multiple=True,
        help="The variable, or column of values, where there are several. `complete` takes more than one.",
    ),
    click.option("--mask", metavar="PATH_OR_VAR", help="An array that is true where the data is observed."),
    click.option("--missing-value", type=float, help="One more stored value that marks a gap."),
    *SPELLING_FLAGS,
    click.option("--aggregate", type=click.Choice(AGGREGATES), help="Tables: how to join repeated entries."),
)
WEIGHTS_FLAG = click.option(
    "--weights", metavar="PATH_OR_VAR", help="How much each entry counts: 1 over its error's variance."
)
