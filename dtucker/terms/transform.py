"""The transform between the data's units and those of a model's terms, and the bounds of filled values."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from dtucker.algebra.products import Array, along
from dtucker.algebra.tucker import Box, hosvd, with_factor
from dtucker.errors import InputError
from dtucker.kernels.block import Block
from dtucker.kernels.compiling import compiled
from dtucker.kernels.packing import hide, read_only
from dtucker.kernels.scan import ScanResult, moments
from dtucker.terms.low_rank import LowRankTerm

Bounds = tuple[float, float]
OPEN = (-np.inf, np.inf)

# Rounding may take the data outside its valid range by this share of its own range.
ROUNDING = 1e-3


@dataclass(frozen=True)
class SliceScaling:
    """Slices along `mode` that are in units of their own, and the way to common ones: `(x − centre) / scale`.

    In the common units, which are those of a typical slice, each slice has the standard deviation `spread`.
    `bounds` and `plausible` are those of `Transform` for each slice, as a row of lows and a row of highs.
    """

    mode: int
    centres: Array
    scales: Array
    bounds: Array
    plausible: Array
    spread: float = 1.0

    def crop(self, rows: slice) -> "SliceScaling":
        return self._with({name: array[..., rows] for name, array in self.arrays.items()})

    def unbounded(self) -> "SliceScaling":
        return replace(self, bounds=np.tile(np.array(OPEN)[:, None], len(self.scales)))

    def opened_for(self, lowest: Array, highest: Array) -> "SliceScaling":
        """Return the scaling without the bounds that other data, with these extremes by slice, exceeds."""
        exceeded = np.stack([lowest < self.bounds[0], highest > self.bounds[1]])
        return replace(self, bounds=np.where(exceeded, self.unbounded().bounds, self.bounds))

    def followed_by(self, other: "SliceScaling") -> "SliceScaling":
        return self._with({k: np.concatenate([own, other.arrays[k]], -1) for k, own in self.arrays.items()})

    def _with(self, arrays: dict[str, Any]) -> "SliceScaling":
        return replace(self, **arrays)

    @property
    def arrays(self) -> dict[str, Array]:
        return {name: array for name, array in vars(self).items() if isinstance(array, np.ndarray)}

    def forward(self, block: Block) -> Block:
        """Return the block in the common units, with gaps in place of values that are not plausible."""
        centres, scales, low, high = (
            block.spread_over(along(line, self.mode, block.ndim))
            for line in (self.centres, self.scales, *self.plausible)
        )
        values = hide(block.values, (block.values >= low) & (block.values <= high))
        return block.with_values(((values - centres) / scales).astype(block.dtype))

    def inverse(self, values: Array) -> Array:
        """Return values in each slice's own units and within its bounds."""
        centres, scales, low, high = (
            along(line, self.mode, values.ndim) for line in (self.centres, self.scales, *self.bounds)
        )
        return np.asarray(np.clip(values * scales + centres, low, high), values.dtype)

    def forward_term(self, term: LowRankTerm) -> LowRankTerm:
        return self._affine(term, 1 / self.scales, -self.centres / self.scales)

    def inverse_term(self, term: LowRankTerm) -> LowRankTerm:
        return self._affine(term, self.scales, self.centres)

    def _affine(self, term: LowRankTerm, factors: Array, shifts: Array) -> LowRankTerm:
        mode, order = self.mode, len(term.shape)
        tucker = with_factor(term.tucker, mode, term.tucker.factors[mode] * factors[:, None])
        offset = term.offset * along(factors, mode, order) + along(shifts, mode, order)
        return LowRankTerm(hosvd(tucker)[0], offset)


@dataclass(frozen=True)
class Transform:
    """The terms describe `z = (x − centre) / scale`. A filled value is the inverse, clipped to `bounds`.

    The data is first prepared: values outside the `plausible` range are sentinels, which no term sees, and
    slices are brought to common units if they are scaled `by_slice`.
    """

    centre: float = 0.0
    scale: float = 1.0
    bounds: Bounds = OPEN
    plausible: Bounds = OPEN
    by_slice: SliceScaling | None = None

    @classmethod
    def standardising(cls, sample: Array, scan: ScanResult) -> tuple[Self, float]:
        """Return the transform that gives a `sample` a mean of zero and a spread of about one.

        The centre has the data's type and the scale is a power of two, so the transform adds no rounding.
        The second result is the size of the data's own rounding errors once transformed.
        """
        limits = np.finfo(sample.dtype)
        largest = max(abs(scan.lowest), abs(scan.highest))
        mean = moments(sample, 0.0, largest).mean
        spread = moments(sample, mean, largest).spread
        if spread < np.finfo(float).eps:
            ends = np.array([scan.lowest, scan.highest]) / largest
            mean, spread = ends.mean(), ends.std()
        exponent = np.round(np.log2(spread) + np.log2(largest))
        scale = float(2 ** np.clip(exponent, limits.minexp + 1, limits.maxexp - 2))
        size = np.hypot(mean, spread) * (largest / scale)
        return cls(float(sample.dtype.type(mean * largest)), scale), float(2 * limits.eps * size)

    @property
    def zero(self) -> float:
        """The data's own zero, transformed."""
        return -self.centre / self.scale

    @property
    def has_sentinels(self) -> bool:
        return self.plausible != OPEN or bool(self.by_slice and np.isfinite(self.by_slice.plausible).any())

    def opened_for(self, lowest: float, highest: float) -> "Transform":
        """Return the transform without the bounds that other data exceeds, unless with its sentinels."""
        (low, high), (least, most) = self.bounds, self.plausible
        return replace(
            self,
            bounds=(-np.inf if least <= lowest < low else low, np.inf if high < highest <= most else high),
        )

    def within(self, box: Box) -> "Transform":
        return self.crop(self.by_slice.mode, box[self.by_slice.mode]) if self.by_slice else self

    def crop(self, mode: int, rows: slice) -> "Transform":
        scaling = self.by_slice
        return replace(self, by_slice=scaling.crop(rows)) if scaling and scaling.mode == mode else self

    def prepare(self, block: Block) -> Block:
        """Return a block of the transform's shape without its sentinels, and in the common units."""
        if self.plausible != OPEN:
            low, high = np.array(self.plausible)
            block = block.with_values(hide(block.values, (block.values >= low) & (block.values <= high)))
        return self.by_slice.forward(block) if self.by_slice else block

    def forward(self, values: Array) -> Array:
        result = values - self.centre
        result *= 1 / self.scale
        return result

    def inverse(self, transformed: Array) -> Array:
        """Return values in the common units, without clipping them."""
        return transformed * self.scale + self.centre

    def forward_term(self, term: LowRankTerm) -> LowRankTerm:
        return _scaled(term, 1 / self.scale, self.forward(term.offset))

    def inverse_term(self, term: LowRankTerm) -> LowRankTerm:
        return _scaled(term, self.scale, self.inverse(term.offset))

    def in_data_units(self, term: LowRankTerm) -> LowRankTerm:
        term = self.inverse_term(term)
        return self.by_slice.inverse_term(term) if self.by_slice else term

    def fill_gaps(self, predicted: Array, values: Array) -> None:
        """Replace a transformed prediction by `values` where they are observed, and elsewhere by the fill."""
        scale, centre = self.scale, self.centre
        if self.by_slice:
            predicted[...], scale, centre = self.by_slice.inverse(self.inverse(predicted)), 1.0, 0.0
        terms = np.array([scale, centre, *inward(self.bounds, values.dtype)], values.dtype)
        _fill_gaps(predicted.reshape(-1), read_only(values).reshape(-1), terms)


def choose_bounds(given: Bounds | None, scan: ScanResult, shown: Bounds, valid: Bounds) -> Bounds:
    """Return the bounds of filled values: those `given`, or else those that the observations have `shown`.

    The `valid` range of the data's attributes holds in either case.
    """
    bounds = given or shown
    # A range that the data itself leaves by more than rounding is left over from other units.
    slack = ROUNDING * (scan.highest - scan.lowest)
    holds = valid[0] - slack <= scan.lowest and scan.highest <= valid[1] + slack
    return narrowed(bounds, valid) if holds else bounds


def narrowed(bounds: Bounds, valid: Bounds) -> Bounds:
    low, high = max(bounds[0], valid[0]), min(bounds[1], valid[1])
    if low > high:
        raise InputError(
            f"bounds is {bounds}, which has nothing in common with the data's valid range, {valid}. "
            "Give bounds in the data's units."
        )
    return low, high


def _scaled(term: LowRankTerm, factor: float, offset: Array) -> LowRankTerm:
    parts = tuple(replace(part, factor=part.factor * factor) for part in term.parts)
    return LowRankTerm(replace(term.tucker, core=term.tucker.core * factor), offset, parts)


def inward(bounds: Bounds, dtype: np.dtype) -> tuple[Array, Array]:
    """Return the bounds in `dtype`, rounded so that they are not exceeded."""
    largest = float(np.finfo(dtype).max)
    low, high = np.clip(bounds, -largest, largest).astype(dtype)
    return (
        np.nextafter(low, high) if float(low) < bounds[0] else low,
        np.nextafter(high, low) if float(high) > bounds[1] else high,
    )


@compiled()
def _fill_gaps(predicted: Array, values: Array, terms: Array) -> None:
    scale, centre, low, high = terms
    for i in range(len(values)):
        # A prediction of NaN, which stands for a cell that is left missing, passes both comparisons.
        value, guess = values[i], predicted[i] * scale + centre
        guess = low if guess < low else guess
        guess = high if guess > high else guess
        predicted[i] = value if value == value else guess
