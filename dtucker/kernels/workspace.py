"""The seam for methods whose state is as large as the data: named arrays, aligned block by block."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Protocol, Self

import numpy as np

from dtucker.algebra.parts import Readable
from dtucker.algebra.products import Array
from dtucker.algebra.tucker import Box
from dtucker.kernels.protocols import Result, Tensor


@dataclass(frozen=True)
class ArrayName:
    """An array of the data's shape, or of that shape with `length` in place of the side of `mode`.

    A kernel always gets such a replaced side whole.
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
    def merge(self) -> Callable[[Result, Result, int], Result]:
        """A plain function, since it is sent to the workers without the kernel."""


class Writer:
    """What the kernels that only write have in common."""

    def crop(self, box: Box) -> Self:
        return self

    @staticmethod
    def merge(first: None, second: None, mode: int) -> None:
        return None


class Workspace(Tensor, Protocol):
    """`DATA`, over which `reduce` runs, and the arrays that sweeps have written beside it."""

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
        """One pass of `kernel`, over blocks that are not cut in the mode `whole`.

        No slot may be both read and written, so that a task can be run again if its worker dies.
        """

    def save(self, slots: Sequence[ArrayName], name: str) -> int:
        """Copy the arrays into the checkpoint, over what it held under `name`, and return their checksum."""

    def load(self, slots: Sequence[ArrayName], name: str) -> int:
        """Undo `save`. The checksum is that of what was found, and differs if anything was lost."""

    def keep(self, slot: ArrayName) -> Readable:
        """The array in a form that outlives the workspace: NumPy, if there is room for it."""


# Opens a workspace for so many arrays of the data's size, besides the data.
OpenWorkspace = Callable[[int], AbstractContextManager[Workspace]]
