"""New directions for a model of listed entries, from its residual."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import prod
from typing import Self

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.linalg import ArpackError, LinearOperator, eigsh

from dtucker.algebra.products import Array
from dtucker.algebra.tucker import Tucker
from dtucker.kernels.block import INDEX, Entries, lexical_order, repeats, tally
from dtucker.methods.default.list_data import Listing

# A few large values would otherwise be the leading directions all by themselves.
CLIP = 1.5
# Entries that share a fibre are used up to this many a row, or this many in all if that is more.
PAIRED_PER_ROW, FEWEST_PAIRED = 500, 1_000_000
LANCZOS_TOLERANCE = 0.02
SHORT = 64
ALTERNATIONS = 4


@dataclass(frozen=True)
class Pairs:
    """The entries that share a fibre along one mode. Only they relate two of its rows without a model.

    `positions` are their places in the list, fibre by fibre, and fibre k begins at `positions[starts[k]]`.
    """

    positions: Array
    starts: Array

    @classmethod
    def of(cls, entries: Entries, mode: int) -> Self:
        others = [other for other in entries.layout if other != mode]
        order = lexical_order(entries.indices, entries.shape, others)
        again = repeats(entries.indices[other][order] for other in others)
        shared = again | np.roll(again, -1)
        most = max(PAIRED_PER_ROW * entries.shape[mode], FEWEST_PAIRED)
        positions, again = order[shared], again[shared]
        if len(positions) > most:
            fibres = np.cumsum(~again, dtype=INDEX)
            kept = fibres % -(-len(positions) // most) == 0
            positions, again = positions[kept], again[kept]
        return cls(positions, np.append(np.flatnonzero(~again), len(positions)).astype(INDEX))

    def directions(self, residual: Entries, mode: int, count: int, rng: np.random.Generator) -> Array:
        """The leading eigenvectors of the unfolding's Gram matrix, without the diagonal that gaps inflate."""
        length, rows = residual.shape[mode], residual.indices[mode][self.positions]
        values = np.nan_to_num(residual.values[self.positions])
        if not values.any():
            return rng.standard_normal((length, count))
        limit = CLIP * float(np.sqrt(np.mean(values**2)))
        values = np.clip(values, -limit, limit) / np.float32(limit)
        energy = tally(rows, values**2, length)
        # Rows with many or large entries would draw the vectors to themselves.
        damping = 1 / np.sqrt(energy + energy.mean())
        values *= damping[rows].astype(np.float32)
        matrix = csr_array((values, rows, self.starts), (len(self.starts) - 1, length))
        diagonal = energy * damping**2
        if length <= max(SHORT, 2 * count):
            return np.linalg.eigh((matrix.T @ matrix).toarray() - np.diag(diagonal))[1][:, : -count - 1 : -1]

        def times(vector: Array) -> Array:
            return np.asarray(matrix.T @ (matrix @ vector.astype(np.float32)) - diagonal * vector)

        gram = LinearOperator((length, length), times, dtype=float)
        try:
            vectors = eigsh(gram, count, which="LA", tol=LANCZOS_TOLERANCE, v0=rng.standard_normal(length))[1]
        except ArpackError:
            # The spectrum is flat, so one direction is as good as another.
            return rng.standard_normal((length, count))
        return np.asarray(vectors[:, ::-1])


def missing_part(
    residual: Listing,
    known: Sequence[Array],
    extra: Sequence[int],
    pairs: Sequence[Pairs],
    rng: np.random.Generator,
) -> Tucker:
    """The part of `residual` in the `known` factors widened by `extra` columns, but not within the known.

    Its factors are orthonormal and begin with a basis of the known ones; its scale is arbitrary.
    """
    old, bases = [factor.shape[1] for factor in known], []
    for mode, (factor, count) in enumerate(zip(known, extra, strict=True)):
        found = pairs[mode].directions(residual.entries, mode, count, rng) if count else factor[:, :0]
        # Levels are common in real data, and show even where no two entries share a fibre.
        level = np.ones((len(factor), int(count > 0)))
        bases.append(np.linalg.qr(np.hstack([factor, found, level]))[0])
    for turn in range(ALTERNATIONS + 1):
        part = Tucker(np.zeros([basis.shape[1] for basis in bases]), tuple(bases))
        part = replace(part, core=residual.contract(part).core)
        part.core[tuple(map(slice, old))] = 0
        if turn == ALTERNATIONS:
            break
        # One step of orthogonal iteration, in all modes at once.
        for mode, pull in enumerate(residual.contract(part).factors):
            kept, pull = bases[mode][:, : old[mode]], pull[:, old[mode] :]
            fresh = np.linalg.svd(pull - kept @ (kept.T @ pull), full_matrices=False)[0][:, : extra[mode]]
            bases[mode] = np.linalg.qr(np.hstack([kept, fresh]))[0]
    return part


def extra_columns(rank: Sequence[int], limit: Sequence[int], wanted: int, largest_core: float) -> list[int]:
    """Up to `wanted` more columns for each mode, fewer in the later ones if the core would be too large."""
    extra = [0] * len(rank)
    for _ in range(wanted):
        for mode, most in enumerate(limit):
            tried = [more + (m == mode) for m, more in enumerate(extra)]
            # A mode that grows also tries a level, which takes one more column.
            core = prod(r + more + (more > 0) for r, more in zip(rank, tried, strict=True))
            columns = rank[mode] + extra[mode]
            if columns == 0 or (columns < most and core <= largest_core):
                extra = tried
    return extra
