"""A made-up sea surface temperature with land and drifting clouds, one step at a time."""

import numpy as np
from scipy import fft

MEMORY, NOISE, LAND, CLOUD = 0.9, 0.05, 0.25, 0.5
SEASON_STEPS, CLOUD_PIXELS, DRIFT = 365, 50, (3, 7)


def random_field(amplitudes, rng):
    side = len(amplitudes)
    field = fft.irfft2(fft.rfft2(rng.standard_normal((side, side), np.float32)) * amplitudes)
    return field / field.std()


def wave_numbers(side):
    """The cycles for each pixel of the waves of `random_field`. The constant is at infinity."""
    waves = np.hypot(fft.fftfreq(side)[:, None], fft.rfftfreq(side)).astype(np.float32)
    waves[0, 0] = np.inf
    return waves


def ocean(steps, side, seed=0, cloud_pixels=CLOUD_PIXELS, noise=NOISE):
    """Yield `(truth, observed)` for each step. Land is NaN in both; clouds are NaN in `observed`.

    The truth is a seasonal cycle on a gradient, plus anomalies whose power falls as k⁻³, plus noise of 5%
    of the spread.
    """
    rng, waves = np.random.default_rng(seed), wave_numbers(side)
    red, blobs = waves**-1.5, np.exp(-((waves * cloud_pixels) ** 2) * 2)
    coast = random_field(waves**-2, rng)
    land = coast > np.quantile(coast, 1 - LAND)
    north = np.linspace(-1, 1, side, dtype=np.float32)[:, None]
    anomaly, clouds = random_field(red, rng), random_field(blobs, rng)
    spread = np.sqrt(3**2 / 3 + (2**2 + 1 / 3) / 2 + 1)
    for step in range(steps):
        anomaly = MEMORY * anomaly + (1 - MEMORY**2) ** 0.5 * random_field(red, rng)
        clouds = 0.95 * np.roll(clouds, DRIFT, (0, 1)) + (1 - 0.95**2) ** 0.5 * random_field(blobs, rng)
        season = (2 + north) * float(np.sin(2 * np.pi * step / SEASON_STEPS))
        truth = 288 - 3 * north + season + anomaly
        truth += noise * spread * rng.standard_normal(truth.shape, np.float32)
        truth[land] = np.nan
        yield truth, np.where(clouds > np.quantile(clouds[::4, ::4], 1 - CLOUD), np.nan, truth)
