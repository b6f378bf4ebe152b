"""Fit a 32 GiB tensor on two small workers, beside a smaller one that shows how the time grows."""

import argparse
import json
from pathlib import Path
from tempfile import TemporaryDirectory

import dtucker
from benchmarks.measure import DTUCKER, header, row, run
from benchmarks.stores import gap_error, low_rank, write_gappy
from dtucker.algebra.tucker import Tucker


def measure(folder, side):
    data, saved, truth = folder / "data.zarr", folder / "model.zarr", low_rank((side,) * 3, 10, seed=1)
    write_gappy(data, truth, (128,) * 3, observed=0.1, noise=0.05)
    command = [*DTUCKER, "fit", data, saved, "--workers", 2, "--memory-limit", "600MB", "--json"]
    result = run(command, watch_memory=True)
    report, size = json.loads(result.stdout), 4 * side**3 / 2**30
    core, factors = dtucker.load(saved)
    error = gap_error(truth, lambda box: Tucker(core, tuple(factors)).crop(box).dense(), data, every=73)
    rank = "x".join(map(str, report["rank"]))
    row(size, result.seconds, result.seconds / size, rank, error, report["reads"], result.peak_bytes / 2**30)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sides", type=int, nargs="+", default=[1024, 2048])
    flags = parser.parse_args()
    header("GiB", "seconds", "seconds per GiB", "rank", "error on the gaps", "reads", "PSS, GiB")
    for side in flags.sides:
        with TemporaryDirectory() as folder:
            measure(Path(folder), side)


if __name__ == "__main__":
    main()
