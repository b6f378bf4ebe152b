"""Wide CSV against pandas, and a stack of GeoTIFFs against Zarr, in the processor's time.

python -m benchmarks.user_files csv --folder DIR
python -m benchmarks.user_files stack --folder DIR
"""

import argparse
import json
import resource
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import rasterio
import xarray as xr
import zarr

from benchmarks.cpu import timed
from benchmarks.measure import DTUCKER, header, row, run
from dtucker.io.input.open import open_input
from dtucker.io.tables.write import wide_rows, write_table


def wide_csv(folder, rows):
    """Read a table with 10% gaps, and write it with those filled. Neither side makes a fit."""
    rng, path, out = np.random.default_rng(0), folder / "in.csv", folder / "out.csv"
    fills, gaps = rng.uniform(0, 100, (rows, 50)), rng.random((rows, 50)) < 0.1
    times = pd.date_range("2020", periods=rows, freq="min", name="time").strftime("%Y/%m/%d %H:%M")
    pd.DataFrame(np.where(gaps, np.nan, fills.round(2)), times).add_prefix("s").to_csv(path)
    np.copyto(fills, fills.round(2), where=~gaps)
    frame, their_read = timed(lambda: pd.read_csv(path, index_col="time", parse_dates=True))
    frame[:] = fills
    their_write = timed(lambda: frame.to_csv(out))[1]
    frame = None
    source, read = timed(lambda: open_input(path))
    write = timed(lambda: write_table(wide_rows([(source.raw.labels.other_columns, {"": fills})], out), out))[
        1
    ]
    header(f"{rows:,} rows by 50", "read, s", "write, s", "both / pandas")
    row("pandas", their_read, their_write, 1)
    row("dtucker", read, write, (read + write) / (their_read + their_write))


def make_stack(folder, steps, side):
    """Write scenes of rank 5 with noise and 30% gaps, as compressed GeoTIFFs and as Zarr."""
    rng, days = np.random.default_rng(0), pd.date_range("2020", periods=steps)
    a, b, c = (rng.standard_normal((n, 5), np.float32) for n in (steps, side, side))
    coords = {"time": days, "y": -0.5 - np.arange(side), "x": 9.5 + np.arange(side)}
    xr.Dataset(coords=coords).to_zarr(folder / "in.zarr", consolidated=False)
    layout = {"shape": (steps, side, side), "chunks": (1, 512, 512), "dtype": "f4", "fill_value": np.nan}
    store = zarr.create_array(folder / "in.zarr", name="values", dimension_names=list(coords), **layout)
    profile = {"count": 1, "height": side, "width": side, "dtype": "float32", "nodata": np.nan, "tiled": True}
    profile |= {"crs": "EPSG:32633", "transform": rasterio.Affine(1, 0, 9, 0, -1, 0), "compress": "deflate"}
    for step, day in enumerate(days):
        scene = (b * a[step]) @ c.T + 0.1 * rng.standard_normal((side, side), np.float32)
        scene[rng.random(scene.shape) < 0.3] = np.nan
        store[step] = scene
        with rasterio.open(folder / f"in_{day:%Y%m%d}.tif", "w", zlevel=1, **profile) as file:
            file.write(scene, 1)


def seconds_of(command):
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    report = run(command).stdout
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime, json.loads(report)["reads"]


def stack(folder, steps, side, limit):
    """Complete the same data from either form, on one worker that cannot hold it."""
    make_stack(folder, steps, side)
    header(
        f"{steps * side**2 * 4 / 2**20:.0f} MiB, a worker of {limit}",
        "s",
        "reads",
        "a read, s",
        "/ Zarr",
        "beyond reading",
    )
    base = None
    for given, out in (("in.zarr", "a.zarr"), ("in_*.tif", "b.zarr"), ("in_*.tif", "c.tif")):
        tensor = open_input(folder / given).tensor(None)
        tensor.peek((slice(0, 1),) * 3)
        read = timed(
            lambda tensor=tensor: [tensor.peek(np.s_[k : k + 1, 0:side, 0:side]).shape for k in range(steps)]
        )[1]
        flags = ["--workers", 1, "--memory-limit", limit, "--json"]
        seconds, reads = seconds_of([*DTUCKER, "complete", folder / given, folder / out, *flags])
        base = base or (seconds, read)
        row(
            f"{given} to {out}",
            seconds,
            float(reads),
            read,
            seconds / base[0],
            (seconds - reads * (read - base[1])) / base[0],
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("case", choices=["csv", "stack"])
    parser.add_argument("--folder", type=Path)
    parser.add_argument("--rows", type=int, default=10**6)
    parser.add_argument("--steps", type=int, default=256)
    parser.add_argument("--side", type=int, default=1024)
    parser.add_argument("--memory-limit", default="1GB")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory(dir=given.folder) as folder:
        if given.case == "csv":
            wide_csv(Path(folder), given.rows)
        else:
            stack(Path(folder), given.steps, given.side, given.memory_limit)
