"""Long tables: a row for each entry, with its labels and its value."""

import re
from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from dtucker.algebra.products import Array
from dtucker.errors import InputError
from dtucker.io.coordinates import plain_labels
from dtucker.io.forms import Labels, Rows
from dtucker.io.listed import arrange, as_listed, natural, settle
from dtucker.io.raw import Raw
from dtucker.io.reading import Reading
from dtucker.io.variables import choose_name


def fold(name: Hashable) -> str:
    """A column's name without what differs between two spellings of it."""
    return " ".join(re.split(r"[\s_]+", str(name).casefold().lstrip("'"))).strip()


def no_column(name: Hashable | None, columns: Sequence[Hashable], where: str) -> InputError:
    cause = f"{where} is a table" if name is None else f"{where} has no column {name!r}"
    return InputError(
        f"{cause}. Its columns are: {', '.join(map(str, columns))}. "
        "Give those that label an entry as dims (--dims), and the one with its value as value (--value)."
    )


def find_column(table: pd.DataFrame, name: Hashable, where: str) -> Hashable:
    found = [column for column in table if column == name] or [c for c in table if fold(c) == fold(name)]
    if len(found) > 1:
        raise InputError(f"{where} has several columns named {name!r}. Rename all but one.")
    if not found:
        raise no_column(name, list(table), where)
    return found[0]  # type: ignore[no-any-return]


def flatten(
    table: Any, dims: Sequence[Hashable] | None, where: str
) -> tuple[pd.DataFrame, tuple[Hashable, ...]]:
    """A Series or DataFrame with its keys as columns, and the names of those."""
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


def from_tables(files: Sequence[tuple[str, pd.DataFrame]], reading: Reading) -> Raw:
    """The rows of one or more files, each given by its name and its table. Results go back as a grid."""
    (first_name, first), *others = files
    tables = [first]
    for name, table in others:
        # Left to pandas, a column that one file lacks or spells in another case would turn into gaps.
        spelt = {fold(column): column for column in first}
        table = table.rename(columns={c: spelt.get(fold(c), c) for c in table if c not in first})
        if set(table) != set(first):
            raise InputError(
                f"{name} has the columns {list(table)}, but {first_name} has {list(first)}. "
                "Give files that are alike."
            )
        tables.append(table)
    whole = pd.concat([table for table in tables if len(table)] or [first]) if others else first
    keys = set(map(fold, reading.columns or ())) if others else ()
    for key, labels in whole.items():
        if fold(key) in keys and pd.api.types.infer_dtype(labels) in ("mixed", "mixed-integer"):
            raise InputError(
                f"The labels in the column {key!r} are text in some of the files, and numbers or dates in "
                "others. Spell them alike, or put all rows in one file."
            )
    return replace(from_table(whole, reading, first_name), rows=None)


def from_table(given: Any, reading: Reading, where: str = "The table") -> Raw:
    table, dims = flatten(given, reading.columns, where)
    if table.empty:
        raise InputError(f"{where} has no rows. Give a row for each observed entry.")
    keys = [find_column(table, dim, where) for dim in dims]
    asked = [name for name in (reading.name, *reading.companions) if name is not None]
    spelt = {fold(name): name for name in asked if name not in table}
    # Columns are known by the caller's names for them, whatever their case in the table.
    others = {spelt.get(fold(name), name): table[name] for name in table if name not in keys}
    columns = {name: _values(column, name in asked) for name, column in others.items()}
    numeric = [name for name, values in columns.items() if values.dtype.kind != "O"]
    if reading.name is not None and reading.name not in columns:
        raise no_column(reading.name, list(table), where)
    candidates = [name for name in numeric if name not in reading.companions]
    if reading.name not in (None, *numeric) or not numeric:
        raise InputError(
            f"{where} has no numbers in {reading.name or 'any other column'}. Name the value column."
        )
    name = choose_name(candidates, numeric, reading.name, where)

    known = reading.grid.dims or ()
    placed = [
        place(table[key], reading.grid.rows.get(known.index(dim)) if dim in known else None)
        for key, dim in zip(keys, dims, strict=True)
    ]
    indices, levels = [rows for rows, _ in placed], [level for _, level in placed]

    def describe(index: Sequence[int]) -> str:
        return ", ".join(f"{dim}={level[row]}" for dim, level, row in zip(dims, levels, index, strict=True))

    entries = arrange(indices, columns, list(map(len, levels)), reading, describe)
    coords = xr.Coordinates({dim: plain_labels(level) for dim, level in zip(dims, levels, strict=True)})
    return settle(
        entries.pop(name),
        dims=dims,
        labels=Labels(dims, coords, name, {}),
        beside={other: as_listed(listed, dims=dims) for other, listed in entries.items()},
        rows=Rows(
            tuple(levels),
            isinstance(given, pd.Series),
            getattr(given, "name", None) if isinstance(given, pd.Series) else name,
            isinstance(given.index, pd.MultiIndex),
        ),
    )


def _values(column: pd.Series, asked: bool) -> Array:
    """Floats or text. Integers that a float would round, such as ids, are text unless `asked` for."""
    kind = pd.api.types.infer_dtype(column)
    rounded = kind == "integer" and not asked and (column.dropna().abs() > 2**53).any()
    if not rounded and kind in ("floating", "integer", "mixed-integer-float", "decimal", "boolean", "empty"):
        narrow = str(column.dtype).lower().startswith("float32")
        return np.asarray(column.to_numpy(np.float32 if narrow else float, na_value=np.nan))
    return np.asarray(column.astype(str).where(column.notna(), ""), object)


def place(column: pd.Series, known: Any = None) -> tuple[Array, pd.Index]:
    """The row of each label, and the labels of the rows: those `known`, or else all in their order."""
    codes, distinct = pd.factorize(column)
    if (codes < 0).any():
        raise InputError(
            f"Row {column.index[np.argmin(codes)]} has no {column.name!r}, but each row needs a label there. "
            "Fill it in, or remove the row."
        )
    if isinstance(known, pd.Index):
        rows = _find(pd.Index(plain_labels(distinct)), known)
        if (rows < 0).any():
            raise InputError(
                f"{column.name!r} has the label {str(distinct[np.argmin(rows)])!r}, which is not among the "
                f"{len(known):,} that are known, such as {str(known[0])!r}. Remove its rows, or use `extend`."
            )
        return rows[codes], known
    if pd.api.types.infer_dtype(distinct) in ("string", "mixed", "mixed-integer"):
        order = np.array(sorted(range(len(distinct)), key=[natural(str(x)) for x in distinct].__getitem__))
    else:
        order = distinct.argsort()
    return np.argsort(order).astype(np.int32)[codes], distinct[order].rename(column.name)


def _find(labels: pd.Index, known: pd.Index) -> Array:
    if not known.is_unique:
        raise InputError(f"The coordinate {known.name!r} repeats a label, so rows cannot be found by it.")
    if known.dtype == np.float32 and labels.dtype.kind in "iuf":
        labels = labels.astype(np.float32)
    elif known.dtype.kind == "M" and labels.dtype.kind == "O":
        labels = pd.to_datetime(labels, format="ISO8601", errors="coerce", utc=True).tz_localize(None)
    elif (known.dtype.kind in "iufM") != (labels.dtype.kind in "iufM"):
        # A few labels may all look like numbers where the whole set did not.
        labels, known = labels.map(str), known.map(str)
    return np.asarray(known.get_indexer(labels), np.int32)
