"""The cell-by-cell half of ADMM for the trace-norm models, in its Douglas–Rachford form.

Each penalised mode has one array of state, `Vₖ = Zₖ + Aₖ`: thresholding splits it into the low-rank `Zₖ` and
the scaled multiplier `Aₖ`. A step adds `Pₖ`, the least change that makes the Z agree with the data (and, in
Constraint, with each other), and `Dₖ`, the least change that makes the A the multipliers of that agreement.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import Self

import numpy as np

from dtucker.algebra.products import Array, mode_product
from dtucker.algebra.tucker import Box
from dtucker.kernels.compiling import compiled
from dtucker.kernels.packing import read_only
from dtucker.kernels.protocols import Writer, merge_sums

# Sums may be reordered, but NaN must keep its meaning.
_FAST = {"reassoc", "contract"}
# A step works on runs of this many cells, whose sums then stay in the cache.
RUN = 2**15


@dataclass(frozen=True)
class Shrinker:
    """The map `Z = C ×ₖ left·right` from the coefficients C that `Project` wrote to the low-rank Z."""

    mode: int
    left: Array
    right: Array

    def crop(self, box: Box) -> Self:
        return replace(self, left=self.left[box[self.mode]])

    def __call__(self, coefficients: Array) -> Array:
        (height, rank), width = self.left.shape, self.right.shape[1]
        if 2 * rank * (height + width) > height * width:
            return mode_product(coefficients, self.left @ self.right, self.mode)
        return mode_product(mode_product(coefficients, self.right, self.mode), self.left, self.mode)


@dataclass(frozen=True)
class StepSums:
    """The sums of one step: `primal` has each `‖Pₖ‖²`, and `dual` has each `‖Dₖ‖²`.

    `observed` has four sums over the observed entries y, where a is the scaled multiplier of the data: `⟨a,
    y⟩`, `‖a‖²`, the squared error of the Z, and that of the Z + P.
    """

    primal: Array
    dual: Array
    observed: Array


@dataclass(frozen=True)
class Update:
    """The kernel of one step. It reads the data, every V and every C, and writes every new V.

    `tied` chooses Constraint over Mixture, and `slack` is λ over the threshold. The multipliers are
    multiplied by `rescale`, as the threshold will be. Memory is three blocks a mode.
    """

    shrinkers: tuple[Shrinker, ...]
    tied: bool
    scale: float
    slack: float
    relaxation: float
    rescale: float

    def crop(self, box: Box) -> Self:
        return replace(self, shrinkers=tuple(shrinker.crop(box) for shrinker in self.shrinkers))

    def __call__(self, blocks: Sequence[Array]) -> tuple[StepSums, Sequence[Array]]:
        count, data = len(self.shrinkers), blocks[0]
        states = [read_only(state).reshape(-1) for state in blocks[1 : 1 + count]]
        lows = [z(c).reshape(-1) for z, c in zip(self.shrinkers, blocks[1 + count :], strict=True)]
        copies, number = count if self.tied else 1, data.dtype.type
        give = 1 / (1 + self.slack * copies**2 / count)
        terms = (self.tied, 1 / copies, copies / count, 1 / count, 1 / self.scale, self.slack, give)
        constants = np.array(terms, number)
        steps = np.array([self.tied, self.relaxation, self.rescale], number)
        values = read_only(data).reshape(-1)
        observed, sum_of_squares = np.zeros(4), np.zeros((count, 2))
        for start in range(0, len(values), RUN):
            zs, vs = ([array[start : start + RUN] for array in arrays] for arrays in (lows, states))
            primal, dual = _total(zs), _total(vs)
            observed += _agree(values[start : start + RUN], primal, dual, constants)
            sum_of_squares += [_step(z, v, primal, dual, steps) for z, v in zip(zs, vs, strict=True)]
        sums = StepSums(sum_of_squares[:, 0], sum_of_squares[:, 1], observed)
        return sums, [low.reshape(data.shape) for low in lows]

    @staticmethod
    def merge(first: StepSums, second: StepSums, mode: int) -> StepSums:
        return StepSums(
            first.primal + second.primal, first.dual + second.dual, first.observed + second.observed
        )


@dataclass(frozen=True)
class Assemble(Writer):
    """The kernel that reads every C and writes `weight · ΣZₖ`."""

    shrinkers: tuple[Shrinker, ...]
    weight: float

    def crop(self, box: Box) -> Self:
        return replace(self, shrinkers=tuple(shrinker.crop(box) for shrinker in self.shrinkers))

    def __call__(self, blocks: Sequence[Array]) -> tuple[None, Sequence[Array]]:
        return None, [self.weight * _total([z(c) for z, c in zip(self.shrinkers, blocks, strict=True)])]


@dataclass(frozen=True)
class Extract(Writer):
    """The kernel that writes `scale · C ×ₖ right`, which is the long side of one Z."""

    mode: int
    right: Array
    scale: float

    def __call__(self, blocks: Sequence[Array]) -> tuple[None, Sequence[Array]]:
        return None, [self.scale * mode_product(blocks[0], self.right, self.mode)]


@dataclass(frozen=True)
class Misfit:
    """The kernel that reads the data and every C, and gives the squared error of `answer`.

    The error is against `data / scale`.
    """

    answer: Assemble
    scale: float

    def crop(self, box: Box) -> Self:
        return replace(self, answer=self.answer.crop(box))

    def __call__(self, blocks: Sequence[Array]) -> tuple[float, Sequence[Array]]:
        _, (answer,) = self.answer(blocks[1:])
        return float(np.nansum((blocks[0] / self.scale - answer) ** 2, dtype=np.float64)), ()

    merge = staticmethod(merge_sums)


def _total(arrays: Sequence[Array]) -> Array:
    """Return the sum as a new array."""
    total: Array = arrays[0] + (arrays[1] if len(arrays) > 1 else 0)
    return reduce(lambda partial, array: np.add(partial, array, out=partial), arrays[2:], total)


@compiled(fastmath=_FAST)
def _agree(data: Array, primal: Array, dual: Array, terms: Array) -> tuple[float, float, float, float]:
    """Turn ΣZ into what all the P have in common, and ΣV into what all the D have."""
    tied, to_fit, to_part, to_mean, unit, slack, give = terms
    zero = data.dtype.type(0)
    reward = size = error = loss = 0.0
    for i in range(len(data)):
        seen = data[i] == data[i]
        fit, multipliers = primal[i] * to_fit, dual[i] - primal[i]
        value = data[i] * unit if seen else zero
        residual = value - fit if seen else zero
        multiplier = multipliers * to_part if seen else zero
        move = (residual - slack * multiplier) * give
        mean = multipliers * to_mean
        primal[i] = tied * fit + move * to_part
        dual[i] = (mean if seen else zero) - tied * mean
        reward += multiplier * value
        size += multiplier * multiplier
        error += residual * residual
        loss += (residual - move) * (residual - move)
    return reward, size, error, loss


@compiled(fastmath=_FAST)
def _step(low: Array, state: Array, primal: Array, dual: Array, steps: Array) -> tuple[float, float]:
    """Turn Z into the next V, and return `‖P‖²` and `‖D‖²`."""
    tied, relaxation, rescale = steps
    free = low.dtype.type(1) - tied
    primal_squares = dual_squares = 0.0
    for i in range(len(low)):
        z, a = low[i], state[i] - low[i]
        p, d = primal[i] - tied * z, dual[i] - free * a
        low[i] = z + relaxation * p + rescale * (a + relaxation * d)
        primal_squares += p * p
        dual_squares += d * d
    return primal_squares, dual_squares
