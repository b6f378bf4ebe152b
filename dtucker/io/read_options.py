"""The options that say how to read the data. Python and the command line share them."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from numbers import Real
from typing import Any, TypedDict

from dtucker.errors import InputError

AGGREGATES = ("mean", "median", "sum", "min", "max", "first", "last")


class TableKeywords(TypedDict, total=False):
    """The options of `ReadOptions` that only tables take, as keyword arguments."""

    dims: Sequence[Hashable] | None
    value: Hashable | None
    aggregate: str | None
    decimal: str | None
    date_format: str | None
    encoding: str | None
    sheet: str | None
    wide: bool | None
    restore_rows: bool


class ReadKeywords(TableKeywords, total=False):
    """The options that say which values are the data."""

    var: Hashable | list[Any] | None
    mask: Any
    weights: Any
    covariates: Any
    missing_value: float | None


class VariableName(str):
    """A name that a model gives. It stands for a variable beside the data, and never for a path."""

    __slots__ = ()


def listed_covariates(given: Any) -> list[Any]:
    """Return the option `covariates`, which may also be a single one, as a list."""
    return [] if given is None else list(given) if isinstance(given, list | tuple) else [given]


@dataclass(frozen=True)
class KnownRows:
    """The rows that listed entries are to be placed on: a length, or labels, for each mode that is known.

    The labels of a mode are a pandas Index. `name` is that of the values, perhaps those of a `wide` table
    whose absent rows were `restored`.
    """

    dims: tuple[Hashable, ...] | None = None
    rows: Mapping[int, Any] = field(default_factory=dict)
    name: Hashable | None = None
    wide: bool = False
    restored: bool = False

    def length(self, mode: int) -> int:
        """Return the number of rows of a mode, or zero if they are not known."""
        rows = self.rows.get(mode, 0)
        return rows if isinstance(rows, int) else len(rows)


@dataclass(frozen=True)
class ReadOptions:
    """The options of reading, which `dtucker.fit` explains. `grid` has the rows that a table must fit."""

    var: Hashable | None = None
    mask: Any = None
    missing_value: float | None = None
    weights: Any = None
    domain: Any = None
    covariates: Any = None
    dims: Sequence[Hashable] | None = None
    value: Hashable | None = None
    aggregate: str | None = None
    decimal: str | None = None
    date_format: str | None = None
    encoding: str | None = None
    sheet: str | None = None
    wide: bool | None = None
    restore_rows: bool = False
    grid: KnownRows = field(default_factory=KnownRows)

    def __post_init__(self) -> None:
        if not (self.missing_value is None or isinstance(self.missing_value, Real)):
            raise InputError(f"missing_value is {self.missing_value!r}. Give one number.")
        if not (self.aggregate is None or self.aggregate in AGGREGATES):
            raise InputError(f"aggregate is {self.aggregate!r}. Choose from: {', '.join(AGGREGATES)}.")
        if self.decimal not in (None, ".", ","):
            raise InputError(f"decimal is {self.decimal!r}. Give '.' or ','.")
        if self.dims is not None and (isinstance(self.dims, str) or len(set(self.dims)) < len(self.dims)):
            raise InputError(f"dims is {self.dims!r}. Give a list of different names, as in ['day', 'site'].")
        if self.wide and self.aggregate is not None:
            raise InputError("aggregate joins the entries of a long table. Leave out either it or wide.")
        if self.var is not None and self.value is not None:
            raise InputError("var and value are two names for one option. Give only one.")
        if isinstance(self.name, list | tuple):
            raise InputError(
                f"var is {self.name!r}, but a model is of one variable. Give one, use `complete`, "
                "or fit them together with joint (--joint)."
            )

    @staticmethod
    def taken_from(keywords: Any) -> dict[str, Any]:
        """Remove this class's options from `keywords`, and return them."""
        return {each.name: keywords.pop(each.name) for each in fields(ReadOptions) if each.name in keywords}

    @property
    def name(self) -> Hashable | None:
        return self.value if self.var is None else self.var

    @property
    def aligned_names(self) -> list[str]:
        """The names that were given for the mask, weights, domain and covariates, which may be variables."""
        given = self.mask, self.weights, self.domain, *listed_covariates(self.covariates)
        return [one for one in given if isinstance(one, str)]

    @property
    def columns(self) -> tuple[Hashable, ...] | None:
        """The columns of a table that hold its keys."""
        return self.grid.dims if self.dims is None else tuple(self.dims)

    def is_wide(self, has_columns: bool) -> bool:
        """Return whether a table is read as wide, given whether it has all of `columns`.

        A long table needs two or more keys, which `dims` names, or else the model or data that it goes with.
        """
        if self.wide is not None or self.aggregate is not None:
            return bool(self.wide)
        count = len(self.columns or ())
        return count < 2 or (count == 2 and self.dims is None and not has_columns)

    def check_unnamed(self, where: str = "the data") -> None:
        """Refuse the name of a variable, for an input that is a single array."""
        if self.name is not None:
            raise InputError(f"var is {self.name!r}, but {where} is a single array. Leave var out.")

    def check_gridded(self) -> None:
        """Refuse the options of tables, for an input that is not a table."""
        for option in sorted(set(TableKeywords.__annotations__) - {"value"}):
            if (given := getattr(self, option)) is not None and given is not False:
                raise InputError(f"{option} is {given!r}, but the data is not a table. Leave it out.")
