"""Time every method, verb and interface beside its limit or its fastest peer."""

import argparse
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.speed import arrays, cloudy, growth, headline, layouts, verbs

SECTIONS = {
    "headline": headline.beside_copy,
    "cloudy": cloudy.beside_copy,
    "chunks": layouts.chunks,
    "shapes": layouts.shapes,
    "formats": layouts.formats,
    "workers": growth.workers,
    "growth": growth.sizes,
    "arrays": arrays.beside_tensorly,
    "kernel": arrays.beside_sgemm,
    "methods": verbs.methods,
    "verbs": verbs.verbs,
    "start": verbs.start,
}


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.speed", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="SECTION", help=f"{', '.join(SECTIONS)}; default: all")
    parser.add_argument("--only", nargs="+", default=[""], help="run the rows whose names have one of these")
    parser.add_argument("--seed", type=int, default=0)
    flags = parser.parse_args()
    if unknown := set(flags.names) - set(SECTIONS):
        parser.error(f"no section is named {', '.join(sorted(unknown))}")

    def chosen(rows):
        return {name: case for name, case in rows.items() if any(part in name for part in flags.only)}

    for name in flags.names or SECTIONS:
        print(f"\n## {name}\n", flush=True)
        with TemporaryDirectory() as folder:
            SECTIONS[name](Path(folder), chosen, flags.seed)


if __name__ == "__main__":
    main()
