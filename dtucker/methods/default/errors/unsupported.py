"""The error in gaps that the observations hardly determine, and that no held-out entry can therefore show."""

from itertools import combinations
from math import prod

import numpy as np

from dtucker.algebra.products import Array
from dtucker.algebra.tucker import Tucker, hosvd, with_factor
from dtucker.kernels.row_equations import RowEquations
from dtucker.methods.default.low_rank.rank_search import LowRankFit

# A slice is thin if it has less than this share of the entries of a usual one.
THIN = 0.1
# Groups that take turns more often than this along a smooth mode are related by their neighbours.
SHORTEST_RUN = 4


def thin_slice_errors(fit: LowRankFit, model: Tucker, mode: int, noise: float) -> Array:
    """Return the RMS error that each thin slice has from its factor row, and zero for the others.

    That is the row's posterior under this `noise`, with the other rows' second moments as its prior.
    """
    counts = fit.read.scan.counts[mode]
    errors, rows = np.zeros(len(counts)), np.flatnonzero((counts > 0) & (counts < THIN * _usual(counts)))
    if len(rows) == 0 or not model.core.any():
        return errors
    (ordered, spectra), size = hosvd(model), prod(model.shape)
    # With rows of unit variance, direction k adds powers[k] to the variance of a cell.
    powers, length = spectra[mode] ** 2 / size, len(counts)
    if fit.is_whole:
        thin = with_factor(ordered, mode, ordered.factors[mode][rows])
        grams = RowEquations(thin, mode)(fit.sample.block.each(lambda a: a.take(rows, mode))).grams / length
        values, vectors = np.linalg.eigh(grams)
        shares = np.einsum("k,nkj->nj", powers, vectors**2)
    else:
        values, shares = np.outer(counts[rows], powers), powers
    floor = noise**2 + 1e-12 * values.max()
    errors[rows] = np.sqrt(np.sum(shares * floor / (floor + values.clip(0)), axis=1))
    return errors


def _usual(counts: Array) -> float:
    """Return the count of the slice that a usual entry is in."""
    return float(counts @ counts.astype(float)) / max(int(counts.sum()), 1)


def unrelated_groups(
    fit: LowRankFit, smooth: tuple[int, ...]
) -> tuple[tuple[tuple[int, tuple[int, ...]], ...], ...]:
    """Return the pairs of modes whose slices fall into groups that no entry joins, with each slice's group.

    The model can turn the factor rows of one group against another's without any entry showing it.
    An empty slice is in group zero.
    """
    if not fit.is_whole or fit.folds.pattern.contiguous is None:
        return ()
    seen, found = fit.sample.block.values == fit.sample.block.values, []
    for pair in combinations(range(seen.ndim), 2):
        joined = seen.any(tuple(mode for mode in range(seen.ndim) if mode not in pair))
        groups = _groups(joined)
        runs = [np.count_nonzero(np.diff(own[own > 0])) + 1 for own in groups]
        alternate = (
            m in smooth and SHORTEST_RUN * n > seen.shape[m] for m, n in zip(pair, runs, strict=True)
        )
        if max(runs) > 1 and not any(alternate):
            found.append(tuple((mode, tuple(own.tolist())) for mode, own in zip(pair, groups, strict=True)))
    return tuple(found)


def _groups(joined: Array) -> tuple[Array, Array]:
    """Return the connected components of the rows and of the columns of a matrix, counted from one."""
    rows, columns = np.asarray(joined.any(1)), np.asarray(joined.any(0))
    if (joined.sum(1).max() == columns.sum()) or (joined.sum(0).max() == rows.sum()):
        return rows.astype(int), columns.astype(int)
    from scipy.sparse import block_array, csr_array
    from scipy.sparse.csgraph import connected_components

    edges = csr_array(joined)
    numbers = 1 + connected_components(block_array([[None, edges], [edges.T, None]]))[1]
    return numbers[: len(rows)] * rows, numbers[len(rows) :] * columns
