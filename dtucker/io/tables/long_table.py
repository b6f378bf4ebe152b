"""Turning a long table, which has a row for each entry, into an array with labels."""

import re
from collections.abc import Hashable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from dtucker.algebra.products import Array
from dtucker.errors import InputError
from dtucker.io.attributes import as_text
from dtucker.io.cf_decoding import check_exact
from dtucker.io.coordinates import find_labels, has_zone, in_zone_of, plain_labels
from dtucker.io.file_types import require
from dtucker.io.listed_entries import ROW, arrange, as_grid_if_cheap, as_listed, natural
from dtucker.io.output_kind import Labels, OtherColumns, PandasKind, Style, Table
from dtucker.io.read_options import ReadOptions
from dtucker.io.stored_array import StoredArray
from dtucker.io.variable_choice import choose_name
from dtucker.kernels.block import Entries

# What pandas calls the kinds of column that hold numbers.
NUMBERS = ("floating", "integer", "mixed-integer-float", "decimal", "boolean", "empty")


def normal_name(name: Hashable) -> str:
    """Return a column's name without the case, spaces and underscores in which spellings differ."""
    return " ".join(re.split(r"[\s_]+", str(name).casefold().lstrip("'"))).strip()


def no_column(name: Hashable | None, columns: Sequence[Hashable], where: str) -> InputError:
    """Return the error for a column that is missing, or for a table whose columns were not named."""
    cause = f"{where} is a table" if name is None else f"{where} has no column {name!r}"
    return InputError(
        f"{cause}. Its columns are: {', '.join(map(str, columns))}. "
        "Give those that label an entry as dims (--dims), and the one with its value as value (--value)."
    )


def find_column(table: pd.DataFrame, name: Hashable, where: str) -> Hashable:
    found = [column for column in table if column == name] or [
        c for c in table if normal_name(c) == normal_name(name)
    ]
    if len(found) > 1:
        raise InputError(f"{where} has several columns named {name!r}. Rename all but one.")
    if not found:
        raise no_column(name, list(table), where)
    return found[0]  # type: ignore[no-any-return]


def keys_as_columns(
    table: Any, dims: Sequence[Hashable] | None, where: str
) -> tuple[pd.DataFrame, tuple[Hashable, ...]]:
    """Return a Series or DataFrame with its keys as columns, and the names of those columns."""
    if isinstance(table, pd.Series):
        table = table.to_frame("values" if table.name is None else table.name)
    index = table.index
    if isinstance(index, pd.MultiIndex):
        names = [f"dim_{mode}" if name is None else name for mode, name in enumerate(index.names)]
        table, dims = table.rename_axis(names).reset_index(allow_duplicates=True), dims or names
    elif index.name is not None and index.name in (dims or ()):
        table = table.reset_index(allow_duplicates=True)
    if dims is None:
        raise no_column(None, list(table), where)
    if table.columns.has_duplicates:
        find_column(table, table.columns[table.columns.duplicated()][0], where)
    return table, tuple(dims)


def read_parquet(path: Path) -> Table:
    stored = require("pyarrow.parquet").read_table(path)
    table = stored.to_pandas()
    for name, column in zip(stored.column_names, stored.columns, strict=True):
        # Left to Arrow, integers with gaps would become floats.
        if column.null_count and name in table and str(column.type).startswith(("int", "uint")):
            numbers, gaps = column.fill_null(0).to_numpy(), column.is_null().to_numpy()
            table[name] = pd.arrays.IntegerArray(numbers, gaps, copy=True)
    return Table(table)


def concatenated(files: Sequence[tuple[str, Table]], reading: ReadOptions) -> Table:
    """Join the tables of several files, which must have the same columns and kinds of labels."""
    first_name, first = files[0][0], files[0][1].typed
    spelt, tables = {normal_name(column): column for column in first}, []
    for name, table in files:
        # Left to pandas, a column that one file lacks or spells in another case would turn into gaps.
        names = {c: c if c in first else spelt.get(normal_name(c), c) for c in table.typed}
        if set(names.values()) != set(first):
            raise InputError(
                f"{name} has the columns {list(table.typed)}, but {first_name} has {list(first)}. "
                "Give files that are alike."
            )
        tables.append(Table(table.typed.rename(columns=names), {names[c]: x for c, x in table.text.items()}))
    tables = [table for table in tables if len(table.typed)] or tables[:1]
    whole = pd.concat([table.typed for table in tables])
    spelt_in_all = [name for name in first if all(name in table.text for table in tables)]
    text = {name: pd.concat([table.text[name] for table in tables]) for name in spelt_in_all}
    keys = set(map(normal_name, reading.columns or ()))
    for name, column in list(whole.items()):
        kind = pd.api.types.infer_dtype(column)
        zones = {has_zone(pd.Index(table.typed[name].iloc[:1])) for table in tables}
        if normal_name(name) in keys and (kind in ("mixed", "mixed-integer") or len(zones) > 1):
            kinds = "times with a zone" if len(zones) > 1 else "text"
            raise InputError(
                f"The labels in the column {name!r} are {kinds} in some of the files, but not in others. "
                "Spell them alike, or put all rows in one file."
            )
        if kind == "datetime" and zones == {True}:
            whole[name] = pd.to_datetime(column, utc=True).array
        elif kind in ("mixed", "mixed-integer") and name in text:
            whole[name] = text[name].array
    return Table(whole, text, files[0][1].style)


def from_table(
    given: Any,
    reading: ReadOptions,
    where: str = "The table",
    text: Mapping[Hashable, pd.Series] = {},
    style: Style | None = None,
) -> StoredArray:
    """Return a pandas table as an array. `text` has the columns as a text file spelt them."""
    if reading.restore_rows:
        raise InputError("restore_rows applies to wide tables, but this one is read as long. Leave it out.")
    table, dims = keys_as_columns(given, reading.columns, where)
    if table.empty:
        raise InputError(f"{where} has no rows. Give a row for each observed entry.")
    if not all(isinstance(dim, str) for dim in dims):
        raise InputError(f"dims is {list(dims)}, but dimensions need text as names. Rename those columns.")
    keys = [find_column(table, dim, where) for dim in dims]
    asked = [name for name in (reading.name, *reading.aligned_names) if name is not None]
    spelt = {normal_name(name): name for name in asked if name not in table}
    # Columns are known by the caller's names for them, whatever their case in the table.
    others = {spelt.get(normal_name(name), name): name for name in table if name not in keys}
    columns = {name: column_values(table[own], name in asked) for name, own in others.items()}
    columns |= {name: uncoded(columns[name], reading) for name in reading.aligned_names if name in columns}
    numeric = [name for name, values in columns.items() if values.dtype.kind != "O"]
    if reading.name is not None and reading.name not in columns:
        raise no_column(reading.name, list(table), where)
    candidates = [name for name in numeric if name not in reading.aligned_names]
    if reading.name not in (None, *numeric) or not numeric:
        raise InputError(
            f"{where} has no numbers in {reading.name or 'any other column'}. Name the value column."
        )
    name = choose_name(candidates, numeric, reading.name, where)
    check_integers(table[others[name]], reading)

    modes = reading.grid.dims or ()
    known = [reading.grid.rows.get(modes.index(dim)) if dim in modes else None for dim in dims]
    placed = [place_labels(table[key], rows, text.get(key)) for key, rows in zip(keys, known, strict=True)]
    indices, levels = [rows for rows, _ in placed], [level for _, level in placed]

    def describe(index: Sequence[int]) -> str:
        return ", ".join(f"{dim}={level[row]}" for dim, level, row in zip(dims, levels, index, strict=True))

    carried = {other: own for other, own in others.items() if other != name}
    numbered = {ROW: np.arange(len(table), dtype=float)} if carried else {}
    entries = arrange(indices, columns | numbered, list(map(len, levels)), reading, describe)
    rows = entries.pop(ROW, None)
    # Repeated entries keep their first row, except in a column of numbers that the aggregate changed.
    typed = pd.DataFrame({other: table[own].reset_index(drop=True) for other, own in carried.items()})
    spelling = {other: text[own] for other, own in carried.items() if own in text}
    for other in carried if rows and len(rows.values) < len(table) else ():
        if (joined := _joined(columns[other], entries[other], rows)) is not None:
            typed[other] = joined
            spelling.pop(other, None)
    own = [_as_given(table[key], text.get(key), *pair) for key, pair in zip(keys, placed, strict=True)]
    given_levels, spellings = zip(*own, strict=True)
    other_columns = OtherColumns(spellings, Table(typed, spelling, style or Style()), rows)
    coords = dict(zip(dims, map(coordinate, dims, levels), strict=True))
    series = isinstance(given, pd.Series)
    return as_grid_if_cheap(
        entries.pop(name),
        dims=dims,
        labels=Labels(
            dims, xr.Coordinates(coords), name, {}, levels=given_levels, other_columns=other_columns
        ),
        name=name,
        other_variables={other: as_listed(listed, dims=dims) for other, listed in entries.items()},
        rows=PandasKind(series, given.name if series else name, isinstance(given.index, pd.MultiIndex)),
    )


def uncoded(values: Array, reading: ReadOptions) -> Array:
    """Return a column beside the data without its gap code, which holds for a whole table."""
    if values.dtype.kind != "f" or reading.missing_value is None:
        return values
    return np.where(values == reading.missing_value, np.nan, values)


def coordinate(dim: Hashable, labels: pd.Index) -> xr.Variable:
    return xr.Variable([dim], plain_labels(labels), {"time_zone": "UTC"} if has_zone(labels) else {})


def _joined(values: Array, joined: Entries, rows: Any) -> Array | None:
    """Return `values` with each aggregate in its entry's first row, or None if that changes nothing."""
    firsts = rows.values.astype(np.intp)
    if values.dtype == object or np.allclose(values[firsts], joined.values, 1e-14, 0, equal_nan=True):
        return None
    values = values.astype(float)
    values[firsts] = joined.values
    return values


def _as_given(
    column: pd.Series, text: pd.Series | None, rows: Array, level: pd.Index
) -> tuple[pd.Index, pd.Index | None]:
    """Return the labels `level`, which may be a model's, in the type of `column` and spelt as in `text`."""
    first = np.full(len(level), -1)
    first[rows[::-1]] = np.arange(len(rows))[::-1]
    own = pd.Index(column.iloc[first], dtype=column.dtype)
    if (first >= 0).all() and plain_labels(own[:1]).dtype.kind == plain_labels(level[:1]).dtype.kind:
        level = own
    elif has_zone(own):
        level = in_zone_of(level, own)
    if text is None:
        return level, None
    return level, pd.Index(np.where(first < 0, level.astype(str), text.iloc[first]), dtype=object)


def check_integers(column: pd.Series, reading: ReadOptions) -> None:
    """Refuse a column of values with an integer that a float would change."""
    if pd.api.types.infer_dtype(column) == "integer":
        values = np.asarray(column.dropna().infer_objects())
        check_exact(values, values != reading.missing_value)


def column_values(column: pd.Series, asked: bool) -> Array:
    """Return a column as floats or text. Integers that a float would round are text unless `asked` for."""
    kind = pd.api.types.infer_dtype(column)
    rounded = kind == "integer" and not asked and (column.dropna().abs() > 2**53).any()
    if not rounded and kind in NUMBERS:
        narrow = str(column.dtype).lower().startswith("float32")
        return np.asarray(column.to_numpy(np.float32 if narrow else float, na_value=np.nan))
    if column.dtype.kind in "OSV" and kind != "string":
        # pandas would decode bytes as UTF-8, which they need not be.
        column = column.astype(object).map(as_text, na_action="ignore")
    return np.asarray(column.astype("string").fillna(""), object)


def place_labels(
    column: pd.Series, known: Any = None, text: pd.Series | None = None
) -> tuple[Array, pd.Index]:
    """Return the row of each label, and the labels of the rows: those `known`, or else all, sorted."""
    if isinstance(known, pd.Index) and text is not None and column.dtype.kind in "iuf":
        # Codes such as 1.10 may look like numbers here, where the whole set did not.
        column = text if plain_labels(known[:1]).dtype == object else column
    codes, distinct = pd.factorize(column)
    if (codes < 0).any():
        raise InputError(
            f"Row {column.index[np.argmin(codes)]} has no {column.name!r}, but each row needs a label there. "
            "Fill it in, or remove the row."
        )
    if isinstance(known, pd.Index):
        rows = _find(pd.Index(distinct, name=column.name), known)
        if (rows < 0).any():
            raise InputError(
                f"{column.name!r} has the label {str(distinct[np.argmin(rows)])!r}, which is not among the "
                f"{len(known):,} that are known, such as {str(known[0])!r}. Remove its rows, or use `extend`."
            )
        return rows[codes], known
    # Arrow cannot sort all of its types.
    sortable = pd.Index(distinct.tolist()) if isinstance(distinct.dtype, pd.ArrowDtype) else distinct
    if pd.api.types.infer_dtype(sortable) in ("string", "mixed", "mixed-integer"):
        order = np.array(sorted(range(len(distinct)), key=[natural(str(x)) for x in distinct].__getitem__))
    else:
        order = sortable.argsort()
    return np.argsort(order).astype(np.int32)[codes], distinct[order].rename(column.name)


def _find(labels: pd.Index, known: pd.Index) -> Array:
    if not known.is_unique:
        raise InputError(f"The coordinate {known.name!r} repeats a label, so rows cannot be found by it.")
    if (
        has_zone(known)
        and len(labels)
        and not has_zone(pd.Index([pd.to_datetime(labels[0], errors="coerce")]))
    ):
        raise InputError(
            f"{labels.name!r} has the label {str(labels[0])!r}, but the times that are known have a zone, "
            f"such as {str(known[0])!r}. Give these one too."
        )
    return find_labels(labels, known)
