"""The protocols that join the maths to the data, wherever that lives.

A tensor is cut into blocks by halving it again and again, so a reduction only ever joins the results of two
neighbouring boxes. A method whose state is as large as the data keeps it in a `Workspace`.
"""

from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Protocol, Self, TypeVar

import numpy as np

from dtucker.algebra.parts import Readable
from dtucker.algebra.products import Array
from dtucker.algebra.tucker import Box
from dtucker.kernels.block import Block

Result = TypeVar("Result")
# A function that joins the results of two boxes, of which the second follows the first along a mode.
Merge = Callable[[Result, Result, int], Result]
# A function like `map` that may use several threads.
Each = Callable[[Callable[[Any], Any], Sequence[Any]], Iterable[Any]]


class Kernel(Protocol[Result]):
    """A computation over a tensor that can be done box by box. It never changes its input."""

    def crop(self, box: Box) -> Self:
        """Return the kernel for one box of its tensor, holding only what that box needs."""

    def __call__(self, block: Block, /) -> Result:
        """Return the result for a tensor that is a single block."""

    @property
    def merge(self) -> Merge[Result]:
        """The function that joins two results. It is sent to the workers without the kernel."""


class Tensor(Protocol):
    """Data in memory, in a store or on a cluster."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    def reduce(self, kernel: Kernel[Result]) -> Result:
        """Make one pass of `kernel` over all the data."""


class BlockMap(Protocol):
    """A function from a tensor to an array of the same shape that can be applied box by box."""

    @property
    def preferred_block(self) -> tuple[int, ...] | None:
        """For a map with a halo, the sides of a box that is large enough for its halo to cost little."""

    def with_halo(self, box: Box) -> Box:
        """Return the box of the data that the result in `box` depends on."""

    def __call__(self, block: Block, box: Box, each: Each = map, /) -> Array:
        """Return a new array for `box`, from the dense `block` that covers the box with its halo."""


class LocalBackend(Protocol):
    """How the driver works on data that it holds: it makes tensors of blocks, and has threads."""

    def __call__(self, block: Block, /) -> Tensor: ...

    def each(self, function: Callable[[Any], Any], items: Sequence[Any], /) -> Iterable[Any]: ...

    def threads(self) -> int: ...


class SameInEveryBox:
    """The base of a kernel that holds nothing that depends on where its block lies."""

    def crop(self, box: Box) -> Self:
        return self


class Writer(SameInEveryBox):
    """The base of a kernel that writes arrays into a workspace and has no result."""

    @staticmethod
    def merge(first: None, second: None, mode: int) -> None:
        return None


@dataclass(frozen=True)
class Wrapper:
    """The base of a kernel that changes a block and hands it to another `kernel`, whose results it has."""

    kernel: Any

    def crop(self, box: Box) -> Self:
        return replace(self, kernel=self.kernel.crop(box))

    @property
    def merge(self) -> Any:
        return self.kernel.merge

    @property
    def gathers(self) -> bool:
        return gathers(self.kernel)

    @property
    def reads_covariates(self) -> bool:
        return reads_covariates(self.kernel)

    @property
    def sums_along(self) -> int | None:
        return sums_along(self.kernel)


@dataclass(frozen=True)
class Alongside(Wrapper):
    """The kernel whose result is the pair of the results of `kernel` and `extra`, from one pass."""

    extra: Any

    def crop(self, box: Box) -> Self:
        return replace(self, kernel=self.kernel.crop(box), extra=self.extra.crop(box))

    def __call__(self, block: Block) -> tuple[Any, Any]:
        return self.kernel(block), self.extra(block)

    @property
    def merge(self) -> Any:
        return partial(merge_pairs, self.kernel.merge, self.extra.merge)

    @property
    def reads_covariates(self) -> bool:
        return reads_covariates(self.kernel) or reads_covariates(self.extra)


def name_of(kernel: Any) -> str:
    """Return the name that a kernel's tasks have on the dashboard."""
    return name_of(kernel.kernel) if isinstance(kernel, Wrapper) else type(kernel).__name__.strip("_").lower()


def gathers(kernel: Any) -> bool:
    """Return whether a kernel says that its results are mostly values of the data, which a merge copies."""
    return bool(getattr(kernel, "gathers", False))


def reads_covariates(kernel: Any) -> bool:
    """Return whether a kernel says that it needs the covariates, which are otherwise not read for it."""
    return bool(getattr(kernel, "reads_covariates", False))


def sums_along(kernel: Any) -> int | None:
    """Return the mode, if a kernel names one, along which each fibre has a result of many numbers."""
    return getattr(kernel, "sums_along", None)


def deep_block(kernel: Any, order: int) -> tuple[int, ...] | None:
    """Return the least block whose results are small beside its values, for a kernel that `sums_along`."""
    along = sums_along(kernel)
    return None if along is None else tuple(64 if mode == along else 1 for mode in range(order))


def merge_sums(first: Any, second: Any, mode: int) -> Any:
    """Join two results that simply add up."""
    return first + second


def merge_pairs(left: Merge[Any], right: Merge[Any], first: Any, second: Any, mode: int) -> tuple[Any, Any]:
    """Join two pairs of results, their first halves with `left` and their second halves with `right`."""
    return left(first[0], second[0], mode), right(first[1], second[1], mode)


def merge_rows(first: Sequence[Array], second: Sequence[Array], mode: int) -> tuple[Array, ...]:
    """Join two results of one array a mode. The boxes have different rows in `mode` and share the others."""
    return tuple(
        np.concatenate([a, b]) if n == mode else a + b
        for n, (a, b) in enumerate(zip(first, second, strict=True))
    )


def merge_fibres(first: Any, second: Any, mode: int, along: int) -> Array:
    """Join two arrays with one sum, or one flag, for each fibre along the mode `along`."""
    return np.asarray(first + second) if mode == along else np.concatenate([first, second], mode)


@dataclass(frozen=True)
class ArrayName:
    """The name of an array in a workspace, which has the data's shape or `length` rows along `mode`.

    A kernel always gets all the rows of such a `mode`.
    """

    name: str
    mode: int | None = None
    length: int = 0


# The input as it was given, with NaN gaps.
DATA = ArrayName("data")


class StateKernel(Protocol[Result]):
    """A `Kernel` that takes one block of each of several arrays, and makes blocks of others."""

    def crop(self, box: Box) -> Self: ...

    def __call__(self, blocks: Sequence[Array], /) -> tuple[Result, Sequence[Array]]: ...

    @property
    def merge(self) -> Merge[Result]:
        """A plain function, since it is sent to the workers without the kernel."""


class Workspace(Tensor, Protocol):
    """The data, over which `reduce` runs, and named arrays beside it that are cut into the same blocks."""

    @property
    def dtype(self) -> np.dtype: ...

    @property
    def room(self) -> int:
        """The most cells that one array on the driver should have."""

    @property
    def durable(self) -> bool:
        """Whether there is a checkpoint for `save` and `load` to use."""

    def sweep(
        self,
        kernel: StateKernel[Result],
        reads: Sequence[ArrayName],
        writes: Sequence[ArrayName] = (),
        whole: int | None = None,
    ) -> Result:
        """Make one pass of `kernel`, over blocks that are not cut along the mode `whole`.

        No array may be both read and written, so that a task can be run again if its worker dies.
        """

    def save(self, arrays: Sequence[ArrayName], name: str) -> int:
        """Copy the arrays into the checkpoint, over what it held under `name`, and return their checksum."""

    def load(self, arrays: Sequence[ArrayName], name: str) -> int:
        """Undo `save`. The checksum is that of what was found, and differs if anything was lost."""

    def keep(self, array: ArrayName) -> Readable:
        """Return the array in a form that outlives the workspace, which is NumPy's if there is room."""


# A function that opens a workspace for a given number of arrays of the data's size, besides the data.
OpenWorkspace = Callable[[int], AbstractContextManager[Workspace]]
