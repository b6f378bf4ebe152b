"""Declaring an option once, with its default, the kind of value that it takes, and its meaning.

The check of a value, the flag of the command line and the lines in `help(dtucker.fit)` all come from that.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, fields
from math import inf
from numbers import Integral, Real
from os import PathLike
from textwrap import fill, indent
from typing import Any, TypeVar, get_args

from dtucker.errors import InputError

T = TypeVar("T")


@dataclass(frozen=True)
class Kind:
    """A kind of value. A value that it does not accept is refused with the `remedy`.

    `syntax` says how a flag is written. It is a type, a tuple of choices, or a word that the help shows and
    that cli/flag_types.py may have a parser for. An option without a syntax has no flag.
    """

    syntax: type | tuple[str, ...] | str | None
    accepts: Callable[[Any], bool] = lambda value: True
    remedy: str = ""


def option(default: T, kind: Kind, meaning: str) -> T:
    """Declare a field of a dataclass as an option. If its default is None, None is always accepted."""
    return field(default=default, metadata={"kind": kind, "meaning": meaning})


def check_values(options: Any) -> None:
    """Refuse the first option of a dataclass whose value is not of its kind."""
    for declared in fields(options):
        value, kind = getattr(options, declared.name), declared.metadata["kind"]
        if not (value is declared.default or kind.accepts(value)):
            raise InputError(f"{declared.name} is {value!r}. {kind.remedy}")


def describe_options(*classes: Any) -> str:
    """Return the options of dataclasses as parameters in a docstring."""
    meanings = {each.name: each.metadata["meaning"] for options in classes for each in fields(options)}
    return "\n".join(f"{name}\n{indent(fill(meaning, 100), '    ')}" for name, meaning in meanings.items())


def is_whole(value: Any, least: int) -> bool:
    return isinstance(value, Integral) and not isinstance(value, bool) and int(value) >= least


def is_from_zero(value: Any, below: float = inf) -> bool:
    """Return whether `value` is a number of zero or more that is less than `below`."""
    return isinstance(value, Real) and not isinstance(value, bool) and 0 <= float(value) < below


def one_of(literal: Any) -> Kind:
    """Return the kind whose values are the words of a `Literal` type."""
    words = get_args(literal)
    return Kind(
        words, lambda value: isinstance(value, str) and value in words, f"Choose from: {', '.join(words)}."
    )


def whole_number(least: int) -> Kind:
    return Kind(int, lambda value: is_whole(value, least), f"Give a whole number of {least} or more.")


TRUE_OR_FALSE = Kind(bool, lambda value: isinstance(value, bool), "Give True or False.")
ZERO_OR_MORE = Kind(float, is_from_zero, "Give a number of 0 or more.")
ABOVE_ZERO = Kind(
    float, lambda value: is_from_zero(value) and value > 0, "Give a number above 0, such as 0.01."
)
SHARE = Kind(float, lambda value: is_from_zero(value, 1), "Give a share from 0 up to, but not including, 1.")
FOLDER = Kind(
    "DIR", lambda value: isinstance(value, str | PathLike) and value != "", "Give the path of a folder."
)
PATH = Kind("PATH", FOLDER.accepts, "Give a path or a URL.")
FUNCTION = Kind(None, callable, "Give a function of one argument.")
# Values of these kinds are checked once the dimensions of the data are known.
DIMENSION = Kind("DIM")
DIMENSION_OR_FALSE = Kind("DIM|none")
DIMENSIONS = Kind("DIMS|none")
GAP_LENGTHS = Kind("DIM=LENGTH|none")
NUMBER_PER_DIMENSION = Kind("NUMBERS")
