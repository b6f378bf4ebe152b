"""Matching the ensemble of a model to one variable of some data."""

from zlib import crc32

import numpy as np

from dtucker.errors import InputError
from dtucker.fitted.matching import mode_order
from dtucker.fitted.model import FittedModel
from dtucker.io.input.open import Input
from dtucker.io.input.stacking import Stack, result_sources
from dtucker.terms.members import Members, Shallow, Shared
from dtucker.terms.standard_error import ErrorModel
from dtucker.terms.transform import OPEN, inward


def require_members(model: FittedModel) -> ErrorModel:
    """Return the model of the errors, or refuse if it cannot give members."""
    if model.errors is None or model.errors.components is None:
        cause = "no entries were held out to measure its error" if model.errors is None else "0.1.0 fitted it"
        raise InputError(
            f"This model cannot sample, since {cause}. "
            "Fit the default method, to data with at least ten observed entries."
        )
    return model.errors


def ensemble(model: FittedModel, source: Input, result: int, count: int, seed: int) -> tuple[Shared, Members]:
    """Return the map of one of the `result_sources` of `source`, and what makes members of its blocks."""
    errors, transform, part = require_members(model), model.fill.transform, result_sources(source)[result]
    shallow = model.aligned(Shallow(model.fill, errors), source, result, "flag")
    shared = Shared(
        (model.fill_map(source, result), model.error_map(source, result), shallow), part.form.dtype
    )
    order, own, circle = tuple(mode_order(model.form, source)[: len(part.shape)]), 0, None
    bounds, along = np.array(transform.bounds)[:, None], None
    if isinstance(source, Stack):
        *before, variable = model.variables[: source.wanted[result] + 1]
        own, circle = sum(len(one.slice_names) for one in before), variable.circle
        bounds = bounds.clip(*variable.bounds)
    if scaling := transform.by_slice:
        along = order.index(scaling.mode) if scaling.mode in order else None
        bounds = (scaling.bounds[:, [own]] if along is None else scaling.bounds).clip(*bounds)
    if circle:
        bounds, along = np.array(OPEN)[:, None], None
    rounded = np.array([inward(tuple(ends), part.form.dtype) for ends in bounds.T], float).T
    bounds = np.ascontiguousarray(np.where(np.isfinite(bounds), rounded, bounds))
    # Variables that have models of their own must not get the same noise.
    key = seed, crc32(str(model.form.labels and model.form.labels.name).encode())
    return shared, Members(
        count, key, errors, order, bounds, along, own, (circle.start, circle.turn) if circle else None
    )
