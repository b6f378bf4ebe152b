"""Writing results as the rows of a long table, in text or Parquet."""

from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain, product
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from dtucker.algebra.tucker import Box
from dtucker.execution.blocks import slab_shape
from dtucker.io.attributes import as_text
from dtucker.io.file_types import Format, format_of, require
from dtucker.io.output_kind import Labels, OtherColumns, Table
from dtucker.io.tables.csv_and_frostt import open_text
from dtucker.io.tables.numbers_and_dates import escape, escape_cell

ROWS_AT_ONCE = 2**18


@dataclass(frozen=True)
class TableChunk:
    """Some rows of a table. `whole` has entire columns, which show a type that these rows may not."""

    table: Table
    whole: Mapping[Hashable, pd.Series] = field(default_factory=dict)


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
        if labels and labels.levels and others:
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
    return TableChunk(Table(rows, text), whole)


def write_table(chunks: Iterable[TableChunk], path: Path) -> None:
    """Write the rows of all `chunks`, of which there is at least one, in the format of `path`."""
    kind = format_of(path)
    if kind is Format.PARQUET:
        return _write_parquet(iter(chunks), path)
    separator = "\t" if path.name.lower().endswith((".tsv", ".tsv.gz")) else ","
    with open_text(path, "wt", "utf-8") as file:
        for number, chunk in enumerate(chunks):
            if kind is Format.TNS:
                chunk.table.typed.to_csv(file, sep=" ", header=False, index=False, lineterminator="\n")
            else:
                _as_spelt(chunk.table).to_csv(
                    file, sep=separator, header=number == 0, index=False, lineterminator="\r\n"
                )


def _write_parquet(chunks: Iterator[TableChunk], path: Path) -> None:
    parquet, first = require("pyarrow.parquet"), next(chunks)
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
    schema = pa.Schema.from_pandas(storable(first), preserve_index=False)
    for name, found in types.items():
        schema = schema.set(
            schema.get_field_index(str(name)), pa.field(str(name), pa.string() if found is None else found)
        )
    with parquet.ParquetWriter(path, schema) as writer:
        for chunk in chain([first], chunks):
            writer.write_table(pa.Table.from_pandas(storable(chunk), schema, preserve_index=False))


def _as_spelt(table: Table) -> pd.DataFrame:
    """Return each column as it was spelt, with no cell that a spreadsheet would take for a formula."""
    columns = {}
    for name, typed in table.typed.items():
        column = table.text.get(name, typed)
        if column.dtype.kind not in "biufMm":
            cells = column.astype(object).map(as_text, na_action="ignore")
            column = cells.astype("category").map(escape_cell, na_action="ignore")
        columns[escape(str(name))] = column.array
    return pd.DataFrame(columns)
