"""Complete a sea and a land surface of 4 GiB under clouds, with no options, beside a Dask copy."""

import json
import shutil
from functools import partial

import numpy as np
import xarray as xr
import zarr
from scipy.interpolate import griddata
from scipy.ndimage import binary_dilation

import dtucker
from benchmarks.land import land
from benchmarks.measure import COPY, DTUCKER, header, rms, row, run
from benchmarks.ocean import ocean
from dtucker.algebra.interpolation import interpolate_gaps

STEPS = SIDE = 1024
DIMS = ("time", "lat", "lon")
SCORED_STEPS, SCORED_ROWS = 8, slice(None, None, 16)
CROP_STEPS, CROP_SIDE = 256, 128
# Each case has a surface, and the side of chunks that go through all time, or None for one step a chunk.
CASES = {
    "sea by step": (ocean, None),
    "sea by block": (ocean, 64),
    "land by step": (land, None),
    "land by block": (land, 64),
    "wide clouds at sea": (partial(ocean, cloud_pixels=150), None),
    "small clouds, more noise on land": (partial(land, cloud_pixels=10, noise=1.0), None),
}


def write_surface(path, surface, block, seed):
    """Return the truth of a few steps, half of them where tiles meet, and the box and the truth of a crop."""
    shape, scratch = (STEPS, SIDE, SIDE), path.with_suffix(".npy")
    values = np.lib.format.open_memmap(scratch, "w+", np.float32, shape)
    middles = np.linspace(0, STEPS, SCORED_STEPS + 2)[1:-1].astype(int)
    scored, truths = {*(middles[::2] // 32 * 32), *(middles[1::2] // 32 * 32 + 16)}, {}
    box, cropped = None, []
    for step, (truth, observed) in enumerate(surface(STEPS, SIDE, seed)):
        values[step], box = observed, box or crop_of(truth)
        cropped.append(truth[box[1:]].copy())
        if step in scored:
            truths[step] = truth
    chunks = (STEPS, block, block) if block else (1, SIDE, SIDE)
    array = zarr.create_array(
        path, shape=shape, dtype="f4", chunks=chunks, fill_value=np.nan, dimension_names=DIMS
    )
    for part in range(0, SIDE, block) if block else range(STEPS):
        slab = np.s_[:, part : part + block] if block else part
        array[slab] = values[slab]
    scratch.unlink()
    return truths, box, np.array(cropped)[box[0]]


def crop_of(image):
    """Return the box around a corner of tiles that has the fewest cells outside the domain."""
    sides = [slice(edge - CROP_SIDE // 2, edge + CROP_SIDE // 2) for edge in range(256, SIDE, 256)]
    square = min(((a, b) for a in sides for b in sides), key=lambda box: np.isnan(image[box]).sum())
    return slice(max(STEPS - CROP_STEPS, 0) // 2, (STEPS + CROP_STEPS) // 2), *square


def on_the_crop(data, out, box, truth):
    """Return the error of the fill on a crop, and that of the crop when it is completed alone."""
    given, filled = (zarr.open_array(path, mode="r")[box] for path in (data, out))
    alone, gaps = dtucker.complete(xr.DataArray(given, dims=DIMS)).values, np.isnan(given) & ~np.isnan(truth)
    return rms((filled - truth)[gaps]), rms((alone - truth)[gaps])


def in_space(image):
    """Linearly from the pixels that border the gaps, and from the nearest of them outside their hull."""
    gaps = np.isnan(image)
    border = binary_dilation(gaps) & ~gaps
    points, wanted = np.argwhere(border), tuple(axis[SCORED_ROWS] for axis in np.indices(image.shape))
    linear, nearest = (griddata(points, image[border], wanted, how) for how in ("linear", "nearest"))
    return np.where(np.isnan(linear), nearest, linear)


def steps_of(truths, *paths):
    return [zarr.open_array(path, mode="r").oindex[list(truths)] for path in paths]


def score(data, out, truths):
    errors, lines = [], zarr.open_array(data, mode="r")[:, SCORED_ROWS]
    for (step, truth), image, filled in zip(truths.items(), *steps_of(truths, data, out), strict=True):
        assert np.array_equal(np.isnan(filled), np.isnan(truth)), "Land, and only land, must stay missing."
        first = max(step - 64, 0)
        in_time = interpolate_gaps(lines[first : step + 64], 0)[step - first]
        gaps = (np.isnan(image) & ~np.isnan(truth))[SCORED_ROWS]
        fills = filled[SCORED_ROWS], in_time, in_space(image)
        errors.append([rms((fill - truth[SCORED_ROWS])[gaps]) for fill in fills])
    at_edges = np.array([step % 32 == 0 for step in truths])
    ours = np.array(errors)[:, 0]
    return (*(rms(column) for column in np.transpose(errors)), rms(ours[at_edges]) / rms(ours[~at_edges]))


def jumps_at_edges(data, out, truths):
    """The jump of the fill between neighbouring rows or columns at multiples of 128, over that elsewhere."""
    images, filled = steps_of(truths, data, out)
    fills = np.where(np.isnan(images), filled, np.nan)
    jumps = np.abs(np.diff([fills, fills.transpose(0, 2, 1)]))
    return float(np.nanmean(jumps[..., 127::128]) / np.nanmean(jumps))


def beside_copy(folder, chosen, seed):
    data, out = folder / "data.zarr", folder / "out.zarr"
    errors = "reported", "RMSE", "in time", "in space", "at edges in time", "jumps at edges", "crop", "alone"
    header("data", "seconds", "copy", "ratio", "reads", *errors)
    for name, case in chosen(CASES).items():
        truths, *crop = write_surface(data, *case, seed)
        copy = run([*COPY, data, out]).seconds
        shutil.rmtree(out)
        ours = run([*DTUCKER, "complete", data, out, "--workers", 2, "--memory-limit", "2GB", "--json"])
        report = json.loads(ours.stdout)
        times = ours.seconds, copy, ours.seconds / copy, report["reads"]
        scores = *score(data, out, truths), jumps_at_edges(data, out, truths), *on_the_crop(data, out, *crop)
        row(name, *times, report["validation_rmse"], *scores)
        for path in data, out:
            shutil.rmtree(path)
