"""Complete a 4 GiB sea surface with land and clouds with no options, beside a Dask copy and interpolation."""

import json
import shutil

import numpy as np
import zarr
from scipy.interpolate import griddata
from scipy.ndimage import binary_dilation

from benchmarks.measure import COPY, DTUCKER, header, rms, row, run
from benchmarks.ocean import ocean
from dtucker.algebra.interpolation import interpolate_gaps

STEPS = SIDE = 1024
SCORED_STEPS, SCORED_ROWS = 8, slice(None, None, 16)


def write_ocean(path, steps, side, seed):
    """Return the truth of a few steps, half of them at multiples of 32, where a seam would show."""
    layout = {"chunks": (1, side, side), "fill_value": np.nan, "dimension_names": ("time", "lat", "lon")}
    array = zarr.create_array(path, shape=(steps, side, side), dtype="f4", **layout)
    middles = np.linspace(0, steps, SCORED_STEPS + 2)[1:-1].astype(int)
    scored, truths = {*(middles[::2] // 32 * 32), *(middles[1::2] // 32 * 32 + 16)}, {}
    for step, (truth, observed) in enumerate(ocean(steps, side, seed)):
        array[step] = observed
        if step in scored:
            truths[step] = truth
    return truths


def in_space(image):
    """Linearly from the pixels that border the gaps, and from the nearest of them outside their hull."""
    gaps = np.isnan(image)
    border = binary_dilation(gaps) & ~gaps
    points, wanted = np.argwhere(border), tuple(axis[SCORED_ROWS] for axis in np.indices(image.shape))
    linear, nearest = (griddata(points, image[border], wanted, how) for how in ("linear", "nearest"))
    return np.where(np.isnan(linear), nearest, linear)


def score(data, out, truths):
    data, out, errors = zarr.open_array(data, mode="r"), zarr.open_array(out, mode="r"), []
    for step, truth in truths.items():
        image, filled = data[step], out[step]
        assert np.array_equal(np.isnan(filled), np.isnan(truth)), "Land, and only land, must stay missing."
        first = max(step - 64, 0)
        in_time = interpolate_gaps(data[first : step + 64, SCORED_ROWS], 0)[step - first]
        gaps = (np.isnan(image) & ~np.isnan(truth))[SCORED_ROWS]
        fills = filled[SCORED_ROWS], in_time, in_space(image)
        errors.append([rms((fill - truth[SCORED_ROWS])[gaps]) for fill in fills])
    at_edges = np.array([step % 32 == 0 for step in truths])
    ours = np.array(errors)[:, 0]
    return (*(rms(column) for column in np.transpose(errors)), rms(ours[at_edges]) / rms(ours[~at_edges]))


def jumps_at_edges(data, out, truths):
    """The jump of the fill between neighbouring rows or columns at multiples of 128, over that elsewhere."""
    data, out = zarr.open_array(data, mode="r"), zarr.open_array(out, mode="r")
    fills = np.stack([np.where(np.isnan(data[step]), out[step], np.nan) for step in truths])
    jumps = np.abs(np.diff([fills, fills.transpose(0, 2, 1)]))
    return float(np.nanmean(jumps[..., 127::128]) / np.nanmean(jumps))


def beside_copy(folder, chosen, seed):
    data, out = folder / "data.zarr", folder / "out.zarr"
    truths = write_ocean(data, STEPS, SIDE, seed)
    copy = run([*COPY, data, out]).seconds
    shutil.rmtree(out)
    ours = run([*DTUCKER, "complete", data, out, "--workers", 2, "--memory-limit", "2GB", "--json"])
    report = json.loads(ours.stdout)
    errors = "reported", "RMSE", "in time", "in space", "at edges in time", "jumps at edges"
    header("seconds", "copy", "ratio", "reads", *errors)
    times = ours.seconds, copy, ours.seconds / copy, report["reads"]
    row(*times, report["validation_rmse"], *score(data, out, truths), jumps_at_edges(data, out, truths))
