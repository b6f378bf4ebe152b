"""Score the default fit on real data as users have it, beside the best error known from another method.

The folder has NetCDF files and cases.json, a list of cases with these keys:

  name, file, var   the case, its file, and the variable that holds the truth
  hidden            the variable that is positive at the cells to hide
  metric            "rmse", "mae", or "scaled", the RMSE with each series in its own standard deviation
  best, by          the best other error, and its method
  options           what a user would pass, if anything; covariates are names in the file

A file may also have `given`, the input where that is not just the truth with gaps, and `scored`, which is
positive at the cells that count. A case that is refused or left with gaps has an infinite ratio.
"""

import argparse
import json
import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import xarray as xr
from matplotlib.figure import Figure
from scipy.stats import gmean

import dtucker
from benchmarks.measure import header, rms, row, timed

# This many standard errors either way hold 90% of a normal distribution.
INTERVAL = 1.645
MOST_STEPS_DRAWN = 1000


@dataclass(frozen=True)
class Case:
    truth: xr.DataArray
    given: xr.DataArray
    covariates: xr.Dataset
    scored: xr.DataArray
    unit: xr.DataArray | float  # What each error is divided by.

    def at_scored(self, errors):
        return (errors / self.unit).transpose(*self.truth.dims).values[self.scored.values]


def read(folder, entry):
    stored = xr.load_dataset(folder / entry["file"])
    truth, hidden = stored[entry["var"]], stored[entry["hidden"]] > 0
    scored = truth.notnull() & hidden & (stored.get("scored", 1) > 0)
    given = stored.get("given", truth.where(~hidden)).rename(truth.name)
    covariates = stored[entry.get("options", {}).get("covariates", [])]
    unit = truth.std(truth.dims[0]) if entry["metric"] == "scaled" else 1.0
    return Case(truth, given, covariates, scored, unit)


def fill(case, options):
    """The fill, its standard errors, and the seconds taken to fit and fill."""
    data, name = case.given, case.truth.name
    if case.covariates:
        data, options = case.covariates.assign({name: data}), options | {"var": name}

    def variable(result):
        return result[name] if isinstance(result, xr.Dataset) else result

    model, fitting = timed(lambda: dtucker.fit(data, **options))
    filled, filling = timed(lambda: variable(model.fill(data)))
    try:
        standard_errors = variable(model.uncertainty(data))
    except dtucker.InputError:
        standard_errors = xr.full_like(filled, np.nan)
    return filled, standard_errors, fitting + filling


def draw_maps(figure, given, filled, truth):
    low, high = np.nanquantile(truth, [0.005, 0.995])
    panels = figure.subplots(1, 3, sharex=True, sharey=True)
    for panel, title, values in zip(panels, ["given", "fill", "truth"], [given, filled, truth], strict=True):
        mesh = values.plot.pcolormesh(ax=panel, vmin=low, vmax=high, center=False, add_colorbar=False)
        panel.set(title=title, facecolor="lightgrey")
        panel.label_outer()
    figure.colorbar(mesh, ax=panels, extend="both", label=truth.name)


def draw_series(figure, given, filled, truth):
    panels = figure.subplots(3, 1, sharex=True, sharey=True)
    steps = np.arange(len(truth))
    for panel, title, values in zip(panels, ["given", "fill", "truth"], [given, filled, truth], strict=True):
        panel.plot(steps, values, color="tab:orange", linewidth=0.7)
        panel.plot(steps, given, ".-", color="tab:blue", linewidth=0.7, markersize=1.5)
        panel.set_ylabel(title)
    panels[1].plot(steps, truth.where(given.isnull()), color="grey", linewidth=0.5, zorder=0)


def picture(name, case, filled):
    """Draw the map or the stretch of a series that has the most squared error, or the most unfilled cells."""
    unfilled = case.scored & filled.isnull()
    loss = unfilled if unfilled.any() else (((filled - case.truth) / case.unit) ** 2).where(case.scored, 0)
    dims = case.truth.dims
    if "time" in dims:
        shown = ["time"] if len(dims) < 3 else [dim for dim in dims if dim != "time"][-2:]
    else:
        shown = dims[:2]
    totals = loss.sum(shown)
    worst = dict(zip(totals.dims, np.unravel_index(totals.values.argmax(), totals.shape), strict=True))
    where = [f"{dim} {case.truth[dim].values[index]}" for dim, index in worst.items()]
    if len(shown) == 1:
        # A whole record would be too dense to read. The taper puts the worst of it in the middle.
        steps = min(MOST_STEPS_DRAWN, loss.sizes[shown[0]])
        start = np.convolve(loss.isel(worst).values, np.bartlett(steps), "valid").argmax()
        worst[shown[0]] = slice(start, start + steps)
    figure = Figure(figsize=(15, 7 if len(shown) == 1 else 5), layout="constrained")
    draw = draw_series if len(shown) == 1 else draw_maps
    draw(figure, *(values.isel(worst) for values in (case.given, filled, case.truth)))
    figure.suptitle(", ".join([name, *where]))
    return figure


def score(entry, flags):
    """Print a case's row, and return its ratio."""
    case, name = read(flags.folder, entry), entry["name"]
    start = name, f"{entry['best']:g}", entry["by"]
    try:
        options = entry.get("options", {}) | {"random_state": flags.random_state}
        filled, standard_errors, seconds = fill(case, options)
    except dtucker.InputError as refusal:
        print(f"{name}: {refusal}", file=sys.stderr)
        row(*start, "refused", np.inf, "", "", "")
        return np.inf
    if flags.pictures:
        flags.pictures.mkdir(parents=True, exist_ok=True)
        picture(name, case, filled).savefig(flags.pictures / f"{name.replace(' ', '_')}.png")
    errors, claimed = case.at_scored(filled.astype(float) - case.truth), case.at_scored(standard_errors)
    if missing := np.isnan(errors).sum():
        row(*start, f"{missing} of {errors.size} left missing", np.inf, "", "", seconds)
        return np.inf
    error = np.abs(errors).mean() if entry["metric"] == "mae" else rms(errors)
    ratio, coverage = error / entry["best"], np.mean(np.abs(errors) <= INTERVAL * claimed)
    row(*start, f"{error:.4g}", ratio, f"{coverage:.0%}", rms(claimed) / rms(errors), seconds)
    return ratio


def main():
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks.real_cases",
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("--folder", type=Path, required=True)
    add("--only", nargs="+", default=[""], metavar="WORD", help="run the cases whose names have one of these")
    add("--random-state", type=int, default=0)
    add("--pictures", type=Path, metavar="DIR", help="draw each case's worst slice or series here")
    flags = parser.parse_args()
    entries = json.loads((flags.folder / "cases.json").read_text())
    entries = [entry for entry in entries if any(word in entry["name"] for word in flags.only)]
    if not entries:
        parser.error(f"no case has {' or '.join(flags.only)} in its name")
    header("case", "best other", "by", "error", "ratio", "coverage", "reported / true error", "seconds")
    ratios = np.array([score(entry, flags) for entry in entries])
    answered = ratios[np.isfinite(ratios)]
    print(f"\nAnswered: {len(answered)} of {len(ratios)}")
    if len(answered):
        print(f"Geometric mean of their ratios: {gmean(answered):.3f}\nWorst ratio: {answered.max():.2f}")


if __name__ == "__main__":
    main()
