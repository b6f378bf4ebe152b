"""Measuring where a model fills one variable, and how large its standard errors are there."""

from dataclasses import dataclass
from math import prod
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from dtucker.algebra.products import Array
from dtucker.algebra.tucker import relative
from dtucker.display.slice_plot import shown_modes
from dtucker.execution.blocks import HALO_BLOCK_BYTES, Region, map_shape
from dtucker.execution.protocols import DataTensor
from dtucker.execution.threads import single_threaded_blas
from dtucker.fitted.filled_cells import FILLED, GIVEN, CellCounts, cell_states, computed
from dtucker.fitted.matching import mode_order
from dtucker.fitted.model import FittedModel
from dtucker.io.input.open import Input
from dtucker.io.input.stacking import Stack, as_given, result_sources

if TYPE_CHECKING:
    from distributed import Client

# A map with a longer side than this is coarsened.
MOST_PIXELS = 1024
# The standard errors of larger data are those of blocks that are spread over it.
MOST_ERROR_CELLS = 2**24
# Slices differ if the standard error of one is this many times that of another.
UNLIKE = 1.5


@dataclass(frozen=True)
class FillSurvey:
    """For each slice of each mode of `variable`: the cells `given` and `filled`, and the latter's `errors`.

    Those are RMS standard errors, NaN where none was measured, and `error` is that of all the filled cells.
    `shares` is the share of filled values on the plane of the modes `shown`, in pixels of `steps` cells.
    `at` has the rows of a slice with filled cells. If the slices of the mode `scaled` have units of their
    own, their `spreads` are their standard deviations.
    """

    variable: Input
    given: list[Array]
    filled: list[Array]
    errors: list[Array]
    error: float | None
    shown: list[int]
    steps: list[int]
    shares: Array
    at: dict[Any, int]
    scaled: int | None
    spreads: Array | None

    @classmethod
    def of(cls, model: FittedModel, source: Input, result: int, client: "Client | None") -> Self:
        """Read the data once for the counts, and up to `MOST_ERROR_CELLS` of it again for the errors."""
        import xarray as xr

        variable, tensor = result_sources(source)[result], as_given(source).tensor(client)
        modes, scaled, spreads = range(len(variable.shape)), None, None
        if (scaling := model.fill.transform.by_slice) and scaling.mode in modes:
            scaled, spreads = (
                mode_order(model.form, source).index(scaling.mode),
                scaling.scales * scaling.spread,
            )
        shown = shown_modes(variable, {})
        # Slices in unlike units cannot share a scale of colours.
        drawn = shown_modes(variable, {} if scaled is None else {scaled: 0})
        fixed = [mode for mode in modes if mode not in drawn]
        steps = [-(-variable.shape[mode] // MOST_PIXELS) for mode in shown]

        def sums(cells: Any) -> list[Any]:
            plane = (
                xr.DataArray(cells, dims=modes).sum([m for m in modes if m not in shown]).transpose(*shown)
            )
            pixels = plane.coarsen(dict(zip(shown, steps, strict=True)), "trim").reduce(np.sum).data
            return [pixels, cells.sum(tuple(drawn)), *(_by_slice(cells, mode) for mode in modes)]

        states = cell_states(model, source, tensor, result)
        (given_map, given_at, *given), (filled_map, filled_at, *filled) = computed(
            source, client, sums(states == GIVEN), sums(states == FILLED)
        )
        best = np.unravel_index(np.argmax(filled_at * (given_at + 0.5)), np.shape(filled_at))
        errors, error = _errors(model, source, result, tensor, filled)
        shares, at = _ratio(filled_map, filled_map + given_map), dict(zip(fixed, map(int, best), strict=True))
        return cls(variable, given, filled, errors, error, shown, steps, shares, at, scaled, spreads)

    @property
    def counts(self) -> CellCounts:
        return CellCounts(prod(self.variable.shape), int(self.given[0].sum()), int(self.filled[0].sum()))

    @property
    def is_sampled(self) -> bool:
        return prod(self.variable.shape) > MOST_ERROR_CELLS

    def share_along(self, mode: int) -> Array:
        """Return the share of each slice's values that are filled."""
        return _ratio(self.filled[mode], self.filled[mode] + self.given[mode])

    @property
    def unlike_modes(self) -> list[int]:
        """The modes whose slices differ in their error."""
        if self.error is None:
            return []
        if self.scaled is not None:
            return [self.scaled]
        return [m for m, errors in enumerate(self.errors) if np.nanmax(errors) > UNLIKE * np.nanmin(errors)]


def _errors(
    model: FittedModel, source: Input, result: int, tensor: DataTensor, filled: list[Array]
) -> tuple[list[Array], float | None]:
    """Return the RMS standard error of the filled cells in each slice, and in all."""
    if model.errors is None:
        return [], None
    function, shape = model.error_map(source, result), tensor.shape
    unit = as_given(source).form.chunks or (*(1 for _ in filled), *shape[len(filled) :])
    block = map_shape(shape, unit, source.form.dtype.itemsize, function.preferred_block, HALO_BLOCK_BYTES)
    boxes = [
        part.box
        for part in Region.whole(shape, block).parts()
        if all(counts[side].any() for counts, side in zip(filled, part.box, strict=False))
    ]
    if prod(map(len, filled)) > MOST_ERROR_CELLS:
        chosen = np.random.default_rng(0).permutation(len(boxes))[: -(-MOST_ERROR_CELLS // prod(block))]
        boxes = [boxes[number] for number in chosen]
    squares, counts = ([np.zeros(len(rows)) for rows in filled] for _ in range(2))
    for box in boxes:
        with single_threaded_blas():
            given = tensor.peek(outer := function.with_halo(box))
            errors, gaps = function(given, box), np.isnan(given.values[relative(box, outer)])
        if isinstance(source, Stack):
            errors, gaps = (each[..., source.wanted[result]] for each in (errors, gaps))
        is_filled = gaps & ~np.isnan(errors)
        squared = np.square(np.where(is_filled, errors, 0), dtype=float)
        for mode in range(len(filled)):
            squares[mode][box[mode]] += _by_slice(squared, mode)
            counts[mode][box[mode]] += _by_slice(is_filled, mode)
    error = float(np.sqrt(squares[0].sum() / counts[0].sum())) if counts[0].any() else None
    return [np.sqrt(_ratio(*pair)) for pair in zip(squares, counts, strict=True)], error


def _by_slice(cells: Any, mode: int) -> Any:
    return cells.sum(tuple(other for other in range(cells.ndim) if other != mode))


def _ratio(above: Array, below: Array) -> Array:
    return np.asarray(above / np.where(below > 0, below, np.nan))
