"""The options of a job: what it writes, where it keeps its work, and when it must stop."""

import re
from dataclasses import dataclass, replace
from math import inf
from numbers import Real
from os import PathLike, fspath
from typing import Any, TypedDict

from dtucker.errors import InputError
from dtucker.options.declaration import FOLDER, PATH, TRUE_OR_FALSE, Kind, check_values, option, whole_number

# A run stops this far ahead of its time limit, to save and to shut down.
MARGIN_SHARE, LONGEST_MARGIN = 0.1, 120.0
_UNITS = {"": 1, "s": 1, "m": 60, "h": 3600, "d": 86400}


# `BatchOptions` checks a time itself, since it needs the number of seconds.
TIME = Kind("TIME")


@dataclass(frozen=True, kw_only=True)
class OutputOptions:
    """Where the results of a job go. Only the command line gives `save` and `report`."""

    out: str | PathLike[str] | None = option(None, PATH, "The path or URL to write the filled data to.")
    save: str | PathLike[str] | None = option(None, PATH, "Also save the model, as a Zarr store.")
    report: str | PathLike[str] | None = option(
        None, PATH, "Also write the report, with plots, as one HTML file."
    )
    uncertainty: bool = option(
        False, TRUE_OR_FALSE, "Also write each value's standard error, and whether it was filled."
    )
    members: int | None = option(
        None, whole_number(1), "Also write so many plausible fills, along a new dimension."
    )
    overwrite: bool = option(False, TRUE_OR_FALSE, "Replace an existing output.")

    def __post_init__(self) -> None:
        check_values(self)


class OutputKeywords(TypedDict, total=False):
    """The options that go with `out` in Python, for type checkers."""

    uncertainty: bool
    members: int | None
    overwrite: bool


@dataclass(frozen=True, kw_only=True)
class BatchOptions:
    """Where a job keeps its work, and when it must stop."""

    checkpoint: str | PathLike[str] | None = option(
        None, FOLDER, "The path or URL of a folder that keeps the work. The same job resumes from it."
    )
    checkpoint_every: float | str = option(30, TIME, "The time between checkpoints: seconds, or such as 5m.")
    time_limit: float | str | None = option(
        None, TIME, "Save the checkpoint and stop shortly before this time is up: 5400, 90m or 01:30:00."
    )

    def __post_init__(self) -> None:
        check_values(self)
        seconds(self.checkpoint_every, "checkpoint_every")
        if self.working_seconds < inf and self.checkpoint is None:
            raise InputError("time_limit would stop the run and lose its work. Give a checkpoint too.")
        if self.working_seconds == 0:
            raise InputError(f"time_limit is {self.time_limit!r}. Give more time than that, or leave it out.")

    def for_variable(self, number: int, count: int) -> "BatchOptions":
        """Return the options for one of `count` variables, each of which has a checkpoint of its own."""
        if self.checkpoint is None or count == 1:
            return self
        return replace(self, checkpoint=f"{fspath(self.checkpoint).rstrip('/')}/variable-{number}")

    @property
    def working_seconds(self) -> float:
        """The time limit, less the margin that a job needs to save and to shut down."""
        limit = inf if self.time_limit is None else seconds(self.time_limit, "time_limit")
        return limit - min(MARGIN_SHARE * limit, LONGEST_MARGIN)


class BatchKeywords(TypedDict, total=False):
    """The fields of `BatchOptions` as keyword arguments, for type checkers."""

    checkpoint: str | PathLike[str] | None
    checkpoint_every: float | str
    time_limit: float | str | None


def seconds(given: Any, name: str) -> float:
    """Return a time such as 90, "90m", "01:30:00" or "1-12", in seconds.

    "10:00" is refused, because Slurm reads it as ten minutes and people as ten hours.
    """
    if isinstance(given, Real) and not isinstance(given, bool) and float(given) >= 0:
        return float(given)
    if isinstance(given, str):
        text = given.strip()
        if text.upper() in ("UNLIMITED", "INFINITE"):
            return inf
        if match := re.fullmatch(r"(\d+\.?\d*|\.\d+) ?([smhd]?)", text):
            return float(match[1]) * _UNITS[match[2]]
        # Slurm's days-hours[:minutes[:seconds]] and hours:minutes:seconds.
        if match := re.fullmatch(r"(?:(\d+)-|(?=\d+:\d+:))(\d+)(?::(\d+))?(?::(\d+))?", text):
            return sum(
                int(part or 0) * _UNITS[unit] for part, unit in zip(match.groups(), "dhms", strict=True)
            )
    raise InputError(f"{name} is {given!r}. Give seconds, or a time such as 90m, 1.5h, 01:30:00 or 1-12.")
