"""The compiled sweep over a matrix with gaps that gives a factorization's residual and both gradients."""

import numpy as np

from dtucker.algebra.products import Array
from dtucker.kernels.compiling import compiled
from dtucker.kernels.simd import padded, product

# A tile of the residual is used three times while it is in the first-level cache.
TILE_HEIGHT = 36
TILE_BYTES = 512


@compiled(error_model="numpy")
def _aligned(height: int, width: int, like: Array) -> Array:
    """Return zeros whose rows start on cache lines, an odd number apart so that they share no cache set."""
    line = 64 // like.itemsize
    stride = ((width + line - 1) // line | 1) * line
    flat = np.zeros(height * stride + line, like.dtype)
    skip = (line - np.int64(flat.ctypes.data) % 64 // like.itemsize) % line
    return flat[skip : skip + height * stride].reshape(height, stride)


# Full fast-math would assume that there is no NaN, and could subtract a large centre too late.
@compiled(error_model="numpy", fastmath={"contract"})
def _subtract(
    tile: Array,
    values: Array,
    weights: Array | None,
    window: tuple[int, int, int, int],
    units: Array,
    sums: Array,
) -> None:
    """Turn predictions into weighted residuals in place, and add to each column's sum and square sum."""
    top, height, left, width = window
    centre, inverse_scale, offset, zero = units[0], units[1], units[2], values.dtype.type(0)
    start = np.uint64(left)
    for i in range(np.uint64(height)):
        row = np.uint64(top) + i
        for j in range(np.uint64(width)):
            error = tile[i, j] - ((values[row, start + j] - centre) * inverse_scale - offset)
            error = weighted = error if error == error else zero
            # Numba compiles this test away.
            if weights is not None:
                weight = weights[row, start + j]
                error = error if weight > zero else zero
                weighted = error * weight
            tile[i, j] = weighted
            sums[0, j] += weighted
            sums[1, j] += weighted * error


@compiled(error_model="numpy")
def sweep(
    values: Array, weights: Array | None, u: Array, v: Array, units: Array
) -> tuple[float, float, Array, Array]:
    """Return `⟨R, E⟩, ΣR, R v, Rᵀ u` for `E = u vᵀ + offset − (values − centre) / scale` and `R = W ∗ E`.

    `values` is (m, n) with NaN gaps, where W is zero; elsewhere it is `weights`, or one. `u` is (m, r),
    `v` is (n, r) and `units` is `(centre, 1 / scale, offset)`, all of one float type.
    That is 6·r flops an entry. R exists one tile at a time.
    """
    (m, n), rank, size = values.shape, u.shape[1], values.itemsize
    panels = (n * size + TILE_BYTES - 1) // TILE_BYTES
    panel, wide_rank = padded((n + panels - 1) // panels, size), padded(rank, size)
    u_gradient, v_gradient = np.empty((m, wide_rank), u.dtype), np.empty((n, rank), u.dtype)
    sum_of_squares = total = 0.0
    for left in range(0, n, panel):
        width = min(panel, n - left)
        wide = padded(width, size)
        tile, sums = _aligned(TILE_HEIGHT, wide, u), _aligned(2, wide, u)
        v_rows, v_columns = _aligned(width, wide_rank, u), _aligned(rank, wide, u)
        v_sums = _aligned(rank, wide, u)
        for j in range(width):
            for k in range(rank):
                v_rows[j, k] = v_columns[k, j] = v[left + j, k]
        for top in range(0, m, TILE_HEIGHT):
            height = min(TILE_HEIGHT, m - top)
            u_rows = u[top : top + height]
            product(tile[:, :wide], u_rows[:, :rank], v_columns[:, :wide], False)
            _subtract(tile, values, weights, (top, height, left, width), units, sums)
            residual = tile[:height, :width]
            product(u_gradient[top:, :wide_rank], residual, v_rows[:, :wide_rank], left > 0)
            product(v_sums[:, :wide], u_rows[:, :rank].T, tile[:, :wide], True)
            if top % (16 * TILE_HEIGHT) == 0 or top + height == m:
                for j in range(width):
                    total += sums[0, j]
                    sum_of_squares += sums[1, j]
                    sums[0, j] = sums[1, j] = 0
        for j in range(width):
            for k in range(rank):
                v_gradient[left + j, k] = v_sums[k, j]
    return sum_of_squares, total, u_gradient[:, :rank], v_gradient
