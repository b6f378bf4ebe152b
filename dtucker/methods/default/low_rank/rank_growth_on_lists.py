"""Raising the rank of a model of a thin list, in which a zero-filled residual would show too little."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from math import prod, sqrt
from typing import Self

import numpy as np

from dtucker.algebra.products import Array, multiply
from dtucker.algebra.tucker import Tucker, balance, constant, hosvd
from dtucker.kernels import listed_sweep
from dtucker.kernels.block import INDEX, Entries, lexical_order, repeats, sum_by_row
from dtucker.kernels.gradient import values_of
from dtucker.kernels.protocols import LocalBackend
from dtucker.methods.default.holdout import Holdout
from dtucker.methods.default.low_rank.rank_growth import LEAST_GROWTH
from dtucker.methods.default.training_data import in_runs, total
from dtucker.methods.pruning import prune

# A few large values would otherwise be the leading directions all by themselves.
CLIP = 1.5
# Entries that share a fibre are used up to this many a row, or this many in all if that is more.
PAIRED_PER_ROW, FEWEST_PAIRED = 500, 1_000_000
LANCZOS_TOLERANCE = 0.02
SHORT = 64
ALTERNATIONS = 4
# A column is worth trying only with this many entries for each of its rows.
ENTRIES_PER_UNKNOWN = 5
START_RANK, LARGEST_CORE = 6, 2**16
# New directions must agree with the held-out residual by this many standard errors.
EVIDENCE = 2.0


@dataclass(frozen=True)
class SharedFibres:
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
        """Return the leading eigenvectors of the unfolding's Gram matrix without its diagonal."""
        # Fits of grids need not wait for these to load.
        from scipy.sparse import csr_array
        from scipy.sparse.linalg import ArpackError, LinearOperator, eigsh

        length, rows = residual.shape[mode], residual.indices[mode][self.positions]
        values = np.nan_to_num(residual.values[self.positions])
        if not values.any():
            return rng.standard_normal((length, count))
        limit = CLIP * float(np.sqrt(np.mean(values**2)))
        values = np.clip(values, -limit, limit) / np.float32(limit)
        energy = sum_by_row(rows, values**2, length)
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


@dataclass(frozen=True)
class ListGrowth:
    """The source of new directions for models of a hold-out of a list."""

    holdout: Holdout

    @cached_property
    def pairs(self) -> list[SharedFibres]:
        entries = Entries.of(self.holdout.training.block)
        return [SharedFibres.of(entries, mode) for mode in range(entries.ndim)]

    def start(self, offset: float, limit: Sequence[int], rng: np.random.Generator) -> Tucker | None:
        """Return a first model about `offset`, or None if the entries show no direction."""
        training = self.holdout.training
        base = constant(training.block.shape, offset)
        if (
            model := self._grown(base, (0,) * len(limit), training.predict(base), START_RANK, limit, rng)
        ) is None:
            return None
        # The rough directions explain only a part of the data, and at that size the penalty would kill them.
        model = hosvd(model)[0]
        return balance(
            replace(model, core=model.core * (sqrt(prod(model.shape)) / np.linalg.norm(model.core)))
        )

    def grow(self, model: Tucker, predicted: Array, limit: Sequence[int], rng: np.random.Generator) -> Tucker:
        """Add the leading part of the residual to `model`, if the held-out entries bear that part out."""
        if model.unknowns > self.holdout.training.problem.observed:
            return model
        wanted = max(LEAST_GROWTH, max(model.rank) // 2)
        return self._grown(model, model.rank, predicted, wanted, limit, rng) or model

    def _grown(
        self,
        base: Tucker,
        rank: Sequence[int],
        predicted: Array,
        wanted: int,
        limit: Sequence[int],
        rng: np.random.Generator,
    ) -> Tucker | None:
        holdout, training = self.holdout, self.holdout.training
        supported = training.problem.observed / (ENTRIES_PER_UNKNOWN * sum(base.shape))
        if not any(extra := _extra_columns(rank, limit, int(np.clip(supported, 1, wanted)))):
            return None
        held_residual = holdout.values - predicted[holdout.positions]
        residual = Entries.of(training.residual(predicted).astype(np.float32))
        known = [factor[:, :r] for factor, r in zip(base.factors, rank, strict=True)]
        part = _missing_part(residual, training.backend, known, extra, self.pairs, rng)
        step = _agreement(part, residual)[1]
        held = residual.take(holdout.positions).with_values(held_residual)
        if not step > 0 or (any(rank) and _agreement(part, held)[0] < EVIDENCE):
            return None
        old = multiply(base.core, [new.T @ f for new, f in zip(part.factors, base.factors, strict=True)])
        return balance(prune(Tucker(old + step * part.core, part.factors, base.offset), 0))


def _missing_part(
    residual: Entries,
    backend: LocalBackend,
    known: Sequence[Array],
    extra: Sequence[int],
    pairs: Sequence[SharedFibres],
    rng: np.random.Generator,
) -> Tucker:
    """Project `residual` on the `known` factors with `extra` columns, less its part in the known ones.

    Its factors are orthonormal and begin with a basis of the known ones; its scale is arbitrary.
    """

    def contract(model: Tucker) -> Tucker:
        return total(in_runs(residual, backend, lambda run: listed_sweep.contract(model, residual, run)))

    old, bases = [factor.shape[1] for factor in known], []
    for mode, (factor, count) in enumerate(zip(known, extra, strict=True)):
        found = pairs[mode].directions(residual, mode, count, rng) if count else factor[:, :0]
        # A constant column is tried too, since row means show even where no two entries share a fibre.
        level = np.ones((len(factor), int(count > 0)))
        bases.append(np.linalg.qr(np.hstack([factor, found, level]))[0])
    for turn in range(ALTERNATIONS + 1):
        part = Tucker(np.zeros([basis.shape[1] for basis in bases]), tuple(bases))
        part = replace(part, core=contract(part).core)
        part.core[tuple(map(slice, old))] = 0
        if turn == ALTERNATIONS:
            break
        # One step of orthogonal iteration, in all modes at once.
        for mode, pull in enumerate(contract(part).factors):
            kept, pull = bases[mode][:, : old[mode]], pull[:, old[mode] :]
            fresh = np.linalg.svd(pull - kept @ (kept.T @ pull), full_matrices=False)[0][:, : extra[mode]]
            bases[mode] = np.linalg.qr(np.hstack([kept, fresh]))[0]
    return part


def _extra_columns(rank: Sequence[int], limit: Sequence[int], wanted: int) -> list[int]:
    """Return how many of the `wanted` columns each mode can add before the core grows too large."""
    extra = [0] * len(rank)
    for _ in range(wanted):
        for mode, most in enumerate(limit):
            tried = [more + (m == mode) for m, more in enumerate(extra)]
            # A mode that grows also tries a level, which takes one more column.
            core = prod(r + more + (more > 0) for r, more in zip(rank, tried, strict=True))
            columns = rank[mode] + extra[mode]
            if columns == 0 or (columns < most and core <= LARGEST_CORE):
                extra = tried
    return extra


def _agreement(part: Tucker, entries: Entries) -> tuple[float, float]:
    """Return by how many standard errors `part` agrees with `entries`, and its best multiple."""
    size = float(np.linalg.norm(part.core))
    if not size:
        return 0.0, 0.0
    # Scaled to an RMS of about one, which float32 holds however many cells there are.
    unit = Tucker(part.core / size, tuple(factor * sqrt(len(factor)) for factor in part.factors))
    predicted = values_of(unit.astype(np.float32), entries)
    weighted: Array = predicted if entries.weights is None else predicted * entries.weights
    products = np.nan_to_num(weighted * entries.values, copy=False)
    agreed, spread = products.sum(dtype=float), np.einsum("i,i", products, products, dtype=float)
    curvature = np.einsum("i,i", weighted, predicted, dtype=float)
    if not spread:
        return 0.0, 0.0
    return float(agreed / sqrt(spread)), float(agreed / curvature * sqrt(entries.size) / size)
