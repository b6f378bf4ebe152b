"""The experiments on measured data: amino acid fluorescence, and the Hangzhou metro."""

from functools import partial
from itertools import permutations

import numpy as np
from tensorly.cp_tensor import cp_normalize
from tensorly.decomposition import parafac

import dtucker
from benchmarks.measure import header, rms, row
from benchmarks.papers.contenders import block_cg, em_tucker, masked_parafac, ours
from benchmarks.papers.figures import draw_curves, error_curves, panels, save
from benchmarks.papers.problems import hide
from dtucker.algebra.products import unfold

AXES = ("sample", "emission", "excitation")


def load(flags, name):
    return np.load(flags.data / f"{name}.npz")["x"].astype(float)


def amino(flags):
    observed = (0.05, 0.1, 0.2, 0.3, 0.5, 0.7, 0.9)
    contenders = {
        "block-cg, rank 6": block_cg(6),
        "constraint": ours("constraint"),
        "PARAFAC, rank 3": masked_parafac(3),
        "PARAFAC, rank 4": masked_parafac(4),
        "EM Tucker, rank 3": em_tucker(3),
    }
    errors = error_curves(contenders, partial(hide, load(flags, "amino")), observed, flags.seeds or 3)
    draw_curves(errors, observed, "Amino acids", flags.figures / "amino.png")


def matched(factors, reference):
    """`factors` in the order and signs of `reference`, and the least congruence of a component.

    Congruence is the product of the cosines in all modes.
    """
    cosines = [ours.T @ theirs for ours, theirs in zip(factors, reference, strict=True)]
    congruence, columns = np.abs(np.prod(cosines, axis=0)), range(len(cosines[0]))
    order = max(map(list, permutations(columns)), key=lambda order: congruence[order, columns].min())
    aligned = [f[:, order] * np.sign(c[order, columns]) for f, c in zip(factors, cosines, strict=True)]
    return aligned, float(congruence[order, columns].min())


def components(flags):
    truth = load(flags, "amino")
    reference = cp_normalize(parafac(truth, 3, 2000, tol=1e-12))[1]
    reference = [factor * np.sign(factor.sum(axis=0)) for factor in reference]
    halves = [hide(truth, 0.5, seed)[1] for seed in range(flags.seeds or 3)]
    header("method", "least congruence")
    for options in ({}, {"method": "block-cg", "rank": 6}, {"method": "constraint"}):
        models = [dtucker.fit(half, **options) for half in halves]
        found = [matched(model.to_cp(3)[1], reference) for model in models]
        row(options.get("method", "auto"), f"{min(least for _, least in found):.5f}")

    figure, axes = panels(3, width=7.2, height=2.4)
    for panel, name, factor, whole in zip(axes, AXES, found[0][0], reference, strict=True):
        panel.plot(whole, color="0.75", linewidth=4)
        panel.plot(factor, linewidth=1)
        panel.set(xlabel=name)
    figure.suptitle("to_cp(3) from half of the data, over PARAFAC of all of it (grey)", fontsize=10)
    save(figure, flags.figures / "components.png")

    print()
    header("mode", "greatest relative error of the first three singular values")
    figure, axes = panels(3, width=7.2, height=2.4)
    for mode, (panel, values) in enumerate(zip(axes, models[0].report.spectra, strict=True)):
        whole = np.linalg.svd(unfold(truth, mode), compute_uv=False)[:10]
        row(AXES[mode], float(np.abs(values[:3] / whole[:3] - 1).max()))
        panel.semilogy(range(1, len(whole) + 1), whole, "o-", color="0.75", label="all the data")
        panel.semilogy(range(1, len(whole) + 1), values[:10], "x", label="from half")
        panel.set(xlabel=f"{AXES[mode]} mode")
    axes[0].set(ylabel="singular value")
    axes[-1].legend(frameon=False)
    save(figure, flags.figures / "spectra.png")


def hangzhou(flags):
    """The published mask hides 30% of a station × slot × day tensor."""
    truth = load(flags, "hangzhou").transpose(0, 2, 1)
    kept = np.round(np.random.RandomState(1000).rand(*truth.shape) + 0.2) == 1
    scored = ~kept & ~np.isnan(truth)
    header("method", "entries scored", "RMSE", "MAPE")
    for unshrunk in (0.1, 0.0):
        miss = (ours("constraint", unshrunk=unshrunk)(np.where(kept, truth, np.nan)) - truth)[scored]
        row(
            f"unshrunk={unshrunk}",
            scored.sum(),
            f"{rms(miss):.2f}",
            f"{np.mean(abs(miss) / truth[scored]):.2%}",
        )
    row("published LRTC-TNN", 62659, "24.95", "18.63%")
