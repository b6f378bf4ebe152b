"""Real tensors with default settings, beside the best of other tools that were tuned on the test entries.

`--folder` holds NAME.npz files with `x`, `test_random` and `test_block`, and peers.json with the other tools'
errors. Without it, the tensors come from scikit-image and TensorLy, and the other tools are run here.
"""

import argparse
import json
from pathlib import Path

import numpy as np

import dtucker
from benchmarks import peers
from benchmarks.measure import header, rms, row, timed

KINDS = ("random", "block")


def stored_cases(folder, seed):
    """Another seed draws a new random half, and moves the blocks. The other tools' errors stay."""
    rng = np.random.default_rng(seed)
    for name, errors in json.loads((folder / "peers.json").read_text()).items():
        stored = np.load(folder / f"{name}.npz")
        x = stored["x"]
        for kind in KINDS:
            hidden = stored[f"test_{kind}"]
            if seed and kind == "random":
                hidden = rng.random(x.shape) < 0.5
            elif seed:
                hidden = np.roll(hidden, rng.integers(1, len(x)), 0)
            best = np.nanmin([run["rmse"] or np.nan for run in errors[f"test_{kind}"].values()])
            yield name, kind, x, hidden & ~np.isnan(x), float(best)


def packaged_tensors():
    """Each tensor with the sides of its blocks; None is a whole fibre."""
    from skimage import data
    from tensorly import datasets

    kinetic = datasets.load_kinetic()
    yield "cat photograph", data.chelsea()[::2, ::2], (6, 6, None)
    yield "faces", data.lfw_subset()[:100], (1, 6, 6)
    yield "hyperspectral scene", datasets.load_indian_pines().tensor[:64, :64, ::3], (4, 4, None)
    yield (
        "kinetics",
        np.where(kinetic.missing_values_position, np.nan, kinetic.tensor)[:32],
        (1, None, None, 6),
    )
    yield "serology", datasets.load_covid19_serology().tensor, (1, None, 1)


def packaged_cases(seed):
    rng = np.random.default_rng(seed)
    for name, x, sides in packaged_tensors():
        x, sides = np.asarray(x, np.float32), [side or n for side, n in zip(sides, x.shape, strict=True)]
        lots = rng.random([-(-n // side) for n, side in zip(x.shape, sides, strict=True)])
        blocks = lots[np.ix_(*(np.arange(n) // side for n, side in zip(x.shape, sides, strict=True)))] < 0.25
        for kind, hidden in zip(KINDS, (rng.random(x.shape) < 0.5, blocks), strict=True):
            hidden = hidden & ~np.isnan(x)
            fills = peers.tuned_fills(np.where(hidden, np.nan, x))
            yield name, kind, x, hidden, min(rms((fill - x)[hidden]) for fill in fills)


def published_hangzhou(folder):
    """The mask of Chen, Yang and Sun's transdim, which comes from NumPy's legacy generator."""
    x = np.load(folder / "hangzhou.npz")["x"].transpose(0, 2, 1)
    hidden = (np.round(np.random.RandomState(1000).rand(*x.shape) + 0.2) != 1) & ~np.isnan(x)
    error = rms((dtucker.complete(np.where(hidden, np.nan, x)) - x)[hidden])
    print(f"Hangzhou, published mask: RMSE {error:.2f} on {hidden.sum()} entries")


def measure(x, hidden):
    gappy = np.where(hidden, np.nan, x)
    model, fitting = timed(lambda: dtucker.fit(gappy))
    filled, filling = timed(lambda: model.fill(gappy))
    misses = (filled - x)[hidden]
    covered = float(np.mean(np.abs(misses) <= 1.645 * model.uncertainty(gappy)[hidden]))
    return rms(misses), fitting + filling, covered, model.report.validation_rmse / rms(misses)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folder", type=Path)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--only", nargs="+", default=[""], help="The starts of the names of tensors to run.")
    flags = parser.parse_args()
    header("data", "gaps", "RMSE", "over best other", "seconds", "covered", "reported / true")
    ratios, times = [], []
    for name, kind, x, hidden, best in (
        stored_cases(flags.folder, flags.seed) if flags.folder else packaged_cases(flags.seed)
    ):
        if name.startswith(tuple(flags.only)):
            error, seconds, *honesty = measure(x, hidden)
            row(name, kind, error, error / best, seconds, *honesty)
            ratios.append(error / best), times.append(seconds)
    print(f"Geometric mean {np.exp(np.mean(np.log(ratios))):.3f}, median {np.median(times):.1f} s")
    if flags.folder:
        published_hangzhou(flags.folder)


if __name__ == "__main__":
    main()
