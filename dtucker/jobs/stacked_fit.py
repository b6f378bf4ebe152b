"""Fitting a series, a direction or several variables as one array with an extra last mode."""

from collections.abc import Mapping
from dataclasses import fields, replace
from functools import cache
from math import inf, pi
from numbers import Integral
from typing import Any, cast

import numpy as np

from dtucker.algebra.products import Array
from dtucker.errors import InputError
from dtucker.execution.blocks import Region
from dtucker.execution.protocols import DataTensor
from dtucker.fitted.matching import stated_units
from dtucker.fitted.model import FittedModel
from dtucker.io.input.directions import ROUNDING, Circle, is_direction, stated_turn
from dtucker.io.input.open import Input, open_input
from dtucker.io.input.stacking import Stack, Variable
from dtucker.kernels.block import Block
from dtucker.kernels.protocols import SameInEveryBox
from dtucker.methods.monitor import Monitor
from dtucker.methods.solution import Geometry
from dtucker.options.declaration import DIMENSION, DIMENSION_OR_FALSE, DIMENSIONS
from dtucker.options.dimensions import Rank, mode_number, rank_limits
from dtucker.options.fit import Options
from dtucker.terms.transform import narrowed


def open_to_fit(data: Any, options: Options, reading: Mapping[str, Any]) -> Input:
    """Open the variable, or those of a joint fit. Stack them unless the methods can take it as it is."""
    names: Any = reading.get("var")
    is_joint = options.joint and isinstance(names, list)
    parts = [open_input(data, **{**reading, "var": name}) for name in (names if is_joint else [names])]
    variables = [Variable(part.name, stated_units(part.raw), _circle(part, options)) for part in parts]
    if not (is_joint or variables[0].circle or len(parts[0].shape) == 1):
        return parts[0]
    if len(parts[0].shape) == 1 and not is_joint and not options.is_plain:
        name = "method" if not options.is_auto else "nonnegative"
        raise InputError(
            f"{name} needs data of two or more dimensions, but this is a single series. "
            "Leave it out, or fold the series, as into days and hours."
        )
    for part in parts:
        if (bounds := options.clip()) and part.decoder.slack < inf:
            narrowed(bounds, part.decoder.allowed)
    return Stack.of(parts, variables)


def _circle(source: Input, options: Options) -> Circle | None:
    """Return the circle on which a variable is to be fitted, if it is a direction."""
    attrs = (source.raw.labels or source.raw).attrs
    is_told = (
        options.transform is None and options.is_plain and options.bounds is None and is_direction(attrs)
    )
    if not (is_told or options.transform == "angle"):
        return None
    return Circle(stated_turn(attrs) or (360.0 if _exceeds(source, 2 * pi * (1 + ROUNDING)) else 2 * pi))


def _exceeds(source: Input, size: float) -> bool:
    """Return whether any value is larger than `size`. Reading ends with the first block that has one."""
    tensor, blocks = source.tensor(None), Region.whole(source.shape, source.form.chunks or source.shape)
    return any((np.abs(tensor.peek(block.box).values) > size).any() for block in blocks.parts())


def rank_of_stack(rank: Any, stack: Stack) -> Rank:
    """Return the `rank` of a stack. One that is given for the data's dimensions leaves the last mode free."""
    is_whole = np.ndim(rank) == 1 and len(rank) == len(stack.shape) and stack.shape[-1] > 1
    if rank is None or isinstance(rank, Mapping) or is_whole:
        return cast(Rank, rank)
    return *rank_limits(rank, stack.shape[:-1], None), stack.shape[-1]


def options_of_stack(options: Options, stack: Stack) -> Options:
    """Return the options with their numbers of dimensions, which count the data's, as modes of the stack."""
    order = len(stack.shape) - 1

    def from_start(dim: Any, name: str) -> Any:
        if isinstance(dim, list | tuple):
            return [from_start(one, name) for one in dim]
        return mode_number(dim, name, order, None) if isinstance(dim, Integral) and int(dim) < 0 else dim

    changes: dict[str, Any] = {}
    for each in fields(options):
        if isinstance(value := getattr(options, each.name), Mapping):
            changes[each.name] = {from_start(dim, each.name): one for dim, one in value.items()}
        elif each.metadata["kind"] in (DIMENSION, DIMENSION_OR_FALSE, DIMENSIONS):
            changes[each.name] = from_start(value, each.name)
    weights: Any = options.mode_weights
    if np.ndim(weights) == 1 and len(weights) == order:
        changes["mode_weights"] = [*weights, 1.0]
    # The gaps of a series have only their neighbours to go by.
    if options.smooth is True or (options.smooth is None and order == len(stack.variables) == 1):
        changes["smooth"] = list(range(order))
    if options.is_plain and options.scale_along is None:
        # Each variable has units of its own, which a cosine shares with its sine.
        changes["scale_along"] = order if len(stack.variables) > 1 else False
    if all(variable.circle for variable in stack.variables):
        changes["transform"] = "angle"
    return replace(options, **changes)


def geometry_of_stack(geometry: Geometry, stack: Stack) -> Geometry:
    """Return the `geometry` of a stack's first variable with the last mode added."""
    return replace(
        geometry,
        positions=(*geometry.positions, np.arange(stack.shape[-1], dtype=float)),
        dims=stack.raw.dims,
        domain=None if geometry.domain is None else geometry.domain[..., None],
        valid=stack.decoder.allowed,
        is_stacked=True,
    )


def with_variables(model: FittedModel, stack: Stack, given: DataTensor, monitor: Monitor) -> FittedModel:
    """Return the model of a stack with the range of each variable. `given` is the tensor of `as_given`.

    The fit saw neither the angles nor each variable alone, so this makes a pass if it needs their extremes.
    """

    @cache
    def extremes() -> Array:
        return monitor.recall("the extremes", lambda: given.reduce(_Extremes()))

    variables, before = [], given.reads
    for number, (variable, part) in enumerate(zip(stack.variables, stack.parts, strict=True)):
        (low, high), circle = part.decoder.allowed, variable.circle
        if stack.shape[-1] == 1 or (
            # A range that may be stale holds only if the data keeps it.
            (low, high) != (-inf, inf)
            and not part.decoder.enforces_range
            and not low <= extremes()[0, number] <= extremes()[1, number] <= high
        ):
            low, high = -inf, inf
        if circle:
            is_stated = high - low <= circle.turn * (1 + ROUNDING)
            circle = circle.holding(*((low, high) if is_stated else extremes()[:, number]))
        variables.append(replace(variable, circle=circle, bounds=(low, high)))
    report, choices = model.report, model.report.choices
    if choices and model.options["transform"] == "angle":
        choices = replace(choices, transform="angle")
    report = replace(report, reads=report.reads + given.reads - before, choices=choices)
    return replace(model, variables=tuple(variables), report=report)


class _Extremes(SameInEveryBox):
    """The kernel that finds a row of the lowest and a row of the highest value of each last slice.

    The last mode of a stack is never cut.
    """

    def __call__(self, block: Block) -> Array:
        values = block.dense().values.reshape(-1, block.shape[-1])
        return np.array([np.fmin.reduce(values, initial=inf), np.fmax.reduce(values, initial=-inf)])

    @staticmethod
    def merge(first: Array, second: Array, mode: int) -> Array:
        return np.array([np.minimum(first[0], second[0]), np.maximum(first[1], second[1])])
