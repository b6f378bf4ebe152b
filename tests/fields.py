"""Smooth fields with clouds, which no low rank describes."""

import numpy as np
import xarray as xr
from scipy.ndimage import gaussian_filter


def smooth(shape, widths, rng):
    field = gaussian_filter(rng.standard_normal(shape), widths, mode="wrap")
    return field / field.std()


def cloudy(shape=(12, 40, 44), seed=0, cover=0.3, noise=0.05):
    """The truth, and a copy under clouds a few pixels wide."""
    rng = np.random.default_rng(seed)
    truth = smooth(shape, (1, 6, 6), rng) + 0.5 * smooth(shape, (0.7, 1.5, 1.5), rng)
    truth = (truth + noise * rng.standard_normal(shape)).astype(np.float32)
    clouds = smooth(shape, (0, 2, 2), rng)
    return truth, np.where(clouds > np.quantile(clouds, 1 - cover), np.nan, truth)


def on_the_globe(values, dims=("time", "lat", "lon")):
    return xr.DataArray(
        values, {dim: np.arange(n) for dim, n in zip(dims, values.shape, strict=True)}, dims, "sst"
    )
