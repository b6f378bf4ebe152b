"""The error of empty slices that are filled from their neighbours."""

from dataclasses import replace
from functools import cache
from math import hypot, log2, prod

import numpy as np

from dtucker.algebra.interpolation import error_from_neighbours
from dtucker.algebra.products import Array
from dtucker.algebra.tucker import Tucker, hosvd
from dtucker.terms.standard_error import ErrorModel


def with_bridges(
    errors: ErrorModel | None, model: Tucker, mode: int, empty: Array, positions: Array, residual: float
) -> ErrorModel | None:
    """Add the errors of the `empty` slices, which are those of bridging known slices over like distances.

    No local correction reaches into such a slice reliably, so the model's `residual` adds to its error.
    """
    if errors is None or not empty.any():
        return errors
    ordered, spectra = hosvd(model)
    # Scaled so that the distance between two rows is the RMS difference of their slices.
    rows = ordered.factors[mode] * (spectra[mode] / (prod(model.shape) / len(empty)) ** 0.5)
    done = {row for m, row, _ in errors.bridges if m == mode}
    if positions.ndim > 1:
        error = hypot(error_from_neighbours(rows[~empty], positions[~empty]), residual)
        added = [(mode, row, error) for row in np.flatnonzero(empty).tolist() if row not in done]
        return replace(errors, bridges=(*errors.bridges, *added))
    # From here on the slices are in the order of their positions.
    order = np.argsort(positions)
    rows, empty, positions = rows[order], empty[order], positions[order]
    known = np.flatnonzero(~empty)

    @cache
    def miss(back: int, ahead: int) -> float:
        """From the slices `back` before and `ahead` after; zero says that there is none on that side."""
        at = known[(known >= back) & (known + ahead < len(empty))]
        at = at[~empty[at - back] & ~empty[at + ahead]]
        if len(at) == 0:
            return float(np.sqrt(2 * rows[known].var(axis=0).sum()))
        before, after = at - back, at + ahead
        share = (positions[at] - positions[before]) / (positions[after] - positions[before])
        share = share[:, None] if back and ahead else float(not back)
        guess = (1 - share) * rows[before] + share * rows[after]
        return float(np.linalg.norm(guess - rows[at]) / len(at) ** 0.5)

    added = []
    for row in (row for row in np.flatnonzero(empty).tolist() if order[row] not in done):
        k = int(np.searchsorted(known, row))
        back, ahead = row - known[k - 1] if k else 0, known[k] - row if k < len(known) else 0
        added.append((mode, int(order[row]), hypot(miss(_rounded(back), _rounded(ahead)), residual)))
    return replace(errors, bridges=(*errors.bridges, *added))


def _rounded(distance: int) -> int:
    """The nearest of 0, 1, 2, 3, 4, 6, 8, 11, 16 and so on, so that a long outage needs few measurements."""
    return round(2 ** (round(2 * log2(distance)) / 2)) if distance else 0
