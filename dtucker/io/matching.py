"""Matching data to a model: the order of its modes, a run of its slices, or slices that are new."""

from collections.abc import Hashable
from dataclasses import replace
from typing import Any

import numpy as np

from dtucker.errors import InputError
from dtucker.io.coordinates import check_coordinates
from dtucker.io.forms import Form, Labels
from dtucker.io.inputs import Input


def mode_order(form: Form, source: Input) -> list[int]:
    """The model's mode for each mode of `source`, whose named dimensions may be in another order."""
    ours, theirs = form.labels and form.labels.dims, source.raw.dims
    if ours and theirs and set(ours) != set(theirs):
        raise InputError(
            f"The data has dimensions {theirs}, but the model has {ours}. Rename them so that they agree."
        )
    return [ours.index(dim) for dim in theirs] if ours and theirs else list(range(len(source.shape)))


def check_same(form: Form, shape: tuple[int, ...], source: Input) -> None:
    """`source` must have the shape and coordinates of a model of this `form` and `shape`."""
    order = mode_order(form, source)
    wanted = tuple(shape[mode] for mode in order) if len(order) == len(shape) else shape
    if source.shape != wanted:
        raise InputError(
            f"The data has shape {source.shape}, but the model has {wanted}. "
            "Fit a model to this data, or use `extend` for new slices."
        )
    if form.labels and source.raw.labels:
        check_coordinates(form.labels.coords, source.raw.labels.coords, "model")


def check_new(form: Form, shape: tuple[int, ...], source: Input, mode: int) -> None:
    """New slices along `mode` must agree with the model in every other mode."""
    order = mode_order(form, source)
    if len(order) != len(shape) or any(
        n != shape[m] for n, m in zip(source.shape, order, strict=True) if m != mode
    ):
        wanted = ", ".join("any" if m == mode else str(n) for m, n in enumerate(shape))
        raise InputError(
            f"The new data has shape {source.shape}, but the model needs ({wanted}). "
            "Give slices on the model's grid, and keep the dimension even for a single slice."
        )
    if form.labels:
        joined_labels(form.labels, source.raw.labels, form.labels.dims[mode])
    if form.labels and source.raw.labels:
        check_coordinates(form.labels.coords, source.raw.labels.coords, "model", form.labels.dims[mode])


def joined_labels(labels: Labels, new: Labels | None, dim: Hashable) -> Labels:
    """`labels` with those of `new` after them. A coordinate along `dim` that `new` lacks is dropped."""
    import xarray as xr

    coords = labels.coords.to_dataset()
    along = [name for name, values in coords.variables.items() if dim in values.dims]
    theirs: Any = new.coords if new else {}
    if dim in along and dim not in theirs:
        raise InputError(
            f"The model has labels along {dim!r}, but the new data has none. Give it that coordinate."
        )
    if dim in along:
        _check_new_labels(coords[dim].to_index(), theirs[dim].to_index(), dim)
    longer = {
        name: xr.Variable.concat([part[name].variable.to_base_variable() for part in (coords, theirs)], dim)
        for name in along
        if name in theirs
    }
    return replace(labels, coords=coords.drop_vars(along).assign_coords(longer).coords.copy())


def _check_new_labels(old: Any, new: Any, dim: Hashable) -> None:
    kinds = [
        "number" if i.dtype.kind in "iuf" else "date" if i.dtype.kind == "M" else "text" for i in (old, new)
    ]
    if kinds[0] != kinds[1]:
        raise InputError(
            f"The new labels along {dim!r} are like {new[0]}, but the model's are like {old[0]}. "
            "Make them alike."
        )
    if (again := new.isin(old)).any():
        raise InputError(
            f"The model already has {dim} = {new[np.argmax(again)]}. "
            "Give only new slices, or use `fill` for those that it has."
        )


def window(form: Form, shape: tuple[int, ...], source: Input) -> dict[int, slice]:
    """For each mode in which the labels of `source` are a shorter run of the model's, that run."""
    found: dict[int, slice] = {}
    if form.labels and source.raw.labels:
        ours, theirs = form.labels.coords.indexes, source.raw.labels.coords.indexes
        for mode, dim in enumerate(form.labels.dims):
            if dim in ours and dim in theirs and len(theirs[dim]) < shape[mode] and ours[dim].is_unique:
                rows = ours[dim].get_indexer(theirs[dim])
                if rows[0] >= 0 and (np.diff(rows) == 1).all():
                    found[mode] = slice(int(rows[0]), int(rows[-1]) + 1)
    return found
