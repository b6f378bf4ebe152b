"""The job of `dtucker predict`, which writes a model's values at listed entries as a table."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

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
from dtucker.methods.default.holdout import rms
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
    form, shape = model.entry_grid
    name = str(form.labels.name) if form.labels else "values"
    indices, given = read_queries(entries, shape, ReadOptions(name, grid=form.grid(shape), **spelling))
    predicted = model.predict_at(indices)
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
    return {"entries": len(predicted), **_errors(predicted, given, name, model)}


def _errors(predicted: Array, given: Any, name: str, model: FittedModel) -> dict[str, float]:
    """Return the errors against any values that are `given`, alone or as the column `name` of a table."""
    if isinstance(given, Table):
        found = [
            c
            for label, c in given.typed.items()
            if normal_name(label) == normal_name(name) and c.dtype.kind in "iuf"
        ]
        given = found[0].to_numpy(float, na_value=np.nan) if found else np.full(len(predicted), np.nan)
    if not (seen := np.isfinite(given) & (given != model.missing_value)).any():
        return {}
    given, predicted = given[seen], predicted[seen]
    misses = given - predicted, given - given.mean()
    if len(model.variables) == 1 and (circle := model.variables[0].circle):
        mean = circle.angles(np.mean(circle.points(given), axis=1))
        misses = circle.difference(given, predicted), circle.difference(given, mean)
    return {"rmse": rms(misses[0]), "trivial_rmse": rms(misses[1])}


def _labelled(model: FittedModel, indices: Array) -> pd.DataFrame:
    """Return a column for each dimension, with the model's labels where it has them."""
    form, shape = model.entry_grid
    grid = form.grid(shape)
    dims = grid.dims or [f"dim_{mode}" for mode in range(len(indices))]
    columns = (
        rows if isinstance(grid.rows[m], int) else grid.rows[m][rows] for m, rows in enumerate(indices)
    )
    return pd.DataFrame(dict(zip(dims, columns, strict=True)))
