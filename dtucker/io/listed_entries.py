"""Sorting and checking listed entries, whether they come from a table, a FROSTT file or a sparse array."""

import re
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import replace
from math import prod
from typing import Any

import numpy as np

from dtucker.algebra.products import Array
from dtucker.errors import InputError
from dtucker.io.cf_decoding import check_exact
from dtucker.io.limits import MOST_ENTRIES, check_shape
from dtucker.io.read_options import AGGREGATES, ReadOptions
from dtucker.io.stored_array import StoredArray, is_a
from dtucker.kernels.block import INDEX, Entries, layout_for, lexical_order, repeats

# Up to here a grid is cheap whatever it holds, and up to the second figure if it is not mostly gaps.
SMALL_CELLS, MEMORY_CELLS, MEMORY_SHARE = 2**22, 2**25, 0.01

# The name of a column of row numbers, of which a repeated entry keeps the first.
ROW = object()

Describe = Callable[[Sequence[int]], str]


def from_indices(
    indices: Sequence[Array] | Array, values: Array, shape: Sequence[int], reading: ReadOptions, base: int = 0
) -> StoredArray:
    """Return a sparse tensor. Messages show its indices as counted from `base`."""

    def describe(index: Sequence[int]) -> str:
        return str(tuple(int(row) + base for row in index))

    reading.check_unnamed()
    return as_grid_if_cheap(arrange(indices, {None: values}, shape, reading, describe)[None])


def arrange(
    indices: Sequence[Array] | Array,
    columns: Mapping[Hashable, Array],
    shape: Sequence[int],
    reading: ReadOptions,
    describe: Describe,
) -> dict[Hashable, Entries]:
    """Return each column as sorted entries that share their indices, none of which occurs twice."""
    shape = tuple(map(int, shape))
    check_shape(shape, listed=True)
    if len(indices[0]) > MOST_ENTRIES:
        raise InputError(f"The data lists more than {MOST_ENTRIES:,} entries. Store it as Zarr.")
    layout = layout_for(shape)
    order = lexical_order(indices, shape, layout)
    ordered = np.empty((len(shape), len(order)), INDEX)
    for mode, rows in enumerate(indices):
        ordered[mode] = rows[order]
    columns = {name: values[order] for name, values in columns.items()}
    if (again := repeats(ordered)).any():
        if reading.aggregate is None:
            raise InputError(
                f"The entry {describe(ordered[:, np.argmax(again)].tolist())} is listed more than once, and "
                f"{np.count_nonzero(again):,} rows in all repeat an earlier one. Check that no dimension is "
                f"left out, or give aggregate (--aggregate) as one of: {', '.join(AGGREGATES)}."
            )
        if reading.mask is not None or reading.weights is not None:
            raise InputError("Repeated entries cannot be joined under a mask or weights. Join them first.")
        groups = np.cumsum(~again)
        columns = {
            name: values[~again] if name is ROW else _aggregate(values, groups, reading)
            for name, values in columns.items()
        }
        ordered = np.ascontiguousarray(ordered[:, ~again])
    return {
        name: Entries(values, lengths=shape, indices=ordered, layout=layout)
        for name, values in columns.items()
    }


def _aggregate(values: Array, groups: Array, reading: ReadOptions) -> Array:
    """Combine the values of each group of repeated entries. Text keeps its first value."""
    import pandas as pd

    if values.dtype.kind not in "biuf":
        return np.asarray(pd.Series(values).groupby(groups).first(), object)
    numbers = pd.Series(values, dtype=float)
    # A gap's code must not be averaged with the values beside it.
    grouped = numbers.mask(numbers == reading.missing_value).groupby(groups)
    joined = grouped.sum(min_count=1) if reading.aggregate == "sum" else grouped.agg(reading.aggregate)
    return np.asarray(joined)


def as_listed(entries: Entries, **fields: Any) -> StoredArray:
    """Return entries as an array. Integers become floats, since cells that are not listed read as NaN."""
    if entries.dtype.kind in "biu":
        entries = entries.with_values(entries.values.astype(float))
    return StoredArray(entries, **fields)


def as_grid_if_cheap(entries: Entries, **fields: Any) -> StoredArray:
    """Return entries as a grid if that is cheap, so that they are like any other array, or else as a list."""
    raw, cells = as_listed(entries, **fields), prod(entries.shape)
    cheap = cells <= SMALL_CELLS or cells <= min(MEMORY_CELLS, len(entries.values) / MEMORY_SHARE)
    return replace(raw, array=raw.array.dense().values) if cheap and raw.dtype.kind == "f" else raw


def natural(text: str) -> tuple[list[Any], str]:
    """Return a sort key by which s2 comes before s10."""
    parts = re.split(r"([0-9]{1,100})", text.casefold())
    return [int(part) if n % 2 else part for n, part in enumerate(parts)], text


def is_sparse(value: Any) -> bool:
    kinds = ("sparse", "SparseArray"), ("scipy.sparse", "sparray"), ("scipy.sparse", "spmatrix")
    return any(is_a(value, *kind) for kind in kinds)


def from_sparse(array: Any, reading: ReadOptions) -> StoredArray:
    """Return the stored entries of a sparse array as the observed ones, whatever its fill value is."""
    listed = array.asformat("coo")
    check_exact(listed.data, listed.data != reading.missing_value)
    return from_indices(listed.coords, listed.data, listed.shape, reading)
