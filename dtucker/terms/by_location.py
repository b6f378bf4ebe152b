"""The term for each location: its level, its cycles, and its weights on a few series that all share.

It is of low rank along time alone, and free in space. Each location has a small ridge regression, which is
drawn towards the usual location as far as its few or noisy entries warrant.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from math import ceil
from typing import ClassVar, Self

import numpy as np

from dtucker.algebra.interpolation import kriged_rows, kriged_slices
from dtucker.algebra.products import Array, mode_product
from dtucker.algebra.tucker import Box, with_side
from dtucker.kernels.regressions import RegressFibres, Regressions, RegressSlices
from dtucker.terms.low_rank import NewSlices
from dtucker.terms.term import StoredTerm, Surroundings

# A period has this many harmonics unless validation asks for more.
HARMONICS = 3
# The noise of all locations counts as this many entries towards the noise of each.
POOLED_ENTRIES = 10


def level_and_cycles(positions: Array, cycles: Iterable[tuple[float, int]]) -> Array:
    """Return a column of ones, and the harmonics that the steps resolve, each of RMS one.

    Each of the `cycles` is a period and its number of harmonics. One that two periods share comes once.
    """
    every = [k / period for period, most in cycles for k in range(1, min(most + 1, ceil(period / 2)))]
    rates = list({round(rate, 9): rate for rate in every}.values())
    angles = 2 * np.pi * np.outer(positions, rates)
    return np.column_stack([np.ones(len(positions)), 2**0.5 * np.cos(angles), 2**0.5 * np.sin(angles)])


@dataclass(frozen=True)
class LocationPrior:
    """The mean and the variance of each coefficient over the locations, and the variance of the noise."""

    mean: Array
    variance: Array
    noise: float

    def solve(self, regressions: Regressions) -> Array:
        """Return the coefficients of each regression, along a last mode, under its own level of noise."""
        solved = np.concatenate(list(map(self._solve, regressions.in_batches())))
        return solved.reshape(regressions.rhs.shape)

    def _solve(self, regressions: Regressions) -> Array:
        pooled = self.posterior_mean(regressions, np.full(regressions.weights.shape, self.noise))
        free = regressions.weights**2 / (regressions.weights + len(self.mean))
        return self.posterior_mean(regressions, self.own_noise(residual_squares(regressions, pooled), free))

    def own_noise(self, sums_of_squares: Array, entries: Array) -> Array:
        return np.asarray((sums_of_squares + POOLED_ENTRIES * self.noise) / (entries + POOLED_ENTRIES))

    def posterior_mean(self, regressions: Regressions, noise: Array) -> Array:
        rhs = regressions.rhs + noise[..., None] * (self.mean / self.variance)
        return np.linalg.solve(self.ridged(regressions, noise), rhs[..., None])[..., 0]

    def ridged(self, regressions: Regressions, noise: Array) -> Array:
        """Return the posterior precision of each regression's coefficients, times its `noise`."""
        return np.asarray(regressions.grams + noise[..., None, None] * np.diag(1 / self.variance))


def residual_squares(regressions: Regressions, coefficients: Array) -> Array:
    fitted = (regressions.grams @ coefficients[..., None])[..., 0]
    gain = np.sum(coefficients * (2 * regressions.rhs - fitted), axis=-1)
    return np.asarray(np.maximum(regressions.sums_of_squares - gain, 0))


def solve_series(regressions: Regressions, fixed: Array, noise: float) -> Array:
    """Return each step's value of the series, whose prior is standard normal, beside the `fixed` columns."""
    steps, known = regressions.shaped((len(fixed),)), fixed.shape[1]
    rhs = steps.rhs[:, known:, None] - steps.grams[:, known:, :known] @ fixed[..., None]
    grams = steps.grams[:, known:, known:]
    return np.linalg.solve(grams + noise * np.eye(grams.shape[1]), rhs)[..., 0]


@dataclass(frozen=True)
class ByLocation:
    """`coefficients ×ₘ basis` along the time mode m, which takes the `share` from the earlier terms.

    The basis has a row for each step at `positions`: a one, the harmonics of the `cycles`, and the `series`.
    The coefficients have the data's shape, but for one slice along time for each column of the basis.
    """

    name: ClassVar[str] = "by_location"
    preferred_block: ClassVar[None] = None
    needs_weights: ClassVar[bool] = False

    mode: int
    positions: Array
    cycles: tuple[tuple[float, int], ...]
    series: Array
    prior: LocationPrior
    coefficients: Array
    share: float = 1.0

    @cached_property
    def basis(self) -> Array:
        return np.hstack([level_and_cycles(self.positions, self.cycles), self.series])

    @property
    def kernel(self) -> RegressFibres:
        return RegressFibres(self.mode, self.basis)

    def fitted_to(self, regressions: Regressions) -> Self:
        """Return the term for the locations that have these `regressions`, which its kernel gave."""
        coefficients = np.swapaxes(self.prior.solve(regressions), self.mode, -1)[..., 0]
        return replace(self, coefficients=np.ascontiguousarray(coefficients, np.float32))

    def bridged(self, known: Mapping[int, Array], positions: Sequence[Array]) -> Self:
        """Return the term with the slices that are not `known`, in some modes, kriged from the others."""
        series, coefficients = self.series, self.coefficients
        for mode, rows in known.items():
            if mode == self.mode:
                sizes = np.sqrt(self.prior.mean**2 + self.prior.variance)[
                    len(self.prior.mean) - series.shape[1] :
                ]
                series = kriged_rows(series * sizes, rows, self.positions) / sizes
            else:
                coefficients = kriged_slices(coefficients, mode, rows, positions[mode])
        return replace(self, series=series, coefficients=coefficients)

    def predict(self, box: Box) -> Array:
        coefficients = self.coefficients[with_side(box, self.mode, slice(None))]
        return mode_product(coefficients, self.basis[box[self.mode]].astype(np.float32), self.mode)

    def with_halo(self, box: Box) -> Box:
        return box

    def add_to(self, total: Array, box: Box, surroundings: Surroundings) -> None:
        change = self.predict(box).astype(total.dtype, copy=False)
        change -= total
        change *= self.share
        total += change

    def crop(self, mode: int, rows: slice) -> Self:
        if mode == self.mode:
            return replace(self, positions=self.positions[rows], series=self.series[rows])
        return replace(self, coefficients=self.coefficients[(slice(None),) * mode + (rows,)])

    def extend(self, new: NewSlices) -> Self:
        """Give new locations their coefficients, or new steps their values of the series."""
        if new.mode == self.mode:
            positions = new.positions_after(self.positions)
            fixed = level_and_cycles(positions[len(self.positions) :], self.cycles)
            regressions = new.reduce(RegressSlices(self.mode, self.coefficients))
            series = np.vstack([self.series, solve_series(regressions, fixed, self.prior.noise)])
            longer = replace(self, positions=positions, series=series)
        else:
            added = self.fitted_to(new.reduce(self.kernel)).coefficients
            longer = replace(self, coefficients=np.concatenate([self.coefficients, added], new.mode))
        return longer.bridged({new.mode: new.known}, [new.positions] * self.coefficients.ndim)

    def to_stored(self) -> StoredTerm:
        attrs = {"mode": self.mode, "cycles": self.cycles, "noise": self.prior.noise, "weight": self.share}
        arrays = {
            "location_positions": self.positions,
            "location_series": self.series,
            "location_prior": np.stack([self.prior.mean, self.prior.variance]),
            "location_coefficients": self.coefficients,
        }
        return StoredTerm(attrs, arrays)

    @classmethod
    def from_stored(cls, stored: StoredTerm, shape: tuple[int, ...]) -> Self:
        attrs, arrays = stored.attrs, stored.arrays
        mean, variance = arrays["location_prior"]
        return cls(
            attrs["mode"],
            arrays["location_positions"],
            tuple(map(tuple, attrs["cycles"])),
            arrays["location_series"],
            LocationPrior(mean, variance, attrs["noise"]),
            arrays["location_coefficients"],
            attrs["weight"],
        )
