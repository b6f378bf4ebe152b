"""Fitting variables as the slices of one more mode, and taking the results apart again.

A single series is one slice, since the methods need two modes. A direction is two slices, its cosine and its
sine. The variables of a joint fit follow one another. A `Stack` is an input like any other, so nothing below
the job knows of this; only the results go back through `Unstacked` and `VariableTensor`.
"""

from collections.abc import Hashable, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property, partial
from itertools import count
from typing import Any, Literal, Self

import numpy as np

from dtucker.algebra.products import Array
from dtucker.algebra.tucker import Box, relative, whole_box
from dtucker.errors import InputError
from dtucker.execution.protocols import DataTensor, Mappable, Target
from dtucker.io.cf_decoding import Decoder, Packing
from dtucker.io.coordinates import check_coordinates
from dtucker.io.input.directions import Circle
from dtucker.io.input.mask_weights_and_covariates import StoreSource
from dtucker.io.input.open import Input
from dtucker.io.limits import check_shape
from dtucker.io.output_kind import Labels, OutputKind
from dtucker.io.stored_array import Access, LazyArray, StoredArray
from dtucker.kernels.block import Block
from dtucker.kernels.protocols import BlockMap, Each
from dtucker.terms.transform import Bounds, Transform, narrowed

DIM = "variable"
# What a map gives: filled values, their standard errors, or the flags of what was filled.
Quantity = Literal["fill", "error", "flag"]


@dataclass(frozen=True)
class Variable:
    """What a model knows of a variable in its stack. A direction has a `circle`; a fill stays in `bounds`."""

    name: Hashable
    units: str | None = None
    circle: Circle | None = None
    bounds: Bounds = (-np.inf, np.inf)

    @property
    def slice_names(self) -> list[str]:
        name = "values" if self.name is None else str(self.name)
        return [f"cos {name}", f"sin {name}"] if self.circle else [name]

    def within_range(self, source: Input) -> Self:
        """Return this with bounds that keep to the valid range of other data, unless that may be stale."""
        decoder = source.decoder
        return (
            replace(self, bounds=narrowed(self.bounds, decoder.allowed)) if decoder.enforces_range else self
        )

    def to_attrs(self) -> dict[str, Any]:
        return asdict(self) | {"bounds": [str(bound) for bound in self.bounds]}

    @classmethod
    def from_attrs(cls, attrs: dict[str, Any]) -> Self:
        circle, (low, high) = attrs["circle"], map(float, attrs["bounds"])
        return cls(attrs["name"], attrs["units"], circle and Circle(**circle), (low, high))


def stacked(variables: Sequence[Variable], *values: Array) -> Array:
    """Return the slices of all `variables`, from the `values` of each."""
    pairs = zip(variables, values, strict=True)
    return np.stack([one for v, x in pairs for one in (v.circle.points(x) if v.circle else [x])], axis=-1)


@dataclass(frozen=True, kw_only=True)
class Stack(Input):
    """The input whose last mode has the slices of `variables`, each of which is open as one of `parts`.

    Only the variables whose numbers are `wanted` get results.
    """

    parts: tuple[Input, ...]
    variables: tuple[Variable, ...]
    wanted: tuple[int, ...]

    @classmethod
    def of(
        cls, parts: Sequence[Input], variables: Sequence[Variable], wanted: Sequence[int] | None = None
    ) -> Self:
        """Refuse variables on different grids. Nothing is read from a store."""
        first, names = parts[0], [name for variable in variables for name in variable.slice_names]
        for part in parts:
            _check_grid(part, first)
            part.form.check_size(part.shape)
        check_shape(shape := (*first.shape, len(names)), listed=False)
        dtype = np.result_type(*(part.decoder.dtype for part in parts))
        dims = first.raw.dims and (*first.raw.dims, _free_name(first))
        name = first.name if len(parts) == 1 else ", ".join(str(part.name) for part in parts)
        shared = variables[0].units if len({one.units for one in variables}) == 1 else None
        units: dict[Hashable, Any] = {"units": shared} if shared else {}
        lazy_chunks = first.raw.lazy_chunks and (*first.raw.lazy_chunks, (len(names),))
        labels, rows, allowed = first.form.labels, first.raw.rows, first.decoder.allowed
        if len(names) > 1:
            # These describe one variable, and only a single series is still that.
            labels = labels and replace(labels, name=name, attrs=units, encoding={})
            rows, allowed = rows and replace(rows, name=name), (-np.inf, np.inf)
        plain = Packing.of({}, dtype)
        raw = StoredArray(
            _stacked_array(parts, tuple(variables), shape, dtype),
            dims,
            units,
            {"chunks": (*first.chunks, len(names))},
            labels and _with_mode(labels, dims, names),
            name,
            more_paths=tuple(path for part in parts for path in part.raw.paths),
            lazy_chunks=lazy_chunks,
            rows=rows,
        )
        return cls(
            raw,
            Decoder((), plain, plain, allowed, np.inf, joined=any(part.decoder.drops for part in parts)),
            first.missing_value,
            weights=first.weights and replace(first.weights, order=len(shape)),
            covariates=tuple(replace(one, order=len(shape)) for one in first.covariates),
            parts=tuple(parts),
            variables=tuple(variables),
            wanted=tuple(range(len(parts)) if wanted is None else wanted),
        )

    @property
    def arrays(self) -> list[StoredArray]:
        return [raw for part in self.parts for raw in part.arrays]

    @cached_property
    def as_given(self) -> "Stack":
        """The stack with one slice for each variable, in which directions are still angles."""
        if not any(variable.circle for variable in self.variables):
            return self
        plain = Stack.of(self.parts, [replace(one, circle=None) for one in self.variables], self.wanted)
        return replace(plain, covariates=self.covariates)


def result_sources(source: Input) -> list[Input]:
    """Return the variables of an input that get results, which are all there is unless it is a stack."""
    return [source.parts[number] for number in source.wanted] if isinstance(source, Stack) else [source]


def as_given(source: Input) -> Input:
    """Return the input whose tensor the maps of results are applied to."""
    return source.as_given if isinstance(source, Stack) else source


def result_tensors(source: Input, tensor: DataTensor) -> list[Mappable]:
    """Return what gives each result, from the `tensor` of `as_given(source)`."""
    if isinstance(source, Stack):
        return [VariableTensor(tensor, part) for part in result_sources(source)]
    return [tensor]


def without_last_mode(form: OutputKind) -> OutputKind:
    """Return the form of a stack's grid, which for a single series is that of the series."""
    labels = form.labels and replace(
        form.labels,
        dims=form.labels.dims[:-1],
        coords=form.labels.coords.to_dataset().drop_vars(form.labels.dims[-1:], errors="ignore").coords,
        levels=form.labels.levels and form.labels.levels[:-1],
    )
    return replace(form, chunks=form.chunks and form.chunks[:-1], labels=labels)


@dataclass(frozen=True)
class Unstacked:
    """The map from the variables as they are given to a `quantity` of the one with this `number`.

    `function` is a map of the slices that were fitted. The result is the same all along the last mode.
    """

    function: BlockMap
    variables: tuple[Variable, ...]
    number: int
    quantity: Quantity

    @property
    def preferred_block(self) -> tuple[int, ...] | None:
        return self.function.preferred_block and (*self.function.preferred_block[:-1], len(self.variables))

    def with_halo(self, box: Box) -> Box:
        return *self.function.with_halo(self._own(box))[:-1], slice(0, len(self.variables))

    def __call__(self, block: Block, box: Box, each: Each = map) -> Array:
        own, variable = self._own(box), self.variables[self.number]
        outer = self.function.with_halo(own)
        result = self.function(self._slices(block, outer[-1]), own, each)
        if variable.circle and self.quantity != "flag":
            result = (variable.circle.angles if self.quantity == "fill" else variable.circle.errors)(result)
        else:
            result = result[..., 0]
        if self.quantity == "fill":
            result = np.ascontiguousarray(result)
            given = block.values[relative(own, outer)[:-1]][..., self.number]
            Transform(bounds=variable.bounds).fill_gaps(result, given)
        return np.broadcast_to(result[..., None], (*result.shape, box[-1].stop - box[-1].start))

    def _own(self, box: Box) -> Box:
        """Return the box of the variable's own slices."""
        *before, own = (len(one.slice_names) for one in self.variables[: self.number + 1])
        return *box[:-1], slice(sum(before), sum(before) + own)

    def _slices(self, block: Block, side: slice) -> Block:
        """Return the fitted slices in `side`, from a block with all the variables."""
        values = stacked(self.variables, *np.moveaxis(block.values, -1, 0))
        owners = [number for number, one in enumerate(self.variables) for _ in one.slice_names][side]
        spread = block.each(lambda array: array.take(owners, axis=-1))
        return spread.with_values(np.ascontiguousarray(values[..., side]))


@dataclass(frozen=True)
class VariableTensor:
    """What gives the results of `Unstacked` maps the shape, type and chunks of the variable `part`.

    `tensor` is that of the stack as it is given.
    """

    tensor: DataTensor
    part: Input

    def map(self, function: BlockMap, dtype: np.dtype | None = None) -> Any:
        result, form = self.tensor.map(function, dtype), self.part.form
        result = result[..., 0].astype(dtype or form.dtype)
        if isinstance(result, np.ndarray) or form.chunks is None:
            return np.asarray(result)
        return result.rechunk(self.part.raw.lazy_chunks) if self.part.raw.lazy_chunks else result

    def write(self, function: BlockMap, target: Target) -> None:
        written = target.written and replace(target.written, done=target.written.done[..., None])
        unit = (*target.unit, self.tensor.shape[-1])
        self.tensor.write(function, Target(_FirstSlice(target.array), unit, target.path, written))


@dataclass(frozen=True)
class _FirstSlice:
    """An array to assign to that stores the first slice of what it is given."""

    array: Any

    @property
    def dtype(self) -> Any:
        return self.array.dtype

    def __setitem__(self, box: Box, values: Array) -> None:
        self.array[box[:-1]] = values[..., 0]


def _check_grid(part: Input, first: Input) -> None:
    if (part.shape, part.raw.dims) != (first.shape, first.raw.dims):
        theirs, ours = (
            dict(zip(x.raw.dims, x.shape, strict=True)) if x.raw.dims else x.shape for x in (part, first)
        )
        raise InputError(
            f"joint needs variables on one grid, but {part.name} has {theirs} and {first.name} has {ours}. "
            "Give them the same dimensions in the same order, or leave joint out."
        )
    if part is not first and part.raw.labels and first.raw.labels:
        check_coordinates(part.raw.labels.coords, first.raw.labels.coords, f"variable {part.name}")


def _free_name(source: Input) -> str:
    """Return the name of the last mode, which no dimension or coordinate of the data has."""
    taken = {*(source.raw.dims or ()), *(source.raw.labels.coords if source.raw.labels else ())}
    return next(name for k in count() if (name := DIM + "_" * k) not in taken)


def _with_mode(labels: Labels, dims: Any, names: list[str]) -> Labels:
    """Return the labels with one more mode. Its slices are named if there are several."""
    import pandas as pd

    index = pd.Index(names, dtype=object, name=dims[-1])
    coords = labels.coords.assign({dims[-1]: index.to_numpy()}) if len(names) > 1 else labels.coords
    levels = labels.levels and (*labels.levels, index)
    return replace(labels, dims=dims, coords=coords, levels=levels, other_columns=None)


def _stacked_array(
    parts: Sequence[Input], variables: tuple[Variable, ...], shape: tuple[int, ...], dtype: np.dtype
) -> Any:
    """Return the decoded slices as a NumPy array, as a Dask array, or as one that reads on demand."""
    if any(raw.access is Access.GRAPH for part in parts for raw in part.arrays):
        import dask.array as da

        first, *others = (part.lazy_values() for part in parts)
        return da.map_blocks(
            partial(stacked, variables),
            first,
            *(other.rechunk(first.chunks) for other in others),
            new_axis=first.ndim,
            chunks=(*first.chunks, shape[-1:]),
            meta=np.empty((0,) * len(shape), dtype),
            token="dtucker-stack",
        )
    read = partial(_read, variables, [replace(part, weights=None)._source() for part in parts])
    if all(part.raw.access is Access.MEMORY for part in parts):
        return read(whole_box(shape))
    return LazyArray(shape, dtype, read)


def _read(variables: Sequence[Variable], sources: Sequence[StoreSource], box: Box) -> Array:
    values = stacked(variables, *(source.read(box[:-1]).values for source in sources))
    return np.ascontiguousarray(values[..., box[-1]])
