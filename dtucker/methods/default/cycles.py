"""Finding the period of a cycle from the data itself."""

import numpy as np

from dtucker.algebra.products import Array

# The search takes this many series, whose steps fill at least this share of an even axis.
MOST_SERIES, LEAST_FILLED = 64, 0.1
SHORTEST_PERIOD, FEWEST_CYCLES = 3, 3
# The autocorrelation must rise by this much from a trough to the period. A multiple of the period may peak
# a little higher by chance, so the first peak with the share NEARLY of the greatest rise is taken.
RISE, NEARLY = 0.15, 0.8


def period_in(series: Array, positions: Array) -> float | None:
    """Return the period, in steps, that the columns of `series` share, if they show one. NaN is a gap."""
    from scipy.fft import irfft, next_fast_len, rfft

    steps, series = np.rint(positions - positions.min()).astype(int), series[:, :MOST_SERIES]
    length = int(steps.max()) + 1
    if len(steps) < LEAST_FILLED * length or length <= SHORTEST_PERIOD * FEWEST_CYCLES:
        return None
    values, seen = np.zeros((2, series.shape[1], length), np.float32)
    seen[:, steps] = (series == series).T
    values[:, steps] = np.nan_to_num(series - np.nanmean(series, axis=0)).T
    size = next_fast_len(2 * length, real=True)
    products, pairs = (irfft((np.abs(rfft(x, size)) ** 2).sum(axis=0), size) for x in (values, seen))
    lags = np.flatnonzero(pairs[: int(length / FEWEST_CYCLES) + 1] > 0.01 * pairs[0])
    if products[0] <= 0 or len(lags) <= SHORTEST_PERIOD:
        return None
    correlations = products[lags] / pairs[lags] * (pairs[0] / products[0])
    rises = np.where(lags >= SHORTEST_PERIOD, correlations - np.minimum.accumulate(correlations), 0)
    if rises.max() < RISE:
        return None
    first = int(np.argmax(rises >= NEARLY * rises.max()))
    near = np.flatnonzero((lags >= lags[first]) & (lags < 1.4 * lags[first]))
    return _refined(products[:length], float(lags[near[rises[near].argmax()]]))


def _refined(products: Array, lag: float) -> float:
    """Return the period near `lag` whose first harmonics have the most power, whole if that fits."""
    from scipy.fft import rfft

    cycles = len(products) / lag
    # Periods that differ by this much fall out of step by a sixteenth of a cycle over the record.
    resolution = lag / cycles / 16
    size = 2 ** int(np.ceil(np.log2(16 * len(products))))
    power, reach = rfft(products, size).real, max(0.6, 0.05 * lag)
    periods = np.arange(lag - reach, lag + reach, min(resolution / 2, 0.25))
    rates = np.outer(np.arange(1, 4), size / periods)
    best = float(periods[np.interp(rates, np.arange(len(power)), power, right=0).sum(axis=0).argmax()])
    return float(round(best)) if abs(best - round(best)) <= resolution else best
