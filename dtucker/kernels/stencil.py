"""Compiled steps of a multigrid solver for `(Q + W) f = sums`, where `Q = P₀(L) + T ⊗ P₁(L)`.

L is the five-point Laplacian of a plane, T is the Laplacian of a line of such planes, and P₀ and P₁ are
quadratics. Arrays are float32 of shape (rows, planes, columns). So one row of all the planes is contiguous,
and stays in the cache while a step solves along the line.
"""

import numpy as np

from dtucker.algebra.products import Array
from dtucker.kernels.compiling import compiled

_FAST = {"fastmath": {"contract"}, "error_model": "numpy"}


@compiled(**_FAST)
def right_side(
    values: Array, predicted: Array, replaced: Array, given: Array, pull: float, out: Array
) -> None:
    """Put `W (values − predicted + replaced) + pull · replaced` and W, which is 0 in the gaps, in `out`.

    The arguments have the shape (planes, rows, columns). The `given` weights are empty if all are one.
    """
    planes, rows, columns = values.shape
    sums, weights, zero, one = out[0], out[1], np.float32(0), np.float32(1)
    for t in range(planes):
        for i in range(rows):
            for j in range(columns):
                value = values[t, i, j] - predicted[t, i, j] + replaced[t, i, j]
                weight = given[t, i, j] if len(given) else one
                weights[i, t, j] = weight if value == value else zero
                sums[i, t, j] = (weight * value if value == value else zero) + pull * replaced[t, i, j]


@compiled(**_FAST)
def relax(
    fields: Array, sums: Array, weights: Array, terms: Array, links: Array, across: float, rates: Array
) -> Array:
    """Return the first of two `fields` after one step for each row (α, β) of `rates`. Both are overwritten.

    A step adds `α M⁻¹ (sums − (Q + W) f)` and β times the step before it. M is Q + W with L at its largest
    eigenvalue, so it is tridiagonal. `terms` has the coefficients of P₀ and of P₁ as rows, `links[t]`
    couples the planes t − 1 and t, and L weighs neighbouring rows by `across` and columns by `2 − across`.
    """
    field, other, (rows, planes, columns) = fields[0], fields[1], sums.shape
    rough, work = np.empty((3, planes, columns), np.float32), np.zeros((4, planes + 2, columns), np.float32)
    for step in range(len(rates)):
        _laplacian(field[0], field[0], field[min(1, rows - 1)], across, rough[0])
        for i in range(rows):
            above, below = max(i - 1, 0), min(i + 1, rows - 1)
            if below > i:
                _laplacian(field[i], field[below], field[min(i + 2, rows - 1)], across, rough[below % 3])
            _laplacian(rough[above % 3], rough[i % 3], rough[below % 3], across, work[0, 1:-1])
            _residual(field[i], rough[i % 3], sums[i], weights[i], terms, work[0, 1:-1], work[1, 1:-1])
            _solve_lines(field[i], weights[i], terms, links, rates[step], work, other[i])
        field, other = other, field
    return np.asarray(field)


@compiled(**_FAST)
def _laplacian(above: Array, row: Array, below: Array, across: float, out: Array) -> None:
    down, along, four = np.float32(across), np.float32(2 - across), np.float32(4)
    a, x, b, flat = above.ravel(), row.ravel(), below.ravel(), out.ravel()
    for j in range(len(x) - 2):
        flat[j + 1] = four * x[j + 1] - down * (a[j + 1] + b[j + 1]) - along * (x[j] + x[j + 2])
    last = row.shape[1] - 1
    for t in range(len(row)):
        for j, inner in ((0, min(1, last)), (last, max(last - 1, 0))):
            sides = row[t, j] + row[t, inner]
            out[t, j] = four * row[t, j] - down * (above[t, j] + below[t, j]) - along * sides


@compiled(**_FAST)
def _residual(
    field: Array, rough: Array, sums: Array, weights: Array, terms: Array, out: Array, linked: Array
) -> None:
    """Replace L²f in `out` by `sums − (P₀ + W) f`, and put P₁f in `linked`. `rough` is Lf."""
    f, u, v, p = field.ravel(), rough.ravel(), out.ravel(), linked.ravel()
    b, w = sums.ravel(), weights.ravel()
    c0, c1, c2, d0, d1, d2 = terms[0, 0], terms[0, 1], terms[0, 2], terms[1, 0], terms[1, 1], terms[1, 2]
    for j in range(len(f)):
        value, once, twice = f[j], u[j], v[j]
        p[j] = d0 * value + d1 * once + d2 * twice
        v[j] = b[j] - (w[j] + c0) * value - c1 * once - c2 * twice


@compiled(**_FAST)
def _solve_lines(
    field: Array, weights: Array, terms: Array, links: Array, rate: Array, work: Array, other: Array
) -> None:
    """Finish the residual, solve with M by elimination, and replace the `other` field by the next one."""
    own = np.float32(terms[0, 0] + 8 * terms[0, 1] + 64 * terms[0, 2])
    shared = np.float32(terms[1, 0] + 8 * terms[1, 1] + 64 * terms[1, 2])
    # What one plane hands to the next has arrays of its own, or the loops would not be vectorised.
    residuals, linked, ratios, ratio, carried = work[0], work[1], work[2], work[3, 0], work[3, 1]
    planes, columns = field.shape
    for t in range(planes):
        before, after = links[t], links[t + 1]
        earlier, later = shared * before, shared * after
        for j in range(columns):
            here = linked[t + 1, j]
            coupling = before * (linked[t, j] - here) + after * (linked[t + 2, j] - here)
            inverse = np.float32(1) / (weights[t, j] + (own + earlier + later) - earlier * ratio[j])
            ratios[t, j] = ratio[j] = later * inverse
            residuals[t + 1, j] = carried[j] = (
                residuals[t + 1, j] + coupling + earlier * carried[j]
            ) * inverse
    alpha, beta = rate[0], rate[1]
    # LLVM vectorises nothing within a loop that it sees run backwards.
    for t in planes - 1 - np.arange(planes):
        for j in range(columns):
            carried[j] = step = residuals[t + 1, j] + ratios[t, j] * carried[j]
            last = field[t, j] - other[t, j] if beta else np.float32(0)
            other[t, j] = field[t, j] + alpha * step + beta * last


@compiled(**_FAST)
def halve(array: Array) -> Array:
    """Return the sums over two rows and two columns."""
    rows, planes, columns = array.shape
    out = np.zeros(((rows + 1) // 2, planes, (columns + 1) // 2), np.float32)
    for i in range(rows):
        for t in range(planes):
            for j in range(columns // 2):
                out[i // 2, t, j] += array[i, t, 2 * j] + array[i, t, 2 * j + 1]
            if columns % 2:
                out[i // 2, t, -1] += array[i, t, -1]
    return out


@compiled(**_FAST)
def double(coarse: Array, out: Array) -> None:
    """Interpolate a field bilinearly into the grid `out`, of which its own is the half."""
    (rows, planes, columns), half = out.shape, coarse.shape[2]
    line, near, far = np.empty(half + 2, np.float32), np.float32(0.75), np.float32(0.25)
    for i in range(rows):
        second = min(max(i // 2 + 2 * (i % 2) - 1, 0), len(coarse) - 1)
        for t in range(planes):
            for j in range(half):
                line[j + 1] = near * coarse[i // 2, t, j] + far * coarse[second, t, j]
            line[0], line[-1] = line[1], line[-2]
            for j in range(columns // 2):
                out[i, t, 2 * j] = near * line[j + 1] + far * line[j]
                out[i, t, 2 * j + 1] = near * line[j + 1] + far * line[j + 2]
            if columns % 2:
                out[i, t, -1] = near * line[half] + far * line[half - 1]
