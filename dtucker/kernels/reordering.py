"""Passes over data whose modes are in another order than the model's."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self, TypeVar, cast

import numpy as np

from dtucker.algebra.tucker import Box
from dtucker.kernels.block import Block, Entries
from dtucker.kernels.protocols import Kernel, Result, Tensor, Wrapper

B = TypeVar("B", bound=Block)


def in_order(block: B, order: Sequence[int]) -> B:
    """Return the block with its mode k as mode `order[k]`."""
    if list(order) == sorted(order):
        return block
    axes = np.argsort(order).tolist()
    if isinstance(block, Entries):
        lengths, layout = tuple(block.shape[m] for m in axes), tuple(order[m] for m in block.layout)
        return replace(block, indices=block.indices[axes], lengths=lengths, layout=layout)
    return cast(B, block.each(lambda array: np.ascontiguousarray(array.transpose(axes))))


@dataclass(frozen=True)
class Reordered:
    """The `tensor` with its mode k as mode `order[k]`."""

    tensor: Tensor
    order: tuple[int, ...]

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.tensor.shape[mode] for mode in np.argsort(self.order))

    def reduce(self, kernel: Kernel[Result]) -> Result:
        result: Result = self.tensor.reduce(_InOrder(kernel, self.order))
        return result


@dataclass(frozen=True)
class _InOrder(Wrapper):
    order: tuple[int, ...]

    def crop(self, box: Box) -> Self:
        return super().crop(tuple(box[mode] for mode in np.argsort(self.order)))

    def __call__(self, block: Block) -> Any:
        return self.kernel(in_order(block, self.order))

    @property
    def merge(self) -> Any:
        return partial(_merge, self.kernel.merge, self.order)


def _merge(
    merge: Callable[[Any, Any, int], Any], order: Sequence[int], first: Any, second: Any, mode: int
) -> Any:
    return merge(first, second, order[mode])
