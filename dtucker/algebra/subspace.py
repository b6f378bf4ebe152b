"""The leading singular vectors of a matrix in memory, by randomised subspace iteration."""

import numpy as np

from dtucker.algebra.products import Array

OVERSAMPLING = 6
POWER_STEPS = 3


def leading_directions(
    matrix: Array, count: int, rng: np.random.Generator, diagonal: float = 1.0
) -> tuple[Array, Array]:
    """Return up to `count` leading eigenvectors of `M Mᵀ`, as columns, and the roots of their eigenvalues.

    The diagonal of `M Mᵀ` is first multiplied by `diagonal`. For a zero-filled matrix, giving its observed
    share removes the bias that the gaps put there.
    """
    height = len(matrix)
    count = min(count, *matrix.shape)
    excess = (1 - diagonal) * np.einsum("ij,ij->i", matrix, matrix)
    width = count + OVERSAMPLING
    if height <= 4 * POWER_STEPS * width:
        eigenvalues, vectors = np.linalg.eigh((matrix @ matrix.T - np.diag(excess)).astype(np.float64))
    else:
        basis = rng.standard_normal((height, width)).astype(matrix.dtype)
        for _ in range(POWER_STEPS):
            basis = np.linalg.qr(matrix @ (matrix.T @ basis) - excess[:, None] * basis)[0]
        sketch = basis.T @ matrix
        eigenvalues, rotation = np.linalg.eigh(sketch @ sketch.T - (basis.T * excess) @ basis)
        vectors = basis @ rotation
    leading = slice(-1, -count - 1, -1)
    return vectors[:, leading].astype(matrix.dtype), np.sqrt(np.maximum(eigenvalues[leading], 0))
