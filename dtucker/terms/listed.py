"""Lists of entries: their census, gathering them from a grid, and a model's values at them."""

from dataclasses import dataclass

import numpy as np

from dtucker.algebra.products import Array
from dtucker.algebra.tucker import Box
from dtucker.kernels import listed_sweep as sparse
from dtucker.kernels.block import INDEX, Entries, layout_for, lexical_order
from dtucker.kernels.scan import ScanResult
from dtucker.terms.low_rank import LowRankTerm


def census_of(entries: Entries, along: int | None = None) -> ScanResult:
    """What `Scan(along=along)` finds in the unpacked `entries`."""
    lowest, highest = (float(end.reduce(entries.values, initial=np.nan)) for end in (np.fmin, np.fmax))
    ever = None
    if along is not None:
        ever = np.zeros([1 if mode == along else n for mode, n in enumerate(entries.shape)], bool)
        seen = entries.indices[:, entries.values == entries.values]
        seen[along] = 0
        ever[tuple(seen)] = True
    return ScanResult(entries.counts(), lowest, highest, (), along, ever)


Listed = tuple[Array, Array]


@dataclass(frozen=True)
class Gather:
    """The indices, counted so that the block starts at `start`, and the values of the observed entries."""

    start: tuple[int, ...]
    gathers = True

    def crop(self, box: Box) -> "Gather":
        return Gather(tuple(first + side.start for first, side in zip(self.start, box, strict=True)))

    def __call__(self, values: Array) -> Listed:
        return self.on_entries(Entries.of_block(values))

    def on_entries(self, entries: Entries) -> Listed:
        return entries.indices + np.array(self.start, INDEX)[:, None], entries.values

    @staticmethod
    def merge(first: Listed, second: Listed, mode: int) -> Listed:
        return np.hstack([first[0], second[0]]), np.concatenate([first[1], second[1]])


def in_layout(listed: Listed, shape: tuple[int, ...]) -> Entries:
    """What `Gather` found, in an order that does not depend on the blocks."""
    (indices, values), layout = listed, layout_for(shape)
    order = lexical_order(indices, shape, layout)
    return Entries(shape, indices.take(order, 1), values[order], layout)


def predict_at(surface: LowRankTerm, indices: Array) -> Array:
    """A surface without parts at `indices`, which is (order, entries), in float64."""
    shape = surface.tucker.shape
    order = lexical_order(indices, shape, layout_for(shape))
    result = np.empty(len(order))
    result[order] = sparse.predict(surface.tucker.astype(np.float64), indices.astype(INDEX).take(order, 1))
    result += surface.offset[
        tuple(rows if n > 1 else 0 for rows, n in zip(indices, surface.offset.shape, strict=True))
    ]
    return result
