"""Holding entries out of a sample, and comparing fits by their errors on those entries."""

from dataclasses import dataclass, field
from functools import cached_property
from math import sqrt

import numpy as np

from dtucker.algebra.products import Array
from dtucker.kernels.block import Grid
from dtucker.methods.default.gap_pattern import GapPattern
from dtucker.methods.default.training_data import Sample
from dtucker.methods.monitor import Monitor
from dtucker.methods.solution import Geometry
from dtucker.terms.low_rank import LowRankTerm

# This share of the entries is held out. Small data gives up to a tenth of its entries to reach FEWEST_HELD.
HELD_SHARE, FEWEST_HELD = 0.04, 500
# No slice gives up more than this share of its entries.
MOST_OF_A_SLICE = 0.75
# A hold-out that imitates contiguous gaps has at least this many patches.
FEWEST_PATCHES = 8
# The largest errors, which are this share of all, count linearly so that a few outliers cannot flip a choice.
LINEAR_SHARE = 0.02
# A gain is significant if it is above half its standard error by this share of the loss.
LEAST_GAIN = 2e-3


@dataclass(frozen=True)
class Holdout:
    """A training sample, and the flat positions and the values of the entries that it lacks.

    `contiguous` says which of those lie in patches. They stand for the share `contiguous_share` of the gaps.
    """

    training: Sample
    positions: Array
    values: Array
    contiguous: Array
    contiguous_share: float

    @classmethod
    def of_nothing(cls, sample: Sample) -> "Holdout":
        return cls(sample, np.zeros(0, np.intp), np.zeros(0), np.zeros(0, bool), 0.0)

    @cached_property
    def entry_weights(self) -> Array:
        weights = self.training.block.weights
        return np.ones(len(self.positions)) if weights is None else np.asarray(weights.flat[self.positions])

    @cached_property
    def sqrt_weights(self) -> Array:
        """The factors that make the RMS of the errors the one to expect in the gaps, at an average weight."""
        return np.asarray(np.sqrt(gap_weights(self.contiguous, self.contiguous_share) * self.entry_weights))

    def errors(self, predicted: Array) -> Array:
        """Return the weighted errors of a prediction of all the sample's values."""
        return np.asarray((predicted.ravel()[self.positions] - self.values) * self.sqrt_weights, np.float64)

    def less(self, term: LowRankTerm) -> "Holdout":
        values = self.training.block.values.copy()
        values.flat[self.positions] = self.values
        return _split(
            self.training.with_values(values).less(term),
            self.positions,
            self.contiguous,
            self.contiguous_share,
        )


def gap_weights(contiguous: Array, contiguous_share: float) -> Array:
    """Return weights of mean one that give the entries in patches the `contiguous_share` of the whole."""
    found = float(contiguous.mean()) if len(contiguous) else 0.0
    if not 0 < found < 1:
        return np.ones(len(contiguous))
    return np.where(contiguous, contiguous_share / found, (1 - contiguous_share) / (1 - found))


def hold_out(sample: Sample, pattern: GapPattern, rng: np.random.Generator, parts: int = 1) -> Holdout:
    """Hide a few of the observed entries as the gaps hide others, but none whose slice could be emptied.

    A sample that is one of several small `parts` of the data gives up more, in fewer and so wider patches.
    """
    block, share = sample.block, pattern.contiguous_share
    seen = block.values == block.values
    observed = np.flatnonzero(seen)
    wanted = max(HELD_SHARE * len(observed), min(FEWEST_HELD, len(observed) / 10))
    # A patch's entries err together, so it takes more of them to say as much. Even a rare kind of gap gets
    # enough entries to be heard.
    patches = pattern.patches(seen, int(2 * wanted * (parts * share) ** 0.5), FEWEST_PATCHES / parts, rng)
    scattered = int(wanted * (1 - share * (len(patches) > 0)) ** 0.5)
    positions = np.union1d(patches, rng.choice(observed, scattered, replace=False, shuffle=False))
    safe = np.ones(len(positions), bool)
    for rows, counts in zip(block.rows_at(positions), block.counts(), strict=True):
        safe &= (np.bincount(rows, minlength=len(counts)) <= MOST_OF_A_SLICE * counts)[rows]
    return _split(sample, positions[safe], np.isin(positions[safe], patches, assume_unique=True), share)


def _split(sample: Sample, positions: Array, contiguous: Array, contiguous_share: float) -> Holdout:
    training = sample.block.values.copy()
    training.flat[positions] = np.nan
    values = sample.block.values.flat[positions]
    return Holdout(sample.with_values(training), positions, values, contiguous, contiguous_share)


@dataclass
class Folds:
    """Several hold-outs of one sample, each of which is drawn when it is first needed."""

    name: str
    sample: Sample
    pattern: GapPattern
    monitor: Monitor
    parts: int = 1
    _drawn: list[Holdout] = field(default_factory=list, init=False)

    @classmethod
    def of(
        cls, name: str, sample: Sample, grid: Grid, geometry: Geometry, monitor: Monitor, parts: int = 1
    ) -> "Folds":
        """Imitate the gaps of a sample on the rows `grid`. Those of a list count as scattered."""
        block, pattern = sample.block, GapPattern()
        if monitor.options.validation == "gaps" and not sample.is_listed:
            pattern = GapPattern.of(block.values, block.counts(), geometry.outside(block.values, grid))
        return cls(name, sample, pattern, monitor, parts)

    def first(self, count: int) -> list[Holdout]:
        for k in range(len(self._drawn), count):
            rng = self.monitor.rng(f"{self.name} fold {k}")
            self._drawn.append(hold_out(self.sample, self.pattern, rng, self.parts))
        return self._drawn[:count]


def rms(errors: Array) -> float:
    return sqrt(float(np.mean(np.square(errors, dtype=np.float64))))


def is_gain(errors: Array, before: Array, significant: bool = True) -> bool:
    """Return whether `errors` are smaller than those `before` on the same entries, by Huber's loss."""
    knee = huber_knee(before)
    old, new = (e**2 - np.maximum(np.abs(e) - knee, 0) ** 2 for e in (before, errors))
    noise = 0.5 * (old - new).std() / sqrt(len(old)) + LEAST_GAIN * old.mean()
    return bool((old - new).mean() > significant * noise)


def huber_knee(errors: Array) -> float:
    """Return the size past which an error counts linearly."""
    return float(np.quantile(np.abs(errors), 1 - LINEAR_SHARE)) or float(np.abs(errors).max())
