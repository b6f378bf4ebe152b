"""The options that say what a job writes."""

from dataclasses import dataclass
from os import PathLike
from typing import TypedDict

from dtucker.options.declaration import PATH, TRUE_OR_FALSE, check_values, option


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
    overwrite: bool = option(False, TRUE_OR_FALSE, "Replace an existing output.")

    def __post_init__(self) -> None:
        check_values(self)


class OutputKeywords(TypedDict, total=False):
    """The options that go with `out` in Python, for type checkers."""

    uncertainty: bool
    overwrite: bool
