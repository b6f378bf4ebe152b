"""Table 1 of Filipović and Jukić: 50³ tensors of exact rank, with the rank overestimated or left out."""

import argparse
from itertools import product

import numpy as np

import dtucker
from benchmarks.measure import header, rms, row, timed
from dtucker.algebra.tucker import Tucker

RECOVERED = 1e-8


def generate(side, rank, observed, seed):
    """The paper's tensor, and a copy with gaps."""
    rng = np.random.default_rng(seed)
    factors = tuple(rng.uniform(-0.5, 0.5, (side, rank)) for _ in range(3))
    truth = Tucker(rng.random((rank,) * 3), factors).dense()
    return truth, np.where(rng.random(truth.shape) < observed, truth, np.nan)


def relative_error(filled, truth, gappy):
    gaps = np.isnan(gappy)
    return rms((filled - truth)[gaps]) / rms(truth[gaps])


def trial(rank, observed, given, seed):
    truth, gappy = generate(50, rank, observed, seed)
    model, seconds = timed(lambda: dtucker.fit(gappy, given))
    error = relative_error(model.fill(gappy), truth, gappy)
    return error, model.report.passes, seconds, error < RECOVERED and model.rank == (rank,) * 3


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=1)
    parser.add_argument("--ranks", type=int, nargs="+", default=[5, 10, 15, 20, 25])
    flags = parser.parse_args()
    header("rank", "observed", "rank given", "worst error", "most passes", "most seconds", "recovered")
    for overestimate, rank, observed in product((True, False), flags.ranks, (0.2, 0.3, 0.5)):
        given = rank + 10 if overestimate else None
        *figures, recovered = zip(*(trial(rank, observed, given, s) for s in range(flags.seeds)), strict=True)
        row(
            rank, f"{observed:.0%}", given or "none", *map(max, figures), f"{sum(recovered)} of {flags.seeds}"
        )


if __name__ == "__main__":
    main()
