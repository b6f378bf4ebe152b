"""Fit a model to a Zarr dataset, save it, and use it to write a filled copy."""

from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import xarray as xr

import dtucker

rng = np.random.default_rng(0)
daily_cycle = np.sin(np.arange(24) * np.pi / 12)
truth = xr.DataArray(
    285 + np.einsum("d,h,s->dhs", rng.uniform(2, 6, 60), daily_cycle, rng.uniform(0.5, 1.5, 30)),
    dims=("day", "hour", "station"),
    name="temperature",
    attrs={"units": "K"},
)

with TemporaryDirectory() as name:
    folder = Path(name)
    truth.where(rng.random(truth.shape) < 0.4).chunk(day=20).to_zarr(folder / "in.zarr", consolidated=False)

    gappy = xr.open_zarr(folder / "in.zarr", consolidated=False)["temperature"]
    dtucker.fit(gappy, rank={"hour": 6}).save(folder / "model.zarr")

    model = dtucker.load(folder / "model.zarr")
    model.fill(gappy).to_zarr(folder / "out.zarr", consolidated=False)

    filled = xr.load_dataarray(folder / "out.zarr", consolidated=False)
    print("Rank:", model.rank)
    print("Largest error:", float(abs(filled - truth).max(skipna=False)))
