"""Saving and loading a model's labels, and the kind of object that its results come back as."""

from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
import zarr

from dtucker.fitted.typed_values import Packer, unpack
from dtucker.io.attributes import json_attrs, without
from dtucker.io.cf_decoding import decode_dataset
from dtucker.io.coordinates import plain_labels
from dtucker.io.output_kind import Labels, OutputKind, PandasKind
from dtucker.paths import Location

GROUP = "form"


def plain_coordinates(labels: Labels | None) -> xr.Dataset:
    """Return the coordinates for other programs, in types that both xarray and Zarr v3 specify."""
    coords = {}
    for name, variable in labels.coords.variables.items() if labels else ():
        values = variable.to_numpy()
        flat = values.ravel()
        if values.dtype.kind in "OSTU" and not (flat.size and hasattr(flat[0], "calendar")):
            values = plain_labels(pd.Index(flat, tupleize_cols=False)).reshape(values.shape)
        # xarray writes these attributes itself, and refuses to find them there.
        own = ["_FillValue", "coordinates", *(("units", "calendar", "dtype") * (values.dtype.kind in "MmO"))]
        attrs = json_attrs(without(variable.attrs, own))
        coords[str(name).replace("/", "_")] = list(map(str, variable.dims)), values, attrs
    return xr.Dataset(coords=coords)


def write_form(form: OutputKind, path: Location) -> None:
    """Write `form` as the attributes of a group, whose arrays hold the longer lists of labels."""
    labels, group = form.labels, zarr.create_group(path / GROUP)
    described = labels and {
        **without(vars(labels), ["other_columns"]),
        "encoding": _portable(labels.encoding),
        "coords": [_describe(labels.coords, name) for name in labels.coords],
    }
    fields, pack = vars(form) | {"rows": form.rows and vars(form.rows), "labels": described}, Packer(group)
    group.update_attributes({key: pack(value) for key, value in fields.items()})


def _portable(encoding: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
    """Return an encoding without the path of its file and without codecs, which are objects."""

    def is_plain(value: Any) -> bool:
        if isinstance(value, list | tuple):
            return all(map(is_plain, value))
        return value is None or isinstance(value, str | int | float | dict | np.generic | np.dtype)

    return {key: value for key, value in encoding.items() if key != "source" and is_plain(value)}


def _describe(coords: xr.Coordinates, name: Hashable) -> dict[str, Any]:
    """Return what is stored of one coordinate."""
    variable, index = coords.variables[name], coords.xindexes.get(name)
    indexed = isinstance(index, xr.indexes.PandasIndex)
    values: Any
    if indexed and isinstance(stacked := coords.indexes[name], pd.MultiIndex):
        # The levels come back with the coordinate of their dimension.
        values, indexed = (stacked if variable.dims == (name,) else None), False
    elif not isinstance(variable.dtype, np.dtype) or (indexed and variable.dtype.kind in "MO"):
        values = coords.indexes[name] if indexed else pd.Index(variable.data)
    else:
        values = variable.to_numpy()
    described = {"name": name, "dims": variable.dims, "values": values, "indexed": indexed}
    return described | {"attrs": variable.attrs, "encoding": _portable(variable.encoding)}


def read_form(path: Location) -> OutputKind:
    group = zarr.open_group(path / GROUP, mode="r")
    fields = {key: unpack(value, group) for key, value in group.attrs.items()}
    labels, rows = fields.pop("labels"), fields.pop("rows")
    labels = labels and Labels(**labels | {"coords": _coordinates(labels["coords"])})
    return OutputKind(**fields, labels=labels, rows=rows and PandasKind(**rows))


def _coordinates(described: list[dict[str, Any]]) -> xr.Coordinates:
    """Build coordinates from what `_describe` gave for each."""
    dataset = xr.Dataset()
    for one in described:
        name, values = one["name"], one["values"]
        if isinstance(values, pd.MultiIndex):
            dataset = dataset.assign_coords(xr.Coordinates.from_pandas_multiindex(values, name))
        elif values is not None:
            variable = xr.Variable(one["dims"], values)
            dataset = dataset.assign_coords(xr.Coordinates({name: variable}, indexes={}))
            dataset = dataset.set_xindex([name]) if one["indexed"] else dataset
    for one in described:
        variable = dataset.variables[one["name"]]
        variable.attrs, variable.encoding = one["attrs"], one["encoding"]
    return dataset.coords.copy()


def read_first_form(stored: xr.Dataset) -> OutputKind:
    """Read a model of format 1, which kept its labels only in the undecoded dataset `stored`."""
    attrs, labels, units = stored.attrs, None, None
    if variable := attrs["variable"]:
        coords = decode_dataset(stored).load().coords.copy()
        labels = Labels(tuple(attrs["dims"]), coords, variable["name"], variable["attrs"])
        units = variable["attrs"].get("units")
    chunks = attrs["chunks"] and tuple(attrs["chunks"])
    return OutputKind(np.dtype(attrs["dtype"]), chunks, labels, attrs["listed"], units=units)
