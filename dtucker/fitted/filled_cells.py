"""Finding which cells of some data a model fills, and counting them."""

from dataclasses import dataclass
from math import prod
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from dtucker.algebra.products import Array, crop_broadcast
from dtucker.algebra.tucker import Box, relative
from dtucker.execution.protocols import DataTensor
from dtucker.fitted.matching import mode_order
from dtucker.fitted.model import FittedModel
from dtucker.io.input.open import Input
from dtucker.io.input.stacking import Stack, as_given, result_sources
from dtucker.io.limits import MOST_FILLED_CELLS
from dtucker.io.stored_array import Access
from dtucker.kernels.block import Block
from dtucker.kernels.protocols import BlockMap, Each, merge_sums
from dtucker.kernels.reordering import Reordered, in_order
from dtucker.terms.land_and_domain import Domain

if TYPE_CHECKING:
    from distributed import Client

LEFT_MISSING, FILLED, GIVEN = 0, 1, 2


@dataclass(frozen=True)
class CellCounts:
    """Of all the `cells`, those whose values were `given`, and those that are `filled`."""

    cells: int
    given: int
    filled: int

    @property
    def left_missing(self) -> int:
        return self.cells - self.given - self.filled


def count_cells(model: FittedModel, source: Input, tensor: DataTensor, client: "Client | None") -> CellCounts:
    """Count the cells of all the variables in one pass. `tensor` is that of `source`."""
    results = range(len(result_sources(source)))
    # Entries that span too many cells to be filled have no gaps to measure.
    has_limit = model.options.get("max_gap") and not (
        source.form.listed and prod(source.shape) > MOST_FILLED_CELLS
    )
    if has_limit or (isinstance(source, Stack) and len(results) != source.shape[-1]):
        given = tensor if as_given(source) is source else as_given(source).tensor(client)
        states = [cell_states(model, source, given, result) for result in results]
        sums = computed(source, client, *((one == kind).sum() for kind in (GIVEN, FILLED) for one in states))
        return CellCounts(sum(one.size for one in states), *np.reshape(sums, (2, -1)).sum(1).tolist())
    kernel, order = _CountGiven(model.fill.domain), tuple(mode_order(model.form, source))
    if source.raw.access is Access.LISTED:
        given, inside = kernel(in_order(source.entries(), order)).tolist()
    else:
        given, inside = Reordered(tensor, order).reduce(kernel).tolist()
    cells = prod(model.shape)
    return CellCounts(cells, given, cells - model.fill.domain.outside_cells(model.shape) - inside)


def cell_states(model: FittedModel, source: Input, tensor: DataTensor, result: int) -> Any:
    """Return the state of each cell of one variable, lazily if `tensor` of `as_given(source)` is chunked."""
    states = tensor.map(_States(model.flag_map(source, result)), np.dtype(np.int8))
    return states[..., source.wanted[result]] if isinstance(source, Stack) else states


def computed(source: Input, client: "Client | None", *arrays: Any) -> tuple[Any, ...]:
    """Compute arrays that were made from `source` together, so that it is read once."""
    from dask.base import compute

    is_local = any(raw.private or raw.access is Access.LISTED for raw in source.arrays)
    return tuple(compute(*arrays, scheduler="threads" if is_local else client or "threads"))


@dataclass(frozen=True)
class _CountGiven:
    """The kernel that counts the values that are given, and those of them that lie in the `domain`."""

    domain: Domain
    merge = staticmethod(merge_sums)

    def crop(self, box: Box) -> Self:
        return type(self)(Domain(tuple(crop_broadcast(mask, box) for mask in self.domain.masks)))

    def __call__(self, block: Block) -> Array:
        given = inside = block.values == block.values
        for mask in self.domain.masks:
            inside = inside & block.spread_over(mask)
        return np.array([np.count_nonzero(given), np.count_nonzero(inside)])


@dataclass(frozen=True)
class _States:
    """The map that gives the state of each cell, from the map of the `flags` of what is filled."""

    flags: BlockMap

    @property
    def preferred_block(self) -> tuple[int, ...] | None:
        return self.flags.preferred_block

    def with_halo(self, box: Box) -> Box:
        return self.flags.with_halo(box)

    def __call__(self, block: Block, box: Box, each: Each = map) -> Array:
        gaps = np.isnan(block.values[relative(box, self.with_halo(box))])
        return np.where(gaps, self.flags(block, box, each), np.int8(GIVEN))
