"""A Tucker model's values and gradients on listed entries, at a cost that follows their number.

Entries that share all indices but the last two form a slice, in which the model is `b M c` for a small matrix
M; those that share all but the last form a fibre. A slice costs 3r³ flops, a fibre 3r² and an entry 3r.
"""

# Numba's intrinsics are declared with an argument that their callers do not give.
# mypy: disable-error-code="call-arg"

from collections.abc import Sequence
from enum import IntEnum
from math import prod

import numpy as np

from dtucker.algebra.products import Array
from dtucker.algebra.tucker import Tucker
from dtucker.kernels.block import Entries, layout_for
from dtucker.kernels.compiling import compiled
from dtucker.kernels.packing import read_only
from dtucker.kernels.simd import add_row, copy_row, dot_rows, padded, product

# The factor rows of this many entries stay in the first-level cache.
TILE = 96


class Output(IntEnum):
    """What a sweep over the entries computes."""

    PREDICT = 0
    GRADIENT = 1
    CONTRACT = 2


def predict(model: Tucker, indices: Array, layout: Sequence[int] | None = None) -> Array:
    """Return the model at `indices` of shape (order, entries). It is fastest if `layout` sorts them."""
    result = np.empty(indices.shape[1], model.core.dtype)
    entries = Entries(
        result, lengths=model.shape, indices=indices, layout=tuple(layout or layout_for(model.shape))
    )
    _run(Output.PREDICT, model, entries, slice(None), (0, 1), result)
    return result


def loss_and_gradient(
    model: Tucker, entries: Entries, part: slice = slice(None), centre: float = 0.0, scale: float = 1.0
) -> tuple[float, Tucker]:
    """Return `Σ w R²` and half its gradient, for `R = model − (values − centre) / scale` on a `part`."""
    return _run(Output.GRADIENT, model, entries, part, (centre, 1 / scale))


def contract(model: Tucker, entries: Entries, part: slice = slice(None)) -> Tucker:
    """Return the gradient of `Σ w · values · model`.

    For the core and for each factor, that is the listed tensor contracted with all the others.
    """
    return _run(Output.CONTRACT, model, entries, part, (0, 1))[1]


def _run(
    output: Output,
    model: Tucker,
    entries: Entries,
    part: slice,
    units: tuple[float, float],
    predictions: Array | None = None,
) -> tuple[float, Tucker]:
    """Lay the model out for `_sweep`, and its sums back out as a gradient. `units` is (centre, 1 / scale).

    `levels` is the core as a matrix, with room below it for the core times a row of each leading factor.
    """
    dtype, layout, nothing = entries.dtype, list(entries.layout), np.empty(0, entries.dtype)
    rank = [model.rank[mode] for mode in layout]
    width = padded(max(rank[-2:]), dtype.itemsize)
    # The last two factors, and the core's last mode, have rows of whole vectors.
    factors = [model.factors[mode] for mode in layout]
    leading, trailing = _stack(factors[:-2], max(rank), dtype), _stack(factors[-2:], width, dtype)
    levels = _stack([model.core.transpose(layout).reshape(-1, rank[-1])], width, dtype, sum(_heights(rank)))
    sums = [_zeros(*array.shape, dtype) for array in (levels, leading, trailing)]
    lengths = [len(factor) for factor in factors]
    firsts = [*np.cumsum([0, *lengths])[: len(rank) - 2], 0, lengths[-2]]
    plan = np.array([layout, rank, firsts, [*np.cumsum([0, *_heights(rank)])]], np.int64)
    start, stop, _ = part.indices(len(entries.values))
    sum_of_squares, total = _sweep(
        int(output),
        (read_only(entries.indices), read_only(entries.values)),
        read_only(nothing if entries.weights is None else entries.weights.astype(dtype, copy=False)),
        (start, stop),
        plan,
        (levels, leading, trailing),
        (sums[0], sums[1], sums[2]),
        np.array([*units, model.offset], dtype),
        nothing if predictions is None else predictions,
    )
    core = sums[0][: prod(rank[:-1]), : rank[-1]].reshape(rank).transpose(np.argsort(layout))
    rows = {
        mode: sums[1 + (n >= len(rank) - 2)][firsts[n] : firsts[n] + lengths[n], : rank[n]]
        for n, mode in enumerate(layout)
    }
    return sum_of_squares, Tucker(core, tuple(rows[mode] for mode in sorted(rows)), total).astype(np.float64)


def _heights(rank: Sequence[int]) -> list[int]:
    """Return the number of the core's rows when none, one and so on of its leading modes are contracted."""
    return [prod(rank[level:-1]) for level in range(len(rank) - 1)]


def _stack(matrices: Sequence[Array], width: int, dtype: np.dtype, height: int | None = None) -> Array:
    result, top = _zeros(height or sum(map(len, matrices)), width, dtype), 0
    for matrix in matrices:
        result[top : top + len(matrix), : matrix.shape[1]] = matrix
        top += len(matrix)
    return result


@compiled(error_model="numpy")
def _zeros(height: int, width: int, dtype: np.dtype) -> Array:
    """Return contiguous zeros that start on a cache line."""
    flat = np.zeros(height * width + 16, dtype)
    skip = -np.int64(flat.ctypes.data) % 64 // flat.itemsize
    return flat[skip : skip + height * width].reshape(height, width)


@compiled(error_model="numpy", fastmath={"contract"})
def _sweep(
    output: int,
    listed: tuple[Array, Array],
    weights: Array,
    part: tuple[int, int],
    plan: Array,
    model: tuple[Array, Array, Array],
    sums: tuple[Array, Array, Array],
    units: Array,
    predictions: Array,
) -> tuple[float, float]:
    """Go through the entries slice by slice, and return the residuals' sum of squares and their sum.

    `plan` has, for each level: its mode, its rank, and its first rows in the factors and in `levels`.
    """
    (indices, values), (start, stop), (levels, leading, factors) = listed, part, model
    depth, dtype, width = plan.shape[1] - 2, values.dtype, factors.shape[1]
    rows, columns, first_column = indices[plan[0, depth]], indices[plan[0, depth + 1]], plan[2, depth + 1]
    rank, last_rank, top = plan[1, depth], plan[1, depth + 1], plan[3, depth]
    matrix, matrix_sum, factor_sums = levels[top:], sums[0][top:], sums[2]
    transposed = _zeros(last_rank, width, dtype)
    gathered = _zeros(TILE, width, dtype)
    fibres = _zeros(TILE, width, dtype)
    fibre_gradients = _zeros(TILE, width, dtype)
    fibre_of, row_of, errors = np.empty(TILE, np.int64), np.empty(TILE, np.int64), np.empty(TILE, dtype)
    offset, zero, one = units[2], dtype.type(0), dtype.type(1)
    flat_gradients, sum_of_squares, total = fibre_gradients.reshape(-1), 0.0, 0.0
    changed = 0
    while start < stop:
        end, following = _slice_end(indices, plan, start, stop)
        for level in range(changed, depth):
            _descend(levels, leading[plan[2, level] + indices[plan[0, level], start]], plan, level)
        for j in range(rank):
            for k in range(last_rank):
                transposed[k, j] = matrix[j, k]
        for tile in range(start, end, TILE):
            size, count, previous = min(TILE, end - tile), 0, -1
            # The indices are unsigned, so that Numba does not check whether they count from the end.
            first, entries = np.uint64(tile), np.uint64(size)
            for e in range(entries):
                count += rows[first + e] != previous
                previous = row_of[np.uint64(count - 1)] = rows[first + e]
                fibre_of[e] = count - 1
            for fibre in range(count):
                copy_row(gathered, fibre, factors, row_of[fibre])
            product(fibres[:, :width], gathered[:count, :rank], matrix[:, :width], False)
            for e in range(entries):
                errors[e] = dot_rows(fibres, fibre_of[e], factors, first_column + columns[first + e])
            if output == Output.PREDICT:
                for e in range(entries):
                    predictions[first + e] = errors[e] + offset
                continue
            for k in range(np.uint64(count * width)):
                flat_gradients[k] = zero
            tile_squares, tile_total = _residuals(output, errors[:size], values[tile:], weights[tile:], units)
            sum_of_squares, total = sum_of_squares + tile_squares, total + tile_total
            for e in range(entries):
                weighted = errors[e]
                add_row(fibre_gradients, fibre_of[e], factors, first_column + columns[first + e], weighted)
                add_row(factor_sums, first_column + columns[first + e], fibres, fibre_of[e], weighted)
            product(matrix_sum[:, :width], gathered[:count, :rank].T, fibre_gradients[:, :width], True)
            product(fibres[:, :width], fibre_gradients[:count, :last_rank], transposed[:, :width], False)
            for fibre in range(count):
                add_row(factor_sums, row_of[fibre], fibres, fibre, one)
        for level in range(depth - 1, following - 1, -1):
            row = plan[2, level] + indices[plan[0, level], start]
            _ascend(levels, sums[0], leading[row], sums[1][row], plan, level)
        start, changed = end, following
    return sum_of_squares, total


@compiled(error_model="numpy", fastmath={"contract"})
def _residuals(
    output: int, errors: Array, values: Array, weights: Array, units: Array
) -> tuple[float, float]:
    """Turn predictions into weighted residuals in place, and return the square sum and the sum."""
    centre, inverse_scale, offset, zero = units[0], units[1], units[2], values.dtype.type(0)
    for e in range(len(errors)):
        error = (
            errors[e] - ((values[e] - centre) * inverse_scale - offset)
            if output == Output.GRADIENT
            else values[e]
        )
        errors[e] = error if error == error else zero
    return _weigh(errors, weights)


@compiled(error_model="numpy", fastmath={"contract", "reassoc"})
def _weigh(errors: Array, weights: Array) -> tuple[float, float]:
    sum_of_squares = total = errors.dtype.type(0)
    for e in range(len(errors)):
        weighted = errors[e] * weights[e] if len(weights) else errors[e]
        sum_of_squares, total, errors[e] = sum_of_squares + weighted * errors[e], total + weighted, weighted
    return sum_of_squares, total


@compiled(error_model="numpy")
def _slice_end(indices: Array, plan: Array, start: int, stop: int) -> tuple[int, int]:
    """Return where the slice of entry `start` ends, and the first level whose index changes there."""
    # The search goes in strides, so that a mode whose index seldom changes is not read to its end each time.
    for first in range(start, stop, TILE):
        limit = end = min(first + TILE, stop)
        changed = 0
        for level in range(plan.shape[1] - 2):
            rows, same = indices[plan[0, level]], 0
            for e in range(np.uint64(first), np.uint64(end)):
                same += rows[e] == rows[start]
            if first + same < end:
                end, changed = first, level
                while rows[end] == rows[start]:
                    end += 1
        if end < limit:
            return end, changed
    return stop, 0


@compiled(error_model="numpy", fastmath={"contract", "reassoc"})
def _descend(levels: Array, row: Array, plan: Array, level: int) -> None:
    """Multiply one more mode of the core out, by one row of its factor."""
    above = levels[plan[3, level] : plan[3, level + 1]].reshape(plan[1, level], -1)
    below = levels[plan[3, level + 1] : plan[3, level + 2]].reshape(1, -1)
    below[:] = 0
    for a in range(len(above)):
        add_row(below, 0, above, a, row[a])


@compiled(error_model="numpy", fastmath={"contract", "reassoc"})
def _ascend(levels: Array, sums: Array, row: Array, row_sum: Array, plan: Array, level: int) -> None:
    """Apply the chain rule to `_descend`, which uses up the sums of the lower level."""
    above = levels[plan[3, level] : plan[3, level + 1]].reshape(plan[1, level], -1)
    above_sum = sums[plan[3, level] : plan[3, level + 1]].reshape(plan[1, level], -1)
    below = sums[plan[3, level + 1] : plan[3, level + 2]].reshape(1, -1)
    for a in range(len(above)):
        row_sum[a] += dot_rows(above, a, below, 0)
        add_row(above_sum, a, below, 0, row[a])
    below[:] = 0
