"""Reading the entries that `predict` is asked for, given as positions, as labels or as a file."""

from collections.abc import Mapping
from dataclasses import replace
from os import PathLike
from typing import Any

import numpy as np

from dtucker.algebra.products import Array
from dtucker.errors import InputError
from dtucker.io.file_types import TABLES, Format, format_of
from dtucker.io.read_options import ReadOptions
from dtucker.io.stored_array import is_a


def read_queries(given: Any, shape: tuple[int, ...], reading: ReadOptions) -> tuple[Array, Any]:
    """Return the indices as (order, entries), and the table or values that came with them, if any."""
    if isinstance(given, str | PathLike):
        return _from_file(given, shape, reading)
    if isinstance(given, Mapping) or any(
        is_a(given, "pandas", name) for name in ("DataFrame", "MultiIndex", "Series")
    ):
        return _from_labels(given, shape, reading)
    try:
        indices = np.array(np.broadcast_arrays(*given)) if isinstance(given, tuple) else np.asarray(given).T
    except ValueError:
        indices = np.empty(0)
    if indices.ndim == 1:
        # This is one entry, or else the entries of a series.
        indices = indices[:, None] if len(shape) > 1 else indices[None]
    if indices.ndim != 2 or len(indices) != len(shape) or (indices.dtype.kind not in "iu" and indices.size):
        raise InputError(
            f"indices must be whole numbers, {len(shape)} for each entry. Give an array with a row for each "
            "entry, a tuple with an array for each dimension, or a table of labels."
        )
    return _checked(indices, shape), None


def _checked(indices: Array, shape: tuple[int, ...], base: int = 0) -> Array:
    if (outside := ((indices < 0) | (indices >= np.array(shape)[:, None])).any(axis=0)).any():
        entry = tuple((indices[:, np.argmax(outside)] + base).tolist())
        raise InputError(
            f"The entry {entry} is outside the model, which has shape {shape} and counts from {base}. "
            "Leave it out, or extend the model."
        )
    return indices.astype(np.int32, copy=False)


def _from_file(given: Any, shape: tuple[int, ...], reading: ReadOptions) -> tuple[Array, Any]:
    from dtucker.io.input.files import fetched, named, read_table, readable
    from dtucker.io.tables.csv_and_frostt import read_tns

    path, kind = named(given), format_of(given)
    if kind not in TABLES or not path.exists():
        raise InputError(
            f"{given} is not a table that exists. List the entries in a .csv, .parquet, .xlsx or .tns file."
        )
    if kind is not Format.TNS:
        return _from_labels(
            read_table(path, replace(reading, dims=_dims(shape, reading), wide=False)), shape, reading
        )
    with readable(path):
        indices, values = read_tns(fetched(path), reading.encoding, len(shape))
    if len(indices) != len(shape):
        raise InputError(
            f"{given} has {len(indices)} indices an entry, but the model has {len(shape)} dimensions."
        )
    return _checked(indices, shape, 1), values


def _dims(shape: tuple[int, ...], reading: ReadOptions) -> tuple[Any, ...]:
    """Return the columns that hold the labels, in the order of the model's modes."""
    dims = reading.columns or tuple(f"dim_{mode}" for mode in range(len(shape)))
    if len(dims) != len(shape):
        raise InputError(
            f"dims is {list(dims)}, but the model has {len(shape)} dimensions. Name one column for each."
        )
    # The model's own names may come in any order; others stand for its dimensions in turn.
    return reading.grid.dims if reading.grid.dims and set(dims) == set(reading.grid.dims) else dims


def _from_labels(given: Any, shape: tuple[int, ...], reading: ReadOptions) -> tuple[Array, Any]:
    """Look labels up among the model's. A dimension without labels is indexed by position."""
    import pandas as pd

    from dtucker.io.output_kind import Table
    from dtucker.io.tables.long_table import find_column, keys_as_columns, place_labels

    given, text = (given.typed, given.text) if isinstance(given, Table) else (given, {})
    if isinstance(given, Mapping):
        try:
            given = pd.DataFrame(dict(given), index=None if any(map(np.ndim, given.values())) else [0])
        except ValueError as error:
            raise InputError(
                f"The labels do not make a table ({error}). Give as many for each dimension."
            ) from error
    given = given.to_frame(index=False) if isinstance(given, pd.MultiIndex) else given
    table, dims = keys_as_columns(given, _dims(shape, reading), "The table")
    indices = np.empty((len(shape), len(table)), np.int32)
    for mode, dim in enumerate(dims):
        known = reading.grid.rows.get(mode)
        known = known if isinstance(known, pd.Index) else pd.RangeIndex(shape[mode])
        key = find_column(table, dim, "The table")
        indices[mode] = place_labels(table[key], known, text.get(key))[0]
    return indices, Table(table, text)
