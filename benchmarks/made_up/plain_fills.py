"""The fills that anyone would write in a few lines. None has a setting that was chosen by its error.

Each takes values with NaN in the gaps, whose first mode is time if any is. It leaves NaN where it has no
answer.
"""

from functools import reduce

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import cg

PHASES = {
    "month": lambda times: times.month,
    "hour": lambda times: times.hour,
    "hour of the week": lambda times: 24 * times.dayofweek + times.hour,
}


def _or_else(values, fallback):
    return np.where(np.isnan(values), fallback, values)


def location_mean(values):
    with np.errstate(invalid="ignore"):
        return np.nansum(values, axis=0) / np.isfinite(values).sum(axis=0)


def climatology(values, phases):
    """The mean of each location at each phase of a cycle."""
    filled = np.empty_like(values)
    for phase in np.unique(phases):
        filled[phases == phase] = location_mean(values[phases == phase])
    return filled


def interpolation(values, mode):
    """Straight lines between the observations along a mode, and level ones beyond them."""

    def along(fibre):
        seen = np.flatnonzero(np.isfinite(fibre))
        return np.interp(np.arange(len(fibre)), seen, fibre[seen]) if len(seen) else fibre

    return np.apply_along_axis(along, mode, values)


def laplace(values, modes):
    """Make each gap the mean of its neighbours along the modes. A gap cut off from all data gets the mean."""

    def along(mode):
        parts = [sparse.eye_array(side, format="csr") for side in values.shape]
        parts[mode] = parts[mode][1:] - parts[mode][:-1]
        return reduce(sparse.kron, parts)

    differences = sparse.vstack([along(mode) for mode in modes]).tocsc()
    mean, gaps = np.nanmean(values), np.isnan(values).ravel()
    filled, free = _or_else(values - mean, 0).ravel(), differences[:, gaps]
    filled[gaps] = cg(free.T @ free, -free.T @ (differences @ filled), rtol=1e-8)[0]
    return mean + filled.reshape(values.shape)


def ridge(values):
    """Regress each location on all the others, which are standardised and have their means in their gaps.

    The penalty is the number of locations. That is the prior under which they explain half of the variance.
    """
    table = values.reshape(len(values), -1)
    mean = location_mean(table)
    spread = np.sqrt(location_mean((table - mean) ** 2))
    scores = np.nan_to_num((table - mean) / np.where(spread > 0, spread, 1))
    filled, penalty = table.copy(), table.shape[1]
    for location in np.flatnonzero(np.isnan(table).any(axis=0) & np.isfinite(mean)):
        seen, others = np.isfinite(table[:, location]), np.delete(scores, location, axis=1)
        others -= others[seen].mean(axis=0)
        x, y = others[seen], table[seen, location] - mean[location]
        # The two forms are equal, and the one with the smaller system is taken.
        if len(x) < x.shape[1]:
            slopes = x.T @ np.linalg.solve(x @ x.T + penalty * np.eye(len(x)), y)
        else:
            slopes = np.linalg.solve(x.T @ x + penalty * np.eye(x.shape[1]), x.T @ y)
        filled[~seen, location] = mean[location] + others[~seen] @ slopes
    return filled.reshape(values.shape)


def plain_fills(problem):
    """Every plain fill by name. Where one has no answer, it gets the location's mean, or else the data's."""
    centre, spread = problem.centre_and_spread
    values, truth = (np.asarray(problem.given, float) - centre) / spread, problem.truth
    mean = _or_else(location_mean(values), np.nanmean(values))
    fills = {"mean": np.nanmean(values), "location mean": mean}
    for cycle in truth.cycles:
        phases = PHASES[cycle](truth.data.indexes["time"])
        fills[f"climatology by {cycle}"] = climatology(values, np.asarray(phases))
    for mode in range(values.ndim):
        fills[f"linear along {mode}"] = interpolation(values, mode)
    if values.ndim > 1:
        fills |= {"Laplace": laplace(values, range(values.ndim)), "ridge": ridge(values)}
    if 0 < len(truth.space) < values.ndim:
        fills["Laplace in space"] = laplace(values, truth.space)
    return {name: centre + spread * _or_else(values, _or_else(fill, mean)) for name, fill in fills.items()}
