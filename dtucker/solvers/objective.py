"""The penalised objective `½‖W ∗ (X − model)‖² + ½λ(‖G‖² + Σ‖Aₙ‖²)` and its gradient."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from math import prod

import numpy as np

from dtucker.algebra.products import Array
from dtucker.algebra.tucker import Tucker
from dtucker.kernels.gradient import Slope


@dataclass(frozen=True)
class Problem:
    """Data as a solver sees it: the observed entries in each slice of each mode, and one pass for a slope."""

    counts: tuple[Array, ...]
    slope: Callable[[Tucker], Slope]

    @cached_property
    def observed(self) -> int:
        return round(float(self.counts[0].sum()))

    @cached_property
    def share(self) -> float:
        return self.observed / prod(len(count) for count in self.counts)

    @cached_property
    def row_weights(self) -> tuple[Array, ...]:
        """For each mode, a column of the counts over their mean."""
        return tuple((count / count.mean())[:, None] for count in self.counts)


@dataclass(frozen=True)
class Point:
    """The objective and its gradient at a model, of which `position` is the flattened form."""

    model: Tucker
    position: Array
    squares: float
    value: float
    gradient: Array


def evaluate(problem: Problem, model: Tucker, position: Array, penalty: float) -> Point:
    slope = problem.slope(model)
    pull = penalty * position
    pull[-1] = 0  # The offset is free.
    value = 0.5 * (slope.squares + float(np.einsum("i,i", pull, position, dtype=np.float64)))
    return Point(
        model, position, slope.squares, value, slope.gradient.flatten().astype(position.dtype) + pull
    )
