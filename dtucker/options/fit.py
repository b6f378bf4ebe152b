"""The options of a fit, with their defaults and checks. Python and the command line share them."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from math import inf
from numbers import Integral, Real
from typing import Any

from dtucker.errors import InputError
from dtucker.options.choices import PriorKeywords, PriorOptions
from dtucker.options.methods import METHODS, MethodKeywords, MethodOptions, check_against, check_options
from dtucker.report import Callback

Rank = int | Sequence[int] | Mapping[Hashable, int] | None


class Keywords(MethodKeywords, PriorKeywords, total=False):
    """`Options` as keyword arguments."""

    method: str
    max_passes: int
    tol: float | None
    bounds: Sequence[float | None] | None
    random_state: int
    callback: Callback | None


@dataclass(frozen=True)
class Options(MethodOptions, PriorOptions):
    """See `dtucker.fit`."""

    method: str = "auto"
    max_passes: int = 10_000
    tol: float | None = None
    bounds: Sequence[float | None] | None = None
    random_state: int = 0
    callback: Callback | None = None

    def __post_init__(self) -> None:
        if self.method not in METHODS:
            raise InputError(f"method is {self.method!r}. Choose from: {', '.join(METHODS)}.")
        check_options(self.method, self)
        self.check_priors(self.method)
        self.clip()
        if self.nonnegative and (
            self.robust or self.local or not (self.mean_along is None or self.mean_along is False)
        ):
            raise InputError(
                "nonnegative cannot be combined with robust, local or mean_along. Leave one out."
            )
        if not _is_whole(self.max_passes, 1):
            raise InputError(f"max_passes is {self.max_passes!r}. Give a whole number of 1 or more.")
        if not (isinstance(self.tolerance, Real) and 0 <= self.tolerance < 1):
            raise InputError(f"tol is {self.tol!r}. Give a number from 0 up to, but not including, 1.")
        if not _is_whole(self.random_state, 0):
            raise InputError(f"random_state is {self.random_state!r}. Give a whole number of 0 or more.")
        if not (self.callback is None or callable(self.callback)):
            raise InputError(f"callback is {self.callback!r}. Give a function of one argument.")

    @property
    def is_auto(self) -> bool:
        return self.method == "auto"

    @property
    def is_plain(self) -> bool:
        """Whether the default method does all the work, and so needs only a few passes over the data."""
        return self.is_auto and not self.nonnegative

    @property
    def tolerance(self) -> float:
        return METHODS[self.method].tol if self.tol is None else self.tol

    def clip(self) -> tuple[float, float] | None:
        """`bounds` with infinities for its open ends."""
        if self.bounds is None:
            return None
        try:
            ends = zip(self.bounds, (-inf, inf), strict=True)
            low, high = (end if bound is None else float(bound) for bound, end in ends)
        except (TypeError, ValueError):
            low, high = inf, -inf
        if isinstance(self.bounds, str) or not low <= high:
            raise InputError(
                f"bounds is {self.bounds!r}. Give the lowest and highest value, None being open."
            )
        return low, high

    def limits(self, rank: Any, shape: Sequence[int], dims: Sequence[Hashable] | None) -> tuple[int, ...]:
        """Refuse what does not suit such data, and return `rank_limits`."""
        check_against(self.method, self, rank, len(shape), dims)
        self.smooth_modes(len(shape), dims)
        self.mean_modes(len(shape), dims)
        return rank_limits(rank, shape, dims)


def _is_whole(value: Any, least: int) -> bool:
    return isinstance(value, Integral) and not isinstance(value, bool) and int(value) >= least


def rank_limits(rank: Any, shape: Sequence[int], dims: Sequence[Hashable] | None) -> tuple[int, ...]:
    """The highest rank that each mode may have. A mode that `rank` leaves out is limited by its length."""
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
        many = not isinstance(rank, str) and hasattr(rank, "__len__") and getattr(rank, "ndim", 1) > 0
        limits = list(rank) if many else [rank] * len(shape)
    if not all(_is_whole(limit, 1) for limit in limits):
        raise InputError(
            f"rank is {rank!r}. Give whole numbers of 1 or more, or leave it out to have it found."
        )
    if len(limits) != len(shape):
        raise InputError(
            f"rank has {len(limits)} entries, but the data has {len(shape)} dimensions. "
            "Give one for each dimension, or one number for all."
        )
    return tuple(min(int(limit), length) for limit, length in zip(limits, shape, strict=True))
