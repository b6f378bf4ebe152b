"""What execution asks of storage, and what it offers to the layers above."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from dtucker.algebra.products import Array
from dtucker.algebra.tucker import Box
from dtucker.execution.shared_folders import require_visible
from dtucker.kernels.block import Block
from dtucker.kernels.protocols import BlockMap, Tensor
from dtucker.paths import Location


class Source(Protocol):
    """A stored tensor that any process can read, best in whole `chunks`. It is small to send."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    @property
    def dtype(self) -> np.dtype: ...

    @property
    def chunks(self) -> tuple[int, ...]: ...

    @property
    def weighted(self) -> bool: ...

    def read(self, box: Box) -> Block: ...

    def absent(self, box: Box) -> bool:
        """Whether `box` is known to be all gaps without reading it."""


@dataclass(frozen=True)
class WrittenChunks:
    """Which units of a target are stored. `advanced` hears of each change."""

    done: Array
    advanced: Callable[[], None]


@dataclass(frozen=True)
class Target:
    """A stored array to assign to. Two writers within one `unit` would lose data.

    A tensor may skip what `written` has as done, and then adds to it. The tally stays on the driver.
    """

    array: Any
    unit: tuple[int, ...]
    path: Location | None
    written: WrittenChunks | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return Target, (self.array, self.unit, self.path)

    def units(self, box: Box) -> Box:
        """The units that `box` meets."""
        return tuple(
            slice(side.start // n, -(-side.stop // n)) for side, n in zip(box, self.unit, strict=True)
        )

    def __setitem__(self, box: Box, values: Array) -> None:
        require_visible(self.path)
        self.array[box] = values


class DataTensor(Tensor, Protocol):
    """A tensor with the seam's second verb."""

    @property
    def reads(self) -> float:
        """How many times over the input has been read."""

    def peek(self, box: Box) -> Block:
        """The values in a small box, here and now."""

    def map(self, function: BlockMap, dtype: np.dtype | None = None) -> Any:
        """The result, of the tensor's type or `dtype`; lazy if the tensor is chunked."""

    def write(self, function: BlockMap, target: Target) -> None:
        """Store the result."""
