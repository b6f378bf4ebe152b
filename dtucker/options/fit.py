"""The options of a fit. Python and the command line share them.

A new option is a field of `Options` and a line of `OptionKeywords`. If it does not combine with everything,
it also needs a row in combinations.py.
"""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, fields
from datetime import timedelta
from math import inf
from numbers import Integral, Real
from os import PathLike
from typing import Any, Literal, TypedDict

from dtucker.errors import InputError
from dtucker.options.combinations import check_combination, needing_a_grid
from dtucker.options.declaration import (
    ABOVE_ZERO,
    DIMENSION,
    DIMENSION_OR_FALSE,
    DIMENSIONS,
    FOLDER,
    FUNCTION,
    GAP_LENGTHS,
    NUMBER_PER_DIMENSION,
    SHARE,
    TRUE_OR_FALSE,
    ZERO_OR_MORE,
    Kind,
    check_values,
    one_of,
    option,
    whole_number,
)
from dtucker.options.dimensions import Dims, Rank, mode_number, mode_numbers, rank_limits, weights_by_mode
from dtucker.report import Callback

Method = Literal["auto", "block-cg", "constraint", "mixture", "matrix"]
Validation = Literal["gaps", "random"]
Link = Literal["none", "sqrt", "angle"]
Duration = float | str | timedelta
Period = Duration | Sequence[Duration] | Mapping[Any, Duration | Sequence[Duration]]
Start = Literal["mean", "random"]
GapLength = int | str | timedelta | None
MaxGap = GapLength | Sequence[GapLength] | Mapping[Any, GapLength]
Folder = str | PathLike[str]

# The defaults of `tol`: the residual of an exact fit, and the duality gap of the convex methods.
EXACT_RESIDUAL, DUALITY_GAP = 1e-10, 1e-6


def _closed(bounds: Any) -> tuple[float, float]:
    """Return the lowest and the highest value, with infinities for the ends that are open."""
    low, high = bounds
    return -inf if low is None else float(low), inf if high is None else float(high)


def _are_bounds(value: Any) -> bool:
    try:
        low, high = _closed(value)
    except (TypeError, ValueError):
        return False
    return low <= high and not isinstance(value, str)


BOUNDS = Kind("LOW,HIGH", _are_bounds, "Give the lowest and highest value, None being open.")


def _are_periods(value: Any) -> bool:
    if isinstance(value, Mapping):
        return len(value) == 1 and all(v is not False and _are_periods(v) for v in value.values())
    listed = value if isinstance(value, list | tuple) else [value]
    is_duration = (isinstance(one, Real | str | timedelta) or getattr(one, "ndim", 1) == 0 for one in listed)
    return value is not True and len(listed) > 0 and all(is_duration)


def _is_drift(value: Any) -> bool:
    return value is False or (
        isinstance(value, Mapping) and all(isinstance(n, Integral) for n in value.values())
    )


PERIODS = Kind(
    "PERIODS|none", _are_periods, "Give steps or a duration, as in 24, '1D' or {'hour': [24, 168]}."
)
DRIFT = Kind("DIM=ROWS|none", _is_drift, "Give whole numbers of rows by dimension, as in {'x': 2, 'y': -1}.")


@dataclass(frozen=True, kw_only=True)
class Options:
    """How to fit. Where validation makes a choice, None leaves it to validation and False turns it off."""

    method: Method = option("auto", one_of(Method), "The algorithm; see docs/methods.md.")
    max_passes: int = option(10_000, whole_number(1), "The most evaluations of the gradient.")
    tol: float | None = option(
        None,
        SHARE,
        "The residual, as a share of the data's spread, at which a fit counts as exact. "
        "For the convex methods it is the relative duality gap. Each method has its default.",
    )
    random_state: int = option(0, whole_number(0), "The seed of the samples and of the held-out entries.")
    bounds: Sequence[float | None] | None = option(
        None,
        BOUNDS,
        "The lowest and highest value to fill with; either end may be open. By default, data that is never "
        "negative is not filled with negative values. The data's CF valid range always holds.",
    )
    callback: Callback | None = option(
        None,
        FUNCTION,
        "A function that gets each `Progress`. If it returns True, the fit stops with the model so far.",
    )
    max_gap: MaxGap = option(
        None,
        GAP_LENGTHS,
        "Leave longer gaps missing. Give cells or a duration such as 3h, for time or by dimension.",
    )
    joint: bool = option(
        False,
        TRUE_OR_FALSE,
        "Fit one model to several variables on the same grid, so that they inform each other.",
    )

    # The default method.
    robust: bool = option(
        False,
        TRUE_OR_FALSE,
        "Keep entries that lie far from the model out of the fit. They still come back as they were.",
    )
    validation: Validation = option(
        "gaps", one_of(Validation), "Hold out entries in the shape of the gaps, or at random."
    )
    shrinkage: float | None = option(
        None, ABOVE_ZERO, "The penalty on the model, as a report gives it. By default it is chosen."
    )
    mean_along: Hashable | None = option(
        None,
        DIMENSION_OR_FALSE,
        "The dimension along which each location's mean is taken out. By default it is chosen.",
    )
    smooth: Sequence[Hashable] | Hashable | None = option(
        None, DIMENSIONS, "The dimensions whose neighbours are alike. By default they are found."
    )
    local: bool | None = option(
        None, TRUE_OR_FALSE, "Whether to correct the fill from nearby values. By default it is chosen."
    )
    scale_along: Hashable | None = option(
        None,
        DIMENSION_OR_FALSE,
        "The dimension whose slices are in units of their own. By default it is chosen.",
    )
    transform: Link | None = option(
        None,
        one_of(Link),
        "With sqrt the local correction works on square roots, and with angle the values are directions. "
        "By default validation chooses the first, and CF attributes tell the second.",
    )
    period: Period | None = option(
        None,
        PERIODS,
        "The cycles of time, in steps or as durations such as 24h; by dimension if none is known to be time. "
        "By default they are found.",
    )
    drift: Mapping[Any, int] | Literal[False] | None = option(
        None,
        DRIFT,
        "The rows by which the data moves along each dimension in one step. By default it is found.",
    )

    # The methods of the papers.
    nonnegative: bool = option(False, TRUE_OR_FALSE, "Fit a non-negative core and factors.")
    start: Start = option("mean", one_of(Start), "What fills the gaps for the first HOSVD.")
    penalty: float = option(
        0.0, ZERO_OR_MORE, "λ, in standard deviations of the data. With 0 the data is fitted exactly."
    )
    mode_weights: Sequence[float] | Mapping[Any, float] | None = option(
        None, NUMBER_PER_DIMENSION, "γ for each dimension, in order or by name. With 0 it is left out."
    )
    mode: Hashable | None = option(None, DIMENSION, "The name or number of the low-rank dimension.")
    unshrunk: float = option(0.0, SHARE, "The share of each mode's singular values to leave unshrunk.")
    scratch: Folder | None = option(None, FOLDER, "A folder for working files, which every worker must see.")

    def __post_init__(self) -> None:
        check_values(self)
        self.check_with(**self.given)
        if self.local is False and self.asks_for_terms:
            name = next(name for name in ("period", "drift", "transform") if getattr(self, name))
            raise InputError(f"{name} needs the terms that local=False leaves out. Leave out one of the two.")
        if self.transform == "angle" and self.bounds is not None:
            raise InputError(
                "bounds cannot be combined with transform 'angle', which fills on a circle. Leave one out."
            )
        if self.method == "matrix" and self.mode is None:
            raise InputError(
                "Method 'matrix' needs a mode. Give the name or number of the low-rank dimension."
            )

    @property
    def given(self) -> dict[str, Any]:
        """The options that are not at their defaults."""
        values = ((each.name, getattr(self, each.name), each.default) for each in fields(self))
        return {
            name: value
            for name, value, default in values
            if (value is not None if default is None else value != default)
        }

    @property
    def is_auto(self) -> bool:
        return self.method == "auto"

    @property
    def is_plain(self) -> bool:
        """Whether the default method does all the work, and so needs only a few passes over the data."""
        return self.is_auto and not self.nonnegative

    @property
    def asks_for_a_field(self) -> bool:
        return bool(self.local or self.drift or self.transform == "sqrt")

    @property
    def asks_for_terms(self) -> bool:
        """Whether an option asks for something that the low-rank term alone does not do."""
        return self.asks_for_a_field or bool(self.period)

    @property
    def tolerance(self) -> float:
        """`tol`, or the method's default for it."""
        if self.tol is not None:
            return self.tol
        return EXACT_RESIDUAL if self.method in ("auto", "block-cg") else DUALITY_GAP

    @property
    def needing_a_grid(self) -> list[str]:
        """The names of the options that are given and that do not work on a thin list of entries."""
        return needing_a_grid(self.given)

    def check_with(self, **others: Any) -> None:
        """Refuse `others`, such as `weights`, that do not combine with these options. None is not given."""
        given = {name: value for name, value in others.items() if value is not None}
        check_combination(given, self.method, self.nonnegative)

    def clip(self) -> tuple[float, float] | None:
        """Return `bounds`, with infinities for its open ends."""
        return None if self.bounds is None else _closed(self.bounds)

    def limits(self, rank: Rank, shape: Sequence[int], dims: Dims) -> tuple[int, ...]:
        """Refuse options that do not suit data of this shape, and return the highest rank of each mode."""
        if self.method == "block-cg" and rank is None:
            raise InputError(
                "Method 'block-cg' needs a rank. Give one, which may be too high, or use the default method."
            )
        for by_mode in (
            self.trace_norm_weights,
            self.smooth_modes,
            self.mean_modes,
            self.scaled_modes,
            self.drift_by_mode,
        ):
            by_mode(len(shape), dims)
        return rank_limits(rank, shape, dims)

    def smooth_modes(self, order: int, dims: Dims) -> tuple[int, ...] | None:
        """Return the modes that `smooth` names, or None if they are to be found."""
        return mode_numbers(self.smooth, "smooth", order, dims)

    def mean_modes(self, order: int, dims: Dims) -> tuple[int, ...] | None:
        """Return the mode that `mean_along` names, no mode if it is False, or None if it is to be chosen."""
        return self._one_mode("mean_along", order, dims)

    def scaled_modes(self, order: int, dims: Dims) -> tuple[int, ...] | None:
        """Do as `mean_modes` does for `scale_along`."""
        return self._one_mode("scale_along", order, dims)

    def _one_mode(self, name: str, order: int, dims: Dims) -> tuple[int, ...] | None:
        if (given := getattr(self, name)) is None:
            return None
        return () if given is False else (mode_number(given, name, order, dims),)

    def drift_by_mode(self, order: int, dims: Dims) -> dict[int, int] | None:
        """Return the shift of each mode that `drift` names, or None if the drift is to be found."""
        if self.drift is None:
            return None
        return {mode_number(dim, "drift", order, dims): int(n) for dim, n in (self.drift or {}).items()}

    def trace_norm_weights(self, order: int, dims: Dims) -> tuple[float, ...]:
        """Return γ for each mode. Where `mode` names one, the others have zero."""
        if self.mode is None:
            return weights_by_mode(self.mode_weights, order, dims)
        chosen = mode_number(self.mode, "mode", order, dims)
        return tuple(float(mode == chosen) for mode in range(order))


class OptionKeywords(TypedDict, total=False):
    """The fields of `Options` as keyword arguments, for type checkers. A test keeps the two alike."""

    method: Method
    max_passes: int
    tol: float | None
    random_state: int
    bounds: Sequence[float | None] | None
    callback: Callback | None
    max_gap: MaxGap
    joint: bool
    robust: bool
    validation: Validation
    shrinkage: float | None
    mean_along: Hashable | None
    smooth: Sequence[Hashable] | Hashable | None
    local: bool | None
    scale_along: Hashable | None
    transform: Link | None
    period: Period | None
    drift: Mapping[Any, int] | Literal[False] | None
    nonnegative: bool
    start: Start
    penalty: float
    mode_weights: Sequence[float] | Mapping[Any, float] | None
    mode: Hashable | None
    unshrunk: float
    scratch: Folder | None
