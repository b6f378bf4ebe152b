"""Mode products and unfoldings."""

from collections.abc import Sequence
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]

THIN = 8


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
    """`X ×ₙ A`: every fibre along `mode` is multiplied by `matrix`."""
    stack = _around(tensor, mode)
    before, length, after = stack.shape
    if after == 1 or (after < THIN and before > 1 and min(matrix.shape) > 4 * THIN):
        # One wide product and two transposes beat a stack of thin products.
        fibres = stack.transpose(0, 2, 1).reshape(before * after, length) @ matrix.T
        result: Array = np.ascontiguousarray(fibres.reshape(before, after, len(matrix)).transpose(0, 2, 1))
    else:
        result = matrix @ stack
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


def rotate(tensor: Array, matrices: Sequence[Array]) -> Array:
    """`multiply` for square matrices. Each product is one GEMM, which moves its mode to the end."""
    shape = tensor.shape
    for matrix in matrices:
        tensor = tensor.reshape(len(matrix), -1).T @ matrix.T
    return tensor.reshape(shape)
