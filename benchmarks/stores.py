"""Large stores with a known low-rank truth, made and scored chunk by chunk."""

import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import zarr

from dtucker.algebra.tucker import Tucker
from dtucker.execution.blocks import Region, block_shape
from dtucker.execution.threads import single_threaded_blas


def low_rank(shape, rank, seed):
    """A Tucker tensor with Gaussian parts and a spread of about 1."""
    rng = np.random.default_rng(seed)
    factors = tuple(rng.standard_normal((length, rank)) / rank**0.5 for length in shape)
    return Tucker(rng.standard_normal((rank,) * len(shape)), factors)


def write_gappy(path, truth, chunks, observed, noise, mask_path=None, shards=None):
    """With a `mask_path`, the gaps hold zeros and the mask is a store of its own."""
    layout = {"shape": truth.shape, "chunks": chunks, "shards": shards, "overwrite": True}
    data = zarr.create_array(path, dtype="f4", fill_value=0 if mask_path else np.nan, **layout)
    mask = mask_path and zarr.create_array(mask_path, dtype=bool, **layout)

    def write(part):
        rng = np.random.default_rng(part.start)
        exact = truth.crop(part.box).astype(np.float32).dense().ravel()
        seen = rng.random(exact.size, np.float32) < observed
        where = np.flatnonzero(seen)
        values = np.full(exact.size, data.fill_value, np.float32)
        values[where] = exact[where] + noise * rng.standard_normal(len(where), np.float32)
        data[part.box] = values.reshape(part.shape)
        if mask_path:
            mask[part.box] = seen.reshape(part.shape)

    blocks = Region.whole(truth.shape, block_shape(truth.shape, shards or chunks, 4)).parts()
    with single_threaded_blas(), ThreadPoolExecutor(2) as pool:
        list(pool.map(write, blocks))
    # Or the system would still be writing while something is timed.
    os.sync()


def gap_error(truth, predict, path, mask_path=None, every=9):
    """The RMS of `predict(box) − truth` over the gaps of every ninth block."""
    data = zarr.open_array(path, mode="r")
    squares = count = 0
    for part in list(Region.whole(data.shape, block_shape(data.shape, data.chunks, 4)).parts())[::every]:
        gaps = ~zarr.open_array(mask_path, mode="r")[part.box] if mask_path else np.isnan(data[part.box])
        squares += np.sum((predict(part.box) - truth.crop(part.box).dense())[gaps] ** 2)
        count += gaps.sum()
    return float(np.sqrt(squares / count))
