"""The sizes past which input is refused, before anything of that size is made. See docs/limits.md."""

from collections.abc import Mapping, Sequence
from math import prod
from typing import Any

import psutil

from dtucker.errors import InputError

# The core has one entry for each combination of directions, so its size is exponential in the order.
HIGHEST_ORDER = 12
# Factors and the solver's history of them are held by one process.
LONGEST_MODE = 2**24
HIGHEST_RANK = 2**12
LARGEST_CORE = 2**27
# A pass visits every block of a gridded input.
MOST_CELLS = 2**44
MOST_ENTRIES = 2**31 - 1
# Listed entries can stand for far more cells than anyone means to store.
MOST_FILLED_CELLS = 2**32
MOST_ROWS = 2**27


def check_shape(shape: Sequence[int], listed: bool) -> None:
    if not 1 <= len(shape) <= HIGHEST_ORDER or 0 in shape:
        raise InputError(
            f"The data has shape {tuple(shape)}. "
            f"Give an array of 1 to {HIGHEST_ORDER} dimensions, none of them empty."
        )
    if max(shape) > LONGEST_MODE:
        remedy = "Number the rows that occur from one upwards" if listed else "Split it into two dimensions"
        raise InputError(
            f"The data has shape {tuple(shape)}, but a dimension may have at most {LONGEST_MODE:,} rows. "
            f"{remedy}, or fit a part of the data."
        )
    if not listed and prod(shape) > MOST_CELLS:
        raise InputError(
            f"The data has {prod(shape):.3g} cells, but a grid may have at most {MOST_CELLS:.3g}. "
            "Fit a part of it, or list its observed entries in a table."
        )


def check_rank(rank: Any, limits: Sequence[int], dims: Sequence[Any] | None) -> None:
    """Refuse a `rank` whose core is too large. `limits` are what it comes to in each mode.

    The modes that `rank` leaves out do not count, since the fit finds their ranks.
    """
    named = (
        [dim in rank for dim in dims or ()] if isinstance(rank, Mapping) else [rank is not None] * len(limits)
    )
    asked = [limit for limit, given in zip(limits, named, strict=True) if given]
    if max(asked, default=0) > HIGHEST_RANK or prod(asked) > LARGEST_CORE:
        raise InputError(
            f"rank is {rank!r}, which allows a core of {prod(asked):,} entries. A rank may be at most "
            f"{HIGHEST_RANK:,} and a core {LARGEST_CORE:,}. "
            "Give a lower rank, or leave it out to have it found."
        )


def check_dense(shape: Sequence[int], most: int = MOST_FILLED_CELLS, result: str = "A dense result") -> None:
    """Refuse a dense `result` of more than `most` cells."""
    if prod(shape) > most:
        raise InputError(
            f"{result} of shape {tuple(shape)} would have {prod(shape):.3g} cells, but at most {most:,} are "
            "allowed. Use `fit`, and then `predict` for the entries that you need."
        )


def check_memory(size: int, what: str, remedy: str) -> None:
    """Refuse to load `size` bytes whole if this process has no room for them."""
    room = int(psutil.virtual_memory().available)
    for name in ("RLIMIT_DATA", "RLIMIT_AS"):
        if hasattr(psutil, name) and (cap := psutil.Process().rlimit(getattr(psutil, name))[0]) > 0:
            room = min(room, cap)
    if size > room:
        raise InputError(
            f"{what} takes {size / 2**30:.3g} GiB of memory, but {room / 2**30:.3g} GiB are free. {remedy}"
        )
