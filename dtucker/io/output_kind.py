"""Giving results back as the kind of object that the data was: an array, a DataArray or a pandas table."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from dtucker.algebra.tucker import Box, whole_box
from dtucker.io.limits import MOST_ROWS, check_dense
from dtucker.io.read_options import KnownRows
from dtucker.kernels.block import Entries

if TYPE_CHECKING:
    import pandas as pd
    import xarray as xr


@dataclass(frozen=True)
class Style:
    """How a file sets out a table. `titles` are the rows above the header, and `units` the cells below it."""

    separator: str = ","
    decimal: str = "."
    titles: tuple[Sequence[str], ...] = ()
    units: Mapping[Hashable, tuple[str, ...]] = field(default_factory=dict)
    sheet: str | None = None

    @property
    def height(self) -> int:
        """The number of rows above the values."""
        return len(self.titles) + 1 + max(map(len, self.units.values()), default=0)


@dataclass(frozen=True)
class Table:
    """Columns with their types, and the `text` of those that were read from a text file."""

    typed: "pd.DataFrame"
    text: Mapping[Hashable, "pd.Series"] = field(default_factory=dict)
    style: Style = Style()


def with_gaps(column: "pd.Series", rows: Any, gappy: bool) -> "pd.Series":
    """Return some `rows` of a column, of which -1 is a gap. If it is to be `gappy`, its type allows gaps."""
    import pandas as pd

    if gappy and isinstance(column.dtype, np.dtype) and column.dtype.kind in "biu":
        # NumPy's integers and booleans have no gap, and would become floats.
        column = pd.Series(pd.array(column.to_numpy()))
    return pd.Series(column.array.take(rows, allow_fill=True), dtype=column.dtype)


@dataclass(frozen=True)
class WideTable:
    """A wide table as it was given, and the names of its columns that are filled."""

    table: Table
    sensors: tuple[Hashable, ...]

    def filled(self, array: Any, frame: "pd.DataFrame | None" = None) -> "pd.DataFrame":
        """Return the table, or a `frame` like it, with `array` for the sensors. Nullable types stay so."""
        import pandas as pd

        frame = (self.table.typed if frame is None else frame).copy()
        places = frame.columns.get_indexer(list(self.sensors))
        for place, values in zip(places, np.asarray(array).reshape(len(frame), -1).T, strict=True):
            given = frame.iloc[:, place].dtype
            bits = 32 if str(given).lower() in ("float32", "float[pyarrow]") else 64
            name = (
                "float{}"
                if isinstance(given, np.dtype)
                else "float{}[pyarrow]"
                if isinstance(given, pd.ArrowDtype)
                else "Float{}"
            )
            frame.isetitem(place, pd.Series(values.astype(f"float{bits}")).astype(name.format(bits)).array)
        return frame


@dataclass(frozen=True)
class OtherColumns:
    """What a table holds beside its values, kept as it was written so that results can give it back.

    `spellings` has the text of the labels in each mode, if they came from a text file. `rows` holds the row
    of the `carried` columns for each cell that the table lists.
    """

    spellings: "tuple[pd.Index | None, ...]"
    carried: Table
    rows: Entries | None

    def at(self, box: Box) -> Table:
        """Return the carried columns with a row for each cell of `box`."""
        import pandas as pd

        if self.rows is None:
            return self.carried
        rows = np.nan_to_num(self.rows[box].ravel(), nan=-1).astype(np.intp)
        taken = partial(with_gaps, rows=rows, gappy=len(self.rows.values) < self.rows.size)
        typed = pd.DataFrame({name: taken(column) for name, column in self.carried.typed.items()})
        return Table(typed, {name: taken(column) for name, column in self.carried.text.items()})


@dataclass(frozen=True)
class Labels:
    """The dimensions, coordinates and attributes that make a DataArray of an array.

    The `coords` of a table are in types that every format can store. Its `levels` are the same labels in the
    table's own types, such as categories and times with a zone.
    """

    dims: tuple[Hashable, ...]
    coords: "xr.Coordinates"
    name: Hashable
    attrs: Mapping[Hashable, Any]
    encoding: Mapping[Hashable, Any] = field(default_factory=dict)
    levels: "tuple[pd.Index, ...] | None" = None
    other_columns: OtherColumns | WideTable | None = None

    def index(self, mode: int) -> "pd.Index | None":
        """Return the labels of `mode`, in the type that they were given in."""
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
class PandasKind:
    """The pandas object that results go back as: a Series, or a long or `wide` DataFrame.

    The keys of a DataFrame are in its index if it is `indexed`, and otherwise among its columns. Rows that
    its time axis lacked may have been `restored`.
    """

    series: bool
    name: Hashable
    indexed: bool
    wide: bool = False
    restored: bool = False

    def attach(self, array: Any, labels: Labels) -> Any:
        import pandas as pd

        if isinstance(labels.other_columns, WideTable):
            table = labels.other_columns.filled(array)
            return table.iloc[:, 0].rename(self.name) if self.series else table
        if self.wide and labels.levels and len(labels.levels) <= 2:
            index, columns, *_ = *labels.levels, [self.name]
            table = pd.DataFrame(np.asarray(array), index, columns)
            # A saved index has lost its name, which is that of the dimension unless it had none.
            table = (
                table if index.nlevels > 1 or labels.dims[0] == "row" else table.rename_axis(labels.dims[0])
            )
            return table if self.indexed else table.reset_index()
        if self.series and labels.levels and len(labels.levels) == 1:
            # A saved index has lost its name, which is that of the dimension unless it had none.
            index, dim = labels.levels[0], labels.dims[0]
            return pd.Series(
                np.asarray(array), index if dim == "index" else index.rename(dim), name=self.name
            )
        # pandas 2 fails on an Index of Arrow's dictionary type here, but takes its array.
        index = pd.MultiIndex.from_product([level.array for level in labels.levels or ()], names=labels.dims)
        values = pd.Series(np.asarray(array).ravel(), index, name=self.name)
        if self.series:
            return values
        table = values.to_frame()
        if labels.other_columns:
            for name, column in labels.other_columns.at(whole_box(array.shape)).typed.items():
                table[name] = column.set_axis(index)
        types = {dim: level.dtype for dim, level in zip(labels.dims, labels.levels or (), strict=True)}
        return table if self.indexed else table.reset_index().astype(types)


@dataclass(frozen=True)
class OutputKind:
    """What results go back as: a pandas table if there are `rows`, a DataArray if `labels`, or an array.

    Results are lazy if there are `chunks`. The data was `listed` if its entries were never made a grid. A
    model keeps the `units` of its data, which may have had no labels to hold them.
    """

    dtype: np.dtype
    chunks: tuple[int, ...] | None
    labels: Labels | None
    listed: bool = False
    rows: PandasKind | None = None
    units: str | None = None

    def alone(self) -> "OutputKind":
        """Return this without a table's other columns, which belong to its rows and not to a model."""
        return replace(self, labels=self.labels and replace(self.labels, other_columns=None))

    def check_size(self, shape: tuple[int, ...]) -> None:
        """Refuse a dense result that is far too large for a table or for listed data."""
        if self.rows and not self.rows.wide:
            check_dense(shape, MOST_ROWS, "A table")
        elif self.listed:
            check_dense(shape)

    def wrap(self, array: Any) -> Any:
        """Return a NumPy or Dask array of results as this kind of object."""
        if self.rows and self.labels:
            return self.rows.attach(array, self.labels)
        if self.chunks and isinstance(array, np.ndarray):
            import dask.array as da

            array = da.from_array(array, self.chunks, name=False)
        return self.labels.attach(array) if self.labels else array

    def grid(self, shape: tuple[int, ...], free: int | None = None) -> KnownRows:
        """Return the rows of all modes but `free`, on which to place a table that goes with such data."""
        labels = self.labels
        indexes = {mode: labels and labels.index(mode) for mode in range(len(shape)) if mode != free}
        rows = {mode: shape[mode] if index is None else index for mode, index in indexes.items()}
        kind = self.rows or PandasKind(False, None, False)
        dims, name = (labels.dims, labels.name) if labels else (None, None)
        return KnownRows(dims, rows, name, kind.wide, kind.restored)


def error_attrs(name: Hashable, attrs: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
    """Return the attributes of a variable's standard error, as CF has them."""
    result: dict[Hashable, Any] = {
        key: attrs[key] for key in ("units", "grid_mapping", "coordinates") if key in attrs
    }
    result["long_name"] = f"standard error of {attrs.get('long_name', name or 'the values')}"
    if "standard_name" in attrs:
        result["standard_name"] = f"{attrs['standard_name']} standard_error"
    return result
