"""A made-up sea surface temperature under clouds. `python sea.py sst.nc` writes a small one."""

import sys

import dask.array as da
import numpy as np
import xarray as xr


def waves(days, side, longest, shortest, speed, seed, count=150):
    """A lazy sum of travelling waves with a spread of one. Their lengths are shares of the side."""
    rng = np.random.default_rng(seed)
    lengths = np.geomspace(longest, shortest, count)
    heading, phase = rng.uniform(0, 2 * np.pi, (2, count))
    heights = lengths**0.8 / np.sqrt(np.sum(lengths**1.6) / 2)
    places = np.linspace(0, 2 * np.pi, side)[:, None] / lengths
    north, east = (np.exp(1j * places * turn(heading)).astype("c8") for turn in (np.sin, np.cos))
    rates = speed * rng.standard_normal(count)

    def fields(block):
        weights = (heights * np.exp(1j * (phase + rates * block[:, None]))).astype("c8")
        return ((north * weights[:, None]) @ east.T).real

    steps = da.arange(days, chunks=4)
    return steps.map_blocks(fields, new_axis=(1, 2), chunks=(*steps.chunks, side, side), dtype="f4")


def sea(days=40, side=72):
    """`truth, observed`, both lazy. Land is missing in both, and clouds hide about 40% of the sea."""
    coords = {
        "time": np.datetime64("2024-01-01", "ns") + np.arange(days) * np.timedelta64(1, "D"),
        "lat": ("lat", np.linspace(30, 45, side), {"units": "degrees_north"}),
        "lon": ("lon", np.linspace(-30, -15, side), {"units": "degrees_east"}),
    }
    season = -2 * np.cos(2 * np.pi * np.arange(days, dtype="f4") / 365)[:, None, None]
    values = 291 + np.linspace(2, -2, side, dtype="f4")[:, None] + season + waves(days, side, 1, 0.08, 0.1, 1)
    values = da.where(waves(1, side, 2, 0.05, 0, 2).compute() < 1.2, values, np.float32("nan"))
    truth = xr.DataArray(values, coords, ("time", "lat", "lon"), "sst", {"units": "K"})
    noise = 0.05 * da.random.default_rng(0).standard_normal(values.shape, chunks=values.chunks, dtype="f4")
    clear = waves(days, side, 0.8, 0.08, 2, 3) < 0.25
    return truth, truth.copy(data=da.where(clear, values + noise, np.float32("nan")))


if __name__ == "__main__":
    sea()[1].to_netcdf(sys.argv[1])
