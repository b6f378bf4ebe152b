"""Lowering the rank of a Tucker model by dropping the directions that it does not need."""

from collections.abc import Sequence
from dataclasses import replace
from math import prod

import numpy as np

from dtucker.algebra.tucker import Tucker, absorb, balance, hosvd, truncate

# A direction is dead when it explains less than this share of what one fitted to the residual would.
DEAD = 0.1


def prune(model: Tucker, noise: float) -> Tucker:
    """Drop the directions that are negligible beside noise of variance `noise` in every cell.

    The result is in HOSVD form.
    """
    ordered, spectra = hosvd(model.astype(np.float64))
    rank = [
        max(1, int(np.sum(spectrum**2 > DEAD * noise * (length + prod(ordered.rank) / len(spectrum)))))
        for spectrum, length in zip(spectra, model.shape, strict=True)
    ]
    return truncate(ordered, feasible(rank))


def recentre(model: Tucker, origin: float, noise: float) -> Tucker:
    """Move the model's offset to `origin` if that lowers its rank, given noise of variance `noise`.

    `origin` is the data's own zero. Without this, taking out the mean would add one to an exact rank.
    """
    moved = prune(replace(absorb(model, np.array(model.offset - origin)), offset=origin), noise)
    saved = np.subtract(prune(model, noise).rank, moved.rank)
    return balance(moved) if saved.min() >= 0 and saved.any() else model


def feasible(rank: Sequence[int]) -> list[int]:
    """Return `rank`, lowered so that no mode's rank exceeds the product of the others."""
    return [min(r, prod(rank) // r) for r in rank]


def limited(model: Tucker, limit: Sequence[int]) -> Tucker:
    """Cut a model in HOSVD form to a rank of at most `limit`."""
    return truncate(model, feasible(list(map(min, model.rank, limit))))
