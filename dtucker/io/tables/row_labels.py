"""Finding what labels the rows of a wide table, and restoring the rows that a regular time axis lacks."""

import re
import warnings
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field
from functools import partial
from operator import attrgetter, methodcaller
from typing import Any

import numpy as np
import pandas as pd
from pandas.tseries.api import guess_datetime_format

from dtucker.errors import InputError
from dtucker.io.limits import LONGEST_MODE
from dtucker.io.tables import numbers_and_dates as spelling
from dtucker.io.tables.long_table import normal_name

# The columns that times are put together from, by the attribute of a time that each holds.
PARTS = {
    "year": "year|yr|yyyy",
    "month": "month",
    "day": "day",
    "day_of_year": "do ?y|jday|day ?of ?year|julian day",
    "hour": "hour|hr",
    "minute": "minute",
    "second": "second",
}
TIME_NAME = re.compile(
    r"t|.*\b(date ?time|time ?(stamp|step)?|date|epoch|step|week|(year|day|hour|second)s?)\b.*"
)
CLOCK = r"\d\d?:\d\d(:\d\d(\.\d+)?)?"
# Loggers write times as one number, whose length tells its format.
STAMPS = {6: "%Y%m", 8: "%Y%m%d", 10: "%Y%m%d%H", 12: "%Y%m%d%H%M", 14: "%Y%m%d%H%M%S"}
DAY = pd.Timedelta(days=1)

Speller = Callable[[Any], Any]


@dataclass(frozen=True)
class RowLabels:
    """The label of each row, and the `columns` that they come from, each with what writes labels into it."""

    index: pd.Index
    columns: Mapping[Hashable, Speller] = field(default_factory=dict)

    @property
    def are_times(self) -> bool:
        return self.index.dtype.kind in "Mm" or isinstance(self.index, pd.PeriodIndex)


def row_labels(columns: Mapping[Hashable, pd.Series], date_format: str | None) -> RowLabels | None:
    """Return the times in `columns`; or else numbers that count the rows, or a first column of names."""
    parts = {
        part: name
        for name, column in columns.items()
        for part in PARTS
        if _part(name) == part and _numbers(column) is not None
    }
    for name, column in columns.items():
        if (found := times_in(column, date_format)) is not None:
            if found.index.hasnans:
                raise InputError(
                    f"{spelling.place(column, found.index.isna())} has no time in {name!r}, but every "
                    "row needs one. Fill it in, or remove the row."
                )
            return _with_time_of_day(RowLabels(found.index, {name: found.columns[None]}), columns, parts)
    if "year" in parts and {"month", "day_of_year"} & set(parts):
        numbers = {part: _numbers(columns[name]) for part, name in parts.items()}
        given = {"month": 1, "day": 1} | {k: numbers[k] for k in ("year", "month", "day") if k in parts}
        days = pd.DatetimeIndex(pd.to_datetime(pd.DataFrame(given), errors="coerce"))
        if "month" not in parts:
            days += pd.to_timedelta(np.subtract(numbers["day_of_year"], 1), "D").round("s")
        if not days.hasnans:
            dated = {parts[k]: attrgetter(k) for k in ("year", "month", "day", "day_of_year") if k in parts}
            return _with_time_of_day(RowLabels(days, dated), columns, parts)
    counting = [name for name, column in columns.items() if is_label(name, column)]
    for name in sorted(counting, key=lambda name: not TIME_NAME.fullmatch(normal_name(name))):
        if (index := pd.Index(columns[name])).is_unique and index.dtype.kind in "iuf":
            return RowLabels(index, {name: np.asarray})
    name, first = next(iter(columns.items()))
    if first.dtype.kind in "biuf" or first.hasnans or not first.is_unique:
        return None
    return RowLabels(pd.Index(first), {name: np.asarray})


def is_label(name: Hashable, column: pd.Series) -> bool:
    """Return whether a column of numbers tells the time or counts the rows, and so is no sensor."""
    if column.dtype.kind not in "iuf" or column.hasnans:
        return False
    counts = len(column) > 2 and column.iloc[0] % 1 == 0 and bool((np.diff(column) == 1).all())
    rises = TIME_NAME.fullmatch(normal_name(name)) and column.is_monotonic_increasing
    return bool(counts or rises or _part(name))


def times_in(column: pd.Series, date_format: str | None) -> RowLabels | None:
    """Return the times that a column holds, as such or as text. What writes them has the key None."""
    cells, kind = column.dropna(), pd.api.types.infer_dtype(column)
    if kind == "categorical":
        return times_in(column.astype(object), date_format)
    if kind in ("period", "timedelta", "timedelta64"):
        return RowLabels(pd.Index(column), {None: pd.Index})
    if kind in ("datetime", "datetime64", "date"):
        zones = {one.tzinfo for one in cells} if kind == "datetime" else ()
        index = pd.DatetimeIndex(pd.to_datetime(column, utc=len(zones) > 1))
        return RowLabels(index, {None: attrgetter("date") if kind == "date" else pd.Index})
    if cells.empty or kind not in ("string", "integer"):
        return None
    first, is_named = str(cells.iloc[0]).strip(), TIME_NAME.fullmatch(normal_name(column.name))
    if first.isdigit() and is_named and (form := date_format or STAMPS.get(len(first))):
        index = pd.DatetimeIndex(pd.to_datetime(column.astype(str), format=form, errors="coerce"))
        if not index.hasnans and index.year.min() > 1800 and index.year.max() < 2200:
            return RowLabels(index, {None: lambda times: times.strftime(form).astype(column.dtype)})
    if kind != "string" or not (date_format or any(spelling.DATE.fullmatch(x.strip()) for x in cells[:9])):
        return None
    codes = pd.factorize(column)[0]
    firsts = column[~column.duplicated() & column.notna()].astype(str).str.strip()
    if (dates := spelling.dates(firsts, date_format)) is None:
        return None
    spell = partial(_spelt_like, firsts, dates, date_format)
    return RowLabels(dates.take(codes, fill_value=pd.NaT, allow_fill=True), {None: spell})


def _spelt_like(text: pd.Series, dates: Any, date_format: str | None, times: Any) -> Any:
    """Return `times` in the format in which `text` spells `dates`."""
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        forms = [date_format, *(guess_datetime_format(text.iloc[0], dayfirst=one) for one in (False, True))]
    for form in filter(None, forms):
        if (pd.to_datetime(text, format=form, errors="coerce", utc=dates.tz is not None) == dates).all():
            return times.strftime(form)
    return times.astype(str)


def _with_time_of_day(
    days: RowLabels, columns: Mapping[Hashable, pd.Series], parts: Mapping[str, Hashable]
) -> RowLabels:
    """Add to dates the times of day that other columns hold, as on a clock or as hours and minutes."""
    index = days.index
    if index.dtype.kind != "M" or (index != index.normalize()).any():
        return days
    spellers: dict[Hashable, Speller] = {name: partial(_of_day, one) for name, one in days.columns.items()}
    for name, column in columns.items():
        if (
            re.fullmatch(CLOCK, str(column.iloc[0]))
            and (text := column.astype(str)).str.fullmatch(CLOCK).all()
        ):
            short = text.str.count(":") == 1
            form = "%H:%M" if short.all() else "%H:%M:%S"
            is_text = isinstance(column.iloc[0], str)
            spellers[name] = methodcaller("strftime", form) if is_text else attrgetter("time")
            return RowLabels(index + pd.TimedeltaIndex(text.where(~short, text + ":00")), spellers)
    units = [part for part in ("hour", "minute", "second") if part in parts]
    if units[:1] != ["hour"] or np.max(_numbers(columns[parts["hour"]])) > 24:
        return days
    for unit in units:
        index = index + pd.to_timedelta(_numbers(columns[parts[unit]]), unit).round("s")
        spellers[parts[unit]] = attrgetter(unit)
    if units == ["hour"]:
        spellers[parts["hour"]] = lambda times: times.hour + times.minute / 60
    return RowLabels(index, spellers)


def _of_day(spell: Speller, times: pd.DatetimeIndex) -> Any:
    return spell(times.normalize())


def _part(name: Hashable) -> str | None:
    return next((part for part, names in PARTS.items() if re.fullmatch(names, normal_name(name))), None)


def _numbers(column: pd.Series) -> Any:
    """Return a column as floats, also if it has them as text such as 01, or None if any is lacking."""
    numbers = pd.to_numeric(column, errors="coerce")
    return None if numbers.hasnans else numbers.to_numpy(float)


def regular_axis(index: pd.Index) -> pd.Index:
    """Return every label from the first of `index` to its last, at the usual step between them."""
    if not (index.dtype.kind in "Mmiuf" or isinstance(index, pd.PeriodIndex)) or not index.is_unique:
        raise InputError("restore_rows needs rows that each have a time of their own. Leave it out.")
    known = index.sort_values()
    if len(known) < 3:
        return index
    if isinstance(known, pd.PeriodIndex):
        ordinals = regular_axis(pd.Index(known.asi8))
        whole = pd.PeriodIndex.from_ordinals(ordinals, freq=known.freq)
    else:
        step = pd.Series(known[1:] - known[:-1]).mode()[0]
        if (count := round((known[-1] - known[0]) / step) + 1) > LONGEST_MODE:
            raise InputError(
                f"restore_rows would make {count:,} rows from {known[0]} to {known[-1]}. Check those times."
            )
        options = [_even_steps(known, step, count)]
        if known.dtype.kind == "M":
            # Months and years differ in length, and so do the days on which the clocks change.
            months, days = round(step / DAY / 30.44), round(step / DAY)
            names = [f"{months}MS", f"{months}ME"] * bool(months) + [f"{days}D"] * bool(days)
            options[:0] = [pd.date_range(known[0], known[-1], freq=name, unit=known.unit) for name in names]
        whole = max(options, key=lambda option: known.isin(option).sum())
        if not (on_axis := known.isin(whole)).all():
            raise InputError(
                f"restore_rows needs a regular time axis, but {known[np.argmin(on_axis)]} is off the usual "
                f"step of {step} from {known[0]}. Round the times, or leave restore_rows out."
            )
    return (whole[::-1] if index.is_monotonic_decreasing else whole).rename(index.name)


def _even_steps(known: pd.Index, step: Any, count: int) -> pd.Index:
    if known.dtype.kind != "f":
        return known[0] + pd.Index(np.arange(count)) * step
    # Fractions are even only up to rounding, so the labels that are known stand in for their neighbours.
    whole = np.linspace(known[0], known[-1], count)
    rows = pd.Index(whole).get_indexer(known, "nearest", tolerance=step * 1e-3)
    whole[rows[rows >= 0]] = known[rows >= 0]
    return pd.Index(whole)
