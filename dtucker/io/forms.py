"""The form in which the data was given, and in which results go back."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from dtucker.io.limits import MOST_ROWS, check_dense
from dtucker.io.reading import Grid

if TYPE_CHECKING:
    import xarray as xr


@dataclass(frozen=True)
class Labels:
    """What makes a DataArray of an array."""

    dims: tuple[Hashable, ...]
    coords: "xr.Coordinates"
    name: Hashable
    attrs: Mapping[Hashable, Any]
    encoding: Mapping[Hashable, Any] = field(default_factory=dict)

    def attach(self, array: Any) -> "xr.DataArray":
        import xarray as xr

        result = xr.DataArray(array, self.coords, self.dims, attrs=dict(self.attrs))
        result.name, result.encoding = self.name, dict(self.encoding)
        return result


@dataclass(frozen=True)
class Rows:
    """What makes a Series of an array, or a DataFrame with its keys `indexed` or as columns."""

    levels: tuple[Any, ...]
    series: bool
    name: Hashable
    indexed: bool

    def attach(self, array: Any, dims: tuple[Hashable, ...]) -> Any:
        import pandas as pd

        index = pd.MultiIndex.from_product(self.levels, names=dims)
        values = pd.Series(np.asarray(array).ravel(), index, name=self.name)
        return values if self.series else values.to_frame() if self.indexed else values.reset_index()


@dataclass(frozen=True)
class Form:
    """What results come back as: a pandas table with `rows`, or else a DataArray with `labels`, or an array.

    They are lazy if there are `chunks`. The data was `listed` if its entries were never made a grid.
    """

    dtype: np.dtype
    chunks: tuple[int, ...] | None
    labels: Labels | None
    listed: bool = False
    rows: Rows | None = None

    def check_size(self, shape: tuple[int, ...]) -> None:
        """Refuse a dense result that is absurd for the data."""
        if self.rows:
            check_dense(shape, MOST_ROWS, "A table")
        elif self.listed:
            check_dense(shape)

    def wrap(self, array: Any) -> Any:
        """A NumPy or Dask array of results, in this form."""
        if self.rows and self.labels:
            return self.rows.attach(array, self.labels.dims)
        if self.chunks and isinstance(array, np.ndarray):
            import dask.array as da

            array = da.from_array(array, self.chunks, name=False)
        return self.labels.attach(array) if self.labels else array

    def relabelled(self, labels: Labels | None, mode: int) -> "Form":
        """With `labels`, which differ along `mode`."""
        if not (self.rows and labels):
            return replace(self, labels=labels)
        levels = list(self.rows.levels)
        levels[mode] = labels.coords[labels.dims[mode]].to_index()
        return replace(self, labels=labels, rows=replace(self.rows, levels=tuple(levels)))

    def grid(self, shape: tuple[int, ...], free: int | None = None) -> Grid:
        """The rows of all modes but `free`, for a table that goes with such data."""
        dims, indexes = (self.labels.dims, self.labels.coords.indexes) if self.labels else (None, {})
        rows = {
            mode: indexes.get(dims[mode], n) if dims else n for mode, n in enumerate(shape) if mode != free
        }
        return Grid(dims, rows)


def error_attrs(name: Hashable, attrs: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
    """The attributes of a variable's standard error, as CF has them."""
    result: dict[Hashable, Any] = {
        key: attrs[key] for key in ("units", "grid_mapping", "coordinates") if key in attrs
    }
    result["long_name"] = f"standard error of {attrs.get('long_name', name or 'the values')}"
    if "standard_name" in attrs:
        result["standard_name"] = f"{attrs['standard_name']} standard_error"
    return result
