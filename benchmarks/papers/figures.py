"""Drawing the figures, as small PNG files."""

import numpy as np
from matplotlib.figure import Figure
from PIL import Image

from benchmarks.measure import header, row
from benchmarks.papers.problems import error


def panels(count, width=6.4, height=3.6):
    figure = Figure((width, height), layout="constrained")
    return figure, figure.subplots(1, count, squeeze=False)[0]


def save(figure, path):
    figure.savefig(path, dpi=100)
    Image.open(path).convert("RGB").quantize(256, Image.Quantize.FASTOCTREE).save(path, optimize=True)


def error_curves(contenders, problem, shares, seeds):
    """Each contender's errors on `problem(share, seed)`, by share and seed. Their means are printed."""
    header("observed", *contenders)
    errors = {name: [] for name in contenders}
    for share in shares:
        for name, complete in contenders.items():
            errors[name].append([error(complete, *problem(share, seed)) for seed in range(seeds)])
        row(f"{share:.0%}", *(float(np.mean(found[-1])) for found in errors.values()))
    return {name: np.array(found) for name, found in errors.items()}


def draw_curves(errors, shares, title, path):
    """The mean over the seeds, in a band from the least error to the greatest."""
    figure, (axes,) = panels(1, width=7.2)
    for name, found in errors.items():
        (line,) = axes.semilogy(shares, found.mean(axis=1), marker="o", markersize=3, label=name)
        axes.fill_between(
            shares, found.min(axis=1), found.max(axis=1), color=line.get_color(), alpha=0.15, lw=0
        )
    axes.set(title=title, xlabel="share observed", ylabel="relative error on the gaps")
    figure.legend(loc="outside right center", frameon=False, fontsize=9)
    save(figure, path)
