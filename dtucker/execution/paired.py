"""Data with weights: tensors that call their kernels as `kernel(values, weights)`."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

from dtucker.algebra.products import Array
from dtucker.algebra.tucker import Box
from dtucker.execution.data import Data
from dtucker.execution.memory import ArrayTensor
from dtucker.kernels.packing import zero_gaps
from dtucker.kernels.weighted import Beside
from dtucker.kernels.wrapper import Wrapper


@dataclass(frozen=True)
class ArrayPair:
    """Two arrays in this process, of one shape and type."""

    values: Array
    weights: Array
    reads = 0.0

    @property
    def shape(self) -> tuple[int, ...]:
        return self.values.shape

    def reduce(self, kernel: Any) -> Any:
        beside: Any = Beside(kernel, self.weights)
        return ArrayTensor(self.values).reduce(beside)


@dataclass(frozen=True)
class StackedPair:
    """`stack` has the values and then the weights along a first mode, in which it is never cut."""

    stack: Data

    @property
    def shape(self) -> tuple[int, ...]:
        return self.stack.shape[1:]

    @property
    def reads(self) -> float:
        return self.stack.reads

    def reduce(self, kernel: Any) -> Any:
        unstacked: Any = _Unstacked(kernel)
        return self.stack.reduce(unstacked)


@dataclass(frozen=True)
class _Unstacked(Wrapper):
    def crop(self, box: Box) -> Self:
        return type(self)(self.kernel.crop(box[1:]))

    def __call__(self, stack: Array) -> Any:
        return self.kernel(stack[0], zero_gaps(stack[1].copy()))

    @property
    def merge(self) -> Callable[[Any, Any, int], Any]:
        return partial(_merge, self.kernel.merge)


def _merge(merge: Callable[[Any, Any, int], Any], first: Any, second: Any, mode: int) -> Any:
    return merge(first, second, mode - 1)
