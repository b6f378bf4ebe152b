"""Plotting one slice of the data as observed, as filled, and its error."""

from collections.abc import Hashable, Mapping, Sequence
from contextlib import suppress
from math import prod
from numbers import Integral
from typing import Any

import numpy as np
from matplotlib.colors import Normalize
from pandas.errors import InvalidIndexError

from dtucker.algebra.products import Array
from dtucker.algebra.tucker import Box
from dtucker.display.axes import DimensionAxis, Picture, literal, panels, value_label
from dtucker.display.wording import dim_names, name_of
from dtucker.errors import InputError
from dtucker.execution.protocols import DataTensor
from dtucker.execution.threads import single_threaded_blas
from dtucker.fitted.model import FittedModel
from dtucker.io.input.open import Input
from dtucker.io.input.stacking import Stack, as_given, result_sources
from dtucker.io.output_kind import OutputKind
from dtucker.kernels.block import Block
from dtucker.kernels.protocols import BlockMap
from dtucker.options.dimensions import mode_number

# The most cells to draw, and to read with their halo. Of a larger slice, the middle is shown.
MOST_SHOWN, MOST_READ = 2**21, 2**26
# Of a few slices, the one with the best mix of entries and gaps is shown. If none has a gap, more are tried.
CANDIDATES = (7, 64)
UPRIGHT, ACROSS = {"lat", "latitude", "rlat", "y"}, {"lon", "long", "longitude", "rlon", "x"}
GAP_COLOUR = "0.85"


def draw_slice(
    model: FittedModel, source: Input, at: Mapping[Hashable, Any], truth: Input | None = None
) -> Picture:
    """Draw the figure that `Plots.slice` describes."""
    if truth is not None:
        _check_truth(truth, source)
    model = model.for_filling(source)
    maps = [model.fill_map(source)]
    maps += [model.error_map(source)] if model.errors and truth is None else []
    was_filled, tensor, truth = (
        model.flag_map(source),
        as_given(source).tensor(None),
        truth and as_given(truth),
    )
    # Of a stack, the first variable that is wanted is shown.
    last = {len(source.shape) - 1: source.wanted[0]} if isinstance(source, Stack) else {}
    circle = model.variables[source.wanted[0]].circle if isinstance(source, Stack) else None
    source, difference = result_sources(source)[0], circle.difference if circle else np.subtract
    fixed = _fixed_rows(source, at)
    shown = shown_modes(source, fixed)
    box = _choose_box(tensor, maps, was_filled, shown, fixed | last)

    def flat(values: Array) -> Array:
        return np.moveaxis(values, shown, range(len(shown))).reshape([values.shape[mode] for mode in shown])

    with single_threaded_blas():
        observed = flat(tensor.peek(box).values)
        filled, *standard_errors = (
            flat(function(tensor.peek(function.with_halo(box)), box)) for function in maps
        )
        if truth is not None:
            differences = difference(filled, flat(truth.tensor(None).peek(box).values))
            title, error = "filled − truth, in the gaps", np.where(np.isnan(observed), differences, 0)
        elif standard_errors:
            title, error = "standard error", standard_errors[0]
        else:
            around = tensor.peek(maps[0].with_halo(box))
            nothing = Block(np.full_like(around.values, np.nan), covariates=around.covariates)
            title, error = "model − observed", difference(flat(maps[0](nothing, box)), observed)

    scales = [DimensionAxis.of(source.form, source.shape, mode, box[mode]) for mode in shown]
    if len(shown) == 1:
        picture = _draw_series(source.form, scales[0], observed, filled, error, title)
    else:
        picture = _draw(source.form, scales, observed, filled, error, title, signed=not standard_errors)
    if place := _place(source, box[: len(source.shape)], shown):
        picture.suptitle(literal(place, 100))
    return picture


def _draw(
    form: OutputKind,
    scales: Sequence[DimensionAxis],
    observed: Array,
    filled: Array,
    error: Array,
    title: str,
    signed: bool,
) -> Picture:
    """Draw three panels, of which the first two share their colours. `title` is that of the error."""
    picture, axes = panels(3, (3.5, 3.7))
    colours = Normalize(*_range(filled))
    largest = _range(np.abs(np.where(error == 0, np.nan, error)))[1]
    pictures = (
        ("observed", observed, "viridis", colours),
        ("filled", filled, "viridis", colours),
        (title, error, "RdBu_r" if signed else "Oranges", Normalize(-largest * signed, largest)),
    )
    value = value_label(form, name_of(form) or "value")
    for panel, each, label in zip(axes, pictures, (value, value, value_label(form, "error")), strict=True):
        paint(panel, scales, *each, label)
    return picture


def _draw_series(
    form: OutputKind, scale: DimensionAxis, observed: Array, filled: Array, error: Array, title: str
) -> Picture:
    """Draw the observed and the filled values in one panel, and the error in another."""
    picture, (values, errors) = panels(2, (5.25, 3.1))
    values.plot(scale.places, filled, color="C1", linewidth=1, label="filled")
    values.plot(scale.places, observed, ".-", color="C0", linewidth=1, markersize=2, label="observed")
    values.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=2, frameon=False)
    values.set_ylabel(value_label(form, name_of(form) or "value"))
    errors.plot(scale.places, error, color="C1", linewidth=1)
    errors.set(title=title, ylabel=value_label(form, "error"))
    for panel in (values, errors):
        scale.label(panel.xaxis)
    return picture


def _check_truth(truth: Input, source: Input) -> None:
    ours, theirs = source.raw.dims, truth.raw.dims
    if truth.shape != source.shape:
        raise InputError(f"truth has shape {truth.shape}. Give it the data's, {source.shape}.")
    if ours and theirs and ours != theirs:
        raise InputError(f"truth has the dimensions {theirs}. Give it the data's, in their order: {ours}.")


def paint(
    panel: Any,
    scales: Sequence[DimensionAxis],
    title: str,
    values: Array,
    colours: str,
    norm: Any,
    label: str,
) -> None:
    """Draw a plane of values, with a bar of their colours that has this `label`."""
    rows, columns = scales
    mesh = panel.pcolormesh(columns.places, rows.places, values, cmap=colours, norm=norm, rasterized=True)
    panel.set(title=title, facecolor=GAP_COLOUR)
    columns.label(panel.xaxis)
    rows.label(panel.yaxis)
    # Rows without a coordinate run downwards, as in an image or a matrix.
    if rows.places.dtype.kind == "i" and rows.title.startswith("axis "):
        panel.invert_yaxis()
    panel.figure.colorbar(mesh, ax=panel, label=label, location="bottom")


def _range(values: Array) -> tuple[float, float]:
    """Return the range of a colour scale, leaving out the few outliers that would take up all of it."""
    finite = values[np.isfinite(values)]
    low, high = np.quantile(finite, (0.005, 0.995)) if len(finite) else (0, 1)
    return float(low), float(high)


def _fixed_rows(source: Input, at: Mapping[Hashable, Any]) -> dict[int, int]:
    """Return the position in each mode that `at` names."""
    if not isinstance(at, Mapping):
        raise InputError(f"at is {at!r}. Map dimensions to rows, as in {{'time': 3}}.")
    shape, labels, rows = source.shape, source.form.labels, {}
    for dim, given in at.items():
        mode = mode_number(dim, "at", len(shape), source.raw.dims)
        row = np.asarray(given)[()] if getattr(given, "shape", None) == () else given
        if labels and not isinstance(given, Integral) and (index := labels.index(mode)) is not None:
            row = _nearest_row(index, row)
        if not (isinstance(row, Integral) and -shape[mode] <= int(row) < shape[mode]):
            raise InputError(
                f"at has {given!r} for {dim!r}. Give a position below {shape[mode]}, or a label in range."
            )
        rows[mode] = int(row) % shape[mode]
    if len(rows) == len(shape):
        raise InputError(f"at fixes all {len(shape)} dimensions. Leave one or two to be shown.")
    return rows


def _nearest_row(index: Any, label: Any) -> Any:
    """Return the row of a label, or else the nearest if that is within a step of it, or else None."""
    with suppress(KeyError, TypeError, IndexError, ValueError, InvalidIndexError):
        return np.arange(len(index))[index.get_loc(label)].flat[0]
    with suppress(KeyError, TypeError, IndexError, ValueError, InvalidIndexError):
        ordered = index.unique().sort_values()
        step = (ordered[1:] - ordered[:-1]).max()
        (nearest,) = ordered.get_indexer([label], "nearest", tolerance=step)
        return np.flatnonzero(index == ordered[nearest])[0] if nearest >= 0 else None
    return None


def shown_modes(source: Input, fixed: Mapping[int, int]) -> list[int]:
    """Return the vertical and the horizontal mode, which are those of a map or else the longest two."""
    shape, names = source.shape, [name.lower() for name in dim_names(source.raw.dims, len(source.shape))]
    free = [mode for mode in range(len(shape)) if mode not in fixed]
    best = sorted(free, key=lambda mode: (names[mode] in UPRIGHT | ACROSS, shape[mode], mode))[-2:]
    return sorted(best, key=lambda mode: (names[mode] in ACROSS, names[mode] not in UPRIGHT, mode))


def _choose_box(
    tensor: DataTensor,
    maps: Sequence[BlockMap],
    was_filled: BlockMap,
    shown: Sequence[int],
    fixed: Mapping[int, int],
) -> Box:
    """Return the slice to show, cut to its middle if it is too large to draw or to read."""
    shape, sides = tensor.shape, {mode: tensor.shape[mode] for mode in shown}

    def box(share: float) -> Box:
        starts = (
            (n - sides[mode]) // 2 if mode in sides else fixed.get(mode, int(share * n))
            for mode, n in enumerate(shape)
        )
        return tuple(slice(start, start + sides.get(mode, 1)) for mode, start in enumerate(starts))

    def read() -> int:
        return max(prod(side.stop - side.start for side in each.with_halo(box(0.5))) for each in maps)

    def variety(candidate: Box) -> float:
        values, flags = (
            tensor.peek(candidate).values,
            was_filled(tensor.peek(was_filled.with_halo(candidate)), candidate),
        )
        return float(flags.sum() * ((values == values).sum() + 0.5))

    while max(sides.values()) > 64 and (prod(sides.values()) > MOST_SHOWN or read() > MOST_READ):
        sides[max(sides, key=sides.__getitem__)] //= 2
    if len(fixed) + len(shown) == len(shape):
        return box(0)
    for count in CANDIDATES:
        mix, share = max((variety(box(share)), share) for share in (np.arange(count) + 0.5) / count)
        if mix:
            break
    return box(share)


def _place(source: Input, box: Box, shown: Sequence[int]) -> str:
    """Describe where the slice lies along the other modes."""
    words = []
    for mode in (mode for mode in range(len(box)) if mode not in shown):
        title = DimensionAxis.of(source.form, source.shape, mode, box[mode]).title
        words.append(f"{title} = {DimensionAxis.text_at(source.form, source.shape, mode, box[mode].start)}")
    return ", ".join(words)
