"""A Gaussian field whose precision is a stencil, so that its mean costs a few sweeps over a tile.

With L the five-point Laplacian of a plane and T the Laplacian along a line of planes, the precision is
`Q = P₀(L) + T ⊗ P₁(L)` for two quadratics. docs/maths.md has the system that is solved.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from dtucker.algebra.products import Array
from dtucker.kernels.block import Block
from dtucker.kernels.packing import read_only
from dtucker.kernels.stencil import double, halve, relax, right_side
from dtucker.terms.field_layout import Layout
from dtucker.terms.term import StoredTerm
from dtucker.terms.tiles import joined_strides
from dtucker.terms.window import FieldTarget, Window

# The steps on the data's own grid, on the one of half its sides, and on each coarser one down to COARSEST.
STEPS, COARSEST = (3, 8, 16), 4
# Steps aim at the eigenvalues above REACH / steps², and leave the others to the coarser grids.
REACH = 0.4
# Halving a grid's sides multiplies the coefficients of 1, L and L² by these.
COARSER = np.array([4, 1, 1 / 4], np.float32)


@dataclass(frozen=True)
class StencilField:
    """A field over the plane of its `layout`, whose planes are coupled along the mode `line`, if any.

    `stencil` has the three coefficients of P₀ and those of P₁; the weight in L of the plane's first mode, of
    which the second has the rest of 2; and the share of the prediction's variation that the field replaces.
    `gap_variance` is the variance that it usually leaves in a gap.
    """

    target: FieldTarget
    layout: Layout
    stencil: Array
    line: int | None
    gap_variance: float = 0.0

    def correction(self, window: Window, steps: int = 0) -> Array:
        """Return the field's estimate of one tile, less the prediction. It has its own number of steps."""
        data, target, (rows, columns) = window.data, self.target, self.layout.plane
        terms, across = self.stencil[:6].reshape(2, 3).astype(np.float32), float(self.stencil[6])
        if data.shape[rows] > 2 * data.shape[columns]:
            # The loops along short rows would not be vectorised.
            rows, columns, across = columns, rows, 2 - across
        lines = [] if self.line is None else [self.line]
        order = [*(m for m in range(data.ndim) if m not in (rows, columns, *lines)), *lines, rows, columns]

        def planes(array: Array) -> Array:
            return read_only(array.transpose(order)).reshape(-1, data.shape[rows], data.shape[columns])

        predicted = target.link(window.predicted)
        replaced = predicted - target.link(window.offset)
        replaced *= float(self.stencil[7])
        values, weights = planes(target.link(data.values)), planes(_relative_weights(data))
        grid = np.empty((2, *values.swapaxes(0, 1).shape), np.float32)
        right_side(values, planes(predicted), planes(replaced), weights, terms[0, 0], grid)
        links = _links(window.positions[lines[0]] if lines else np.zeros(1), len(values))
        mean = _mean(grid[0], grid[1], terms, links, across).swapaxes(0, 1)
        mean = mean.reshape([data.shape[mode] for mode in order]).transpose(np.argsort(order))
        change: Array = np.subtract(mean, replaced, out=replaced)
        if target.floor is None:
            return change
        return np.asarray(target.inverse(predicted + change, self.gap_variance) - window.predicted)

    def cost(self, steps: int) -> float:
        """Return about how many nanoseconds a cell takes."""
        return 35.0

    def to_stored(self, name: str) -> StoredTerm:
        return StoredTerm({"line": self.line}, {f"{name}_stencil": self.stencil})

    def moved(self, mode: int, old: Sequence[Array], new: Array, carry: object) -> "StencilField":
        """Return the field for rows at the positions `new` in `mode`. Only its tiles depend on them."""
        shape = [len(new if m == mode else rows) for m, rows in enumerate(old)]
        strides = joined_strides(shape, self.layout.plane, self.line)
        return replace(self, layout=replace(self.layout, strides=strides))


def _links(positions: Array, planes: int) -> Array:
    """Return how each plane is coupled to the one before it, in lines whose rows are at `positions`."""
    distances = np.abs(np.diff(positions)) if positions.ndim == 1 else np.ones(len(positions) - 1)
    line = np.append(0, 1 / np.maximum(distances, 0.1))
    return np.append(np.tile(line, planes // len(line)), 0).astype(np.float32)


def _relative_weights(data: Block) -> Array:
    """Return the weights over their mean at the observed cells, or an empty array if there are none."""
    if data.weights is None or not (seen := data.values == data.values).any():
        return np.empty((0,) * data.ndim, np.float32)
    return np.asarray(data.weights / float(data.weights.mean(where=seen, dtype=float)))


def _mean(sums: Array, weights: Array, terms: Array, links: Array, across: float, level: int = 0) -> Array:
    """Solve `(Q + W) f = sums`, starting from the solution on a grid of half the sides."""
    fields = np.empty((2, *sums.shape), np.float32)
    if max(sums.shape[::2]) > COARSEST:
        double(_mean(halve(sums), halve(weights), terms * COARSER, links, across, level + 1), fields[0])
    else:
        fields[0] = 0
    return relax(fields, sums, weights, terms, links, across, _chebyshev(STEPS[min(level, len(STEPS) - 1)]))


@cache
def _chebyshev(steps: int) -> Array:
    """Return the rates of one plain step, which settles the observed cells, and of Chebyshev's iteration.

    Unlike those of conjugate gradients they do not depend on the data, so neighbouring tiles agree.
    """
    least = REACH / steps**2
    centre, radius = (1 + least) / 2, (1 - least) / 2
    rates, ratio = [(1.0, 0.0), (1 / centre, 0.0)], radius / centre
    while len(rates) < steps:
        last, ratio = ratio, 1 / (2 * centre / radius - ratio)
        rates.append((2 * ratio / radius, ratio * last))
    return np.array(rates, np.float32)
