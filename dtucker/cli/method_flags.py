"""The flags of the options that only some methods take."""

from collections.abc import Hashable

import click

from dtucker.errors import InputError
from dtucker.method_options import STARTS, MethodOptions, ModeWeights


def parse_mode(text: str) -> Hashable:
    return int(text) if text.removeprefix("-").isdecimal() else text


def parse_weights(text: str) -> ModeWeights:
    entries = [entry.rpartition("=") for entry in text.strip("()[] ").split(",")]
    names = [parse_mode(name.strip()) for name, _, _ in entries if name.strip()]
    try:
        weights = [float(value) for _, _, value in entries]
        return dict(zip(names, weights, strict=True)) if names else weights
    except ValueError:
        raise InputError(f"--mode-weights is {text!r}. Give numbers, as in 1,1,0.5, or time=0.5.") from None


METHOD_FLAGS = (
    click.option("--nonnegative", is_flag=True, help="auto, block-cg: a non-negative core and factors."),
    click.option(
        "--start",
        type=click.Choice(STARTS),
        default=MethodOptions.start,
        help="block-cg: what fills the gaps for the first HOSVD.",
    ),
    click.option(
        "--penalty",
        default=MethodOptions.penalty,
        help="Convex methods: λ, in standard deviations of the data. 0 fits it exactly.",
    ),
    click.option(
        "--mode-weights",
        metavar="WEIGHTS",
        callback=lambda _, __, text: text if text is None else parse_weights(text),
        help="constraint, mixture: γ for each dimension, as 1,1,0.5 or time=0.5. 0 leaves it out.",
    ),
    click.option(
        "--mode",
        metavar="DIM",
        callback=lambda _, __, text: text if text is None else parse_mode(text),
        help="matrix: the name or number of the low-rank dimension.",
    ),
    click.option(
        "--unshrunk",
        default=MethodOptions.unshrunk,
        help="Convex methods: the share of each mode's singular values to leave unshrunk.",
    ),
    click.option(
        "--scratch", metavar="DIR", help="All but auto: a folder for working files that every worker sees."
    ),
)
