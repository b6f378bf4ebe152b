"""Holding entries out of a sample, and comparing fits by their errors on those entries."""

from collections.abc import Sequence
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
# A slice keeps this share of its entries, or as many as the emptiest slice of its mode has.
KEPT_OF_A_SLICE = 0.25
# Each kind of held-out entry counts for at least this share of the error.
LEAST_SHARE = 0.01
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
        shares = 1 - self.contiguous_share, self.contiguous_share
        return np.asarray(np.sqrt(gap_weights(self.contiguous.astype(int), shares) * self.entry_weights))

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


def gap_weights(kinds: Array, shares: Sequence[float]) -> Array:
    """Return weights of mean one that give the entries of kind k the part `shares[k]` of the whole."""
    counts = np.bincount(kinds, minlength=len(shares))
    parts = np.maximum(shares, LEAST_SHARE) * (counts > 0)
    return np.asarray((parts * len(kinds) / (parts.sum() or 1) / counts.clip(1))[kinds])


def hold_out(
    sample: Sample,
    pattern: GapPattern,
    rng: np.random.Generator,
    parts: int = 1,
    time: int | None = None,
    is_stacked: bool = False,
) -> Holdout:
    """Hide a few of the observed entries as the gaps hide others, but leave every slice some of its own.

    Each location keeps some too, if there is a mode of `time`.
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
    for mode, counts in enumerate(block.counts()):
        positions = _trimmed(positions, block.rows_at(positions)[mode], counts)
    if time is not None and len(patches):
        steps = seen.sum(time, keepdims=True)
        locations = np.ravel_multi_index(tuple(block.rows_at(positions)), steps.shape, mode="clip")
        positions = _trimmed(positions, locations, steps.ravel())
    if is_stacked and not sample.is_listed:
        positions, patches = _together(positions, seen), _together(patches, seen)
    return _split(sample, positions, np.isin(positions, patches, assume_unique=True), share)


def _together(positions: Array, seen: Array) -> Array:
    """Return positions that are the same in those slices of the last mode that have the same gaps.

    The sine of a direction is missing wherever its cosine is, and must not give a held-out cosine away.
    """
    count, firsts = seen.shape[-1], dict[bytes, int]()
    like = [firsts.setdefault(np.packbits(seen[..., k]).tobytes(), k) for k in range(count)]
    moved = [positions[positions % count == first] + k - first for k, first in enumerate(like)]
    return np.sort(np.concatenate(moved))


def _trimmed(positions: Array, rows: Array, counts: Array) -> Array:
    """Return the ascending `positions`, in these `rows`, less the last of a slice that would keep too few."""
    kept = np.minimum(np.ceil(KEPT_OF_A_SLICE * counts), counts[counts > 0].min(initial=counts.max()))
    held = np.bincount(rows, minlength=len(counts))
    # The slices of a single series have one entry each, and so are held out whole.
    if (held <= counts - kept).all() or counts.max() == 1:
        return positions
    order = np.argsort(rows, kind="stable")
    turns = np.arange(len(rows)) - (np.cumsum(held) - held)[rows[order]]
    return np.sort(positions[order[turns < (counts - kept)[rows[order]]]])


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
    time: int | None = None
    is_stacked: bool = False
    _drawn: list[Holdout] = field(default_factory=list, init=False)

    @classmethod
    def of(
        cls, name: str, sample: Sample, grid: Grid, geometry: Geometry, monitor: Monitor, parts: int = 1
    ) -> "Folds":
        """Imitate the gaps of a sample on the rows `grid`. Those of a list count as scattered."""
        block, pattern = sample.block, GapPattern()
        if monitor.options.validation == "gaps" and not sample.is_listed:
            pattern = GapPattern.of(block.values, block.counts(), geometry.outside(block.values, grid))
        return cls(name, sample, pattern, monitor, parts, geometry.time, geometry.is_stacked)

    def first(self, count: int) -> list[Holdout]:
        for k in range(len(self._drawn), count):
            rng = self.monitor.rng(f"{self.name} fold {k}")
            self._drawn.append(
                hold_out(self.sample, self.pattern, rng, self.parts, self.time, self.is_stacked)
            )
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
