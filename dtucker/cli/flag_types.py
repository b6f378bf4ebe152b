"""Turning the text of a flag into the value that its option has in Python."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any

import click


@dataclass
class Parsed(click.ParamType):  # type: ignore[type-arg]  # Older versions of Click take no parameter.
    """A type of flag that the help shows as `name`. If `parse` raises a ValueError, `remedy` is shown."""

    name: str
    parse: Callable[[str], Any]
    remedy: str = ""

    def get_metavar(self, param: click.Parameter, ctx: click.Context) -> str:
        return self.name

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        try:
            return self.parse(value)
        except ValueError:
            self.fail(f"{value!r}. {self.remedy}", param, ctx)


def _names(text: str) -> list[str]:
    return [part.strip() for part in text.split(",")]


def _numbers(text: str) -> list[str]:
    """Split a list of numbers, which may be in brackets as it is in Python."""
    return _names(text.strip("()[] "))


def _dimension(text: str) -> Hashable:
    """Return a dimension's number, or else its name."""
    return int(text) if text.removeprefix("-").isdecimal() else text


def _dimension_or_false(text: str) -> Hashable:
    return False if text.lower() == "none" else _dimension(text)


def _dimensions(text: str) -> list[Hashable]:
    return [] if text.lower() == "none" else list(map(_dimension, _names(text)))


def _per_dimension(text: str, key: Callable[[str], Hashable], value: Callable[[str], Any]) -> Any:
    """Return `1,2` as a list and `time=1,lat=2` as a dict."""
    entries = [entry.rpartition("=") for entry in _numbers(text)]
    keys = [key(name.strip()) for name, _, _ in entries if name.strip()]
    values = [value(number) for _, _, number in entries]
    # A mixture of the two forms, or a name that is repeated, leaves fewer names than values.
    return dict(zip(dict.fromkeys(keys), values, strict=True)) if keys else values


def _rank(text: str) -> Any:
    rank = _per_dimension(text, str, int)
    return rank[0] if isinstance(rank, list) and len(rank) == 1 else rank


def _gap_lengths(text: str) -> Any:
    if text.lower() == "none":
        return False
    lengths = _per_dimension(text, _dimension, lambda one: int(one) if one.strip().isdecimal() else one)
    return lengths[0] if isinstance(lengths, list) and len(lengths) == 1 else lengths


def _bounds(text: str) -> list[float | None]:
    low, high = (None if end.lower() in ("", "none") else float(end) for end in _numbers(text))
    return [low, high]


def _periods(text: str) -> Any:
    """Return `24,168` or `1D` as a list, and `hour=24,168` as a dict."""
    dim, _, listed = text.rpartition("=")
    periods = [float(part) if part.replace(".", "").isdecimal() else part for part in _numbers(listed)]
    return False if text.lower() == "none" else {_dimension(dim.strip()): periods} if dim else periods


def _drift(text: str) -> Any:
    return False if text.lower() == "none" else _per_dimension(text, _dimension, int)


# The types by their names, which are what an option's `Kind` has as its syntax.
FLAG_TYPES = {
    each.name: each
    for each in (
        Parsed("A,B,C", _names),
        Parsed("DIM", _dimension),
        Parsed("DIM|none", _dimension_or_false),
        Parsed("DIMS|none", _dimensions),
        Parsed("DIR", str),
        Parsed("PATH", str),
        Parsed("TIME", str),
        Parsed("RANK", _rank, "Give whole numbers, as in 40, or 40,60,60, or time=40,lat=60."),
        Parsed(
            "NUMBERS",
            lambda text: _per_dimension(text, _dimension, float),
            "Give numbers, as in 1,1,0.5, or time=0.5.",
        ),
        Parsed("DIM=LENGTH|none", _gap_lengths, "Give cells or durations, as in 3h, or time=3h,lat=10."),
        Parsed("PERIODS|none", _periods, "Give steps or durations, as in 24,168, or 1D, or hour=24."),
        Parsed("DIM=ROWS|none", _drift, "Give whole numbers by dimension, as in x=2,y=-1."),
        Parsed("LOW,HIGH", _bounds, "Give LOW,HIGH, as in 0,100; an end that is left out is open."),
    )
}
