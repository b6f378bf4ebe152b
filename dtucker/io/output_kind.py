"""The form in which the data was given, and in which results go back."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from dtucker.algebra.tucker import whole_box
from dtucker.io.limits import MOST_ROWS, check_dense
from dtucker.io.read_options import Grid

if TYPE_CHECKING:
    import pandas as pd
    import xarray as xr

    from dtucker.io.tables.other_columns import Written


@dataclass(frozen=True)
class Labels:
    """What makes a DataArray of an array.

    The `coords` of a table are in types that every format can store. Its `levels` are the same labels in
    the table's own types, such as categories and times with a zone, and `written` is the rest of the table.
    """

    dims: tuple[Hashable, ...]
    coords: "xr.Coordinates"
    name: Hashable
    attrs: Mapping[Hashable, Any]
    encoding: Mapping[Hashable, Any] = field(default_factory=dict)
    levels: "tuple[pd.Index, ...] | None" = None
    written: "Written | None" = None

    def index(self, mode: int) -> "pd.Index | None":
        """The labels of `mode`, in the type that they were given in."""
        return self.levels[mode] if self.levels else self.coords.indexes.get(self.dims[mode])

    def selected(self, mode: int, rows: slice) -> "Labels":
        coords = self.coords.to_dataset().isel({self.dims[mode]: rows}, missing_dims="ignore").coords
        levels = self.levels and tuple(x[rows] if m == mode else x for m, x in enumerate(self.levels))
        return replace(self, coords=coords.copy(), levels=levels)

    def attach(self, array: Any) -> "xr.DataArray":
        import xarray as xr

        result = xr.DataArray(array, self.coords, self.dims, attrs=dict(self.attrs))
        result.name, result.encoding = self.name, dict(self.encoding)
        return result


@dataclass(frozen=True)
class Rows:
    """What makes a Series of an array, or a DataFrame with its keys `indexed` or as columns."""

    series: bool
    name: Hashable
    indexed: bool

    def attach(self, array: Any, labels: Labels) -> Any:
        import pandas as pd

        # pandas 2 fails on an Index of Arrow's dictionary type here, but takes its array.
        index = pd.MultiIndex.from_product([level.array for level in labels.levels or ()], names=labels.dims)
        values = pd.Series(np.asarray(array).ravel(), index, name=self.name)
        if self.series:
            return values
        table = values.to_frame()
        if labels.written:
            for name, column in labels.written.at(whole_box(array.shape)).typed.items():
                table[name] = column.set_axis(index)
        types = {dim: level.dtype for dim, level in zip(labels.dims, labels.levels or (), strict=True)}
        return table if self.indexed else table.reset_index().astype(types)


@dataclass(frozen=True)
class Form:
    """What results come back as: a pandas table with `rows`, or else a DataArray with `labels`, or an array.

    They are lazy if there are `chunks`. The data was `listed` if its entries were never made a grid.
    A model keeps the `units` of its data, which may have had no labels to hold them.
    """

    dtype: np.dtype
    chunks: tuple[int, ...] | None
    labels: Labels | None
    listed: bool = False
    rows: Rows | None = None
    units: str | None = None

    def alone(self) -> "Form":
        """Without a table's other columns, which belong to its rows and not to a model or its errors."""
        return replace(self, labels=self.labels and replace(self.labels, written=None))

    def check_size(self, shape: tuple[int, ...]) -> None:
        """Refuse a dense result that is absurd for the data."""
        if self.rows:
            check_dense(shape, MOST_ROWS, "A table")
        elif self.listed:
            check_dense(shape)

    def wrap(self, array: Any) -> Any:
        """A NumPy or Dask array of results, in this form."""
        if self.rows and self.labels:
            return self.rows.attach(array, self.labels)
        if self.chunks and isinstance(array, np.ndarray):
            import dask.array as da

            array = da.from_array(array, self.chunks, name=False)
        return self.labels.attach(array) if self.labels else array

    def grid(self, shape: tuple[int, ...], free: int | None = None) -> Grid:
        """The rows of all modes but `free`, for a table that goes with such data."""
        labels = self.labels
        indexes = {mode: labels and labels.index(mode) for mode in range(len(shape)) if mode != free}
        rows = {mode: shape[mode] if index is None else index for mode, index in indexes.items()}
        return Grid(labels.dims if labels else None, rows)


def error_attrs(name: Hashable, attrs: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
    """The attributes of a variable's standard error, as CF has them."""
    result: dict[Hashable, Any] = {
        key: attrs[key] for key in ("units", "grid_mapping", "coordinates") if key in attrs
    }
    result["long_name"] = f"standard error of {attrs.get('long_name', name or 'the values')}"
    if "standard_name" in attrs:
        result["standard_name"] = f"{attrs['standard_name']} standard_error"
    return result
