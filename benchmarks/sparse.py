"""Very sparse data: the speed of a pass on one core, and the recovery of a tensor of 10¹² cells."""

import argparse
import resource
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import dask.config
import numpy as np
import zarr

import dtucker
from benchmarks.cpu import timed
from benchmarks.measure import DTUCKER, header, rms, row, run
from dtucker.algebra.tucker import Tucker
from dtucker.execution.threads import single_threaded_blas
from dtucker.io.input.open import open_input
from dtucker.kernels.block import Entries
from dtucker.kernels.gradient import Gradient

BATCH = 2**14


def random_model(shape, rank, rng):
    factors = tuple(rng.standard_normal((length, rank)) for length in shape)
    return Tucker(rng.standard_normal((rank,) * len(shape)), factors)


def random_indices(shape, count, rng):
    flat = np.sort(rng.integers(0, np.prod(shape), count))
    return np.array(np.unravel_index(flat[np.diff(flat, prepend=-1) > 0], shape), np.int32)


def gathered(model, indices):
    """The plain way in NumPy: gather each entry's factor rows, and contract them with the core."""
    a, b, c = (factor[rows] for factor, rows in zip(model.factors, indices, strict=True))
    slices = (a @ model.core.reshape(len(model.core), -1)).reshape(-1, *model.rank[1:])
    return a, b, c, slices, np.einsum("ebc,eb->ec", slices, b)


def values_at(model, indices):
    parts = (gathered(model, indices[:, k : k + BATCH]) for k in range(0, indices.shape[1], BATCH))
    return np.concatenate([np.einsum("ec,ec->e", c, fibres) for _, _, c, _, fibres in parts])


def gathered_pass(model, indices, values):
    """The same gradient as the kernel's, in batches that stay in the cache."""
    core, factors = np.zeros_like(model.core), [np.zeros_like(factor) for factor in model.factors]
    for start in range(0, len(values), BATCH):
        rows = indices[:, start : start + BATCH]
        a, b, c, slices, fibres = gathered(model, rows)
        errors = (np.einsum("ec,ec->e", c, fibres) - values[start : start + BATCH])[:, None]
        outer = (b[:, :, None] * (errors * c)[:, None]).reshape(len(a), -1)
        core += (a.T @ outer).reshape(core.shape)
        pulls = (
            outer @ model.core.reshape(len(core), -1).T,
            np.einsum("ebc,ec->eb", slices, errors * c),
            errors * fibres,
        )
        for total, index, pull in zip(factors, rows, pulls, strict=True):
            np.add.at(total, index, pull)
    return core


def speed(side, count, rng):
    shape = (side,) * 3
    model, indices = random_model(shape, 10, rng).astype(np.float32), random_indices(shape, count, rng)
    entries = Entries(
        rng.standard_normal(indices.shape[1], np.float32), lengths=shape, indices=indices, layout=(0, 1, 2)
    )
    few = entries.take(np.arange(min(len(entries.values), 10**6)))
    core, plain = timed(lambda: gathered_pass(model, few.indices, few.values), 3)
    np.testing.assert_allclose(Gradient(model)(few).gradient.core, core, atol=1e-3 * np.abs(core).max())
    rates = (
        len(entries.values) / timed(lambda: Gradient(model)(entries), 7)[1],
        len(few.values) / plain,
    )
    header("Rank 10, float32, one core", "Million entries a second", "NumPy gather", "Ratio")
    row(f"{side}³, {len(entries.values):,} entries", rates[0] / 1e6, rates[1] / 1e6, rates[0] / rates[1])


def density(rng, side=384):
    """Passes over the cached blocks of a store."""
    model, seconds = random_model((side,) * 3, 10, rng), {}
    values, draws = (rng.random(model.shape, np.float32) for _ in range(2))
    for share in (0.5, 0.01):
        store = zarr.create_array(
            {}, data=np.where(draws < share, values, np.nan), chunks=(128,) * 3, compressors=None
        )
        tensor = open_input(store).tensor(None)
        with dask.config.set(num_workers=1):
            seconds[share] = timed(lambda tensor=tensor: tensor.reduce(Gradient(model)), 9)[1]
    header(f"A pass over {side}³ at 50% observed, ms", "At 1%, ms", "Ratio")
    row(1e3 * seconds[0.5], 1e3 * seconds[0.01], seconds[0.5] / seconds[0.01])


def recovery(side, count, rng):
    shape = (side,) * 3
    truth, indices = random_model(shape, 5, rng), random_indices(shape, count, rng)
    values = values_at(truth, indices)
    with TemporaryDirectory() as folder:
        with Path(folder, "data.tns").open("w") as file:
            for k in range(0, len(values), 2**18):
                lines = zip(
                    *(indices[:, k : k + 2**18] + 1).tolist(), values[k : k + 2**18].tolist(), strict=True
                )
                file.writelines(f"{i} {j} {m} {value!r}\n" for i, j, m, value in lines)
        # A child's peak starts from the size of its parent.
        del indices, values
        done = run([*DTUCKER, "fit", file.name, f"{folder}/model.zarr"])
        model = dtucker.load(f"{folder}/model.zarr")
    peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    asked = random_indices(shape, 10**5, rng)
    wanted = values_at(truth, asked)
    header("From a .tns file", "Rank found", "Relative error", "Passes", "Seconds", "Peak GiB")
    error = rms(model.predict(asked.T) - wanted) / rms(wanted)
    row(
        f"{side}³, {model.report.observed:,} entries",
        model.rank,
        error,
        model.report.passes,
        done.seconds,
        peak / 2**30,
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--side", type=int, default=10_000)
    parser.add_argument("--entries", type=int, default=20_000_000)
    parser.add_argument("--only", choices=("recovery", "speed"))
    arguments = parser.parse_args()
    if arguments.only != "speed":
        recovery(arguments.side, arguments.entries, np.random.default_rng(0))
    if arguments.only != "recovery":
        with single_threaded_blas():
            speed(arguments.side, arguments.entries, np.random.default_rng(1))
            density(np.random.default_rng(2))


if __name__ == "__main__":
    main()
