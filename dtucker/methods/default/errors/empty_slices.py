"""The error of empty slices that are filled from their neighbours."""

from math import hypot, prod

import numpy as np

from dtucker.algebra.interpolation import error_from_neighbours
from dtucker.algebra.products import Array
from dtucker.algebra.tucker import Tucker, hosvd
from dtucker.methods.default.smoothness import WIDEST_SPACING


def bridging_errors(model: Tucker, mode: int, empty: Array, positions: Array, residual: float) -> Array:
    """Return the error of each `empty` slice, which is that of bridging known slices over like distances.

    No local correction reaches into such a slice reliably, so the model's `residual` adds to its error.
    The other slices get zero.
    """
    errors = np.zeros(len(empty))
    if not empty.any():
        return errors
    ordered, spectra = hosvd(model)
    # Scaled so that the distance between two rows is the RMS difference of their slices.
    rows = ordered.factors[mode] * (spectra[mode] / (prod(model.shape) / len(empty)) ** 0.5)
    if positions.ndim > 1:
        return np.asarray(empty * hypot(error_from_neighbours(rows[~empty], positions[~empty]), residual))
    # From here on the slices are in the order of their positions.
    order = np.argsort(positions)
    rows, empty, positions = rows[order], empty[order], positions[order]
    known = np.flatnonzero(~empty)

    def miss(back: int, ahead: int, times: int = 1) -> float:
        """From the slices `back` before and `ahead` after; zero says that there is none on that side."""
        at = known[(known >= times * back) & (known + times * ahead < len(empty))]
        at = at[~empty[at - times * back] & ~empty[at + times * ahead]]
        if len(at) == 0:
            # Slices at a regular spacing have no known ones so close, but have some at a multiple.
            wider = times < WIDEST_SPACING
            return (
                miss(back, ahead, times + 1) if wider else float(np.sqrt(2 * rows[known].var(axis=0).sum()))
            )
        before, after = at - times * back, at + times * ahead
        share = (positions[at] - positions[before]) / (positions[after] - positions[before])
        share = share[:, None] if back and ahead else float(not back)
        guess = (1 - share) * rows[before] + share * rows[after]
        return float(np.linalg.norm(guess - rows[at]) / len(at) ** 0.5)

    wanted = np.flatnonzero(empty)
    after = np.searchsorted(known, wanted)
    back, ahead = wanted - known[(after - 1).clip(0)], known[after.clip(max=len(known) - 1)] - wanted
    distances, kinds = np.unique(_rounded(np.stack([back, ahead], 1).clip(0)), axis=0, return_inverse=True)
    errors[order[wanted]] = np.hypot([miss(*pair) for pair in distances.tolist()], residual)[kinds.ravel()]
    return errors


def _rounded(distances: Array) -> Array:
    """The nearest of 0, 1, 2, 3, 4, 6, 8, 11, 16 and so on, so that a long outage needs few measurements."""
    return np.asarray(
        np.rint(2 ** (np.rint(2 * np.log2(distances.clip(1))) / 2)).astype(int) * (distances > 0)
    )
