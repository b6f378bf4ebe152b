"""The papers' tensors, and their measures of error."""

import numpy as np
from skimage.data import astronaut

from benchmarks.measure import rms
from dtucker.algebra.products import mode_product, unfold
from dtucker.algebra.tucker import Tucker

SLIDES_SHAPE = (50, 50, 20)


def hide(truth, share, seed):
    """`truth`, and a copy in which that share of the entries is observed."""
    return truth, np.where(np.random.default_rng([seed, 1]).random(truth.shape) < share, truth, np.nan)


def liu(rank, share, seed):
    """Table 1: uniform parts, scaled so that the norm is the number of cells."""
    rng = np.random.default_rng(seed)
    factors = tuple(rng.uniform(-0.5, 0.5, (50, rank)) for _ in range(3))
    truth = Tucker(rng.random((rank,) * 3), factors).dense()
    return hide(truth * truth.size / np.linalg.norm(truth), share, seed)


def gandy(shape, rank, share, seed):
    """Table 2: normal parts."""
    rng = np.random.default_rng(seed)
    factors = tuple(rng.standard_normal((length, rank)) for length in shape)
    return hide(Tucker(rng.standard_normal((rank,) * len(shape)), factors).dense(), share, seed)


def tomioka(rank, share, seed):
    """Figure 1 and the slides: a normal core and orthonormal factors."""
    rng = np.random.default_rng(seed)
    factors = tuple(
        np.linalg.qr(rng.standard_normal(size))[0] for size in zip(SLIDES_SHAPE, rank, strict=True)
    )
    return hide(Tucker(rng.standard_normal(rank), factors).dense(), share, seed)


def low_rank_photograph(seed):
    """Figure 2: rank 40 in both spatial modes, with 80% of the pixels removed in all their colours."""
    truth = astronaut().astype(float)
    for mode in (0, 1):
        basis = np.linalg.svd(unfold(truth, mode), full_matrices=False)[0][:, :40]
        truth = mode_product(truth, basis @ basis.T, mode)
    return truth, np.where(np.random.default_rng(seed).random((*truth.shape[:2], 1)) < 0.2, truth, np.nan)


def error(complete, truth, gappy):
    """The papers' generalization error of the function `complete`."""
    gaps = np.isnan(gappy)
    return rms((complete(gappy) - truth)[gaps]) / rms(truth[gaps])


def psnr(image, truth):
    return 20 * np.log10(255 / rms(image - truth))
