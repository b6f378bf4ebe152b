"""Rerun the papers' experiments, print their tables, and draw their figures."""

import argparse
from pathlib import Path

from benchmarks.papers import costs, curves, default, measured, tables

SYNTHETIC = {
    "table1": tables.table1,
    "admm": tables.admm,
    "table2": tables.table2,
    "photograph": tables.photograph,
    "shares": curves.shares,
    "transition": curves.transition,
    "mixture": curves.mixture,
    "default": default.targets,
    "speed": costs.speed,
    "store": costs.store,
}
MEASURED = {"amino": measured.amino, "components": measured.components, "hangzhou": measured.hangzhou}
EXPERIMENTS = SYNTHETIC | MEASURED


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.papers", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"{', '.join(EXPERIMENTS)}; default: all")
    parser.add_argument("--seeds", type=int, help="repeats; each experiment has its default")
    parser.add_argument("--data", type=Path, help="a folder with amino.npz and hangzhou.npz, each holding x")
    parser.add_argument("--figures", type=Path, default=Path("docs/images/papers"))
    flags = parser.parse_args()
    if unknown := set(flags.names) - set(EXPERIMENTS):
        parser.error(f"no experiment is named {', '.join(sorted(unknown))}")
    flags.figures.mkdir(parents=True, exist_ok=True)
    for name in flags.names or EXPERIMENTS:
        print(f"\n## {name}\n", flush=True)
        if name in MEASURED and flags.data is None:
            print("Skipped, since it needs --data.")
        else:
            EXPERIMENTS[name](flags)


if __name__ == "__main__":
    main()
