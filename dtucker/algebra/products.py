"""Mode products and unfoldings."""

from collections.abc import Sequence
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]


def unfold(tensor: Array, mode: int) -> Array:
    """The matrix `X₍ₙ₎` whose columns are the fibres along `mode`."""
    order = [mode, *range(mode), *range(mode + 1, tensor.ndim)]
    return tensor.transpose(order).reshape(tensor.shape[mode], -1)


def along(vector: Array, mode: int, order: int) -> Array:
    """`vector` shaped to broadcast along `mode` of a tensor with `order` modes."""
    return vector.reshape([-1 if axis == mode else 1 for axis in range(order)])


def outer(vectors: Sequence[Array]) -> Array:
    """The rank-one tensor with one vector for each mode."""
    result = vectors[0]
    for vector in vectors[1:]:
        result = np.multiply.outer(result, vector)
    return result


def _around(tensor: Array, mode: int) -> Array:
    return tensor.reshape(prod(tensor.shape[:mode]), tensor.shape[mode], prod(tensor.shape[mode + 1 :]))


def mode_product(tensor: Array, matrix: Array, mode: int) -> Array:
    """`X ×ₙ A`: every fibre along `mode` is multiplied by `matrix`. Nothing is transposed in memory."""
    stack = _around(tensor, mode)
    result: Array = stack[:, :, 0] @ matrix.T if stack.shape[2] == 1 else matrix @ stack
    return result.reshape(*tensor.shape[:mode], matrix.shape[0], *tensor.shape[mode + 1 :])


def mode_inner(left: Array, right: Array, mode: int) -> Array:
    """`X₍ₙ₎ Y₍ₙ₎ᵀ` for two tensors that differ in shape only along `mode`."""
    first, second = _around(left, mode), _around(right, mode)
    result: Array
    if first.shape[2] == 1:
        result = first[:, :, 0].T @ second[:, :, 0]
    elif 2 * first.shape[2] >= min(first.shape[1], second.shape[1]):
        # The stack of products is no larger than twice an operand, and saves two transposes.
        result = (first @ second.transpose(0, 2, 1)).sum(axis=0)
    else:
        result = unfold(left, mode) @ unfold(right, mode).T
    return result


def cheapest_order(matrices: Sequence[Array]) -> list[int]:
    """The order of modes in which multiplying by `matrices` takes the fewest flops.

    Swapping two neighbours shows that `1/columns − 1/rows` must ascend.
    """
    return sorted(
        range(len(matrices)),
        key=lambda mode: 1 / max(matrices[mode].shape[1], 1) - 1 / max(matrices[mode].shape[0], 1),
    )


def multiply(tensor: Array, matrices: Sequence[Array], skip: int | None = None) -> Array:
    """`X ×₁ A₁ … ×ₙ Aₙ`, leaving out mode `skip`."""
    for mode in cheapest_order(matrices):
        if mode != skip:
            tensor = mode_product(tensor, matrices[mode], mode)
    return tensor
