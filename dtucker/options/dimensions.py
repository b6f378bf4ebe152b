"""Turning options that name dimensions, or that give a number for each, into numbers by mode."""

from collections.abc import Hashable, Mapping, Sequence
from numbers import Integral
from typing import Any

from dtucker.errors import InputError
from dtucker.options.declaration import is_from_zero, is_whole

# The names of the data's dimensions, if it has any.
Dims = Sequence[Hashable] | None
Rank = int | Sequence[int] | Mapping[Any, int] | None


def mode_number(given: Any, name: str, order: int, dims: Dims) -> int:
    """Return the axis number of the dimension that the option `name` has `given` by name or by number."""
    if dims and isinstance(given, Hashable) and given in dims:
        return list(dims).index(given)
    if isinstance(given, Integral) and not isinstance(given, bool) and -order <= int(given) < order:
        return int(given) % order
    names = f", or one of {list(dims)}" if dims else ""
    raise InputError(f"{name} names {given!r}. Give an axis number from 0 to {order - 1}{names}.")


def mode_numbers(given: Any, name: str, order: int, dims: Dims) -> tuple[int, ...] | None:
    """Return the axis numbers of one dimension or of a list of them. True is all, and False is none."""
    if given is None:
        return None
    if isinstance(given, bool):
        return tuple(range(order)) if given else ()
    listed = given if isinstance(given, list | tuple) else [given]
    return tuple(sorted({mode_number(dim, name, order, dims) for dim in listed}))


def rank_limits(rank: Any, shape: Sequence[int], dims: Dims) -> tuple[int, ...]:
    """Return the highest rank of each mode. A mode that `rank` leaves out is limited by its length."""
    if rank is None:
        return tuple(shape)
    if isinstance(rank, Mapping):
        if dims is None:
            raise InputError(
                f"rank is {rank!r}, but the data has no dimension names. Give {len(shape)} numbers in order."
            )
        if unknown := [name for name in rank if name not in dims]:
            raise InputError(f"rank names {unknown}, but the dimensions are {list(dims)}. Use those names.")
        limits = [rank.get(dim, length) for dim, length in zip(dims, shape, strict=True)]
    else:
        limits = list(rank) if _is_sequence(rank) else [rank] * len(shape)
    if not all(is_whole(limit, 1) for limit in limits):
        raise InputError(
            f"rank is {rank!r}. Give whole numbers of 1 or more, or leave it out to have it found."
        )
    if len(limits) != len(shape):
        raise InputError(
            f"rank has {len(limits)} entries, but the data has {len(shape)} dimensions. "
            "Give one for each dimension, or one number for all."
        )
    return tuple(min(int(limit), length) for limit, length in zip(limits, shape, strict=True))


def weights_by_mode(given: Any, order: int, dims: Dims) -> tuple[float, ...]:
    """Return the option `mode_weights` for every mode. A mode that it leaves out has the weight one."""
    if given is None:
        return (1.0,) * order
    if isinstance(given, Mapping):
        named = {mode_number(key, "mode_weights", order, dims): value for key, value in given.items()}
        weights = [named.get(mode, 1.0) for mode in range(order)]
    else:
        weights = list(given) if _is_sequence(given) else []
    if len(weights) != order or not all(map(is_from_zero, weights)) or not any(weights):
        raise InputError(
            f"mode_weights is {given!r}. Give {order} numbers of 0 or more, one for each dimension, "
            "and not all of them 0."
        )
    return tuple(map(float, weights))


def _is_sequence(given: Any) -> bool:
    """Return whether `given` is a list, a tuple or an array of values."""
    return not isinstance(given, str) and hasattr(given, "__len__") and getattr(given, "ndim", 1) > 0
