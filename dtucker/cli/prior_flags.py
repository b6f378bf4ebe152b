"""The flags that say where and within what to fill, and that set what validation would choose."""

from collections.abc import Hashable

import click

from dtucker.cli.method_flags import parse_mode
from dtucker.errors import InputError
from dtucker.prior_options import VALIDATIONS, PriorOptions


def parse_bounds(text: str) -> list[float | None]:
    try:
        low, high = (
            None if end.strip().lower() in ("", "none") else float(end)
            for end in text.strip("()[] ").split(",")
        )
    except ValueError:
        raise InputError(
            f"--bounds is {text!r}. Give LOW,HIGH, as in 0,100; an end that is left out is open."
        ) from None
    return [low, high]


def parse_modes(text: str) -> list[Hashable]:
    return [] if text.lower() == "none" else [parse_mode(name.strip()) for name in text.split(",")]


PRIOR_FLAGS = (
    click.option("--domain", metavar="PATH_OR_VAR", help="An array that is true where to fill, or `all`."),
    click.option(
        "--bounds",
        metavar="LOW,HIGH",
        callback=lambda _, __, text: text if text is None else parse_bounds(text),
        help="Clip the filled values. An end that is left out is open.",
    ),
    click.option(
        "--validation",
        type=click.Choice(VALIDATIONS),
        default=PriorOptions.validation,
        help="Hold out entries shaped like the gaps, or at random.",
    ),
    click.option("--robust", is_flag=True, help="Keep entries that lie far from the model out of the fit."),
    click.option("--shrinkage", type=float, help="The penalty, as in a report. Left out, it is chosen."),
    click.option(
        "--mean-along",
        metavar="DIM",
        callback=lambda _, __, text: text if text is None else text.lower() != "none" and parse_mode(text),
        help="Take out each location's mean along this dimension, or `none`. Left out, it is chosen.",
    ),
    click.option(
        "--smooth",
        metavar="DIMS",
        callback=lambda _, __, text: text if text is None else parse_modes(text),
        help="The dimensions whose neighbours are alike, or `none`. Left out, they are found.",
    ),
    click.option(
        "--local/--no-local",
        default=None,
        help="Correct the fill from nearby values. Left out, it is chosen.",
    ),
)
