"""A made-up land surface temperature under clouds, one step of eight days at a time."""

import numpy as np
from scipy.spatial import KDTree

from benchmarks.ocean import random_field, wave_numbers

SEASON_STEPS, PARCEL_PIXELS, MEMORY, WEATHER, CLOUD = 46, 60, 0.5, 2.0, 0.5


def land(steps, side, seed=0, cloud_pixels=40, noise=0.3):
    """Yield `(truth, observed)` for each step. Clouds, which are new at each step, are NaN in `observed`.

    The land is a patchwork of parcels. Each has a level and two harmonics of the year, from which each of its
    pixels departs a little, so that no map is of low rank. On top lie smooth weather and noise.
    """
    rng, waves = np.random.default_rng(seed), wave_numbers(side)
    centres = rng.uniform(0, side, (side**2 // PARCEL_PIXELS + 1, 2))
    parcels = KDTree(centres).query(np.indices((side, side)).transpose(1, 2, 0))[1]
    departures = rng.standard_normal((5, len(centres)))[:, parcels] + 0.4 * rng.standard_normal(
        (5, side, side)
    )
    usual, spreads = np.array([[288, -9, 3, 1, 0], [3, 2, 2, 0.5, 0.5]])[..., None, None]
    maps = (usual + spreads * departures).astype(np.float32)
    red, blobs = waves**-1.5, np.exp(-2 * (waves * cloud_pixels) ** 2)
    weather = random_field(red, rng)
    for step in range(steps):
        angle = 2 * np.pi * step / SEASON_STEPS
        season = np.float32([1, np.cos(angle), np.sin(angle), np.cos(2 * angle), np.sin(2 * angle)])
        weather = MEMORY * weather + (1 - MEMORY**2) ** 0.5 * random_field(red, rng)
        truth = np.tensordot(season, maps, 1) + WEATHER * weather
        truth += noise * rng.standard_normal(truth.shape, np.float32)
        clouds = random_field(blobs, rng)
        yield truth, np.where(clouds > np.quantile(clouds[::4, ::4], 1 - CLOUD), np.nan, truth)
