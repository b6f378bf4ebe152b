"""Tucker tensors that are put together from simpler ones."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from dtucker.algebra.products import Array
from dtucker.algebra.tucker import Tucker


def constant(shape: Sequence[int], value: float = 0.0) -> Tucker:
    """`value` everywhere: an offset, a zero core of rank one, and orthonormal factors."""
    factors = tuple(np.full((length, 1), length**-0.5) for length in shape)
    return Tucker(np.zeros((1,) * len(shape)), factors, value)


def add(first: Tucker, second: Tucker) -> Tucker:
    """The sum, whose factors have the columns of `first` and then those of `second`."""
    core = np.pad(first.core, [(0, r) for r in second.rank])
    core[tuple(slice(r, None) for r in first.rank)] = second.core
    factors = tuple(np.hstack(pair) for pair in zip(first.factors, second.factors, strict=True))
    return Tucker(core, factors, first.offset + second.offset)


def with_factor(model: Tucker, mode: int, factor: Array) -> Tucker:
    return replace(model, factors=(*model.factors[:mode], factor, *model.factors[mode + 1 :]))
