"""Writing results as the rows of a long or a wide table, in text, Excel or Parquet."""

import csv
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain, product, zip_longest
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from dtucker.algebra.tucker import Box
from dtucker.execution.blocks import slab_shape
from dtucker.io.attributes import as_text, without
from dtucker.io.file_types import Format, format_of, require
from dtucker.io.output_kind import Labels, OtherColumns, Table, WideTable
from dtucker.io.tables.csv_and_frostt import is_tsv, open_text
from dtucker.io.tables.excel import write_excel
from dtucker.io.tables.long_table import column_values, normal_name
from dtucker.io.tables.numbers_and_dates import escape_cell

ROWS_AT_ONCE = 2**18


@dataclass(frozen=True)
class TableChunk:
    """Some rows of a table. `whole` has entire columns, which show a type that these rows may not."""

    table: Table
    whole: Mapping[Hashable, pd.Series] = field(default_factory=dict)
    is_wide: bool = False


def cell_rows(
    dataset: xr.Dataset, results: Sequence[str], numbered: bool, labels: Labels | None = None
) -> Iterator[TableChunk]:
    """Yield a row for each cell. If `numbered`, a row has indices from 1 and a value, and a gap has none.

    If the data's `labels` are those of a table, its keys and other columns come back as they were written.
    """
    first, others = dataset[results[0]], labels.other_columns if labels and not numbered else None
    beside = [name for name, v in dataset.data_vars.items() if v.dims and set(v.dims) <= set(first.dims)]
    table = dataset[list(dict.fromkeys([*results, *([] if numbered or others else beside)]))].compute()
    if numbered:
        table = table.reset_coords(drop=True).assign_coords(
            {d: np.arange(1, n + 1) for d, n in first.sizes.items()}
        )
    table = table.assign_coords({d: np.arange(n) for d, n in first.sizes.items() if d not in table.coords})
    slab = slab_shape(first.shape, 1, ROWS_AT_ONCE)
    sides = (
        [slice(k, k + side) for k in range(0, n, side)] for n, side in zip(first.shape, slab, strict=True)
    )
    for box in product(*sides):
        rows = table.isel(dict(zip(first.dims, box, strict=True))).to_dataframe(first.dims).reset_index()
        if labels and labels.levels and isinstance(others, OtherColumns):
            yield _as_written(rows, box, first.dims, labels.levels, others)
        else:
            yield TableChunk(Table(rows.dropna() if numbered else rows))


def _as_written(
    rows: pd.DataFrame, box: Box, dims: Sequence[Hashable], levels: Sequence[pd.Index], others: OtherColumns
) -> TableChunk:
    """Return the `rows` of the cells in `box`, with a table's own labels and its other columns."""
    carried, whole = others.at(box), dict(others.carried.typed.items())
    text = {name: column for name, column in carried.text.items() if name not in rows}
    for name, column in carried.typed.items():
        if name not in rows:
            rows[name] = column
    sides = [np.arange(len(level))[side] for level, side in zip(levels, box, strict=True)]
    places = np.meshgrid(*sides, indexing="ij", copy=False)
    for dim, level, spelling, place in zip(dims, levels, others.spellings, places, strict=True):
        whole[dim] = pd.Series(level, dtype=level.dtype)
        rows[dim] = whole[dim].iloc[place.ravel()].set_axis(rows.index)
        if spelling is not None:
            text[dim] = pd.Series(spelling[place.ravel()])
    return TableChunk(Table(rows, text, others.carried.style), whole)


def wide_rows(variables: Sequence[tuple[WideTable, Mapping[str, Any]]], path: Path) -> Iterator[TableChunk]:
    """Yield the rows of a wide table, for the format of `path`.

    Each variable has its results by what they add to a sensor's name. The filled values add nothing, and take
    the sensor's place. The others, such as standard errors, follow the table's own columns.
    """
    table = variables[0][0].table
    frame, units = table.typed, dict(table.style.units)
    for wide, results in variables:
        frame = wide.filled(results[""], frame)
        added = {}
        for ending, array in without(results, [""]).items():
            for sensor, values in zip(wide.sensors, np.asarray(array).reshape(len(frame), -1).T, strict=True):
                name = f"{sensor}{ending}"
                while name in frame:
                    name += "_"
                added[name], units[name] = values, units.get(sensor, ()) if values.dtype.kind == "f" else ()
        frame = pd.concat([frame, pd.DataFrame(added, frame.index)], axis=1) if added else frame
    is_counted = frame.index.names == [None] and frame.index.equals(pd.RangeIndex(len(frame)))
    if not (is_counted or format_of(path) is Format.PARQUET):
        frame = frame.reset_index(names=[name or "" for name in frame.index.names], allow_duplicates=True)
    # pandas leaves out the time of day in rows that are all at midnight, so times are spelt all at once.
    times = {
        n: x.astype(str).where(x.notna())
        for n, x in frame.items()
        if x.dtype.kind == "M" and n not in table.text
    }
    style, whole, step = (
        replace(table.style, units=units),
        dict(frame.items()),
        ROWS_AT_ONCE // frame.shape[1] + 1,
    )
    step = len(frame) if format_of(path) is Format.PARQUET else step
    for start in range(0, len(frame), step):
        text = {name: column.iloc[start : start + step] for name, column in {**table.text, **times}.items()}
        yield TableChunk(Table(frame.iloc[start : start + step], text, style), whole, is_wide=True)


def write_table(chunks: Iterable[TableChunk], path: Path) -> None:
    """Write the rows of all `chunks`, of which there is at least one, in the format of `path`."""
    kind, first = format_of(path), next(chunks := iter(chunks))
    tables, style = (chunk.table for chunk in chain([first], chunks)), first.table.style
    if kind is Format.PARQUET:
        return _write_parquet(first, chunks, path)
    if kind is Format.EXCEL:
        rows = (row for table in tables for row in table.typed.itertuples(index=False, name=None))
        return write_excel(chain(_heading(first.table), rows), path, style.sheet)
    with open_text(path, "wt", "utf-8") as file:
        if kind is Format.TNS:
            for table in tables:
                table.typed.to_csv(file, sep=" ", header=False, index=False, lineterminator="\n")
            return
        separator = "\t" if is_tsv(path) else style.separator
        csv.writer(file, delimiter=separator).writerows(
            map(escape_cell, row) for row in _heading(first.table)
        )
        for table in tables:
            spelt = _as_spelt(table, style.decimal if first.is_wide else None)
            spelt.to_csv(file, sep=separator, header=False, index=False, lineterminator="\r\n")


def _heading(table: Table) -> list[Sequence[str]]:
    """Return the titles, the header and the rows of units."""
    units = {normal_name(name): cells for name, cells in table.style.units.items()}
    columns = ((str(name), *units.get(normal_name(name), ())) for name in table.typed)
    return [*table.style.titles, *zip_longest(*columns, fillvalue="")]


def _write_parquet(first: TableChunk, chunks: Iterator[TableChunk], path: Path) -> None:
    parquet = require("pyarrow.parquet")
    # A wide table comes in one chunk, and keeps its index as pandas stores it.
    index = None if first.is_wide else False
    import pyarrow as pa

    # Arrow has types for some objects, such as dates and decimals. The others, such as the dates of other
    # calendars, become text.
    types: dict[Hashable, Any] = {}
    for name, column in first.table.typed.items():
        if column.dtype == object:
            try:
                types[name] = pa.array(first.whole.get(name, column), from_pandas=True).type
            except pa.ArrowException:
                types[name] = None

    def storable(chunk: TableChunk) -> pd.DataFrame:
        columns = {
            str(name): column.map(str, na_action="ignore").astype(object) if name in textual else column
            for name, column in chunk.table.typed.items()
        }
        return pd.DataFrame(columns)

    textual = {name for name, found in types.items() if found is None}
    schema = pa.Schema.from_pandas(storable(first), preserve_index=index)
    for name, found in types.items():
        schema = schema.set(
            schema.get_field_index(str(name)), pa.field(str(name), pa.string() if found is None else found)
        )
    with parquet.ParquetWriter(path, schema) as writer:
        for chunk in chain([first], chunks):
            writer.write_table(pa.Table.from_pandas(storable(chunk), schema, preserve_index=index))


def _as_spelt(table: Table, decimal: str | None) -> pd.DataFrame:
    """Return each column as it was spelt, with no cell that a spreadsheet would take for a formula.

    With a `decimal` mark, floats have that, and the fewest digits that give them back.
    """
    columns = []
    for name, typed in table.typed.items():
        column = table.text.get(name, typed)
        if column.dtype.kind == "f" and decimal:
            values = column_values(column, asked=True)
            words = " ".join(map(str, values.tolist() if values.itemsize == 8 else values)) + " "
            cells = words.replace(".0 ", " ").replace("nan", "").replace(".", decimal).split(" ")
            column = pd.Series(cells[:-1], dtype=object)
        elif column.dtype.kind not in "biufMm":
            column = column.astype(object).map(lambda cell: escape_cell(as_text(cell)), na_action="ignore")
        columns.append(column.reset_index(drop=True))
    return pd.concat(columns, axis=1, ignore_index=True)
