"""Writing results as the rows of a long table, in text or Parquet."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, product
from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr

from dtucker.execution.memory import slab_shape
from dtucker.io.formats import Format, format_of, require
from dtucker.io.forms import Labels
from dtucker.io.spelling import escape
from dtucker.io.text import open_text

ROWS_AT_ONCE = 2**18


def cell_rows(
    dataset: xr.Dataset, results: Sequence[str], numbered: bool, labels: Labels | None = None
) -> Iterator[pd.DataFrame]:
    """A row for each cell. If `numbered`, its indices from 1 and its value, and no row for a gap."""
    first = dataset[results[0]]
    beside = [name for name, v in dataset.data_vars.items() if v.dims and set(v.dims) <= set(first.dims)]
    table = dataset[list(dict.fromkeys([*results, *([] if numbered else beside)]))].compute()
    if numbered:
        table = table.reset_coords(drop=True).assign_coords(
            {d: np.arange(1, n + 1) for d, n in first.sizes.items()}
        )
    table = table.assign_coords({d: np.arange(n) for d, n in first.sizes.items() if d not in table.coords})
    slab = slab_shape(first.shape, 1, ROWS_AT_ONCE)
    sides = (
        [slice(k, k + side) for k in range(0, n, side)] for n, side in zip(first.shape, slab, strict=True)
    )
    for region in product(*sides):
        rows = table.isel(dict(zip(first.dims, region, strict=True))).to_dataframe(first.dims).reset_index()
        yield rows.dropna() if numbered else rows


def write_table(parts: Iterable[pd.DataFrame], path: Path) -> None:
    """Write the rows of all `parts`, of which there is at least one, in the format of `path`."""
    kind, parts = format_of(path), iter(parts)
    first = next(parts)
    if kind is Format.PARQUET:
        parquet = require("pyarrow.parquet")
        from pyarrow import Table

        schema = Table.from_pandas(first := _plain_columns(first), preserve_index=False).schema
        with parquet.ParquetWriter(path, schema) as writer:
            for part in chain([first], parts):
                writer.write_table(Table.from_pandas(_plain_columns(part), schema, preserve_index=False))
        return
    separator = "\t" if path.name.lower().endswith((".tsv", ".tsv.gz")) else ","
    with open_text(path, "wt", "utf-8") as file:
        for part in chain([first], parts):
            if kind is Format.TNS:
                part.to_csv(file, sep=" ", header=False, index=False, lineterminator="\n")
            else:
                _as_text(part).to_csv(
                    file, sep=separator, header=part is first, index=False, lineterminator="\r\n"
                )


def _plain_columns(table: pd.DataFrame) -> pd.DataFrame:
    """Objects, such as the dates of other calendars, as text."""
    columns = {str(name): c.astype(str) if c.dtype == object else c for name, c in table.items()}
    return pd.DataFrame(columns)


def _as_text(table: pd.DataFrame) -> pd.DataFrame:
    """No cell that a spreadsheet would take for a formula."""
    columns = {}
    for name, column in _plain_columns(table).items():
        text = column.dtype.kind not in "biufMm"
        columns[escape(name)] = column.astype("category").map(escape, na_action="ignore") if text else column
    return pd.DataFrame(columns)
