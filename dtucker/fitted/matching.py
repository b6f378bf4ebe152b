"""Checking that data matches a model: as a whole, as a run of its slices, or as new slices."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from dtucker.errors import InputError
from dtucker.io.coordinates import check_coordinates, check_units, find_labels, in_zone_of, plain_labels
from dtucker.io.input.open import Input, open_input
from dtucker.io.input.stacking import Stack, Variable
from dtucker.io.output_kind import Labels, OutputKind
from dtucker.io.read_options import VariableName
from dtucker.io.stored_array import StoredArray


def model_form(source: Input) -> OutputKind:
    """Return what a model keeps of its data's kind: the labels and units, but no other columns."""
    return replace(source.form.alone(), units=stated_units(source.raw))


def stated_units(raw: StoredArray) -> str | None:
    units = (raw.labels or raw).attrs.get("units")
    return (
        units.decode(errors="replace") if isinstance(units, bytes) else None if units is None else str(units)
    )


def covariate_record(source: Input) -> dict[str, list[str | None]]:
    """Return what a model's options say of its covariates: their names and units, where they have any."""
    raws = [one.raw for one in source.covariates]
    names = [None if raw.name is None else str(raw.name) for raw in raws]
    return {"covariates": names, "covariate_units": list(map(stated_units, raws))} if raws else {}


def covariates_by_name(options: Mapping[str, Any]) -> list[VariableName]:
    """Return the names under which the covariates of a model with these `options` are to be found."""
    if None in (names := options.get("covariates", [])):
        raise InputError(
            "The model was fitted with covariates that have no names, so it cannot find them itself. "
            "Give them again as covariates (--covariates), in the same order."
        )
    return list(map(VariableName, names))


def with_models_covariates(options: Mapping[str, Any], source: Input) -> Input:
    """Return `source` with its covariates in the order of the model's, or refuse those that differ."""
    ours, given = options.get("covariates", []), source.covariates
    if len(given) != len(ours):
        raise InputError(
            f"covariates has {len(given)} arrays, but the model was fitted with {len(ours)}"
            + (f": {ours}. Give those." if ours else ". Leave it out, or fit a model with them.")
        )
    theirs = [one.raw.name for one in given]
    if len(set(ours)) == len(ours) and set(theirs) == set(ours):
        given = tuple(given[theirs.index(name)] for name in ours)
    for one, name, units in zip(given, ours, options.get("covariate_units", []), strict=True):
        if one.raw.name not in (name, None) and one.raw.name in ours:
            raise InputError(f"covariates has {theirs}, but the model has {ours}. Give them in that order.")
        check_units(units, stated_units(one.raw), "model", f" for the covariate {name!r}")
    return replace(source, covariates=given)


def open_stack(variables: Sequence[Variable], data: Any, reading: dict[str, Any]) -> Stack:
    """Open the `variables` of a model in `data`. Of several, `var` may name those that are to get results."""
    wanted = None
    if len(variables) == 1:
        parts = [open_input(data, **reading)]
    else:
        names, asked = [variable.name for variable in variables], reading.get("var") or reading.get("value")
        asked = asked if isinstance(asked, list | tuple) else names if asked is None else [asked]
        if not set(asked) <= set(names) or hasattr(data, "dtype"):
            raise InputError(
                f"The model is of the variables {names}. Give data that has all of those, and as var "
                "none, or only the ones to fill."
            )
        others = {key: given for key, given in reading.items() if key not in ("var", "value")}
        parts = [open_input(data, name, **others) for name in names]
        wanted = [names.index(name) for name in dict.fromkeys(asked)]
    for variable, part in zip(variables, parts, strict=True):
        check_units(variable.units, stated_units(part.raw), "model")
    return Stack.of(parts, variables, wanted)


def _own_modes(source: Input) -> slice:
    """Return the modes that a message speaks of. The caller did not give the last mode of a stack."""
    return slice(-1 if isinstance(source, Stack) else None)


def mode_order(form: OutputKind, source: Input) -> list[int]:
    """Return the model's mode for each mode of `source`, whose named dimensions may be in another order."""
    ours, theirs = form.labels and form.labels.dims, source.raw.dims
    if ours and theirs and set(ours) != set(theirs):
        theirs, ours = theirs[_own_modes(source)], ours[_own_modes(source)]
        raise InputError(
            f"The data has dimensions {theirs}, but the model has {ours}. Rename them so that they agree."
        )
    return [ours.index(dim) for dim in theirs] if ours and theirs else list(range(len(source.shape)))


def check_same(form: OutputKind, shape: tuple[int, ...], source: Input) -> None:
    """Refuse data that lacks the shape, coordinates or units of a model of this `form` and `shape`."""
    order = mode_order(form, source)
    wanted = tuple(shape[mode] for mode in order) if len(order) == len(shape) else shape
    if source.shape != wanted:
        own = _own_modes(source)
        raise InputError(
            f"The data has shape {source.shape[own]}, but the model has {wanted[own]}. "
            "Fit a model to this data, or use `extend` for new slices."
        )
    check_units(form.units, stated_units(source.raw), "model")
    if form.labels and source.raw.labels:
        check_coordinates(form.labels.coords, source.raw.labels.coords, "model")


def check_new(form: OutputKind, shape: tuple[int, ...], source: Input, mode: int) -> None:
    """Refuse new slices along `mode` that do not agree with the model in every other mode."""
    order = mode_order(form, source)
    if len(order) != len(shape) or any(
        n != shape[m] for n, m in zip(source.shape, order, strict=True) if m != mode
    ):
        own = _own_modes(source)
        wanted = ", ".join("any" if m == mode else str(n) for m, n in enumerate(shape[own]))
        raise InputError(
            f"The new data has shape {source.shape[own]}, but the model needs ({wanted}). "
            "Give slices on the model's grid, and keep the dimension even for a single slice."
        )
    check_units(form.units, stated_units(source.raw), "model")
    if form.labels and source.raw.labels:
        check_coordinates(form.labels.coords, source.raw.labels.coords, "model", form.labels.dims[mode])
    if form.labels:
        joined_labels(form.labels, source.raw.labels, mode)


def joined_labels(labels: Labels, new: Labels | None, mode: int) -> Labels:
    """Return `labels` followed by `new`. A coordinate along `mode` that `new` lacks is dropped."""
    import pandas as pd
    import xarray as xr

    coords, dim, levels = labels.coords.to_dataset(), labels.dims[mode], labels.levels
    along = [name for name, values in coords.variables.items() if dim in values.dims]
    theirs: Any = new.coords if new else {}
    longer = xr.Coordinates()
    if (old := labels.index(mode)) is not None:
        if new is None or (added := new.index(new.dims.index(dim))) is None:
            raise InputError(
                f"The model has labels along {dim!r}, but the new data has none. Give it that coordinate."
            )
        index, first = _appended(old, added, dim), coords.variables[dim]
        levels = levels and (*levels[:mode], index, *levels[mode + 1 :])
        if isinstance(index, pd.MultiIndex):
            longer = xr.Coordinates.from_pandas_multiindex(index, dim)
        else:
            values = plain_labels(index) if levels else index
            longer = xr.Coordinates({dim: xr.Variable([dim], values, first.attrs, first.encoding)})
    shared = [name for name in along if name in theirs and name not in longer]
    others = {name: _concatenated(coords.variables[name], theirs.variables[name], dim) for name in shared}
    coords = coords.drop_vars(along).assign_coords(others).assign_coords(longer)
    return replace(labels, coords=coords.coords.copy(), levels=levels)


def _concatenated(old: Any, new: Any, dim: Any) -> Any:
    """Join two xarray Variables, also where they have a pandas type that xarray cannot join."""
    import pandas as pd
    import xarray as xr

    if isinstance(old.dtype, np.dtype) and isinstance(new.dtype, np.dtype):
        return xr.Variable.concat([old.to_base_variable(), new.to_base_variable()], dim)
    return xr.Variable(old.dims, pd.Index(old.data).append(pd.Index(new.data)), old.attrs, old.encoding)


def _appended(old: Any, new: Any, dim: Any) -> Any:
    """Join two pandas indexes, whose labels must be of one kind and all different."""
    import pandas as pd

    kinds = [
        getattr(index, "calendar", plain_labels(index).dtype.kind.translate(str.maketrans("iu", "ff")))
        for index in (old, new)
    ]
    if kinds[0] != kinds[1] or old.nlevels != new.nlevels:
        raise InputError(
            f"The new labels along {dim!r} are like {new[:1].tolist()[0]!r}, but the model's are like "
            f"{old[:1].tolist()[0]!r}. Make them alike."
        )
    if (again := find_labels(new, old.unique()) >= 0).any():
        raise InputError(
            f"The model already has {dim} = {new[np.argmax(again)]}. "
            "Give only new slices, or use `fill` for those that it has."
        )
    if isinstance(old, pd.CategoricalIndex):
        old = old.add_categories([label for label in new.unique() if label not in old.categories])
        return old.append(pd.CategoricalIndex(new.tolist(), dtype=old.dtype, name=old.name))
    if isinstance(old, pd.PeriodIndex) and isinstance(new, pd.DatetimeIndex):
        new = new.to_period(old.freq)
    return old.append(in_zone_of(new, old))


def window(form: OutputKind, shape: tuple[int, ...], source: Input) -> dict[int, slice]:
    """Return the rows of the model that `source` covers, for each mode in which it covers only a run."""
    found: dict[int, slice] = {}
    if form.labels and source.raw.labels:
        ours, theirs = form.labels.coords.indexes, source.raw.labels.coords.indexes
        for mode, dim in enumerate(form.labels.dims):
            if dim in ours and dim in theirs and len(theirs[dim]) < shape[mode] and ours[dim].is_unique:
                rows = find_labels(theirs[dim], ours[dim])
                if rows[0] >= 0 and (np.diff(rows) == 1).all():
                    found[mode] = slice(int(rows[0]), int(rows[-1]) + 1)
    return found
