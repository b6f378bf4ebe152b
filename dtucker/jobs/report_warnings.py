"""The warnings that follow from a report, and the report of a model that has filled other data."""

from collections.abc import Iterator
from dataclasses import replace

from dtucker.fitted.filled_cells import CellCounts
from dtucker.fitted.model import FittedModel
from dtucker.report import STAY_MISSING, Report
from dtucker.terms.transform import Transform


def fit_warnings(report: Report, transform: Transform, has_land: bool) -> Iterator[str]:
    """Yield a sentence if little was learned, and for values kept out or cells left missing unasked."""
    if report.learned_little:
        yield (
            f"Little was learned: the error in the gaps is {report.relative_error:.0%} of that of filling "
            "with the mean. Do not rely on single filled values. Related data as covariates may help."
        )
    if transform.has_sentinels:
        yield (
            f"{report.outliers:,} values lie far from all others. They were kept out of the fit, and "
            "come back as they were. If they mark gaps, give them as missing_value."
        )
    if unrelated := report.empty_slices - report.bridged_slices:
        yield (
            f"{unrelated:,} slices have no observation and no like neighbours, so they {STAY_MISSING}. "
            'Give domain="all" to fill them with the usual values.'
        )
    if has_land:
        yield (
            f"{report.outside_cells:,} cells {STAY_MISSING}. Locations that are never observed are taken for "
            'land; give domain="all" to fill them too.'
        )


def report_of_fill(model: FittedModel, counts: CellCounts) -> Report:
    """Return the model's report with the counts of the data that it has filled in place of the fit's."""
    report = model.report
    kept = tuple(warning for warning in report.warnings if STAY_MISSING not in warning)
    outside = model.fill.domain.outside_cells(model.shape)
    filled = replace(
        report,
        cells=counts.cells,
        observed=counts.given,
        filled_cells=counts.filled,
        outside_cells=outside,
        warnings=kept,
    )
    if kept == report.warnings or not (outside and counts.left_missing):
        return filled
    return filled.with_warnings(
        f"{counts.left_missing:,} cells {STAY_MISSING}. The model does not fill where its fit had no "
        'observations, as on land; fit it with domain="all" to fill there too.'
    )
