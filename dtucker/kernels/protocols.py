"""The one seam between the maths and the data.

A block is a float array with NaN gaps. A tensor is cut into blocks by halving it again and again, so a
reduction only ever joins the results of two neighbouring boxes.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, Protocol, Self, TypeVar

import numpy as np

from dtucker.algebra.products import Array
from dtucker.algebra.tucker import Box

Result = TypeVar("Result")
# `map`, on whatever threads there are.
Each = Callable[[Callable[[Any], Any], Sequence[Any]], Iterable[Any]]


class Kernel(Protocol[Result]):
    """A computation over a tensor that can be done box by box. It never changes its input."""

    def crop(self, box: Box) -> Self:
        """The kernel for one box of its tensor, holding only what that box needs."""

    def __call__(self, values: Array, /) -> Result:
        """The result for a tensor that is a single block."""

    @staticmethod
    def merge(first: Result, second: Result, mode: int) -> Result:
        """The result for two boxes, of which `second` follows `first` along `mode`."""


class Tensor(Protocol):
    """Data wherever it lives."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    def reduce(self, kernel: Kernel[Result]) -> Result:
        """One pass of `kernel` over all the data."""


class BlockMap(Protocol):
    """A function from a tensor to one of the same shape that can be applied box by box."""

    @property
    def grain(self) -> tuple[int, ...] | None:
        """For a map with a halo, the sides of a box beside which the halo costs little."""

    def reach(self, box: Box) -> Box:
        """The box of values that the result in `box` depends on."""

    def __call__(self, values: Array, box: Box, each: Each = map, /) -> Array:
        """A new array for `box`, from the `values` in its reach. A map with a halo may share out its work."""


def merge_rows(first: Sequence[Array], second: Sequence[Array], mode: int) -> tuple[Array, ...]:
    """Join two sets of one array a mode: the boxes have different rows in `mode` and share the others."""
    return tuple(
        np.concatenate([a, b]) if n == mode else a + b
        for n, (a, b) in enumerate(zip(first, second, strict=True))
    )


def merge_fibres(first: Any, second: Any, mode: int, along: int) -> Array:
    """Join two arrays with one sum, or one flag, for each fibre along the mode `along`."""
    return np.asarray(first + second) if mode == along else np.concatenate([first, second], mode)
