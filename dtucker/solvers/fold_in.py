"""The rows of one factor by ridge regression, with the rest of the model fixed."""

import numpy as np

from dtucker.algebra.products import Array, multiply, unfold
from dtucker.algebra.tucker import Tucker

BATCH_CELLS = 2**20


def fold_in(model: Tucker, values: Array, mode: int, penalty: float) -> Array:
    """One factor row for each slice of `values` along `mode`; the model's other factors match `values`."""
    design = np.ascontiguousarray(unfold(multiply(model.core, model.factors, skip=mode), mode).T)
    rank = design.shape[1]
    # Orthonormal columns keep the normal equations well conditioned whatever the spectrum.
    basis, strengths, rotation = np.linalg.svd(design, full_matrices=False)
    strengths = np.maximum(strengths, np.finfo(float).eps * strengths[0] + np.finfo(float).tiny ** 0.25)
    ridge = np.diag(np.maximum(penalty / strengths**2, 1e-14))
    slices = np.moveaxis(values, mode, 0)
    rows = np.empty((len(slices), rank))
    batch = max(1, BATCH_CELLS // max(len(design), rank**2))
    for start in range(0, len(slices), batch):
        targets = slices[start : start + batch].reshape(-1, len(design)).astype(np.float64) - model.offset
        seen = ~np.isnan(targets)
        weights = seen.astype(np.float64)
        grams = np.stack([weights @ (basis * column[:, None]) for column in basis.T], axis=1)
        solved = np.linalg.solve(grams + ridge, (np.where(seen, targets, 0) @ basis)[..., None])
        rows[start : start + batch] = solved[..., 0] / strengths @ rotation
    return rows
