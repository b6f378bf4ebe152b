"""The job of `dtucker predict`, which writes a model's values at listed entries as a table."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from dtucker.algebra.parts import require_core
from dtucker.algebra.products import Array
from dtucker.errors import InputError
from dtucker.fitted.model import FittedModel
from dtucker.fitted.storage import read_model
from dtucker.io.file_types import TABLES, Format, format_of
from dtucker.io.input.queries import read_queries
from dtucker.io.output.atomic_write import lock_output
from dtucker.io.output.destinations import check_export, check_place
from dtucker.io.output_kind import Table
from dtucker.io.read_options import ReadOptions
from dtucker.io.tables.long_table import normal_name
from dtucker.io.tables.write import TableChunk, write_table
from dtucker.paths import locate

COLUMN = "predicted"


def write_predictions(
    entries: str, out: str, model_path: str, overwrite: bool, **spelling: Any
) -> dict[str, Any]:
    """Write the predictions, and return their number and their errors on the values that came with them."""
    if format_of(out) not in TABLES:
        raise InputError(f"The output {out} is not a table. End it in .csv, .tsv, .parquet or .tns.")
    check_export(out, [], 0)
    path = check_place(out, (locate(entries), locate(model_path)))
    model = read_model(model_path)
    name = str(model.form.labels.name) if model.form.labels else "values"
    indices, given = read_queries(
        entries, model.shape, ReadOptions(name, grid=model.form.grid(model.shape), **spelling)
    )
    require_core(model.low_rank.parts)
    predicted = model.low_rank.predict_at(indices).astype(model.form.dtype, copy=False)
    if format_of(out) is Format.TNS:
        table = Table(pd.DataFrame(indices.T + 1))
    else:
        table = given if isinstance(given, Table) else Table(_labelled(model, indices))
    column = COLUMN
    while column in table.typed:
        column += "_new"
    with lock_output(path, overwrite) as claim, claim.draft() as draft:
        write_table(
            [TableChunk(Table(table.typed.assign(**{column: predicted}), table.text))], Path(draft.path)
        )
    return {"entries": len(predicted), **_errors(predicted, given, name, model.missing_value)}


def _errors(predicted: Array, given: Any, name: str, missing_value: float | None) -> dict[str, float]:
    """Return the errors against any values that are `given`, alone or as the column `name` of a table."""
    if isinstance(given, Table):
        found = [
            c
            for label, c in given.typed.items()
            if normal_name(label) == normal_name(name) and c.dtype.kind in "iuf"
        ]
        given = found[0].to_numpy(float, na_value=np.nan) if found else np.full(len(predicted), np.nan)
    if not (seen := np.isfinite(given) & (given != missing_value)).any():
        return {}
    rmse = float(np.sqrt(np.mean((given[seen] - predicted[seen]) ** 2)))
    return {"rmse": rmse, "trivial_rmse": float(given[seen].std())}


def _labelled(model: FittedModel, indices: Array) -> pd.DataFrame:
    """Return a column for each dimension, with the model's labels where it has them."""
    grid = model.form.grid(model.shape)
    dims = grid.dims or [f"dim_{mode}" for mode in range(len(indices))]
    columns = (
        rows if isinstance(grid.rows[m], int) else grid.rows[m][rows] for m, rows in enumerate(indices)
    )
    return pd.DataFrame(dict(zip(dims, columns, strict=True)))
