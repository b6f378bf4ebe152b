"""Made-up data with one kind of structure each. Every function returns the truth and a copy with gaps."""

import numpy as np
import pandas as pd
import xarray as xr
from scipy.ndimage import gaussian_filter

from tests.dense import rms
from tests.fields import smooth

UNITS = {"pressure": (101325, 800), "temperature": (283, 6), "humidity": (0.008, 0.0015), "wind": (0, 1.2)}


def hours(count, step="h"):
    return pd.date_range("2024-01-01", periods=count, freq=step)


def errors(filled, truth, gappy):
    """The errors in the gaps of labelled data."""
    return (filled - truth).transpose(*gappy.dims).to_numpy()[np.isnan(gappy.to_numpy())]


def error(filled, truth, gappy):
    return rms(errors(filled, truth, gappy))


def mixed_units(seed=0, steps=60, sites=10):
    """Four variables, each of rank two, with a noise of a tenth of their spread."""
    rng = np.random.default_rng(seed)
    signals = rng.standard_normal((4, steps, 2)) @ rng.standard_normal((4, 2, sites))
    signals = signals / signals.std((1, 2), keepdims=True) + 0.1 * rng.standard_normal(signals.shape)
    centres, spreads = np.array(list(UNITS.values())).T
    coords = {"time": hours(steps), "site": [f"s{k}" for k in range(sites)], "variable": list(UNITS)}
    truth = xr.DataArray(np.moveaxis(signals, 0, -1) * spreads + centres, coords, name="weather")
    return truth, truth.where(rng.random(truth.shape) < 0.8)


def daily_cycles(seed=0, days=10, sites=12):
    """Each site has a level and a daily cycle of its own, and outages of half a day."""
    rng, steps = np.random.default_rng(seed), np.arange(24 * days)[:, None]
    waves = sum(
        rng.normal(0, 1, sites) * np.cos(k * np.pi * steps / 12 + rng.uniform(0, 7, sites)) for k in (1, 2, 3)
    )
    values = rng.normal(10, 2, sites) + waves + 0.3 * rng.standard_normal(waves.shape)
    truth = xr.DataArray(
        values, {"time": hours(len(steps)), "site": [f"s{k}" for k in range(sites)]}, name="v"
    )
    return truth, truth.where(np.repeat(rng.random((2 * days, sites)) < 0.75, 12, axis=0))


def timetables(seed=0, days=20, sites=4):
    """Each site has a jagged daily profile, which changes slowly from one day to the next."""
    rng = np.random.default_rng(seed)
    profiles = gaussian_filter(rng.standard_normal((days, 24, sites)), (4, 0, 0)).reshape(-1, sites)
    daily = 1.5 * np.sin(np.arange(24 * days) * np.pi / 12)[:, None]
    values = daily + profiles / profiles.std() + 0.05 * rng.standard_normal(profiles.shape)
    truth = xr.DataArray(
        values, {"time": hours(24 * days), "site": [f"s{k}" for k in range(sites)]}, name="v"
    )
    return truth, truth.where(rng.random(truth.shape) < 0.8)


def drifting(seed=0, shape=(8, 20, 24), shifts=(-1, 3)):
    """A rough pattern that moves by `shifts` in each step, under clouds."""
    rng = np.random.default_rng(seed)
    pattern = smooth((100, 100), 0.8, rng)
    frames = [
        np.roll(pattern, np.multiply(shifts, k), (0, 1))[: shape[1], : shape[2]] for k in range(shape[0])
    ]
    coords = {"time": hours(shape[0]), "y": np.arange(shape[1]), "x": np.arange(shape[2])}
    truth = xr.DataArray(frames + 0.05 * rng.standard_normal(shape), coords, name="rain")
    return truth, truth.where(smooth(shape, (0, 1.5, 1.5), rng) < 0.8)


def round_the_globe(seed=0, shape=(8, 12, 36)):
    """A smooth field that closes in longitude. Half of the steps lack its first three columns."""
    rng = np.random.default_rng(seed)
    values = smooth(shape, (0, 1.5, 2), rng) + 0.02 * rng.standard_normal(shape)
    coords = {
        "time": hours(shape[0]),
        "lat": np.linspace(-55, 55, shape[1]),
        "lon": np.arange(shape[2]) * 360 / shape[2],
    }
    truth, seen = xr.DataArray(values, coords, name="sst"), smooth(shape, (0, 1, 1), rng) < 1
    seen[::2, :, :3] = False
    return truth, truth.where(seen)


def stations(seed=0, steps=30, count=60):
    """Stations in no order, whose values are alike as far as they are near each other."""
    rng = np.random.default_rng(seed)
    places = rng.uniform(0, 5, (count, 2))
    covariance = np.exp(-np.sum((places[:, None] - places) ** 2, axis=-1) / 3) + 0.05**2 * np.eye(count)
    coords = {
        "time": hours(steps),
        "station": [f"s{k}" for k in range(count)],
        "lat": ("station", 45 + places[:, 0]),
        "lon": ("station", 5 + places[:, 1] * 2**0.5),
    }
    values = rng.standard_normal((steps, count)) @ np.linalg.cholesky(covariance).T
    truth = xr.DataArray(values, coords, ("time", "station"), "ozone")
    return truth, truth.where(rng.random(truth.shape) < 0.7)


def checkerboard(seed=0, shape=(24, 26)):
    rng = np.random.default_rng(seed)
    values = smooth(shape, 3, rng) + 0.02 * rng.standard_normal(shape)
    truth = xr.DataArray(values, {"row": np.arange(shape[0]), "column": np.arange(shape[1])}, name="image")
    return truth, truth.where(np.indices(shape).sum(axis=0) % 2 == 0)
