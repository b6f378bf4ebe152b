"""In memory: the time to an error beside TensorLy's, and the kernel's share of SGEMM's rate."""

from dataclasses import dataclass
from functools import partial

import numpy as np
from tensorly import tucker_to_tensor
from tensorly.decomposition import tucker
from threadpoolctl import threadpool_limits

import dtucker
from benchmarks.measure import header, rms, row, timed
from benchmarks.stores import low_rank
from benchmarks.table1 import generate
from dtucker.execution.threads import single_threaded_blas
from dtucker.kernels.block import Block
from dtucker.kernels.gradient import Gradient

# The error on the gaps, over the spread, that counts as exact; and how near an error counts as equal.
EXACT, EQUAL = 1e-6, 1.05


@dataclass(frozen=True)
class Case:
    """TensorLy is stopped after `patience` seconds, or three times dtucker's time if that is more."""

    shape: tuple[int, ...]
    rank: int
    observed: float
    noise: float = 0.0
    patience: float = 5.0
    papers: bool = False

    def draw(self, seed):
        if self.papers:
            return generate(self.shape[0], self.rank, self.observed, seed)
        rng = np.random.default_rng(seed + 1)
        truth = low_rank(self.shape, self.rank, seed).dense()
        values = truth + self.noise * rng.standard_normal(self.shape) if self.noise else truth
        return truth, np.where(rng.random(self.shape) < self.observed, values, np.nan)


CASES = {
    "100³, rank 10, 30%": Case((100,) * 3, 10, 0.3, patience=100, papers=True),
    "200³, rank 10, 30%": Case((200,) * 3, 10, 0.3, patience=100, papers=True),
    "12³, rank 3, 50%": Case((12,) * 3, 3, 0.5),
    "25³, rank 3, 30%": Case((25,) * 3, 3, 0.3),
    "25³, rank 3, 30%, noisy": Case((25,) * 3, 3, 0.3, 0.1),
    "50³, rank 5, 30%": Case((50,) * 3, 5, 0.3),
    "50³, rank 5, 95%": Case((50,) * 3, 5, 0.95),
    "120³, rank 8, 95%, noisy": Case((120,) * 3, 8, 0.95, 0.1),
    "120³, rank 8, 20%, noisy": Case((120,) * 3, 8, 0.2, 0.1),
    "120³, rank 30, 30%, noisy": Case((120,) * 3, 30, 0.3, 0.1),
    "200³, rank 100, 70%": Case((200,) * 3, 100, 0.7),
    "150³, rank 3, 1%": Case((150,) * 3, 3, 0.01),
    "45⁴, rank 3, 0.3%": Case((45,) * 4, 3, 0.003),
    "900×700, rank 12, 30%": Case((900, 700), 12, 0.3),
    "900×700, rank 12, 30%, noisy": Case((900, 700), 12, 0.3, 0.1),
    "36⁴, rank 5, 10%": Case((36,) * 4, 5, 0.1),
    "18⁵, rank 3, 10%, noisy": Case((18,) * 5, 3, 0.1, 0.1),
    "10,000×50×20, rank 6, 30%, noisy": Case((10_000, 50, 20), 6, 0.3, 0.1),
}


def tensorly_seconds(case, gappy, error_of, target, patience):
    """The time and the error of TensorLy's first iterate that reaches `target`, or of its last."""
    mask, values = (~np.isnan(gappy)).astype(gappy.dtype), np.nan_to_num(gappy)
    run = partial(tucker, values, [case.rank] * values.ndim, mask=mask, tol=0, random_state=0)
    model, total = timed(partial(run, n_iter_max=1))
    steps, error = 1, error_of(tucker_to_tensor(model))
    # It gets one BLAS thread or all, whichever is faster.
    with threadpool_limits(1):
        alone = timed(partial(run, init=model, n_iter_max=1), repeats=2)[1]
    with threadpool_limits(
        1 if alone < timed(partial(run, init=model, n_iter_max=1), repeats=2)[1] else None
    ):
        while error > target and total < patience:
            stride = 1 + steps // 20
            model, seconds = timed(partial(run, init=model, n_iter_max=stride))
            total, steps, error = total + seconds, steps + stride, error_of(tucker_to_tensor(model))
        if total < 3:
            # Short runs are timed again as one call, without the cost of stopping and starting.
            total = timed(partial(run, n_iter_max=steps), repeats=9 if total < 0.3 else 1)[1]
    return total, error


def beside_tensorly(folder, chosen, seed):
    """TensorLy is given the true rank and is stopped by the true error. dtucker is given no rank."""
    header("tensor, share observed", "seconds", "error", "TensorLy", "its error", "speed-up")
    for name, case in chosen(CASES).items():
        truth, gappy = case.draw(seed)
        gaps = np.isnan(gappy)

        def error_of(filled, truth=truth[gaps], gaps=gaps):
            return rms(filled[gaps] - truth) / rms(truth)

        complete = partial(dtucker.complete, gappy, tol=EXACT / 2)
        filled, ours = timed(complete)
        ours = timed(complete, repeats=9 if ours < 1 else 1)[1] if ours < 10 else ours
        target = max(EQUAL * (error := error_of(filled)), EXACT)
        theirs, their_error = tensorly_seconds(case, gappy, error_of, target, max(case.patience, 3 * ours))
        row(name, ours, error, theirs, their_error, f"{'> ' * (their_error > target)}{theirs / ours:.3g}")


def beside_sgemm(folder, chosen, seed):
    """One core, on a 128³ chunk. The kernel is credited with 6·rank flops a cell."""
    header("rank", "million cells/s", "GFLOP/s", "SGEMM, GFLOP/s", "share")
    rng = np.random.default_rng(seed)
    matrix = rng.random((1024, 1024), np.float32)
    values = rng.standard_normal((128,) * 3, np.float32)
    values[rng.random(values.shape) > 0.3] = np.nan
    for rank in (3, 8, 16, 32, 100):
        kernel = Gradient(low_rank(values.shape, rank, seed))
        with single_threaded_blas():
            sgemm = 2 * len(matrix) ** 3 / timed(lambda: matrix @ matrix, repeats=20)[1]
            cells = values.size / timed(partial(kernel, Block(values)), repeats=50)[1]
        row(rank, round(cells / 1e6), 6 * rank * cells / 1e9, sgemm / 1e9, f"{6 * rank * cells / sgemm:.0%}")
