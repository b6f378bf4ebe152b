"""The choices that the default method makes by validation, for those who would rather set them."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, fields
from math import inf
from numbers import Real
from typing import TypedDict

from dtucker.errors import InputError
from dtucker.options.methods import mode_number

VALIDATIONS = ("gaps", "random")


class PriorKeywords(TypedDict, total=False):
    """`PriorOptions` as keyword arguments."""

    validation: str
    shrinkage: float | None
    mean_along: Hashable | None
    smooth: Sequence[Hashable] | Hashable | None
    local: bool | None
    robust: bool


@dataclass(frozen=True, kw_only=True)
class PriorOptions:
    """See `dtucker.fit`. None leaves a choice to validation, and False turns its subject off."""

    validation: str = VALIDATIONS[0]
    shrinkage: float | None = None
    mean_along: Hashable | None = None
    smooth: Sequence[Hashable] | Hashable | None = None
    local: bool | None = None
    robust: bool = False

    def check_priors(self, method: str) -> None:
        if not (isinstance(self.validation, str) and self.validation in VALIDATIONS):
            raise InputError(f"validation is {self.validation!r}. Choose from: {', '.join(VALIDATIONS)}.")
        if not (self.shrinkage is None or (isinstance(self.shrinkage, Real) and 0 < self.shrinkage < inf)):
            raise InputError(f"shrinkage is {self.shrinkage!r}. Give a number above 0, such as 0.01.")
        if not (self.local is None or isinstance(self.local, bool)):
            raise InputError(f"local is {self.local!r}. Give True or False, or leave it out.")
        if not isinstance(self.robust, bool):
            raise InputError(f"robust is {self.robust!r}. Give True or False.")
        for option in fields(PriorOptions) if method != "auto" else ():
            value = getattr(self, option.name)
            if value is not None if option.default is None else value != option.default:
                raise InputError(
                    f"{option.name} is {value!r}, but only the default method takes it. Leave it out."
                )

    def smooth_modes(self, order: int, dims: Sequence[Hashable] | None) -> tuple[int, ...] | None:
        if self.smooth is None:
            return None
        if isinstance(self.smooth, bool):
            return tuple(range(order)) if self.smooth else ()
        names = self.smooth if isinstance(self.smooth, list | tuple) else [self.smooth]
        return tuple(sorted({mode_number(name, "smooth", order, dims) for name in names}))

    def mean_modes(self, order: int, dims: Sequence[Hashable] | None) -> tuple[int, ...] | None:
        """The mode that was set, or none at all."""
        if self.mean_along is None:
            return None
        return () if self.mean_along is False else (mode_number(self.mean_along, "mean_along", order, dims),)
