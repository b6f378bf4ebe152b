"""Compare the default fit with the best plain fill, on kinds of made-up data crossed with kinds of gap.

The ratio is dtucker's error over that of the plain fill that turns out best. Cells that dtucker leaves
missing are counted, and scored as if filled with the mean. A problem that it refuses has an infinite ratio.
"""

import argparse
import sys
from functools import partial

import numpy as np
from scipy.stats import gmean

import dtucker
from benchmarks.made_up.plain_fills import plain_fills
from benchmarks.made_up.problems import PROBLEMS, draw_problem
from benchmarks.measure import header, rms, row, timed

LIMIT = 1.25
# An exact fit has a ratio near zero, which would hide every loss in the geometric mean.
FLOOR = 0.1


def fit_and_fill(data, options):
    model = dtucker.fit(data, **options)
    return model.report, np.asarray(model.fill(data))


def compare(number, seed):
    """Print a problem's row, and return its ratio, the cells left missing, and if its error is too low."""
    problem = draw_problem(number, seed)
    best, name = min((problem.error(filled), name) for name, filled in plain_fills(problem).items())
    hidden = problem.hidden
    start = number, *PROBLEMS[number], "×".join(map(str, hidden.shape)), f"{hidden.mean():.0%}"
    try:
        (report, filled), seconds = timed(partial(fit_and_fill, problem.given, problem.options))
    except dtucker.InputError as refusal:
        print(f"Problem {number}: {refusal}", file=sys.stderr)
        row(*start, "refused", "", name, best, np.inf, "", "", "")
        return np.inf, 0, False
    error, missing = problem.error(filled), int(np.isnan(filled[hidden]).sum())
    # The report is in the data's units, even where those are mixed.
    true_rmse = rms(problem.residual(filled)[hidden])
    reported = "none" if report.validation_rmse is None else np.divide(report.validation_rmse, true_rmse)
    left = f"{missing} of {hidden.sum()}" if missing else ""
    ratio = error / max(best, np.finfo(np.float32).eps)
    is_warned = any("could not be imitated" in warning for warning in report.warnings)
    row(*start, error, left, name, best, ratio, reported, "yes" * is_warned, seconds)
    return ratio, missing, reported != "none" and reported < 0.5 and not is_warned


def summarise(results):
    def count(numbers):
        return f"{len(numbers)} ({' '.join(map(str, numbers))})" if numbers else "0"

    ratios = {number: ratio for number, (ratio, *_) in results.items()}
    answered = {number: ratio for number, ratio in ratios.items() if np.isfinite(ratio)}
    print(f"\nProblems: {len(ratios)}")
    if answered:
        mean, worst = gmean(np.maximum(list(answered.values()), FLOOR)), max(answered, key=answered.get)
        print(f"Geometric mean of the {len(answered)} answered, with none taken below {FLOOR}: {mean:.3f}")
        print(f"Worst ratio: {ratios[worst]:.2f} (problem {worst})")
    print(f"Above {LIMIT}:", count([number for number, ratio in ratios.items() if ratio > LIMIT]))
    print("Of those, refused:", count([number for number in ratios if number not in answered]))
    print("With cells left missing:", count([number for number, (_, left, _) in results.items() if left]))
    understated = [number for number, (*_, is_low) in results.items() if is_low]
    print("Reporting under half the true error, without a warning:", count(understated))


def part(text):
    which, parts = map(int, text.split("/"))
    if not 1 <= which <= parts:
        raise argparse.ArgumentTypeError(f"{text} must be K/N with K from 1 to N")
    return slice(which - 1, None, parts)


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.made_up", description=__doc__)
    add = parser.add_argument
    add("--seed", type=int, default=0)
    add("--only", nargs="+", default=[""], metavar="WORD", help="the data or the gaps have one of these")
    add("--problem", nargs="+", type=int, metavar="N", help=f"numbers from 0 to {len(PROBLEMS) - 1}")
    add("--part", type=part, default="1/1", metavar="K/N", help="every Nth problem, from the Kth")
    flags = parser.parse_args()
    if unknown := set(flags.problem or ()) - set(range(len(PROBLEMS))):
        parser.error(f"there is no problem {min(unknown)}; they run from 0 to {len(PROBLEMS) - 1}")
    numbers = flags.problem or range(len(PROBLEMS))
    numbers = [n for n in numbers if any(word in name for word in flags.only for name in PROBLEMS[n])]
    if not numbers[flags.part]:
        parser.error("no problem is left by --only, --problem and --part")
    problem_columns = "problem", "data", "gaps", "shape", "hidden"
    error_columns = "error", "left missing", "best plain fill", "its error", "ratio", "reported / true error"
    header(*problem_columns, *error_columns, "warned", "seconds")
    summarise({number: compare(number, flags.seed) for number in numbers[flags.part]})


if __name__ == "__main__":
    main()
