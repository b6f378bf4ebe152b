"""Error against the share observed: Figure 1 of the paper, and the synthetic experiments of the slides."""

from functools import partial
from math import prod

import numpy as np

from benchmarks.measure import header, row
from benchmarks.papers.contenders import block_cg, em_tucker, ours
from benchmarks.papers.figures import draw_curves, error_curves, panels, save
from benchmarks.papers.problems import SLIDES_SHAPE, error, tomioka

RANK = (7, 8, 9)
# The slides' line between recovery and failure.
RECOVERED = 0.01


def convex():
    """Near its transition a model converges slowly, and more iterations do not move the curve."""
    limited = partial(ours, max_passes=1000)
    matrices = {f"mode {mode + 1} as a matrix": limited("matrix", mode=mode) for mode in range(3)}
    return {"constraint": limited("constraint"), "mixture": limited("mixture"), **matrices}


def shares(flags):
    observed = (0.05, 0.1, 0.15, 0.2, 0.25, 0.3, 0.35, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9)
    doubled = tuple(2 * r for r in RANK)
    slides = convex() | {
        "EM Tucker, true rank": em_tucker(RANK),
        "EM Tucker, rank + 2": em_tucker(np.add(RANK, 2)),
    }
    contenders = {"block-cg": block_cg(doubled), **slides}
    errors = error_curves(contenders, partial(tomioka, RANK), observed, flags.seeds or 3)
    for name, chosen in (("figure1", ("block-cg", "constraint")), ("shares", slides)):
        curves = {key: errors[key] for key in chosen}
        draw_curves(curves, observed, "50×50×20 of rank (7, 8, 9)", flags.figures / f"{name}.png")


def mixture(flags):
    observed = (0.1, 0.3, 0.5, 0.6, 0.7, 0.8, 0.9)
    errors = error_curves(convex(), partial(tomioka, (50, 50, 5)), observed, flags.seeds or 3)
    draw_curves(errors, observed, "50×50×20 of rank (50, 50, 5)", flags.figures / "mixture.png")


def least_share(rank, seed):
    """The share from which Constraint recovers, by bisection to 1/64."""
    low, high = 0.0, 1.0
    for _ in range(6):
        middle = (low + high) / 2
        recovered = error(ours("constraint", tol=1e-4), *tomioka(rank, middle, seed)) < RECOVERED
        low, high = (low, middle) if recovered else (middle, high)
    return high


def transition(flags):
    rng = np.random.default_rng(0)
    # Each draw has its own largest share of the sides, so that small ranks are as common as large ones.
    ranks = [
        rng.integers(1, 2 + top * np.array(SLIDES_SHAPE)) for top in np.linspace(0.05, 0.9, flags.seeds or 30)
    ]
    sums = [sum(min(r, prod(rank) // r) for r in rank) for rank in ranks]
    needed = [least_share(tuple(rank), seed) for seed, rank in enumerate(ranks)]
    header("tensors", "slope", "intercept", "correlation")
    row(len(ranks), *map(float, np.polyfit(sums, needed, 1)), float(np.corrcoef(sums, needed)[0, 1]))
    figure, (axes,) = panels(1, width=4.8, height=3.2)
    axes.plot(sums, needed, "o", markersize=4)
    axes.set(xlabel="sum of the true ranks", ylabel="share that constraint needs", xlim=0, ylim=(0, 1))
    save(figure, flags.figures / "transition.png")
