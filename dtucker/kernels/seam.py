"""The one seam between the maths and the data.

A block is a float array with NaN gaps. A tensor is cut into blocks by halving it again and again, so a
reduction only ever joins the results of two neighbouring boxes.
"""

from typing import Protocol, Self, TypeVar

from dtucker.algebra.products import Array
from dtucker.algebra.tucker import Box

Result = TypeVar("Result")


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
    """A function from a tensor to one of the same shape and type that can be applied box by box."""

    def crop(self, box: Box) -> Self:
        """The map for one box of its tensor, holding only what that box needs."""

    def __call__(self, values: Array, /) -> Array:
        """A new array for a tensor that is a single block."""
