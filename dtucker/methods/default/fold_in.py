"""The rows of one factor by ridge regression, with the rest of the model fixed."""

from dataclasses import replace

import numpy as np

from dtucker.algebra.products import Array, mode_product, multiply, unfold
from dtucker.algebra.tucker import Tucker
from dtucker.kernels.row_equations import RowEquations

BATCH_CELLS = 2**20


def fold_in(model: Tucker, values: Array, mode: int, penalty: float) -> Array:
    """One factor row for each slice of `values` along `mode`; the model's other factors match `values`."""
    # A design with orthonormal columns keeps the normal equations well conditioned whatever the spectrum.
    triangles = [np.asarray(np.linalg.qr(factor, mode="r")) for factor in model.factors]
    design = unfold(multiply(model.core, triangles, skip=mode), mode)
    rotation, strengths, _ = np.linalg.svd(design, full_matrices=False)
    strengths = np.maximum(strengths, np.finfo(float).eps * strengths[0] + np.finfo(float).tiny ** 0.25)
    whitening = (rotation / strengths).T
    normal = RowEquations(replace(model, core=mode_product(model.core, whitening, mode)), mode)
    ridge = np.diag(np.maximum(penalty / strengths**2, 1e-14))

    length = values.shape[mode]
    batch, rows = max(1, BATCH_CELLS // max(values.size // length, ridge.size)), []
    for start in range(0, length, batch):
        slices = values[(slice(None),) * mode + (slice(start, start + batch),)]
        equations = normal(slices - np.float64(model.offset))
        rows.append(np.linalg.solve(equations.grams + ridge, equations.pulls[..., None])[..., 0])
    return np.asarray(np.concatenate(rows) @ whitening)
