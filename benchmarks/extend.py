"""Filling the last 5% of slices with `extend`, beside a refit of everything.

`--folder` adds real tensors: NAME.npz files with `x` and the entries to hide, `test_random` and `test_block`.
"""

import argparse
from pathlib import Path

import numpy as np
from scipy.ndimage import gaussian_filter

import dtucker
from benchmarks.cpu import timed
from benchmarks.measure import header, rms, row
from benchmarks.sparse import random_model

# The mode along which each real tensor would grow.
GROWING = {"alboran_sst": 0, "birmingham": 1, "hangzhou": 1, "nyc_taxi": 2}


def cases(folder):
    rng = np.random.default_rng(0)
    truth = random_model((400, 150, 150), 10, rng).astype(np.float32).dense()
    truth /= truth.std()
    noisy = truth + 0.1 * rng.standard_normal(truth.shape, np.float32)
    yield "rank 10, noise 0.1, 30% observed", 0, truth, noisy, rng.random(truth.shape) > 0.3
    field = gaussian_filter(rng.standard_normal((100, 64, 64), np.float32), (1, 4, 4))
    clouds = gaussian_filter(rng.standard_normal(field.shape), (0, 3, 3)) > 0
    field /= field.std()
    yield (
        "smooth field under clouds",
        0,
        field,
        field + 0.05 * rng.standard_normal(field.shape, np.float32),
        clouds,
    )
    for name, mode in GROWING.items() if folder else ():
        stored = np.load(folder / f"{name}.npz")
        for kind in ("random", "block"):
            yield f"{name}, {kind}", mode, stored["x"], stored["x"], stored[f"test_{kind}"]


def compare(mode, truth, values, hidden):
    data, count = np.where(hidden, np.nan, values), max(round(0.05 * truth.shape[mode]), 1)
    old, new = np.split(data, [-count], mode)
    model = dtucker.fit(old)
    longer, extending = timed(lambda: model.extend(new, mode), 2)
    refitted, refitting = timed(lambda: dtucker.fit(data))
    fills = [np.split(each.fill(data), [-count], mode)[1] for each in (longer, refitted)]
    fills.append(longer.select(mode, slice(-count, None)).fill(new))
    wanted = np.split(truth, [-count], mode)[1]
    scored = np.isnan(new) & ~np.isnan(wanted + fills[0] + fills[1])
    errors = [rms((filled - wanted)[scored]) for filled in fills]
    return (
        extending,
        refitting,
        extending / refitting,
        errors[1],
        errors[0] / errors[1],
        errors[2] / errors[1],
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folder", type=Path)
    header("Data", "Extend, CPU s", "Refit, CPU s", "Ratio", "Refit RMSE", "Extend / refit", "New alone")
    for name, *case in cases(parser.parse_args().folder):
        row(name, *compare(*case))


if __name__ == "__main__":
    main()
