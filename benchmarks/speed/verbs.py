"""Each method and each verb, through Python and the command line, on a small and a large store."""

import shutil
import sys
from functools import partial

import dask.array as da
import numpy as np
import pandas as pd
import zarr

import dtucker
from benchmarks.measure import COPY, DTUCKER, header, row, run, timed
from benchmarks.stores import gap_error, low_rank, write_gappy

# What a completion of a Zarr store has to import.
DEPENDENCIES = "click, dask.array, distributed, numba, numpy, scipy.linalg, xarray, zarr"
METHODS = {
    "auto": {},
    "block-cg": {"method": "block-cg", "rank": 8},
    "constraint": {"method": "constraint"},
    "mixture": {"method": "mixture"},
    "matrix": {"method": "matrix", "mode": 0},
    "nonnegative": {"nonnegative": True, "rank": 8},
}
QUERIES = 200_000


def methods(folder, chosen, seed):
    """Exact, non-negative data of rank 5. A pass stands beside a copy of the array in memory."""
    header(
        "method", "tensor", "Python", "command", "passes", "ms a pass", "copies a pass", "error on the gaps"
    )
    data, out = folder / "data.zarr", folder / "out.zarr"
    for shape in ((40, 40, 30), (200, 160, 120)):
        truth = low_rank(shape, 5, seed)
        truth = type(truth)(np.abs(truth.core), tuple(np.abs(factor) for factor in truth.factors))
        write_gappy(data, truth, (64,) * 3, observed=0.5, noise=0.0)
        values = zarr.open_array(data)[:]
        copy = timed(values.copy, repeats=5)[1]
        for name, options in chosen(METHODS).items():
            options = options | {"max_passes": 300}
            dtucker.fit(values[:9, :9, :9], **options | {"max_passes": 5})
            model, seconds = timed(partial(dtucker.fit, values, **options))
            flags = (f"--{k.replace('_', '-')}" + f"={v}" * (v is not True) for k, v in options.items())
            command = run([*DTUCKER, "complete", data, out, "--overwrite", *flags]).seconds
            error = gap_error(truth, zarr.open_array(out).__getitem__, data, every=1) / np.nanstd(values)
            each = seconds / model.report.passes
            size = "×".join(map(str, shape))
            row(name, size, seconds, command, model.report.passes, 1e3 * each, each / copy, float(error))


def verbs(folder, chosen, seed):
    """Python is beside a Dask copy in the same process, and a command beside a command that copies."""
    header("verb", "tensor", "Python", "over the copy", "command", "over the copy")
    for shape in ((60, 50, 40), (640, 640, 640)):
        _verbs(folder, shape, chosen, seed)


def _verbs(folder, shape, chosen, seed):
    data, new, saved, out, table = (
        folder / n for n in ("in.zarr", "new.zarr", "m.zarr", "out.zarr", "at.csv")
    )
    truth = low_rank((2 * shape[0], *shape[1:]), 7, seed)
    for path, rows in ((data, slice(0, shape[0])), (new, slice(shape[0], None))):
        write_gappy(path, truth.crop((rows, slice(None), slice(None))), (128,) * 3, 0.3, 0.05)
    indices = np.random.default_rng(seed).integers(shape, size=(min(QUERIES, shape[0] ** 2), 3))
    pd.DataFrame(indices, columns=["dim_0", "dim_1", "dim_2"]).drop_duplicates().to_csv(table, index=False)
    (model := dtucker.fit(data)).save(saved, overwrite=True)

    def stored(array):
        da.store(array, zarr.create_array(out, shape=shape, chunks=(128,) * 3, dtype="f4"), lock=False)

    def fresh(function):
        shutil.rmtree(out, ignore_errors=True)
        return timed(function)[1]

    def copy():
        values = da.from_zarr(data)
        stored(da.where(values == values, values, 0))

    using = ["--model", saved]
    cases = {
        "fit": (lambda: dtucker.fit(data), ["fit", data, out]),
        "complete": (lambda: stored(dtucker.complete(data)), ["complete", data, out]),
        "fill": (lambda: stored(model.fill(data)), ["fill", data, out, *using]),
        "uncertainty": (
            lambda: stored(model.uncertainty(data)),
            ["fill", data, out, *using, "--uncertainty"],
        ),
        "extend": (lambda: model.extend(new, 0), ["extend", new, out, *using, "--dim", 0]),
        "predict": (
            lambda: model.predict(indices),
            ["predict", table, folder / "p.csv", *using, "--overwrite"],
        ),
    }
    limits = fresh(copy), fresh(partial(run, [*COPY, data, out]))
    for name, (call, words) in chosen(cases).items():
        python, command = fresh(call), fresh(partial(run, [*DTUCKER, *words]))
        row(name, "×".join(map(str, shape)), python, python / limits[0], command, command / limits[1])


def start(folder, chosen, seed):
    header("input of 50³", "seconds", "importing the dependencies", "ratio")
    write_gappy(folder / "data.zarr", low_rank((50,) * 3, 5, seed), (50,) * 3, observed=0.3, noise=0.05)
    np.save(folder / "data.npy", zarr.open_array(folder / "data.zarr")[:])
    for name, suffix in chosen({"Zarr": "zarr", "NumPy": "npy"}).items():
        ours = [*DTUCKER, "complete", folder / f"data.{suffix}", folder / f"out.{suffix}", "--overwrite"]
        pairs = [(run(ours), run([sys.executable, "-c", f"import {DEPENDENCIES}"])) for _ in range(4)]
        seconds, imports = (min(one.seconds for one in runs) for runs in zip(*pairs, strict=True))
        row(name, seconds, imports, seconds / imports)
