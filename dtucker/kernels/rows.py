"""Joining per-row sums of neighbouring boxes."""

from collections.abc import Sequence

import numpy as np

from dtucker.algebra.products import Array


def merge_rows(first: Sequence[Array], second: Sequence[Array], mode: int) -> tuple[Array, ...]:
    """Join two sets of one array a mode: the boxes have different rows in `mode` and share the others."""
    return tuple(
        np.concatenate([a, b]) if n == mode else a + b
        for n, (a, b) in enumerate(zip(first, second, strict=True))
    )
