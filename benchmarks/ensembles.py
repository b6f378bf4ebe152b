"""Score the members of `Model.sample` on real data, and time them against a fill.

`--folder` is that of `benchmarks.real_cases`, of which the maps and the rain gauges are taken. `--tensors` is
that of `benchmarks.real_data`, of which the Alboran Sea is. A slice is a step in time, or a single map.
"""

import argparse
import json
import time
from pathlib import Path

import numpy as np

import dtucker
from benchmarks.measure import header, row
from benchmarks.real_cases import read
from benchmarks.real_data import stored_cases

MEMBERS = 40
MAPS, GAUGES = ("lst", "heaton", "chlorophyll", "radar", "climate"), ("stations rain",)


def cases(flags):
    """Yield each name, the data, its truth, and the cells that are scored."""
    for entry in json.loads((flags.folder / "cases.json").read_text()) if flags.folder else ():
        if entry["name"].startswith(MAPS + GAUGES):
            case = read(flags.folder, entry)
            yield entry["name"], case.given, case.truth.values, case.scored.values
    for name, kind, x, hidden, _ in stored_cases(flags.tensors, 0) if flags.tensors else ():
        if name.startswith("alboran"):
            yield f"{name} {kind}", np.where(hidden, np.nan, x), x, hidden


def with_cpu_seconds(work):
    start = time.process_time()
    return np.asarray(work()), time.process_time() - start


def covered_means(members, truth, scored):
    """Whether the 90% range of the members' means over each slice's scored cells holds the true mean."""
    sums = [np.where(scored, x, 0).reshape(len(scored), -1).sum(1, dtype=float) for x in (truth, *members)]
    true, *drawn = np.array(sums)[:, scored.reshape(len(scored), -1).any(1)]
    # These quantiles of a few members hold one more member with the stated chance.
    low, high = np.quantile(drawn, [0.05, 0.95], axis=0, method="weibull")
    return (low <= true) & (true <= high)


def texture(values, scored):
    """The mean squared difference of neighbouring scored pixels."""
    values = np.where(scored, values, np.nan)
    return np.nanmean(np.concatenate([np.diff(values, axis=mode).ravel() for mode in (-1, -2)]) ** 2)


def score(name, data, truth, scored):
    """Print a case's row, and return which of its slices' means are covered."""
    model = dtucker.fit(data)
    model.sample(data, 1)
    filled, filling = with_cpu_seconds(lambda: model.fill(data))
    first = with_cpu_seconds(lambda: model.sample(data, 1))[1]
    members, every = with_cpu_seconds(lambda: model.sample(data, MEMBERS))
    scored, is_map = scored & ~np.isnan(filled), name not in GAUGES
    steps = (np.newaxis,) if is_map and truth.ndim == 2 else ()
    covered = covered_means(members[:, *steps], truth[steps], scored[steps])
    rough = [texture(each, scored) / texture(truth, scored) for each in (filled, members[:5])]
    wet = [f"{np.mean(each[..., scored] > 0):.0%}" for each in (filled, members, truth)]
    row(
        name,
        f"{covered.sum()} of {len(covered)}",
        " / ".join(f"{ratio:.2f}" for ratio in rough) if is_map else "",
        " / ".join(wet) if np.mean(truth[scored] == 0) > 0.1 else "",
        first / filling,
        (every - first) / (MEMBERS - 1) / filling,
    )
    return covered if is_map else covered[:0]


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.ensembles", description=__doc__)
    parser.add_argument("--folder", type=Path)
    parser.add_argument("--tensors", type=Path)
    flags = parser.parse_args()
    if not (flags.folder or flags.tensors):
        parser.error("give --folder or --tensors")
    header(
        "case",
        "slices' means covered",
        "texture over the truth's: fill / member",
        "wet: fill / members / truth",
        "first member, in fills",
        "each further member",
    )
    covered = np.concatenate([score(*case) for case in cases(flags)])
    print(f"\nCovered, over all the maps: {covered.mean():.0%} of {len(covered)}")


if __name__ == "__main__":
    main()
