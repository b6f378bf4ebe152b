"""In memory: the time to 1e-6 beside TensorLy's, and the kernel's share of SGEMM's rate."""

import argparse

import numpy as np
from tensorly import tucker_to_tensor
from tensorly.decomposition import tucker

import dtucker
from benchmarks.measure import header, row, timed
from benchmarks.stores import low_rank
from benchmarks.table1 import generate, relative_error
from dtucker.execution.threads import single_threaded_blas
from dtucker.kernels.gradient import Gradient

RANK, OBSERVED, TARGET = 10, 0.3, 1e-6
STRIDE, MOST_STEPS = 5, 2000


def tensorly_seconds(truth, gappy):
    """The time and error at the first multiple of `STRIDE` iterations that reaches the target.

    Each call goes on from the last one's model, and only the calls are timed.
    """
    mask, values, start, total = (~np.isnan(gappy)).astype(gappy.dtype), np.nan_to_num(gappy), "svd", 0.0
    for _ in range(MOST_STEPS // STRIDE):
        start, seconds = timed(
            lambda start=start: tucker(values, [RANK] * 3, mask=mask, init=start, n_iter_max=STRIDE, tol=0)
        )
        total += seconds
        if (error := relative_error(tucker_to_tensor(start), truth, gappy)) < TARGET:
            break
    return total, error


def against_tensorly(side):
    truth, gappy = generate(side, RANK, OBSERVED, seed=0)
    theirs, their_error = tensorly_seconds(truth, gappy)
    for given in (RANK, None):
        filled, ours = timed(lambda given=given: dtucker.complete(gappy, given, tol=TARGET / 2), repeats=3)
        error = relative_error(filled, truth, gappy)
        row(f"{side}³", given or "none", ours, error, theirs, their_error, theirs / ours)


def against_sgemm(rank):
    """One core, on a 128³ chunk. The kernel is credited with 6·rank flops a cell."""
    rng = np.random.default_rng(0)
    matrix = rng.random((1024, 1024), np.float32)
    values = rng.standard_normal((128,) * 3, np.float32)
    values[rng.random(values.shape) > OBSERVED] = np.nan
    kernel = Gradient(low_rank(values.shape, rank, seed=0))
    with single_threaded_blas():
        sgemm = 2 * len(matrix) ** 3 / timed(lambda: matrix @ matrix, repeats=20)[1]
        cells = values.size / timed(lambda: kernel(values), repeats=50)[1]
    row(rank, round(cells / 1e6), 6 * rank * cells / 1e9, sgemm / 1e9, f"{6 * rank * cells / sgemm:.0%}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sides", type=int, nargs="+", default=[100, 200])
    flags = parser.parse_args()
    header("tensor", "rank given", "seconds", "error", "TensorLy, seconds", "TensorLy, error", "speed-up")
    for side in flags.sides:
        against_tensorly(side)
    print()
    header("rank", "million cells/s", "GFLOP/s", "SGEMM, GFLOP/s", "share")
    for rank in (8, 16, 32):
        against_sgemm(rank)


if __name__ == "__main__":
    main()
