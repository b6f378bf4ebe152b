"""The term for covariates: a regression for each location, and boosted trees for what is not linear."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from math import prod
from typing import ClassVar, Self

import numpy as np

from dtucker.algebra.interpolation import kriged_slices
from dtucker.algebra.products import Array, along, crop_broadcast, unfold
from dtucker.algebra.tucker import Box, relative
from dtucker.kernels.block import Block
from dtucker.kernels.boosted_trees import Trees
from dtucker.kernels.packing import hide, zero_gaps
from dtucker.kernels.regressions import RegressFibres, Regressions, lower_triangles
from dtucker.terms.by_location import HARMONICS, LocationPrior, level_and_cycles
from dtucker.terms.low_rank import NewSlices
from dtucker.terms.term import StoredTerm, Surroundings

# A box is predicted in parts of this many cells or fewer, since each cell needs a row of features.
PART_CELLS = 2**17


@dataclass(frozen=True)
class CovariateUnits:
    """The centre and the scale of each covariate, and the ends of the range to which it is then clipped."""

    centres: Array
    scales: Array
    lowest: Array
    highest: Array

    @classmethod
    def of(cls, samples: Sequence[Array]) -> Self:
        """Standardise each covariate. It is trusted for one more width of its range on either side."""
        rows = []
        for values in samples:
            known = values[np.isfinite(values)].astype(np.float64)
            known = known if known.size else np.zeros(1)
            centre, scale = known.mean(), known.std() if np.ptp(known) else 1.0
            low, high = (known.min() - centre) / scale, (known.max() - centre) / scale
            rows.append((centre, scale, 2 * low - high, 2 * high - low))
        return cls(*np.transpose(rows))

    def forward(self, covariates: Sequence[Array]) -> list[Array]:
        """Return standard covariates in float32, with NaN in place of all that is not finite."""
        return [
            hide(np.clip((values - centre) / scale, low, high).astype(np.float32), np.isfinite(values))
            for values, centre, scale, low, high in zip(covariates, *vars(self).values(), strict=True)
        ]


def all_known(covariates: Sequence[Array]) -> Array:
    """Return where none of the covariates has a gap."""
    return np.asarray(np.logical_and.reduce([np.isfinite(values) for values in covariates]))


@dataclass(frozen=True)
class RegressOnCovariates:
    """The kernel that regresses each fibre on the design of `fibres` and on its own covariates.

    Those that follow the ones of `units` are taken as they are. An entry at which a covariate is missing is
    left out. The kernel's memory is two blocks of float64 for each covariate.
    """

    fibres: RegressFibres
    units: CovariateUnits
    reads_covariates = True

    def crop(self, box: Box) -> Self:
        return replace(self, fibres=self.fibres.crop(box))

    def __call__(self, block: Block) -> Regressions:
        mode, count = self.fibres.mode, len(self.units.centres)
        covariates = *self.units.forward(block.covariates[:count]), *block.covariates[count:]
        block = block.with_values(hide(block.values, all_known(covariates)))
        shares = (block.values == block.values) * (1.0 if block.weights is None else block.weights)
        own = zero_gaps(np.stack([unfold(values, mode).T for values in covariates], 1, dtype=float))
        weighted, shared = own * unfold(shares, mode).T[:, None], self.fibres(block)
        flat, across = shared.shaped((len(own),)), weighted @ self.fibres.design
        grams = np.block([[flat.grams, across.mT], [across, weighted @ own.mT]])
        rhs = np.einsum("nct,tn->nc", weighted, unfold(np.nan_to_num(block.values), mode))
        return replace(flat, triangles=lower_triangles(grams), rhs=np.hstack([flat.rhs, rhs])).shaped(
            shared.weights.shape
        )

    @property
    def merge(self) -> Callable[[Regressions, Regressions, int], Regressions]:
        return self.fibres.merge


@dataclass(frozen=True)
class CovariateTerm:
    """`coefficients · (1, harmonics, covariates) + trees`, which takes a share from the earlier terms.

    The harmonics are those of the `periods`, at the `positions` of the time `mode`. The `coefficients` have
    the data's modes, with a length of one along time, and then a mode for the columns. Without a `prior` all
    locations share one set. If the term `builds_on_earlier`, the earlier terms' sum is one more covariate.

    The first of the `shares` holds where every covariate is known, and the second elsewhere. There the
    regression takes a missing covariate at its mean, and the variance of the error is larger by `doubt`.
    """

    name: ClassVar[str] = "covariates"
    preferred_block: ClassVar[None] = None
    needs_weights: ClassVar[bool] = False

    mode: int
    positions: Array
    periods: tuple[float, ...]
    units: CovariateUnits
    builds_on_earlier: bool
    prior: LocationPrior | None
    coefficients: Array
    trees: Trees
    shares: tuple[float, float] = (1.0, 0.0)
    doubt: float = 0.0

    @property
    def kernel(self) -> RegressOnCovariates:
        return RegressOnCovariates(RegressFibres(self.mode, self._cycles(slice(None))), self.units)

    def _cycles(self, steps: slice) -> Array:
        return level_and_cycles(self.positions[steps], [(period, HARMONICS) for period in self.periods])

    def columns(self, box: Box, covariates: Sequence[Array], earlier: Array) -> list[Array]:
        """Return the columns of the regression in `box`, as arrays that broadcast against it."""
        cycles = self._cycles(box[self.mode]).astype(np.float32)
        shared = [along(column, self.mode, len(box)) for column in cycles.T]
        return [*shared, *self.units.forward(covariates), *[earlier] * self.builds_on_earlier]

    def features(self, box: Box, covariates: Sequence[Array], earlier: Array) -> Array:
        """Return the trees' table for the cells of `box`. Its first row is the regression's prediction.

        The others are the location's level, the time, the phases of the cycles, and the covariates.
        """
        columns, times = self.columns(box, covariates, earlier), self.positions[box[self.mode]]
        own = np.moveaxis(crop_broadcast(self.coefficients, (*box, slice(None))), -1, 0)
        linear = sum(weights * zero_gaps(column.copy()) for weights, column in zip(own, columns, strict=True))
        phases = [wave(2 * np.pi * times / period) for period in self.periods for wave in (np.cos, np.sin)]
        lines = [along(line, self.mode, len(box)) for line in (times, *phases)]
        rows = np.broadcast_arrays(
            linear, own[0], *lines, *columns[-len(covariates) - self.builds_on_earlier :]
        )
        return np.stack(rows, dtype=np.float32, casting="same_kind").reshape(len(rows), -1)

    def predict(self, box: Box, covariates: Sequence[Array], earlier: Array) -> Array:
        """Return the term's own prediction, from the `covariates` and the `earlier` terms in `box`."""
        table = self.features(box, covariates, earlier)
        return np.asarray(table[0] + self.trees.predict(table)).reshape(earlier.shape)

    def with_halo(self, box: Box) -> Box:
        return box

    def add_to(self, total: Array, box: Box, surroundings: Surroundings) -> None:
        def add(part: Box) -> None:
            covariates, earlier = surroundings.observed(part).covariates, total[relative(part, box)]
            shares = np.where(all_known(covariates), *self.shares)
            earlier += shares * (self.predict(part, covariates, earlier) - earlier)

        list(surroundings.each(add, _parts(box)))

    def within(self, box: Box) -> Self:
        coefficients = crop_broadcast(self.coefficients, (*box, slice(None)))
        return replace(self, positions=self.positions[box[self.mode]], coefficients=coefficients)

    def crop(self, mode: int, rows: slice) -> Self:
        return self.within(
            tuple(rows if m == mode else slice(None) for m in range(self.coefficients.ndim - 1))
        )

    def extend(self, new: NewSlices) -> Self:
        """Carry the cycles on to new steps, or give new locations their coefficients."""
        if new.mode == self.mode:
            has_time = self.positions.any()
            positions = new.positions_after(self.positions) if has_time else np.zeros(len(new.positions))
            return replace(self, positions=positions)
        if self.prior is None:
            return self
        added = self.prior.solve(new.reduce(self.kernel))
        longer = np.concatenate([self.coefficients, added], new.mode, dtype=np.float32)
        return replace(self, coefficients=kriged_slices(longer, new.mode, new.known, new.positions))

    def to_stored(self) -> StoredTerm:
        attrs = {
            "mode": self.mode,
            "periods": self.periods,
            "builds_on_earlier": self.builds_on_earlier,
            "noise": self.prior and self.prior.noise,
            "shares": self.shares,
            "doubt": self.doubt,
        }
        arrays = {
            "covariate_positions": self.positions,
            "covariate_units": np.stack(list(vars(self.units).values())),
            "covariate_coefficients": self.coefficients,
            **({"covariate_prior": np.stack([self.prior.mean, self.prior.variance])} if self.prior else {}),
            **{f"tree_{name}": array for name, array in vars(self.trees).items()},
        }
        return StoredTerm(attrs, arrays)

    @classmethod
    def from_stored(cls, stored: StoredTerm, shape: tuple[int, ...]) -> Self:
        attrs, arrays, prior = stored.attrs, stored.arrays, None
        if attrs["noise"] is not None:
            mean, variance = arrays["covariate_prior"]
            prior = LocationPrior(mean, variance, attrs["noise"])
        return cls(
            attrs["mode"],
            arrays["covariate_positions"],
            tuple(attrs["periods"]),
            CovariateUnits(*arrays["covariate_units"]),
            attrs["builds_on_earlier"],
            prior,
            arrays["covariate_coefficients"],
            Trees(arrays["tree_features"], arrays["tree_thresholds"], arrays["tree_leaves"]),
            tuple(attrs["shares"]),
            attrs["doubt"],
        )


def _parts(box: Box) -> list[Box]:
    """Halve the first long side of `box` until no part has more than `PART_CELLS` cells."""
    lengths = [side.stop - side.start for side in box]
    if prod(lengths) <= PART_CELLS:
        return [box]
    mode = next(mode for mode, length in enumerate(lengths) if length > 1)
    middle = box[mode].start + lengths[mode] // 2
    halves = slice(box[mode].start, middle), slice(middle, box[mode].stop)
    return [part for half in halves for part in _parts((*box[:mode], half, *box[mode + 1 :]))]
