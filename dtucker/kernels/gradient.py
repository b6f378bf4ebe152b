"""The masked Tucker loss and all its gradients in one sweep (Filipović and Jukić, equations 15 to 17)."""

from dataclasses import dataclass, replace
from functools import lru_cache
from math import prod
from typing import Self

import numpy as np

from dtucker.algebra.products import Array, cheapest_order, mode_inner, mode_product
from dtucker.algebra.tucker import Box, Tucker
from dtucker.kernels import listed_sweep
from dtucker.kernels.block import Block, Entries
from dtucker.kernels.dense_sweep import sweep
from dtucker.kernels.packing import read_only
from dtucker.kernels.protocols import merge_rows

# The flops that one vector of the sweep, or one entry of the partly expanded core, costs in memory traffic.
TRAFFIC = 12


@dataclass(frozen=True)
class LossAndGradient:
    """The sum of squares `‖R‖²` of the masked residual R, and the float64 gradient of `½‖R‖²`."""

    sum_of_squares: float
    gradient: Tucker


@dataclass(frozen=True)
class Gradient:
    """The kernel that gives the loss and gradient of `model` against `(values − centre) / scale`.

    The core is multiplied out in all modes but one, which leaves a matrix factorization for `sweep`; the
    chain rule then runs back through those products. Memory is twice the partly expanded core.
    """

    model: Tucker
    centre: float = 0.0
    scale: float = 1.0

    def crop(self, box: Box) -> Self:
        return replace(self, model=self.model.crop(box))

    # A trial step that is far too long can overflow. The descent sees that in the loss, and backs off.
    @np.errstate(over="ignore", invalid="ignore")
    def __call__(self, block: Block) -> LossAndGradient:
        if isinstance(block, Entries):
            return LossAndGradient(
                *listed_sweep.loss_and_gradient(self.model, block, centre=self.centre, scale=self.scale)
            )
        values, weights = block.values, block.weights
        model = self.model.astype(values.dtype)
        swept = _swept_mode(values.shape, model.rank)
        others = [mode for mode in range(values.ndim) if mode != swept]
        layout = [*others, swept]
        factors = [model.factors[mode] for mode in others]

        order = cheapest_order(factors)
        partial = [np.ascontiguousarray(model.core.transpose(layout))]
        for axis in order:
            partial.append(mode_product(partial[-1], factors[axis], axis))
        expanded = partial.pop()

        units = np.array([self.centre, 1 / self.scale, model.offset], values.dtype)
        fibres, factor = expanded.reshape(-1, model.rank[swept]), np.ascontiguousarray(model.factors[swept])
        wide = prod(values.shape[swept + 1 :]) > 1
        matrix = read_only(values).reshape((len(factor), -1) if wide else (-1, len(factor)))
        if weights is not None:
            weights = read_only(weights.astype(values.dtype, copy=False)).reshape(matrix.shape)
        if wide:
            sum_of_squares, total, last, back = sweep(matrix, weights, factor, fibres, units)
        else:
            sum_of_squares, total, back, last = sweep(matrix, weights, fibres, factor, units)

        gradients = {swept: last}
        back = back.reshape(expanded.shape)
        for axis in reversed(order):
            gradients[others[axis]] = mode_inner(back, partial.pop(), axis)
            back = mode_product(back, factors[axis].T, axis)
        core = back.transpose([layout.index(mode) for mode in range(values.ndim)])
        gradient = Tucker(core, tuple(gradients[mode] for mode in range(values.ndim)), total)
        return LossAndGradient(sum_of_squares, gradient.astype(np.float64))

    @staticmethod
    def merge(first: LossAndGradient, second: LossAndGradient, mode: int) -> LossAndGradient:
        a, b = first.gradient, second.gradient
        gradient = Tucker(a.core + b.core, merge_rows(a.factors, b.factors, mode), a.offset + b.offset)
        return LossAndGradient(first.sum_of_squares + second.sum_of_squares, gradient)


def values_of(model: Tucker, block: Block) -> Array:
    """Return the model's value for each of the block's values, in the model's type."""
    if isinstance(block, Entries):
        return listed_sweep.predict(model, block.indices, block.layout)
    return model.dense()


@lru_cache(256)
def _swept_mode(shape: tuple[int, ...], rank: tuple[int, ...]) -> int:
    """Return the cheaper of the two modes along which a block is a matrix without being transposed."""
    long_modes = [mode for mode, length in enumerate(shape) if length > 1] or [0]

    def flops_per_entry(mode: int) -> float:
        following = min((rank[other] for other in long_modes if other != mode), default=0)
        return rank[mode] + rank[mode] / shape[mode] * (following + TRAFFIC) + TRAFFIC * 8 / shape[mode]

    return min((long_modes[-1], long_modes[0]), key=flops_per_entry)
