"""Mode products and unfoldings."""

from collections.abc import Sequence
from functools import lru_cache
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Shape = tuple[int, ...]

NARROW = 8


def unfold(tensor: Array, mode: int) -> Array:
    """Return the matrix `X₍ₙ₎` whose columns are the fibres along `mode`."""
    order = [mode, *range(mode), *range(mode + 1, tensor.ndim)]
    return tensor.transpose(order).reshape(tensor.shape[mode], -1)


def along(vector: Array, mode: int, order: int) -> Array:
    """Return `vector`, shaped to broadcast along `mode` of a tensor with `order` modes."""
    return vector.reshape([-1 if axis == mode else 1 for axis in range(order)])


def outer(vectors: Sequence[Array]) -> Array:
    """Return the outer product of one vector for each mode."""
    result = vectors[0]
    for vector in vectors[1:]:
        result = np.multiply.outer(result, vector)
    return result


def around(tensor: Array, mode: int) -> Array:
    """Reshape `tensor` to three modes: all those before `mode`, that one, and all those after it."""
    shape = tensor.shape
    return tensor.reshape(prod(shape[:mode]), shape[mode], prod(shape[mode + 1 :]))


def mode_product(tensor: Array, matrix: Array, mode: int) -> Array:
    """Return `X ×ₙ A`, in which every fibre along `mode` is multiplied by `matrix`."""
    stack, shape, transposed = _plan_product(tensor.shape, len(matrix), mode)
    result: Array
    if not transposed:
        result = matrix @ tensor.reshape(stack)
    elif stack[2] == 1:
        result = tensor.reshape(stack[:2]) @ matrix.T
    else:
        before, length, after = stack
        fibres = tensor.reshape(stack).transpose(0, 2, 1).reshape(before * after, length) @ matrix.T
        result = np.ascontiguousarray(fibres.reshape(before, after, len(matrix)).transpose(0, 2, 1))
    return result.reshape(shape)


# On small tensors, working out shapes takes longer than multiplying.
@lru_cache(1024)
def _plan_product(shape: Shape, rows: int, mode: int) -> tuple[Shape, Shape, bool]:
    """Return the shape `around` the mode, the result's shape, and whether to multiply fibres as rows."""
    before, length, after = prod(shape[:mode]), shape[mode], prod(shape[mode + 1 :])
    # One wide product and two transposes beat a stack of thin products.
    transposed = after == 1 or (after < NARROW and before > 1 and min(rows, length) > 4 * NARROW)
    return (before, length, after), (*shape[:mode], rows, *shape[mode + 1 :]), transposed


def mode_inner(left: Array, right: Array, mode: int) -> Array:
    """Return `X₍ₙ₎ Y₍ₙ₎ᵀ` for two tensors that differ in shape only along `mode`."""
    first, second = around(left, mode), around(right, mode)
    result: Array
    if first.shape[2] == 1:
        result = first[:, :, 0].T @ second[:, :, 0]
    elif len(first) == 1:
        result = first[0] @ second[0].T
    elif 2 * first.shape[2] >= min(first.shape[1], second.shape[1]):
        # The stack of products is no larger than twice an operand, and saves two transposes.
        result = (first @ second.transpose(0, 2, 1)).sum(axis=0)
    else:
        result = unfold(left, mode) @ unfold(right, mode).T
    return result


def cheapest_order(matrices: Sequence[Array]) -> tuple[int, ...]:
    """Return the order of modes in which multiplying by `matrices` takes the fewest flops.

    Swapping two neighbours shows that `1/columns − 1/rows` must ascend.
    """
    return _cheapest_order(*[matrix.shape for matrix in matrices])


@lru_cache(1024)
def _cheapest_order(*shapes: Shape) -> tuple[int, ...]:
    gains = [1 / max(columns, 1) - 1 / max(rows, 1) for rows, columns in shapes]
    return tuple(sorted(range(len(shapes)), key=gains.__getitem__))


def multiply(tensor: Array, matrices: Sequence[Array], skip: int | None = None) -> Array:
    """Return `X ×₁ A₁ … ×ₙ Aₙ`, leaving out the mode `skip`."""
    for mode in cheapest_order(matrices):
        if mode != skip:
            tensor = mode_product(tensor, matrices[mode], mode)
    return tensor


def rotate(tensor: Array, matrices: Sequence[Array]) -> Array:
    """Do as `multiply` does, in order, with one GEMM a mode, which moves that mode to the end."""
    for matrix in matrices:
        tensor = tensor.reshape(matrix.shape[1], -1).T @ matrix.T
    return tensor.reshape([len(matrix) for matrix in matrices])


def crop_broadcast(array: Array, box: Sequence[slice]) -> Array:
    """Return the part of `array` that broadcasts against `box`. It has every mode, some of length one."""
    return array[tuple(side if n > 1 else slice(None) for side, n in zip(box, array.shape, strict=True))]


def take_broadcast(array: Array, grid: Sequence[Array]) -> Array:
    """Return the part of `array` that broadcasts against the sub-grid with the rows `grid`."""
    return array[np.ix_(*(rows if n > 1 else [0] for rows, n in zip(grid, array.shape, strict=True)))]
