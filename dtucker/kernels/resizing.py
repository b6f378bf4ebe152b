"""A fill for more or fewer slices along one mode."""

from dataclasses import replace
from math import prod

import numpy as np

from dtucker.algebra.lines import interpolation
from dtucker.algebra.products import Array, along, mode_product
from dtucker.algebra.tucker import Tucker, hosvd, whole_box
from dtucker.kernels.fill import Fill
from dtucker.kernels.local import Field, Local
from dtucker.kernels.surface import Surface, crop_broadcast
from dtucker.kernels.tiling import LONGEST_WHOLE, TILE_CELLS, Axis, Tiling


def cropped(fill: Fill, mode: int, side: slice) -> Fill:
    """The fill of the slices `side`, whose local correction sees only those."""
    surface, local = fill.surface, fill.local
    box = tuple(side if n == mode else whole for n, whole in enumerate(whole_box(surface.tucker.shape)))
    return Fill(
        Surface(hosvd(surface.tucker.crop(box))[0], crop_broadcast(surface.offset, box)),
        local and _moved(local, mode, local.positions[mode][side]),
        fill.bounds,
        tuple(crop_broadcast(part, box) for part in fill.domain),
    )


def appended(fill: Fill, new: Surface, mode: int, positions: Array, inside: Array) -> Fill:
    """`fill`, and after it the slices of `new`, which has its core. Those that are not `inside` stay missing.

    `positions` are those of all the slices.
    """
    old, order = fill.surface, len(new.tucker.shape)
    lengths = old.tucker.shape[mode], new.tucker.shape[mode]
    factors = list(old.tucker.factors)
    factors[mode] = np.vstack([factors[mode], new.tucker.factors[mode]])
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
    surface = Surface(hosvd(Tucker(old.tucker.core, tuple(factors)))[0], offset)
    return Fill(surface, fill.local and _moved(fill.local, mode, positions), fill.bounds, tuple(domain))


def _moved(local: Local, mode: int, positions: Array) -> Local:
    axes, length = list(local.tiling.axes), len(positions)
    stride = axes[mode].stride
    if stride >= axes[mode].length:
        # One tile covered the mode, and goes on doing so while it stays cheap.
        stride = max(stride, min(2 * TILE_CELLS * stride // prod(local.tiling.shape), LONGEST_WHOLE))
    axes[mode] = Axis(length, min(stride, length))
    return replace(
        local,
        tiling=Tiling(tuple(axes)),
        positions=(*local.positions[:mode], positions, *local.positions[mode + 1 :]),
        fields=tuple(_resized(field, mode, axes[mode].size) for field in local.fields),
    )


def _resized(field: Field, mode: int, size: int) -> Field:
    bases, known = list(field.bases), field.variances.shape[mode]
    if bases[mode] is None:
        # The same variance at the same frequency.
        weights = interpolation(np.arange(size) / size, np.arange(known) / known)
        return replace(field, variances=np.exp(mode_product(np.log(field.variances), weights, mode)))
    # A basis that was learnt on some slices says nothing of how others relate, so they count as unrelated.
    bases[mode] = np.eye(size, dtype=np.float32)
    variances = field.variances.mean(mode, keepdims=True).repeat(size, mode)
    return replace(field, bases=tuple(bases), variances=variances)
