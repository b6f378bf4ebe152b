"""What the ends of the data's range say: gross values are sentinels, and values that pile up are bounds."""

from dataclasses import replace

import numpy as np

from dtucker.algebra.products import Array
from dtucker.methods.default.subsamples import FirstRead, first_read
from dtucker.methods.default.training_data import FitProblem
from dtucker.terms.transform import OPEN, Bounds, Transform

# A sentinel lies this many times the range of all the other values beyond them.
GROSS = 10
# Data has few sentinels at each end, and many more values of its own.
MOST_SENTINELS, FEWEST_DISTINCT = 3, 5
# A first look for sentinels takes about this many values.
GLANCE = 4096
# Observations pile up at a value that has this share of them, and at least this many.
PILE_SHARE, SMALLEST_PILE = 1e-3, 10


def without_sentinels(problem: FitProblem, read: FirstRead) -> tuple[FitProblem, FirstRead]:
    """Return the problem without gross, isolated values such as an undeclared -9999, and its first read."""
    plausible = plausible_range(read.subsample.block.values, read.scan.lowest, read.scan.highest)
    if plausible == OPEN:
        return problem, read
    problem.monitor.decide(f"Values outside {plausible} are sentinels, since they are far from all others.")
    problem = problem.prepared(Transform(plausible=plausible))
    with problem.monitor.within("plausible "):
        cleaned = first_read(problem)
    # Land is where nothing was observed, and not where there are only sentinels.
    return problem, replace(cleaned, scan=replace(cleaned.scan, ever_observed=read.scan.ever_observed))


def plausible_range(sample: Array, lowest: float, highest: float) -> Bounds:
    """Return the range outside which there are only sentinels, from a `sample` and the data's extremes."""
    values = sample.reshape(-1)
    some = np.unique(values[:: max(len(values) // GLANCE, 1) | 1])
    some = some[some == some]
    if len(some) > 2 * MOST_SENTINELS + 1:
        low, high = map(float, some[[MOST_SENTINELS, -1 - MOST_SENTINELS]])
        if max(low - lowest, highest - high) < GROSS * (high - low):
            return OPEN
    distinct = np.union1d(np.unique(values[values == values]), [lowest, highest])
    ends = [(a, b) for a in range(MOST_SENTINELS + 1) for b in range(MOST_SENTINELS + 1)]
    for below, above in sorted(ends[1:], key=sum, reverse=True):
        if len(distinct) - below - above >= FEWEST_DISTINCT:
            low, high = float(distinct[below]), float(distinct[-1 - above])
            reach = GROSS * (high - low)
            if (not below or distinct[below - 1] < low - reach) and (
                not above or distinct[-above] > high + reach
            ):
                return low - reach, high + reach
    return OPEN


def piled_up(sample: Array, lowest: float, highest: float) -> Bounds:
    """Return those of the data's extremes at which the observations of a `sample` pile up."""
    enough = max(PILE_SHARE * np.count_nonzero(sample == sample), SMALLEST_PILE)
    low, high = (np.count_nonzero(sample == end) >= enough for end in (lowest, highest))
    return lowest if low else -np.inf, highest if high else np.inf
