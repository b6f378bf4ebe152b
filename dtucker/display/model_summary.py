"""Describing a model as the rows of a table, which a terminal and a web page both show."""

from dtucker.display.wording import dim_names, times, units_of
from dtucker.fitted.model import FittedModel
from dtucker.report import StopReason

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
    errors = {
        "Training RMSE": report.training_rmse,
        "Held-out RMSE": report.validation_rmse,
        "Mean's RMSE": report.trivial_rmse,
        "True RMSE": true_rmse,
    }
    return {
        "Data": f"{times(model.shape[:order])}{names}, {100 * report.observed / report.cells:.3g}% observed",
        "Rank": times(model.rank[:order]),
        **{name: f"{error:.4g} {units}".rstrip() for name, error in errors.items() if error is not None},
        **_priors(model),
        "Fit": f"{report.passes} passes in {report.seconds:.1f} s; {REASONS[report.stop_reason]}",
        "Reads": f"{report.reads:.3g}",
        **({"Warnings": " ".join(report.warnings)} if report.warnings else {}),
    }


def _priors(model: FittedModel) -> dict[str, str]:
    report, rows, names = model.report, {}, dim_names(model.dims, len(model.shape))
    if chosen := report.choices:
        words = [f"shrinkage {chosen.shrinkage:.2g}"]
        words += [] if chosen.mean_along is None else [f"means along {names[chosen.mean_along]}"]
        words += [f"smooth along {', '.join(names[mode] for mode in chosen.smooth)}"] if chosen.smooth else []
        rows["Chosen"] = "; ".join(words + ["local correction"] * chosen.local)
    if report.bounds != (None, None):
        rows["Bounds"] = " to ".join("open" if end is None else f"{end:g}" for end in report.bounds)
    if report.outliers:
        rows["Outliers"] = f"{report.outliers} entries kept out of the fit"
    if report.outside_cells:
        rows["Not filled"] = f"{report.outside_cells} cells outside the domain"
    if report.empty_slices:
        rows["Empty slices"] = (
            f"{report.empty_slices}, of which {report.bridged_slices} filled from neighbours"
        )
    return rows
