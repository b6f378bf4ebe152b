"""The yardstick: a Dask job that replaces the gaps of a store by 0 and writes it with the same codec."""

import argparse
from contextlib import ExitStack

import dask.array as da
import zarr


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source")
    parser.add_argument("target")
    parser.add_argument("--mask")
    parser.add_argument("--memory-limit", help="Run on two worker processes with this limit, not on threads.")
    flags = parser.parse_args()
    with ExitStack() as stack:
        scheduler = "threads"
        if flags.memory_limit:
            from dtucker.execution.cluster.local_cluster import Cluster, connect

            scheduler = stack.enter_context(connect(Cluster(workers=2, memory_limit=flags.memory_limit)))
        if flags.source.endswith(".nc") or isinstance(
            source := zarr.open(flags.source, mode="r"), zarr.Group
        ):
            return copy_dataset(flags.source, flags.target)
        layout = {key: getattr(source, key) for key in ("shape", "dtype", "chunks", "shards", "compressors")}
        target = zarr.create_array(flags.target, fill_value=source.fill_value, overwrite=True, **layout)
        values = da.from_zarr(source, chunks=source.shards or source.chunks)
        seen = da.from_zarr(flags.mask) if flags.mask else values == values
        da.store(da.where(seen, values, 0).rechunk(values.chunks), target, lock=False, scheduler=scheduler)


def copy_dataset(source, target):
    import xarray as xr

    dataset = xr.open_dataset(source, chunks="auto" if source.endswith(".nc") else {})
    result = dataset.fillna(0)
    for name in dataset:
        result[name].encoding = dataset[name].encoding
    result.to_netcdf(target) if target.endswith(".nc") else result.to_zarr(target)


if __name__ == "__main__":
    main()
