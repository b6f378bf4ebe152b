"""What the convex methods cost: time beside a plain ADMM, and memory on a store."""

import json
import time
import timeit
from functools import partial
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory

import dask.config
import numpy as np
import zarr

from benchmarks.measure import DTUCKER, header, row, run
from benchmarks.papers.contenders import ours, plain_admm
from benchmarks.papers.problems import error, gandy, liu, tomioka
from benchmarks.stores import gap_error, low_rank, write_gappy
from dtucker.execution.threads import single_threaded_blas

# Thresholds for the plain ADMM, in standard deviations of the data. Its best one counts.
LEVELS = (30, 100, 10)
MOST_ITERATIONS = 1000


def processor_seconds(function):
    return min(timeit.repeat(function, timer=time.process_time, repeat=3, number=1))


def iterations_to(goal, level, truth, gappy, most):
    iterates = enumerate(islice(plain_admm(gappy, level), most), 1)
    return next((count for count, x in iterates if error(lambda _, x=x: x, truth, gappy) <= goal), most)


def race(truth, gappy):
    """Both run on one thread. The plain ADMM is told when to stop, and its checks are not timed."""
    complete, most, best = ours("constraint"), MOST_ITERATIONS, None
    goal = error(complete, truth, gappy)
    for level in LEVELS:
        count = iterations_to(goal, level * np.nanstd(gappy), truth, gappy, most)
        most, best = (count, level) if count < most else (most, best)
    plain = processor_seconds(
        lambda: sum(1 for _ in islice(plain_admm(gappy, best * np.nanstd(gappy)), most))
    )
    seconds = processor_seconds(partial(complete, gappy))
    return goal, seconds, plain, best, most, plain / seconds


def speed(flags):
    cases = {
        "50×50×20, rank (7, 8, 9), 40%": tomioka((7, 8, 9), 0.4, 0),
        "50³, rank 10, 30%": liu(10, 0.3, 0),
        "80³, rank 10, 30%": gandy((80,) * 3, 10, 0.3, 0),
    }
    header(
        "problem",
        "error",
        "constraint, CPU s",
        "plain ADMM, CPU s",
        "its threshold",
        "its iterations",
        "ratio",
    )
    with dask.config.set(num_workers=1), single_threaded_blas():
        for name, problem in cases.items():
            row(name, *race(*problem))


def store(flags):
    """256 MiB of float32, on two workers of 600 MB."""
    header(
        "method", "seconds", "iterations", "stop", "rank", "error on the gaps", "PSS of all processes, GiB"
    )
    truth = low_rank((512, 512, 256), 5, seed=1)
    with TemporaryDirectory() as folder:
        data = Path(folder) / "data.zarr"
        write_gappy(data, truth, (128,) * 3, observed=0.5, noise=0.0)
        for method in ("constraint", "mixture"):
            out, cluster = Path(folder) / f"{method}.zarr", ["--workers", 2, "--memory-limit", "600MB"]
            options = ["--method", method, "--tol", 1e-3, "--scratch", folder, "--json"]
            result = run([*DTUCKER, "complete", data, out, *cluster, *options], watch_memory=True)
            report, miss = json.loads(result.stdout), gap_error(truth, zarr.open_array(out).__getitem__, data)
            outcome = report["passes"], report["stop_reason"], tuple(report["rank"])
            row(method, result.seconds, *outcome, miss, result.peak_bytes / 2**30)
