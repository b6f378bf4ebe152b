"""Other ways to fill gaps, each over a small grid of settings."""

import numpy as np

import dtucker
from dtucker.algebra.interpolation import interpolate_gaps


def tuned_fills(values):
    """Interpolation along each mode and their mean, TensorLy's Tucker and PARAFAC, HaLRTC and LRTC-TNN."""
    import tensorly as tl
    from tensorly.decomposition import parafac, tucker

    lines = [interpolate_gaps(values, mode) for mode in range(values.ndim)]
    yield from (*lines, np.mean(lines, axis=0), np.mean(lines[:2], axis=0))
    seen, mean = ~np.isnan(values), np.nanmean(values)
    centred = np.where(seen, values - mean, 0)
    for rank in (3, 8, 20):
        ranks = [min(rank, length) for length in values.shape]
        yield mean + tl.tucker_to_tensor(tucker(centred, ranks, mask=seen, n_iter_max=60, random_state=0))
        yield mean + tl.cp_to_tensor(parafac(centred, rank, 100, "random", mask=seen, random_state=0))
    for unshrunk in (0, 0.05, 0.15):
        fill = dtucker.complete(values, method="constraint", unshrunk=unshrunk, max_passes=150)
        yield np.where(np.isnan(fill), mean, fill)
