"""`dtucker complete` with no options beside a Dask copy, over chunkings, shapes and formats."""

import json
import logging
import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from unittest.mock import patch

import fsspec
import numpy as np
import xarray as xr
import zarr
from dask.system import CPU_COUNT

from benchmarks.measure import COPY, DTUCKER, header, row, run, timed
from benchmarks.stores import gap_error, low_rank, write_gappy
from dtucker.execution.blocks import Region
from dtucker.execution.threads import OnThreads, single_threaded_blas
from dtucker.io.input.open import open_input
from dtucker.kernels.gradient import Gradient

NOISE = 0.05


@dataclass(frozen=True)
class Case:
    shape: tuple[int, ...]
    chunks: tuple[int, ...]
    rank: int = 10
    observed: float = 0.3
    shards: tuple[int, ...] | None = None

    def write(self, path, seed):
        truth = low_rank(self.shape, self.rank, seed)
        write_gappy(path, truth, self.chunks, self.observed, NOISE, shards=self.shards)
        return truth


CUBE = (512, 512, 1024)
CHUNKS = {
    "64 kB": Case(CUBE, (16, 32, 32)),
    "1 MB": Case(CUBE, (64, 64, 64)),
    "2 MB, one step": Case(CUBE, (1, 512, 1024)),
    "1 MB, one step of the last mode": Case(CUBE, (512, 512, 1)),
    "4 MB, whole fibres": Case(CUBE, (512, 32, 64)),
    "8 MB": Case(CUBE, (128, 128, 128)),
    "64 MB": Case(CUBE, (256, 256, 256)),
    "256 MB": Case(CUBE, (256, 512, 512)),
    "128 kB in shards of 64 MB": Case(CUBE, (32, 32, 32), shards=(256, 256, 256)),
}
SHAPES = {
    "100,000×50×20": Case((100_000, 50, 20), (2000, 50, 20), 6),
    "3650×180×360 by step": Case((3650, 180, 360), (1, 180, 360)),
    "20,000×12,000": Case((20_000, 12_000), (2000, 1000)),
    "120⁴, rank 5": Case((120,) * 4, (40,) * 4, 5),
    "48⁵, rank 3": Case((48,) * 5, (12, 12, 24, 24, 24), 3),
    "640³, rank 3, 0.1%": Case((640,) * 3, (128,) * 3, 3, 0.001),
    "640³, rank 5, 2%": Case((640,) * 3, (128,) * 3, 5, 0.02),
    "640³, rank 10, 95%": Case((640,) * 3, (128,) * 3, 10, 0.95),
    "640³, rank 40": Case((640,) * 3, (128,) * 3, 40),
    "640³, rank 100": Case((640,) * 3, (128,) * 3, 100),
}


def copy_and_complete(data, out, remove=shutil.rmtree):
    """The seconds of each, and the report. The completed data is left at `out`."""
    copy = run([*COPY, data, out]).seconds
    remove(out)
    ours = run([*DTUCKER, "complete", data, out, "--json"])
    return copy, ours.seconds, json.loads(ours.stdout)


class _Uncached(OnThreads):
    def cache_bytes(self):
        return -np.inf


def read_and_passes(data, truth):
    """The seconds to read every chunk or shard with Zarr, for a gradient pass, and for one that caches."""
    array = zarr.open_array(data, mode="r")
    boxes = [part.box for part in Region.whole(array.shape, array.shards or array.chunks).parts()]

    def one_pass(runner):
        replace(open_input(data).tensor(None), runner=runner()).reduce(Gradient(truth))

    with ThreadPoolExecutor(CPU_COUNT) as pool, single_threaded_blas():
        jobs = [lambda: sum(pool.map(lambda box: array[box].size, boxes))]
        jobs += [partial(one_pass, runner) for runner in (_Uncached, OnThreads)]
        times = [timed(job)[1] for job in jobs]
        return (
            times if times[0] > 3 else np.minimum(times, [timed(job, repeats=2)[1] for job in jobs]).tolist()
        )


def chunks(folder, chosen, seed):
    header("chunks of 1 GiB", "read", "pass / read", "caching", "copy", "complete", "complete / copy")
    data, out = folder / "data.zarr", folder / "out.zarr"
    for name, case in chosen(CHUNKS).items():
        read, plain, caching = read_and_passes(data, case.write(data, seed))
        copy, ours, _ = copy_and_complete(data, out)
        row(name, read, plain / read, caching / read, copy, ours, ours / copy)
        shutil.rmtree(out)


def shapes(folder, chosen, seed):
    header("tensor", "copy", "complete", "ratio", "reads", "passes", "rank found", "error / noise")
    data, out = folder / "data.zarr", folder / "out.zarr"
    for name, case in chosen(SHAPES).items():
        truth = case.write(data, seed)
        copy, ours, report = copy_and_complete(data, out)
        error = gap_error(truth, zarr.open_array(out).__getitem__, data) / NOISE
        rank = "×".join(map(str, report["rank"]))
        row(name, copy, ours, ours / copy, report["reads"], report["passes"], rank, error)
        shutil.rmtree(out)


def formats(folder, chosen, seed):
    header("format of 512 MiB", "copy", "complete", "ratio")
    Case((512,) * 3, (128,) * 3).write(folder / "data.zarr", seed)
    values = zarr.open_array(folder / "data.zarr")[:]
    dataset = xr.DataArray(values, dims=("sample", "row", "column")).to_dataset(name="values")

    def as_zarr():
        dataset.chunk(128).to_zarr(folder / "group.zarr", consolidated=False)
        return copy_and_complete(folder / "group.zarr", folder / "out.zarr")

    def as_netcdf(name, **encoding):
        dataset.to_netcdf(folder / f"{name}.nc", encoding={"values": encoding})
        return copy_and_complete(folder / f"{name}.nc", folder / f"{name}-out.nc", os.remove)

    def on_s3():
        with _bucket() as files:
            files.put(str(folder / "data.zarr"), "bucket/data.zarr", recursive=True)
            remove = partial(files.rm, recursive=True)
            return copy_and_complete("s3://bucket/data.zarr", "s3://bucket/out.zarr", remove)

    cases = {
        "Zarr dataset": as_zarr,
        "NetCDF, contiguous": partial(as_netcdf, "plain"),
        "NetCDF, zlib": partial(as_netcdf, "zlib", zlib=True, complevel=1, chunksizes=(1, 512, 512)),
        "Zarr on S3 (moto)": on_s3,
    }
    for name, measure in chosen(cases).items():
        copy, ours, _ = measure()
        row(name, copy, ours, ours / copy)


@contextmanager
def _bucket():
    """An S3 server on loopback, which this process and its children are set to use."""
    from moto.server import ThreadedMotoServer

    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    (server := ThreadedMotoServer("127.0.0.1", 0, verbose=False)).start()
    settings = {
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{server.get_host_and_port()[1]}",
        "AWS_ACCESS_KEY_ID": "testing",
        "AWS_SECRET_ACCESS_KEY": "testing",
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "NO_PROXY": "127.0.0.1",
        "no_proxy": "127.0.0.1",
    }
    try:
        with patch.dict(os.environ, settings):
            (files := fsspec.filesystem("s3", use_listings_cache=False)).mkdir("bucket")
            yield files
    finally:
        server.stop()
