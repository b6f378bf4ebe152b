"""Record what the installed dtucker stores, for later versions to be tested against.

Run it once for a release that brings a new format, from the root of a checkout of that release:

    python -m tests.released.record tests/released/format1

Each archive has a `model.zarr`, and a `results.nc` with the data and what the loaded model made of it.
"""

import shutil
import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import numpy as np
import pandas as pd
import sparse
import xarray as xr
import zarr

import dtucker
from tests.dense import problem
from tests.fields import cloudy, on_the_globe, smooth


def grids():
    """Yield a name, the data and its model for each kind of model of a grid."""
    rng = np.random.default_rng(0)
    truth, gappy = cloudy((8, 20, 22))
    yield "blended_fields", gappy, dtucker.fit(gappy)

    counts = np.where(np.isnan(gappy), np.nan, np.exp(truth))
    yield "square_root_link", counts, dtucker.fit(counts, local=True)

    long = cloudy((3, 10, 340))[1]
    yield "tiles", long, dtucker.fit(long, 3, local=True)

    # Data that is larger than the search's sample gets a field of the model's residual.
    with patch("dtucker.solvers.scan.USUAL_CELLS", 1500), patch("dtucker.solvers.scan.USUAL_OBSERVED", 100):
        yield "residual_field", gappy, dtucker.fit(gappy, local=True)

    levels = gappy + 3 * rng.standard_normal((1, 20, 22), np.float32)
    yield "means", levels, dtucker.fit(levels, 4, mean_along=0)

    days = np.datetime64("2020-01-01", "ns") + np.r_[0:5, 6, 7, 9] * np.timedelta64(1, "D")
    land = np.add.outer(np.arange(20), np.arange(22)) < 9
    sea = on_the_globe(np.where(land, np.nan, gappy + 290)).assign_coords(time=days).assign_attrs(units="K")
    sea[3] = np.nan
    yield "land_and_an_empty_day", sea, dtucker.fit(sea, smooth=True, bounds=(288, 292))

    yield "extended", sea, dtucker.fit(sea[:6], smooth=True).extend(sea[6:], "time")
    yield "selected", sea[1:6], dtucker.fit(sea, smooth=True).select("time", slice(1, 6))

    spiked = gappy + 30 * (rng.random(gappy.shape) < 0.01).astype(np.float32)
    yield "robust", spiked, dtucker.fit(spiked, robust=True)
    yield "weighted", gappy, dtucker.fit(gappy, weights=rng.uniform(0.5, 2, gappy.shape))

    exact = problem((10, 9, 8), observed=0.5)[1]
    stations = xr.DataArray(exact, {"station": list("abcdefghi")}, ("day", "station", "depth"), "heat")
    yield "exact_with_text_labels", stations, dtucker.fit(stations)
    yield "block_cg", exact, dtucker.fit(exact, 2, method="block-cg")
    yield "constraint", exact, dtucker.fit(exact, method="constraint", max_passes=30)

    positive = np.abs(smooth((10, 9, 8), 2, rng)) + exact * 0
    yield "nonnegative", positive, dtucker.fit(positive, 3, nonnegative=True, max_passes=300)

    with patch("dtucker.execution.state.DRIVER_CELLS", 100), TemporaryDirectory() as folder:
        stored = zarr.create_array(Path(folder, "data.zarr"), data=exact, chunks=(5, 5, 5), fill_value=np.nan)
        yield "parts", exact, dtucker.fit(stored, method="mixture", max_passes=15, scratch=folder)

    table = stations.to_series().dropna()
    yield "table", stations.assign_coords(day=range(10), depth=range(8)), dtucker.fit(pd.Series(table))


def record_grid(data, model):
    labelled = isinstance(data, xr.DataArray)
    results = {"data": data, "fill": model.fill(data), "reconstruct": model.reconstruct()}
    if model.report.validation_rmse is not None:
        results["uncertainty"] = model.uncertainty(data)
    form = data if labelled else xr.DataArray(data)
    arrays = {name: form.copy(data=np.asarray(values)) for name, values in results.items()}
    return xr.Dataset(arrays, attrs={"labelled": int(labelled)})


def listed():
    """A model of entries that were never made a grid, and other entries to predict."""
    rng, shape = np.random.default_rng(0), (400, 500, 600)
    indices = np.unravel_index(rng.choice(np.prod(shape), 20_500, replace=False), shape)
    values = np.prod([rng.uniform(1, 2, n)[rows] for n, rows in zip(shape, indices, strict=True)], axis=0)
    values += 0.01 * rng.standard_normal(len(values))
    model = dtucker.fit(sparse.COO(np.array(indices)[:, 500:], values[500:], shape), 2)
    return np.array(indices)[:, :500].T, model


def record_list(indices, model):
    return xr.Dataset({"indices": (("entry", "mode"), indices), "predict": ("entry", model.predict(indices))})


def archive(target, given, model, record):
    with TemporaryDirectory() as folder:
        model.save(Path(folder, "model.zarr"))
        results = record(given, dtucker.load(Path(folder, "model.zarr")))
        results.to_netcdf(Path(folder, "results.nc"))
        shutil.make_archive(target, "zip", folder)


def main(target):
    for name, data, model in grids():
        archive(target / name, data, model, record_grid)
    archive(target / "list", *listed(), record_list)
    with TemporaryDirectory() as folder:
        data = problem((8, 8, 8), noise=0.1)[1]
        np.save(Path(folder, "data.npy"), data)
        dtucker.fit(Path(folder, "data.npy"), checkpoint=Path(folder, "checkpoint"), max_passes=5)
        shutil.make_archive(target / "checkpoint", "zip", folder)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
