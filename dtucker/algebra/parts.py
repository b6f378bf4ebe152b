"""The parts of a large convex answer. Each has a low rank in one mode only, so it may not fit in memory."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from numpy.typing import DTypeLike

from dtucker.algebra.products import Array, mode_product
from dtucker.algebra.tucker import Box, Tucker
from dtucker.errors import InputError


class Readable(Protocol):
    """An array that gives its values box by box."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    def __getitem__(self, box: Box, /) -> Any: ...


@dataclass(frozen=True)
class Part:
    """The tensor `coefficients ×ₖ factor` for k = `mode`. The coefficients may be on disk."""

    mode: int
    factor: Array
    coefficients: Readable

    def predict(self, box: Box, dtype: DTypeLike) -> Array:
        """Return the values in `box`, reading only the coefficients that they depend on."""
        mode = self.mode
        window = (*box[:mode], slice(0, self.factor.shape[1]), *box[mode + 1 :])
        coefficients = np.asarray(self.coefficients[window], dtype)
        return mode_product(coefficients, self.factor[box[mode]].astype(dtype), mode)


def rank_bound(tucker: Tucker, parts: Sequence[Part]) -> tuple[int, ...]:
    """Return a bound on the rank of a model, which is `tucker` or else the sum of `parts`.

    Only a part that stands alone bounds the rank of its mode.
    """
    if not parts:
        return tucker.rank
    alone = {parts[0].mode: parts[0].factor.shape[1]} if len(parts) == 1 else {}
    return tuple(alone.get(mode, length) for mode, length in enumerate(tucker.shape))


def require_core(parts: Sequence[Part]) -> None:
    """Refuse a model that is a sum of parts, for a use that needs its core."""
    if parts:
        raise InputError(
            "This model is a sum of parts whose core would be about as large as the data. "
            "Use its `parts`, or fit another method to `model.reconstruct()`."
        )
