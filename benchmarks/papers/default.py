"""The default method on the papers' problems, where it is to go past them."""

from functools import partial

import numpy as np

import dtucker
from benchmarks.measure import header, row
from benchmarks.papers.problems import error, liu, low_rank_photograph, psnr, tomioka
from benchmarks.papers.tables import TABLE_1

RECOVERED = 1e-6


def targets(flags):
    """The ranks given are the paper's overestimates."""
    seeds = range(flags.seeds or 10)
    cases = {f"Table 1, rank {r}, {share:.0%}": (partial(liu, r, share), r + 10) for share, r in TABLE_1}
    for share in (0.07, 0.1, 0.2):
        cases[f"(7, 8, 9), {share:.0%}"] = partial(tomioka, (7, 8, 9), share), (14, 16, 18)
    cases["(50, 50, 5), 70%"] = partial(tomioka, (50, 50, 5), 0.7), None
    header("problem", "rank given", "recovered", "median error")
    for name, (problem, rank) in cases.items():
        errors = np.array([error(partial(dtucker.complete, rank=rank), *problem(seed)) for seed in seeds])
        row(name, rank or "none", f"{np.sum(errors < RECOVERED)} of {len(seeds)}", float(np.median(errors)))
    print()
    truth, gappy = low_rank_photograph(0)
    header("photograph, rank given", "PSNR, dB")
    for rank in (50, 60):
        row(rank, psnr(dtucker.complete(gappy, (rank, rank, 3)), truth))
