"""Describing a model as the rows of a table, which a terminal and a web page both show."""

from dtucker.display.wording import dim_names, times, units_of
from dtucker.fitted.model import FittedModel
from dtucker.report import Report, StopReason

REASONS = {
    StopReason.EXACT: "the fit is exact",
    StopReason.VALIDATION: "a closer fit gained nothing on held-out entries",
    StopReason.GAP: "the duality gap is closed",
    StopReason.STATIONARY: "further steps changed nothing",
    StopReason.MAX_PASSES: "NOT converged; raise --max-passes",
    StopReason.CALLBACK: "NOT converged; interrupted, or stopped by a callback",
}


def model_rows(model: FittedModel, true_rmse: float | None = None) -> dict[str, str]:
    report, units = model.report, units_of(model.form)
    order = model.shown_order
    names = f" ({', '.join(map(str, model.dims[:order]))})" if model.dims else ""
    if scaling := model.fill.transform.by_slice:
        units = f"on the scale of a typical {dim_names(model.dims, len(model.shape))[scaling.mode]}"
    errors = {
        "Training RMSE": report.training_rmse,
        "Held-out RMSE": report.validation_rmse,
        "Mean's RMSE": report.trivial_rmse,
        "True RMSE": true_rmse,
    }
    return {
        "Data": f"{times(model.shape[:order])}{names}, {100 * report.observed / report.cells:.3g}% observed",
        "Filled": f"{report.filled_cells:,} cells",
        "Rank": times(model.rank[:order]),
        **{name: f"{error:.4g} {units}".rstrip() for name, error in errors.items() if error is not None},
        **_choices(model),
        **_limits(report),
        "Fit": f"{report.passes} passes in {report.seconds:.1f} s; {REASONS[report.stop_reason]}",
        **(
            {"Input read": "once" if report.reads == 1 else f"{report.reads:.3g} times"}
            if report.reads
            else {}
        ),
        **({"Warnings": "\n".join(report.warnings)} if report.warnings else {}),
    }


def _choices(model: FittedModel) -> dict[str, str]:
    if not (chosen := model.report.choices):
        return {}
    names, words = dim_names(model.dims, len(model.shape)), []
    if chosen.scale_along is not None:
        words.append(f"a scale for each {names[chosen.scale_along]}")
    if chosen.mean_along is not None:
        words.append(f"means along {names[chosen.mean_along]}")
    for mode, periods in (chosen.period or {}).items():
        words.append(f"cycles of {', '.join(f'{period:.4g}' for period in periods)} steps of {names[mode]}")
    if chosen.smooth:
        words.append(f"smooth along {', '.join(names[mode] for mode in chosen.smooth)}")
    words += ["a drift"] * bool(chosen.drift) + ["a correction from nearby observations"] * chosen.local
    return {"Chosen": "; ".join(words)} if words else {}


def _limits(report: Report) -> dict[str, str]:
    """Return rows for the bounds of the fill, and for what the fit left out."""
    rows = {}
    pairs = zip(("below", "above"), report.bounds, strict=True)
    if ends := [f"{side} {end:g}" for side, end in pairs if end is not None]:
        rows["Bounds"] = f"no filled value is {' or '.join(ends)}"
    if report.outliers:
        rows["Outliers"] = f"{report.outliers:,} entries kept out of the fit"
    if report.outside_cells:
        rows["Not filled"] = f"{report.outside_cells:,} cells outside the domain"
    if report.empty_slices:
        rows["Empty slices"] = (
            f"{report.empty_slices:,} in the fitted data, "
            f"of which {report.bridged_slices:,} filled from neighbours"
        )
    return rows
