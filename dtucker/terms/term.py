"""What every term of a model can do: predict, crop, extend and save itself."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Protocol, Self

from dtucker.algebra.products import Array
from dtucker.algebra.tucker import Box
from dtucker.kernels.block import Block
from dtucker.kernels.protocols import Each
from dtucker.terms.low_rank import LowRankTerm, NewSlices


@dataclass(frozen=True)
class Surroundings:
    """What a term may use to predict one box. All values are transformed.

    `observed` gives the data, and `earlier` the sum of the terms before this one, in any box within the
    term's halo. For a term without a preferred block, that sum is a view of the total that it adds to.
    `wanted` broadcasts against the box, and is true in the gaps that are to be filled.
    """

    observed: Callable[[Box], Block]
    earlier: Callable[[Box], Array]
    low_rank: LowRankTerm
    wanted: Callable[[Box], Array]
    each: Each


@dataclass(frozen=True)
class StoredTerm:
    """A term as it is saved: attributes that JSON can hold, and arrays by name, which have no NaN."""

    attrs: Mapping[str, Any]
    arrays: Mapping[str, Array]


class Term(Protocol):
    """A term that adds to the low-rank one. A new kind of term is listed in `fill.TERMS`."""

    # The name of its attributes in a saved model.
    name: ClassVar[str]

    @property
    def preferred_block(self) -> tuple[int, ...] | None: ...

    @property
    def needs_weights(self) -> bool:
        """Whether the term was fitted to weighted data, and cannot use such data without its weights."""

    def with_halo(self, box: Box) -> Box:
        """Return the box of the data that the prediction in `box` depends on."""

    def add_to(self, total: Array, box: Box, surroundings: Surroundings) -> None:
        """Add the term's prediction for `box` to `total`."""

    def crop(self, mode: int, rows: slice) -> Self | None:
        """Return the term for a run of slices, or None if it says nothing of so few."""

    def extend(self, new: NewSlices) -> Self | None:
        """Return the term with new slices after its own, or None if it does not hold for them."""

    def to_stored(self) -> StoredTerm: ...

    @classmethod
    def from_stored(cls, stored: StoredTerm, shape: tuple[int, ...]) -> Self: ...
