"""What a fit says of itself, while it runs and afterwards."""

from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from enum import StrEnum
from typing import Any, Self


class Phase(StrEnum):
    SCAN = "scan"
    SEARCH = "search"
    POLISH = "polish"
    WRITE = "write"


class StopReason(StrEnum):
    EXACT = "exact"  # The residual fell to `tol`, or to the precision of the data.
    VALIDATION = "validation"  # A closer fit no longer lowered the error on held-out entries.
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
class Report:
    """How a fit went. Errors are in the data's units.

    `passes` counts evaluations of the gradient, on a sample or on all the data, and `history` has one entry
    for each. `reads` counts how often the whole input was read; what came from a cache is not counted.
    `validation_rmse` is None when there were too few entries to hold any out.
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

    def to_dict(self) -> dict[str, Any]:
        """The report as plain values that `json` can write."""
        return asdict(self)

    @classmethod
    def from_dict(cls, values: dict[str, Any]) -> Self:
        history = tuple(
            Progress(**step | {"phase": Phase(step["phase"]), "rank": tuple(step["rank"])})
            for step in values["history"]
        )
        typed: dict[str, Any] = {
            "stop_reason": StopReason(values["stop_reason"]),
            "rank": tuple(values["rank"]),
        }
        return cls(**values | typed | {"history": history})
