"""The protocols by which execution reads and writes storage, and by which the layers above use data."""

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

    @property
    def has_covariates(self) -> bool: ...

    def read(self, box: Box, with_covariates: bool = False) -> Block: ...

    def absent(self, box: Box) -> bool:
        """Return whether `box` is known to be all gaps without reading it."""


@dataclass(frozen=True)
class WrittenChunks:
    """A flag for each unit of a target that says whether it is stored. `advanced` is called on a change."""

    done: Array
    advanced: Callable[[], None]


@dataclass(frozen=True)
class Target:
    """A stored array to assign to. Two writers within one `unit` would lose data.

    A tensor may skip the units that `written` flags as done, and flags those that it stores. That record
    stays on the driver.
    """

    array: Any
    unit: tuple[int, ...]
    path: Location | None
    written: WrittenChunks | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return Target, (self.array, self.unit, self.path)

    def units(self, box: Box) -> Box:
        """Return the units that `box` meets."""
        return tuple(
            slice(side.start // n, -(-side.stop // n)) for side, n in zip(box, self.unit, strict=True)
        )

    def mark_written(self, box: Box) -> None:
        if self.written:
            self.written.done[self.units(box)] = True
            self.written.advanced()

    def __setitem__(self, box: Box, values: Array) -> None:
        require_visible(self.path)
        self.array[box] = values


class Mappable(Protocol):
    """Data from which a map makes a result."""

    def map(self, function: BlockMap, dtype: np.dtype | None = None) -> Any:
        """Return the map's result, of the tensor's type or `dtype`. It is lazy if the tensor is chunked."""

    def write(self, function: BlockMap, target: Target) -> None:
        """Store the map's result in `target`."""


class DataTensor(Tensor, Mappable, Protocol):
    """A tensor of the user's data, which can be mapped to a result as well as reduced."""

    @property
    def reads(self) -> float:
        """The number of times that the whole input has been read."""

    def peek(self, box: Box) -> Block:
        """Read a small box with its covariates at once, in this process."""
