"""From the text of a flag to the value that its option has in Python."""

import re
from collections.abc import Hashable
from typing import Any

from dtucker.errors import InputError
from dtucker.options.fit import Rank
from dtucker.options.methods import ModeWeights


def parse_list(text: str) -> list[str]:
    return [part.strip() for part in text.split(",")]


def _items(text: str) -> list[str]:
    """A list of numbers may be in brackets, as it is in Python."""
    return parse_list(text.strip("()[] "))


def parse_rank(text: str) -> Rank:
    parts = _items(text)
    if all(part.isdecimal() for part in parts):
        return int(parts[0]) if len(parts) == 1 else [int(part) for part in parts]
    pairs = [re.fullmatch(r"(.+?)\s*=\s*(\d+)", part) for part in parts]
    named: dict[Any, int] = {pair[1]: int(pair[2]) for pair in pairs if pair}
    if len(named) < len(parts):
        raise InputError(f"--rank is {text!r}. Give whole numbers, as in 40, or 40,60,60, or time=40,lat=60.")
    return named


def parse_mode(text: str) -> Hashable:
    """A dimension, by its number or its name."""
    return int(text) if text.removeprefix("-").isdecimal() else text


def parse_mode_or_none(text: str) -> Hashable:
    return False if text.lower() == "none" else parse_mode(text)


def parse_modes(text: str) -> list[Hashable]:
    return [] if text.lower() == "none" else list(map(parse_mode, parse_list(text)))


def parse_mode_weights(text: str) -> ModeWeights:
    entries = [entry.rpartition("=") for entry in _items(text)]
    names = [parse_mode(name.strip()) for name, _, _ in entries if name.strip()]
    try:
        weights = [float(value) for _, _, value in entries]
        return dict(zip(names, weights, strict=True)) if names else weights
    except ValueError:
        raise InputError(f"--mode-weights is {text!r}. Give numbers, as in 1,1,0.5, or time=0.5.") from None


def parse_bounds(text: str) -> list[float | None]:
    try:
        low, high = (None if end.lower() in ("", "none") else float(end) for end in _items(text))
    except ValueError:
        raise InputError(
            f"--bounds is {text!r}. Give LOW,HIGH, as in 0,100; an end that is left out is open."
        ) from None
    return [low, high]
