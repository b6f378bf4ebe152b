"""Tables 1 to 3 and Figure 2 of Filipović and Jukić."""

from functools import partial

import numpy as np

from benchmarks.measure import header, row
from benchmarks.papers.contenders import block_cg, em_tucker, ours, silrtc
from benchmarks.papers.figures import panels, save
from benchmarks.papers.problems import error, gandy, liu, low_rank_photograph, psnr

# By share observed and rank: the published errors of the proposed method, SiLRTC and ADMM.
TABLE_1 = {
    (0.2, 5): (8.8e-5, 0.01, 2.4e-8),
    (0.2, 10): (1.5e-4, 0.31, 0.31),
    (0.2, 15): (1e-3, 0.45, 0.45),
    (0.2, 20): (1.5, 0.49, 0.49),
    (0.2, 25): (1.2, 0.51, 0.51),
    (0.3, 5): (4e-5, 7e-3, 1.9e-8),
    (0.3, 10): (4.44e-5, 0.013, 2.5e-8),
    (0.3, 15): (3.89e-4, 0.29, 0.29),
    (0.3, 20): (0.07, 0.39, 0.39),
    (0.3, 25): (2.03, 0.44, 0.44),
    (0.5, 5): (3.6e-5, 4.08e-3, 1.5e-8),
    (0.5, 10): (4.86e-5, 6.85e-3, 1.9e-8),
    (0.5, 15): (7.47e-5, 0.01, 2.5e-8),
    (0.5, 20): (1.58e-3, 0.11, 0.11),
    (0.5, 25): (0.043, 0.255, 0.255),
}
# By shape, share observed, rank and rank given: those of the proposed method, ADM-TR and N-way.
TABLE_2 = {
    ((20,) * 5, 0.2, 2, 12): (1.55e-4, 1.89e-7, 0.022),
    ((20,) * 5, 0.3, 2, 12): (1.2e-4, 7.8e-8, 0.017),
    ((50,) * 4, 0.4, 4, 14): (5.4e-5, 3.8e-8, 0.0085),
    ((20, 30, 40), 0.6, 2, 12): (3.9e-3, 2e-9, 0.12),
    ((20, 30, 40), 0.6, 2, 7): (5.48e-4, 2e-9, 0.12),
}
TABLE_3 = {30: 28.29, 35: 31.98, 50: 49.2, 60: 25.4}
ADMM_PSNR = 28.85
# The paper's α = 1 and γ = 100 would be a threshold of 0.01, which does not move a tensor of norm 125,000.
# Read the other way round, they give its errors.
SILRTC_LEVEL = 100


def beside(contenders, published, problem, seeds):
    """For each contender, its mean error and then the published one."""
    for complete, figure in zip(contenders, published, strict=True):
        yield float(np.mean([error(complete, *problem(seed)) for seed in range(seeds)]))
        yield figure


def table1(flags):
    header("observed", "rank", "block-cg", "paper", "SiLRTC", "paper")
    for (share, rank), published in TABLE_1.items():
        contenders = block_cg(rank + 10), partial(silrtc, level=SILRTC_LEVEL)
        row(
            f"{share:.0%}",
            rank,
            *beside(contenders, published[:2], partial(liu, rank, share), flags.seeds or 3),
        )


def admm(flags):
    """The last rows of Table 1, which are cheap enough for more repeats."""
    header("observed", "rank", "constraint", "paper's ADMM")
    for (share, rank), published in TABLE_1.items():
        problem = partial(liu, rank, share)
        row(f"{share:.0%}", rank, *beside([ours("constraint")], published[2:], problem, flags.seeds or 10))


def table2(flags):
    names = "block-cg", "paper", "constraint", "paper's ADM-TR", "EM Tucker", "paper's N-way"
    header("shape", "observed", "rank", "rank given", *names)
    for (shape, share, rank, given), published in TABLE_2.items():
        contenders = block_cg(given, tol=1e-6), ours("constraint"), em_tucker(rank + 1, 30)
        errors = beside(contenders, published, partial(gandy, shape, rank, share), flags.seeds or 1)
        row("×".join(map(str, shape)), f"{share:.0%}", rank, given, *errors)


def photograph(flags):
    truth, gappy = low_rank_photograph(0)
    images = {"constraint": ours("constraint", max_passes=150)(gappy)}
    header("method", "PSNR, dB", "paper")
    row("constraint", psnr(images["constraint"], truth), ADMM_PSNR)
    for rank, published in TABLE_3.items():
        images[name := f"block-cg, rank {rank}"] = block_cg((rank, rank, 3), 3000)(gappy)
        row(name, psnr(images[name], truth), published)
    shown = {"rank 40": truth, "80% removed": np.nan_to_num(gappy)}
    shown |= {
        f"{name}\n{psnr(images[name], truth):.1f} dB": images[name]
        for name in ("constraint", "block-cg, rank 50")
    }
    figure, axes = panels(4, width=7.2, height=2.3)
    for panel, (title, image) in zip(axes, shown.items(), strict=True):
        panel.imshow(np.clip(image / 255, 0, 1))
        panel.set_title(title, fontsize=9)
        panel.set_axis_off()
    save(figure, flags.figures / "photograph.png")
