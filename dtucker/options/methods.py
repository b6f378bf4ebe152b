"""The methods, and the options that only some of them take."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, fields
from math import inf
from numbers import Integral, Real
from os import PathLike
from typing import Any, TypedDict

from dtucker.errors import InputError

Folder = str | PathLike[str]
ModeWeights = Sequence[float] | Mapping[Hashable, float]

STARTS = ("mean", "random")


@dataclass(frozen=True)
class Method:
    """The options that a method takes, and its default `tol`."""

    takes: tuple[str, ...]
    tol: float


_EXACT, _GAP = 1e-10, 1e-6
_TRACE_NORM = ("penalty", "unshrunk", "scratch")
METHODS = {
    "auto": Method(("nonnegative",), _EXACT),
    "block-cg": Method(("nonnegative", "start", "scratch"), _EXACT),
    "constraint": Method((*_TRACE_NORM, "mode_weights"), _GAP),
    "mixture": Method((*_TRACE_NORM, "mode_weights"), _GAP),
    "matrix": Method((*_TRACE_NORM, "mode"), _GAP),
}


class MethodKeywords(TypedDict, total=False):
    """`MethodOptions` as keyword arguments."""

    nonnegative: bool
    start: str
    penalty: float
    mode_weights: ModeWeights | None
    mode: Hashable | None
    unshrunk: float
    scratch: Folder | None


@dataclass(frozen=True, kw_only=True)
class MethodOptions:
    """See `dtucker.fit`."""

    nonnegative: bool = False
    start: str = STARTS[0]
    penalty: float = 0.0
    mode_weights: ModeWeights | None = None
    mode: Hashable | None = None
    unshrunk: float = 0.0
    scratch: Folder | None = None


def check_options(method: str, options: MethodOptions) -> None:
    """Refuse what is wrong whatever the data."""
    if not isinstance(options.nonnegative, bool):
        raise InputError(f"nonnegative is {options.nonnegative!r}. Give True or False.")
    if not (isinstance(options.start, str) and options.start in STARTS):
        raise InputError(f"start is {options.start!r}. Choose from: {', '.join(STARTS)}.")
    if not _is_within(options.penalty, inf):
        raise InputError(f"penalty is {options.penalty!r}. Give a number of 0 or more.")
    if not _is_within(options.unshrunk, 1):
        raise InputError(
            f"unshrunk is {options.unshrunk!r}. Give a share from 0 up to, but not including, 1."
        )
    if not (options.scratch is None or isinstance(options.scratch, str | PathLike)):
        raise InputError(f"scratch is {options.scratch!r}. Give the path of a folder.")
    for option in fields(MethodOptions):
        value = getattr(options, option.name)
        given = value is not None if option.default is None else value != option.default
        if given and option.name not in METHODS[method].takes:
            takers = ", ".join(name for name, other in METHODS.items() if option.name in other.takes)
            raise InputError(
                f"{option.name} is {value!r}, but method {method!r} does not take it. "
                f"Leave it out, or choose a method that does: {takers}."
            )
    for name in ("mean_along", "local") if options.nonnegative else ():
        if (value := getattr(options, name, None)) is not None and value is not False:
            raise InputError(f"{name} is {value!r}, but a non-negative model has no such part. Leave it out.")
    if method == "matrix" and options.mode is None:
        raise InputError("Method 'matrix' needs a mode. Give the name or number of the low-rank dimension.")


def check_against(
    method: str, options: MethodOptions, rank: Any, order: int, dims: Sequence[Hashable] | None
) -> None:
    """Refuse what does not suit data with `order` dimensions, before any of it is read."""
    if method == "block-cg" and rank is None:
        raise InputError(
            "Method 'block-cg' needs a rank. Give one, which may be too high, or use the default method."
        )
    mode_weights(options, order, dims)


def mode_weights(options: MethodOptions, order: int, dims: Sequence[Hashable] | None) -> tuple[float, ...]:
    """γ for each mode. A mapping leaves the others at one; `mode` leaves them at zero."""
    if options.mode is not None:
        chosen = mode_number(options.mode, "mode", order, dims)
        return tuple(float(mode == chosen) for mode in range(order))
    given: Any = options.mode_weights
    if given is None:
        return (1.0,) * order
    if isinstance(given, Mapping):
        named = {mode_number(key, "mode_weights", order, dims): value for key, value in given.items()}
        weights = [named.get(mode, 1.0) for mode in range(order)]
    else:
        weights = list(given) if hasattr(given, "__len__") and getattr(given, "ndim", 1) > 0 else []
    if len(weights) != order or not all(_is_within(weight, inf) for weight in weights) or not any(weights):
        raise InputError(
            f"mode_weights is {given!r}. Give {order} numbers of 0 or more, one for each dimension, "
            "and not all of them 0."
        )
    return tuple(map(float, weights))


def mode_number(given: Any, name: str, order: int, dims: Sequence[Hashable] | None) -> int:
    if dims and isinstance(given, Hashable) and given in dims:
        return list(dims).index(given)
    if isinstance(given, Integral) and not isinstance(given, bool) and -order <= int(given) < order:
        return int(given) % order
    names = f", or one of {list(dims)}" if dims else ""
    raise InputError(f"{name} names {given!r}. Give an axis number from 0 to {order - 1}{names}.")


def _is_within(value: Any, bound: float) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool) and 0 <= float(value) < bound
