"""What a fit says of itself, while it runs and afterwards."""

import logging
from collections.abc import Callable
from dataclasses import asdict, dataclass, field, replace
from enum import StrEnum
from typing import Any, Self

# The most cells of which an evaluation reports, unless it is told otherwise.
EVALUATED_CELLS = 2**23
# A fill with this share of the mean's error explains under a fifth of the variance.
LITTLE_LEARNED = 0.9
# Every warning about cells that are not filled has these words.
STAY_MISSING = "stay missing"

log = logging.getLogger("dtucker")


class Phase(StrEnum):
    SCAN = "scan"
    SEARCH = "search"
    POLISH = "polish"
    DETAIL = "detail"
    WRITE = "write"


class StopReason(StrEnum):
    EXACT = "exact"  # The residual fell to `tol`, or to the precision of the data.
    VALIDATION = "validation"  # A closer fit no longer lowered the error on held-out entries.
    GAP = "gap"  # The duality gap fell to `tol`.
    STATIONARY = "stationary"  # Further steps no longer changed the fit.
    MAX_PASSES = "max_passes"
    CALLBACK = "callback"


@dataclass(frozen=True)
class Progress:
    """The state of a fit. Errors are in the data's units; `done` is the share of a read that is done."""

    phase: Phase
    passes: int = 0
    rank: tuple[int, ...] | None = None
    training_rmse: float | None = None
    validation_rmse: float | None = None
    done: float | None = None


Callback = Callable[[Progress], bool | None]


@dataclass(frozen=True)
class Choices:
    """What validation chose, or the caller set. Each is the option of the same name; modes are numbers."""

    validation: str
    shrinkage: float
    mean_along: int | None
    smooth: tuple[int, ...]
    local: bool
    scale_along: int | None = None
    transform: str = "none"
    period: dict[int, tuple[float, ...]] | None = None
    drift: dict[int, int] | None = None

    @classmethod
    def from_dict(cls, values: dict[str, Any]) -> Self:
        period, drift = values.get("period"), values.get("drift")
        typed: dict[str, Any] = {
            "smooth": tuple(values["smooth"]),
            "period": period and {int(mode): tuple(periods) for mode, periods in period.items()},
            "drift": drift and {int(mode): shift for mode, shift in drift.items()},
        }
        return cls(**values | typed)


@dataclass(frozen=True)
class Report:
    """How a fit went. Errors are in the data's units.

    `passes` counts evaluations of the gradient, on a sample or on all the data, and `history` has one entry
    for each. `reads` counts how often the whole input was read; what came from a cache is not counted.
    `validation_rmse` is None when there were too few entries to hold any out, and for the methods that
    hold none out. The convex methods count their iterations as passes, and give the singular values of each
    mode as `spectra` and their relative `duality_gap`.

    `training_rmse` is that of the low-rank model; `validation_rmse` is that of `fill`, and `trivial_rmse`
    that of the mean on the same entries. `fill` leaves `outside_cells` cells alone, and clips to `bounds`.
    Of the `empty_slices` in the domain, `bridged_slices` are filled from their neighbours; the others count
    as outside. Of the observed entries, `outliers` were kept out of the fit, as sentinels or by `robust`.

    `out_of_range` stored values lay outside the data's valid range, and were taken as gaps. `warnings` has a
    sentence for each thing that should be checked before the result is used. `filled_cells` counts the gaps
    that `fill` gives a value.
    """

    converged: bool
    stop_reason: StopReason
    rank: tuple[int, ...]
    passes: int
    reads: float
    cells: int
    observed: int
    training_rmse: float
    validation_rmse: float | None
    seconds: float
    history: tuple[Progress, ...] = field(repr=False)
    spectra: tuple[tuple[float, ...], ...] | None = field(default=None, repr=False)
    duality_gap: float | None = None
    trivial_rmse: float | None = None
    choices: Choices | None = None
    bounds: tuple[float | None, float | None] = (None, None)
    outside_cells: int = 0
    empty_slices: int = 0
    bridged_slices: int = 0
    outliers: int = 0
    out_of_range: int = 0
    warnings: tuple[str, ...] = ()
    filled_cells: int = 0

    @property
    def relative_error(self) -> float | None:
        """The error in the gaps as a share of that of filling with the mean, if both are known."""
        if self.validation_rmse is None or not self.trivial_rmse:
            return None
        return self.validation_rmse / self.trivial_rmse

    @property
    def learned_little(self) -> bool:
        return (self.relative_error or 0) >= LITTLE_LEARNED

    def with_warnings(self, *sentences: str) -> Self:
        """Log the sentences, and return the report with them among its `warnings`."""
        for sentence in sentences:
            log.warning("%s", sentence)
        return replace(self, warnings=tuple(dict.fromkeys((*self.warnings, *sentences))))

    def to_dict(self) -> dict[str, Any]:
        """The report as plain values that `json` can write."""
        return asdict(self)

    @classmethod
    def from_dict(cls, values: dict[str, Any]) -> Self:
        history = tuple(
            Progress(**step | {"phase": Phase(step["phase"]), "rank": tuple(step["rank"])})
            for step in values["history"]
        )
        choices = values["choices"]
        typed: dict[str, Any] = {
            "stop_reason": StopReason(values["stop_reason"]),
            "rank": tuple(values["rank"]),
            "history": history,
            "spectra": values["spectra"] and tuple(map(tuple, values["spectra"])),
            "choices": choices and Choices.from_dict(choices),
            "bounds": tuple(values["bounds"]),
            "warnings": tuple(values.get("warnings", ())),
        }
        # Models of format 1 lack the count.
        gaps = max(values["cells"] - values["observed"] - values["outside_cells"], 0)
        return cls(**values | typed | {"filled_cells": values.get("filled_cells", gaps)})
