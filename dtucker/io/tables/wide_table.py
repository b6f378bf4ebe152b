"""Turning a wide table, which has a row for each time and a column for each sensor, into an array."""

import logging
from collections.abc import Hashable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from dtucker.errors import InputError
from dtucker.io.output_kind import Labels, PandasKind, Table, WideTable, with_gaps
from dtucker.io.read_options import ReadOptions
from dtucker.io.stored_array import StoredArray
from dtucker.io.tables import numbers_and_dates as spelling
from dtucker.io.tables.long_table import (
    NUMBERS,
    check_integers,
    column_values,
    coordinate,
    find_column,
    normal_name,
    uncoded,
)
from dtucker.io.tables.row_labels import RowLabels, is_label, regular_axis, row_labels, times_in

logger = logging.getLogger(__name__)

# The key of a table's index among its columns.
INDEX = object()


def is_wide(given: pd.DataFrame, reading: ReadOptions) -> bool:
    """Return whether a table is to be read as wide. The levels of a MultiIndex label a long table."""
    if isinstance(given.index, pd.MultiIndex):
        return bool(reading.wide)
    names = set(map(normal_name, [given.index.name, *given]))
    return reading.is_wide(names.issuperset(map(normal_name, reading.columns or ())))


def from_series(given: pd.Series, reading: ReadOptions) -> StoredArray:
    """Return a Series with a plain index as an array of one dimension, with its rows in their order."""
    if reading.name != given.name:
        reading.check_unnamed()
    replace(reading, wide=None, restore_rows=False).check_gridded()
    if pd.api.types.infer_dtype(given) not in NUMBERS:
        raise InputError(f"The Series has the type {given.dtype}. Give one of numbers.")
    column = "values" if given.name is None else given.name
    table, rows = Table(given.to_frame(column)), RowLabels(given.index, {INDEX: pd.Index})
    known = reading.grid.dims if reading.grid.wide or len(reading.grid.dims or ()) == 1 else None
    dim = given.index.name if given.index.name is not None else known[0] if known else "index"
    return _as_array(table, rows, [column], (dim,), PandasKind(True, given.name, True), reading)


def from_wide(
    table: Table, reading: ReadOptions, where: str = "The table", is_text: bool = False
) -> StoredArray:
    """Return the sensors as the columns of an array, or one sensor as a series.

    If the table `is_text`, its index has the lines of a file, and its dates go back as dates.
    """
    frame = table.typed
    if frame.empty:
        raise InputError(f"{where} has no rows. Give a header, and below it a row for each time.")
    if frame.columns.has_duplicates:
        find_column(frame, frame.columns[frame.columns.duplicated()][0], where)
    numbered = frame if is_text else frame.set_axis(pd.RangeIndex(len(frame), name="Row"))
    columns: dict[Hashable, pd.Series] = dict(numbered.items())
    index = pd.RangeIndex(len(frame)) if is_text else frame.index
    is_indexed = index.nlevels == 1 and (index.name is not None or index.dtype.kind not in "iu")
    if is_indexed:
        columns = {INDEX: pd.Series(index.array, numbered.index, name=index.name), **columns}
    keys = [
        INDEX if is_indexed and dim == index.name else find_column(frame, dim, where)
        for dim in reading.dims or ()
    ]
    rows = row_labels({key: columns[key] for key in keys} or columns, reading.date_format)
    if rows is None or (is_indexed and not (keys or rows.are_times)):
        rows = RowLabels(pd.Index(columns[keys[0]]), {keys[0]: np.asarray}) if len(keys) == 1 else None
        rows = rows or RowLabels(index, {INDEX: pd.Index})
    sensors = _sensors(numbered, [*keys, *rows.columns], reading, where)
    if not (reading.wide or reading.dims or reading.grid.wide):
        _check_not_long(numbered, rows, where)
    dims = _dims(frame, rows, sensors, reading)
    table = replace(table, typed=frame.set_axis(index))
    kind = PandasKind(False, sensors[0] if len(dims) == 1 else None, INDEX in rows.columns, wide=True)
    return _as_array(table, rows, sensors, dims, kind, reading, is_text)


def _sensors(
    frame: pd.DataFrame, keys: Sequence[Hashable], reading: ReadOptions, where: str
) -> list[Hashable]:
    """Return the columns to fill: the one that is asked for, those of a model, or all that measure."""
    grid = reading.grid
    if reading.name is not None:
        wanted = [find_column(frame, reading.name, where)]
    elif len(grid.dims or ()) == 1:
        wanted = [grid.name]
    else:
        wanted = list(known) if grid.wide and isinstance(known := grid.rows.get(1), pd.Index) else []
    if is_chosen := bool(wanted) and all(name in frame for name in wanted):
        others = wanted
    else:
        aligned = set(map(normal_name, reading.aligned_names))
        others = [
            n for n in frame if n not in keys and normal_name(n) not in aligned and not is_label(n, frame[n])
        ]
    kinds = {name: pd.api.types.infer_dtype(frame[name]) for name in others}
    for name in (name for name in others if kinds[name] in ("string", "mixed", "mixed-integer")):
        _check_text(frame[name], where)
    numeric = [name for name in others if kinds[name] in NUMBERS]
    if not numeric or (is_chosen and numeric != wanted):
        lacking = ", ".join(str(name) for name in others if name not in numeric)
        raise InputError(
            f"{where} has no numbers to fill{lacking and f' in: {lacking}'}. Give a column of plain "
            "numbers for each sensor. In a text file, separate them by commas, semicolons, tabs or bars."
        )
    # Flags are not filled, but a mask has nothing else.
    return numeric if is_chosen else [name for name in numeric if kinds[name] != "boolean"] or numeric


def _check_text(column: pd.Series, where: str) -> None:
    """Refuse a word among numbers. Warn of gaps in text that may be meant as numbers."""
    cells = column.dropna().astype(str).str.strip()
    cells = cells[~cells.str.lower().isin(spelling.GAPS)]
    numeric = spelling.are_numbers(cells)
    # A word for a gap may be in most of the cells, but is only one of the values.
    if not numeric.all() and max(numeric.mean(), numeric[~cells.duplicated()].mean()) > 0.5:
        raise spelling.not_a_number(cells, ~numeric)
    if len(cells) < len(column) and 2 * cells.str.fullmatch(r"\W*[0-9][0-9., ]*\D{0,5}").sum() > len(cells):
        logger.warning(
            "%s has text such as %r in the column %r, so its gaps are not filled. "
            "Give plain numbers if they are to be.",
            *(where, cells.iloc[0], column.name),
        )


def _check_not_long(frame: pd.DataFrame, rows: RowLabels, where: str) -> None:
    """Refuse a table whose columns may hold the labels of entries."""

    def repeats(name: Hashable) -> bool:
        column = frame[name]
        with suppress(TypeError):
            return not column.hasnans and 1 < column.nunique() <= len(column) / 2
        return False

    if rows.index.has_duplicates:
        again = rows.index.duplicated()
        sign = f"{spelling.place(frame, again).lower()} repeats {rows.index[np.argmax(again)]}"
    elif rows.are_times:
        names = (n for n in frame if n not in rows.columns and frame[n].dtype.kind in "OU")
        is_alone = sum(column.dtype.kind in "iuf" for _, column in frame.items()) == 1
        if not (is_alone and (keys := list(filter(repeats, names)))):
            return
        sign = f"it has one column of numbers, and names that repeat in {keys[0]!r}"
    elif len(keys := list(filter(repeats, frame))) > 1 and not frame.duplicated(keys).any():
        sign = "it has no times, and labels that repeat"
    else:
        return
    raise InputError(
        f"{where} could be long or wide, since {sign}. Its columns are: {', '.join(map(str, frame))}. "
        "If it is long, with a row for each entry, give the columns that label an entry as dims (--dims), "
        "and the one with its value as value (--value). If it is wide, with a column for each sensor, give "
        "wide (--wide)."
    )


def _dims(
    frame: pd.DataFrame, rows: RowLabels, sensors: Sequence[Hashable], reading: ReadOptions
) -> tuple[Hashable, ...]:
    """Name the rows and the columns as the table does, unless it goes with a model or with other data."""
    first, *others = rows.columns
    own = frame.index.name if first is INDEX else None if others else first
    taken = {str(name) for name in frame if name != own}
    across = frame.columns.name if isinstance(frame.columns.name, str) else "column"
    dims: list[Any] = [own if own and isinstance(own, str) else "time" if rows.are_times else "row", across]
    for mode in (0, 1):
        while dims[mode] in taken or dims[mode] in dims[:mode]:
            dims[mode] += "_"
    known = reading.grid.dims or ()
    if len(known) in (1, 2):
        dims[: len(known)] = known[::-1] if dims[0] == known[-1] else known
    return tuple(dims if len(sensors) > 1 else dims[:1])


def _as_array(
    table: Table,
    rows: RowLabels,
    sensors: Sequence[Hashable],
    dims: tuple[Hashable, ...],
    kind: PandasKind,
    reading: ReadOptions,
    is_text: bool = False,
) -> StoredArray:
    """Return the `sensors` of a table as an array, with the other columns as variables beside it."""
    if reading.restore_rows or reading.grid.restored:
        (table, rows), kind = _restored(table, rows), replace(kind, restored=True)
    if is_text:
        table = _with_dates(table, rows, reading.date_format)
    frame = table.typed
    for name in sensors:
        check_integers(frame[name], reading)
    values = np.stack([column_values(frame[name], asked=True) for name in sensors], axis=-1)
    levels = rows.index, frame.columns[frame.columns.get_indexer(sensors)]
    coords = dict(zip(dims, map(coordinate, dims, levels), strict=False))
    units = {name: cells[0] for name, cells in table.style.units.items() if cells[0] not in spelling.GAPS}

    def attrs(name: Hashable) -> dict[Hashable, Any]:
        return {"units": units[name]} if name in units else {}

    # Columns are known by the caller's names for them, whatever their case in the table.
    spelt = {normal_name(name): name for name in reading.aligned_names if name not in frame}
    others = {}
    for name in (name for name in frame if name not in (*sensors, "", *dims)):
        key = spelt.get(normal_name(name), name)
        column = uncoded(column_values(frame[name], key in reading.aligned_names), reading)
        others[key] = StoredArray(column, dims[:1], attrs(name))
    own = attrs(sensors[0]) if len(dims) == 1 else {}
    labels = Labels(
        dims,
        xr.Coordinates(coords),
        kind.name,
        own,
        {},
        levels[: len(dims)],
        WideTable(table, tuple(sensors)),
    )
    return StoredArray(
        values[:, 0] if len(dims) == 1 else values,
        dims,
        own,
        labels=labels,
        name=kind.name,
        other_variables=others,
        rows=kind,
    )


def _restored(table: Table, rows: RowLabels) -> tuple[Table, RowLabels]:
    """Return the table with an empty row for each time that its regular axis lacks."""
    frame, times = table.typed, regular_axis(rows.index)
    places = rows.index.get_indexer(times)
    whole = pd.concat([with_gaps(column, places, (places < 0).any()) for _, column in frame.items()], axis=1)
    whole.columns = frame.columns
    for name, spell in rows.columns.items():
        if name is INDEX:
            given = np.asarray(frame.index)[places]
            whole.index = (
                times
                if frame.index.dtype == times.dtype
                else pd.Index(np.where(places < 0, spell(times), given), name=frame.index.name)
            )
        else:
            column = (
                whole[name].astype(object).where(places >= 0, pd.Series(spell(times)).astype(object).array)
            )
            is_text = frame[name].dtype.kind == "O" and isinstance(frame[name].iloc[0], str)
            whole[name] = column.map(str) if is_text else column.astype(frame[name].dtype)
    return replace(table, typed=whole), replace(rows, index=times)


def _with_dates(table: Table, rows: RowLabels, date_format: str | None) -> Table:
    """Return a table from a file with its dates as dates, and beside them the text that spelt them."""
    typed, text = table.typed.copy(deep=False), {}
    for name, column in table.typed.items():
        if column.dtype.kind == "O":
            with suppress(InputError):
                if (
                    found := rows
                    if list(rows.columns) == [name] and rows.are_times
                    else times_in(column, date_format)
                ):
                    typed[name], text[name] = found.index.array, column
    return replace(table, typed=typed, text=text)
