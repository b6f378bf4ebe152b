"""A fill for more or fewer slices along one mode."""

from collections.abc import Callable
from dataclasses import replace
from math import prod

import numpy as np

from dtucker.algebra.interpolation import interpolation
from dtucker.algebra.products import Array, along, mode_product, unfold
from dtucker.algebra.tucker import Tucker, hosvd, whole_box
from dtucker.terms.fill import Fill
from dtucker.terms.local_correction import Field, LocalCorrection
from dtucker.terms.low_rank import LowRankTerm, crop_broadcast
from dtucker.terms.tiles import LONGEST_WHOLE, TILE_CELLS, Axis, Tiling


def cropped(fill: Fill, mode: int, side: slice) -> Fill:
    """The fill of the slices `side`, whose local correction sees only those."""
    surface, local = fill.surface, fill.local
    box = tuple(side if n == mode else whole for n, whole in enumerate(whole_box(surface.tucker.shape)))
    return Fill(
        LowRankTerm(hosvd(surface.tucker.crop(box))[0], crop_broadcast(surface.offset, box)),
        local and _moved(local, mode, local.positions[mode][side], lambda basis: basis[side]),
        fill.bounds,
        tuple(crop_broadcast(part, box) for part in fill.domain),
    )


def appended(fill: Fill, new: LowRankTerm, mode: int, positions: Array, inside: Array) -> Fill:
    """`fill`, and after it the slices of `new`, whose core begins with its own.

    Those that are not `inside` stay missing. `positions` are those of all the slices.
    """
    old, order = fill.surface, len(new.tucker.shape)
    lengths = old.tucker.shape[mode], new.tucker.shape[mode]
    factors = list(old.tucker.factors)
    rows, rank = new.tucker.factors[mode], old.tucker.rank[mode]

    def mixes(basis: Array) -> Array:
        """Each new slice is a combination of the old ones."""
        return np.vstack([basis, rows[:, :rank] @ (old.tucker.factors[mode].T @ basis)])

    factors[mode] = np.vstack([np.pad(factors[mode], [(0, 0), (0, rows.shape[1] - rank)]), rows])
    offset = np.concatenate([old.offset, new.offset], mode) if old.offset.shape[mode] > 1 else old.offset
    # A location that was ever to be filled is so in the new slices.
    domain = [
        np.concatenate([part, part.any(mode, keepdims=True).repeat(lengths[1], mode)], mode)
        if part.shape[mode] > 1
        else part
        for part in fill.domain
    ]
    if not inside.all():
        domain.append(along(np.concatenate([np.ones(lengths[0], bool), inside]), mode, order))
    surface = LowRankTerm(hosvd(Tucker(new.tucker.core, tuple(factors)))[0], offset)
    return Fill(
        surface, fill.local and _moved(fill.local, mode, positions, mixes), fill.bounds, tuple(domain)
    )


def _moved(
    local: LocalCorrection, mode: int, positions: Array, carry: Callable[[Array], Array]
) -> LocalCorrection | None:
    """`carry` takes vectors over all the old slices to the new ones."""
    axes, length = list(local.tiling.axes), len(positions)
    stride, known = axes[mode].stride, axes[mode].length
    if stride >= known:
        # One tile covered the mode, and goes on doing so while it stays cheap.
        stride = max(stride, min(2 * TILE_CELLS * stride // prod(local.tiling.shape), LONGEST_WHOLE))
    axes[mode] = Axis(length, min(stride, length))
    # A learnt basis relates a slice to all the others. Without most of them, the prediction is better.
    related = local.tiling.axes[mode].size == known < 2 * length and axes[mode].size == length
    kept = [k for k, field in enumerate(local.fields) if related or field.bases[mode] is None]
    if not kept:
        return None
    return replace(
        local,
        tiling=Tiling(tuple(axes)),
        positions=(*local.positions[:mode], positions, *local.positions[mode + 1 :]),
        fields=tuple(_resized(local.fields[k], mode, axes[mode].size, carry) for k in kept),
        weights=tuple(local.weights[k] for k in kept),
    )


def _resized(field: Field, mode: int, size: int, carry: Callable[[Array], Array]) -> Field:
    bases, known = list(field.bases), field.variances.shape[mode]
    if (basis := bases[mode]) is None:
        # The same variance at the same frequency.
        weights = interpolation(np.arange(size) / size, np.arange(known) / known)
        return replace(field, variances=np.exp(mode_product(np.log(field.variances), weights, mode)))
    carried = carry(basis)
    turned = np.linalg.svd(carried * np.sqrt(unfold(field.variances, mode).mean(axis=1)))[0]
    variances = mode_product(field.variances, (turned.T @ carried) ** 2, mode)
    if size > known:
        # The directions that the old slices do not span are as strong as a usual one.
        variances[(slice(None),) * mode + (slice(known, None),)] = np.median(
            field.variances, mode, keepdims=True
        )
    bases[mode] = turned.astype(np.float32)
    return replace(field, bases=tuple(bases), variances=variances.astype(np.float32))
