"""Joining the per-row and per-fibre sums of neighbouring boxes."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from dtucker.algebra.products import Array


def merge_rows(first: Sequence[Array], second: Sequence[Array], mode: int) -> tuple[Array, ...]:
    """Join two sets of one array a mode: the boxes have different rows in `mode` and share the others."""
    return tuple(
        np.concatenate([a, b]) if n == mode else a + b
        for n, (a, b) in enumerate(zip(first, second, strict=True))
    )


def merge_fibres(first: Any, second: Any, mode: int, along: int) -> Array:
    """Join two arrays with one sum, or one flag, for each fibre along the mode `along`."""
    return np.asarray(first + second) if mode == along else np.concatenate([first, second], mode)
