"""Complete a 4 GiB store on two small workers, beside a Dask copy of it."""

import json
import shutil
from itertools import islice

import numpy as np
import zarr

from benchmarks.measure import COPY, DTUCKER, header, row, run
from benchmarks.stores import gap_error, low_rank, write_gappy
from dtucker.algebra.tucker import balance, hosvd
from dtucker.execution.threads import single_threaded_blas
from dtucker.io.input.open import open_input
from dtucker.kernels.gradient import Gradient
from dtucker.kernels.scan import Scan
from dtucker.methods.lbfgs import Problem, descend

LIMIT, ROUNDS = "600MB", 3


def best_possible(truth, data, mask):
    """The error of a least-squares fit that starts from the truth."""
    tensor = open_input(data, mask=mask).tensor(None)
    with single_threaded_blas():
        problem = Problem(tensor.reduce(Scan()).counts, lambda model: tensor.reduce(Gradient(model)))
        *_, last = islice(descend(problem, balance(hosvd(truth)[0]), 1e-9, 0.0), 3)
    return gap_error(truth, lambda box: last.model.crop(box).dense(), data, mask)


def measure(folder, masked, seed):
    data, out, mask = folder / "data.zarr", folder / "out.zarr", folder / "mask.zarr" if masked else None
    truth = low_rank((1024,) * 3, 10, seed)
    write_gappy(data, truth, (128,) * 3, observed=0.3, noise=0.05, mask_path=mask)
    floor = best_possible(truth, data, mask)
    files = [data, out, *(["--mask", mask] if masked else [])]
    copy = [*COPY, *files]
    complete = [*DTUCKER, "complete", *files, "--workers", 2, "--memory-limit", LIMIT, "--json"]

    def fresh(command, watch_memory=False):
        shutil.rmtree(out, ignore_errors=True)
        return run(command, watch_memory)

    # The machine's speed drifts, so the commands take turns, and each counts with its best time.
    ranks = ["--rank", 20], []
    commands = [copy, [*copy, "--memory-limit", LIMIT], *([*complete, *rank] for rank in ranks)]
    times = np.min([[fresh(command).seconds for command in commands] for _ in range(ROUNDS)], axis=0).tolist()
    copies = times[:2]
    for rank, seconds in zip(ranks, times[2:], strict=True):
        memory = fresh([*complete, *rank], watch_memory=True)
        report = json.loads(memory.stdout)
        error = gap_error(truth, zarr.open_array(out).__getitem__, data, mask)
        figures = seconds, min(copies), seconds / min(copies), report["reads"], error / floor
        row("mask" if masked else "NaN", rank[-1] if rank else "none", *figures, memory.peak_bytes / 2**30)


def beside_copy(folder, chosen, seed):
    header("gaps", "rank given", "seconds", "copy", "ratio", "reads", "error / best", "PSS, GiB")
    for masked in chosen({"NaN": False, "mask": True}).values():
        measure(folder, masked, seed)
