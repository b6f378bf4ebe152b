"""Our methods and the papers' baselines, each as a function from a gappy array to a complete one."""

from functools import partial

import numpy as np
import tensorly
from tensorly.decomposition import parafac, tucker

import dtucker
from dtucker.algebra.products import mode_inner, mode_product


def ours(method="auto", rank=None, **options):
    """The papers do not clip their fills."""
    return partial(dtucker.complete, rank=rank, method=method, bounds=(None, None), **options)


def block_cg(rank, passes=10_000, tol=1e-7):
    """The paper allows up to 100 steps in each block, in each of 100 to 400 cycles."""
    return ours("block-cg", rank, max_passes=passes, tol=tol)


def soft_threshold(tensor, mode, level):
    left, values, right = np.linalg.svd(tensorly.unfold(tensor, mode), full_matrices=False)
    return tensorly.fold(left * np.maximum(values - level, 0) @ right, mode, tensor.shape)


def gram_threshold(tensor, mode, level):
    """The same from the Gram matrix, for a baseline that takes thousands of steps and is not timed."""
    squares, vectors = np.linalg.eigh(mode_inner(tensor, tensor, mode))
    kept = 1 - level / np.sqrt(np.maximum(squares, level**2))
    return mode_product(tensor, vectors * kept @ vectors.T, mode)


def mean_filled(gappy):
    return np.where(np.isnan(gappy), np.nanmean(gappy), gappy)


def silrtc(gappy, level, iterations=5000, tol=1e-5):
    """Liu's block coordinate descent: the gaps take the mean of the thresholded unfoldings.

    The problem is convex, so coming down to `level` in stages changes only the time.
    """
    gaps, filled = np.isnan(gappy), mean_filled(gappy)
    for stage in level * 4.0 ** np.arange(3, -1, -1):
        for _ in range(iterations):
            mean = sum(gram_threshold(filled, mode, stage) for mode in range(gappy.ndim)) / gappy.ndim
            last, filled = filled, np.where(gaps, mean, gappy)
            if np.linalg.norm(filled - last) <= tol * stage / level * np.linalg.norm(filled):
                break
    return filled


def plain_admm(gappy, level):
    """The iterates of the slides' ADMM for Constraint, with full SVDs and a fixed threshold."""
    gaps, filled, modes = np.isnan(gappy), mean_filled(gappy), range(gappy.ndim)
    multipliers = [np.zeros(gappy.shape) for _ in modes]
    while True:
        lows = [soft_threshold(filled + multipliers[mode], mode, level) for mode in modes]
        multipliers = [multipliers[mode] + filled - lows[mode] for mode in modes]
        filled = np.where(gaps, (sum(lows) - sum(multipliers)) / gappy.ndim, gappy)
        yield filled


def em_tucker(rank, iterations=300):
    """TensorLy's Tucker decomposition, which refills the gaps in each iteration."""

    def complete(gappy):
        limits = [min(r, n) for r, n in zip(np.broadcast_to(rank, gappy.ndim), gappy.shape, strict=True)]
        seen = (~np.isnan(gappy)).astype(float)
        return tensorly.tucker_to_tensor(
            tucker(mean_filled(gappy), limits, mask=seen, n_iter_max=iterations, tol=1e-10, random_state=0)
        )

    return complete


def masked_parafac(rank):
    def complete(gappy):
        seen = (~np.isnan(gappy)).astype(float)
        return tensorly.cp_to_tensor(parafac(mean_filled(gappy), rank, 500, mask=seen, random_state=0))

    return complete
