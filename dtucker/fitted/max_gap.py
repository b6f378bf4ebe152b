"""Leaving long gaps missing: the option `max_gap`, and the map that applies it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

import numpy as np

from dtucker.algebra.products import Array, along
from dtucker.algebra.tucker import Box, relative
from dtucker.errors import InputError
from dtucker.io.coordinates import plain_labels
from dtucker.io.input.open import Input
from dtucker.io.input.time_space_and_domain import time_modes
from dtucker.kernels.block import Block
from dtucker.kernels.protocols import BlockMap, Each
from dtucker.options.declaration import is_whole
from dtucker.options.dimensions import mode_number

# For each dimension, a count of cells, the text of a duration, or None for no limit.
Limits = Sequence[int | str | None]
# A box is at least this many times as long as the longest gap, so that its halo costs little.
HALOS_IN_A_BOX = 16


def gap_limits(given: Any, source: Input) -> Limits | None:
    """Return the option `max_gap` for each dimension of a variable, or refuse it if it does not suit that."""
    order = len(source.shape)
    if given is None or given is False:
        return None
    if isinstance(given, Mapping):
        by_mode = {mode_number(dim, "max_gap", order, source.raw.dims): one for dim, one in given.items()}
    elif isinstance(given, list | tuple):
        if len(given) != order:
            raise InputError(
                f"max_gap is {given!r}, but the data has {order} dimensions. Name those to limit."
            )
        by_mode = dict(enumerate(given))
    elif len(times := [0] if order == 1 else time_modes(source)) == 1:
        by_mode = {times[0]: given}
    else:
        example = {(source.raw.dims or [0])[0]: given}
        raise InputError(
            f"max_gap is {given!r}, but no one dimension is known to be time. Name one, as in {example}."
        )
    limits = [_plain(by_mode.get(mode)) for mode in range(order)]
    reaches(limits, source)
    return limits


def _plain(limit: Any) -> int | str | None:
    if isinstance(limit, str | timedelta | np.timedelta64):
        import pandas as pd

        try:
            # pandas would take a bare number for nanoseconds.
            duration = pd.NaT if str(limit).replace(".", "").strip().isdecimal() else pd.Timedelta(limit)
        except (ValueError, OverflowError):
            duration = pd.NaT
        if duration >= pd.Timedelta(0):
            return str(duration)
    elif limit is None or is_whole(limit, 0):
        return None if limit is None else int(limit)
    raise InputError(
        f"max_gap has {limit!r}. Give a whole number of cells, or a duration such as '3h' or '30D'."
    )


def reaches(limits: Limits, source: Input) -> dict[int, Array]:
    """Return, for each mode with a limit, the last row that may end a gap that begins after each row.

    The rows count from 1 here. One more row at either end stands for the edge of the data.
    """
    found = {}
    for mode, limit in enumerate(limits):
        if isinstance(limit, str):
            import pandas as pd

            places = np.pad(_microseconds(source, mode), 1, "edge")
            longest = pd.Timedelta(limit) // timedelta(microseconds=1)
            found[mode] = np.searchsorted(places, places + longest, "right").astype(np.int32) - 1
        elif limit is not None:
            length = source.shape[mode]
            found[mode] = np.minimum(
                np.arange(length + 2, dtype=np.int32) + min(limit, length) + 1, length + 1
            )
    return found


def _microseconds(source: Input, mode: int) -> Array:
    """Return the time from the first row of a mode to each row, whether its times rise or fall."""
    labels, index = source.raw.labels, source.raw.labels and source.raw.labels.index(mode)
    dim = repr(labels.dims[mode]) if labels else f"dimension {mode}"
    values = (
        np.zeros(1)
        if index is None
        else np.asarray(index)
        if hasattr(index, "calendar")
        else plain_labels(index)
    )
    if values.dtype.kind not in "Mm" and not hasattr(index, "calendar"):
        raise InputError(f"max_gap is a duration, but {dim} has no times as labels. Give a number of cells.")
    elapsed = (values - values[0]).astype("m8[us]")
    steps = np.diff(elapsed := elapsed if elapsed[-1] >= elapsed[0] else -elapsed)
    if np.isnat(elapsed).any() or (steps < np.timedelta64(0)).any():
        raise InputError(
            f"max_gap is a duration, but the times of {dim} are not in order. Sort the data by them."
        )
    return np.asarray(elapsed.astype(np.int64))


@dataclass(frozen=True)
class ShortGapsOnly:
    """The map that gives what `function` does, but NaN, or a flag of zero, in gaps that exceed `reaches`."""

    function: BlockMap
    reaches: Mapping[int, Array]
    order: int

    @property
    def preferred_block(self) -> tuple[int, ...]:
        sides = list(self.function.preferred_block or (1,) * self.order)
        for mode, reach in self.reaches.items():
            sides[mode] = max(sides[mode], HALOS_IN_A_BOX * int((reach - np.arange(len(reach))).max()))
        return tuple(sides)

    def with_halo(self, box: Box) -> Box:
        """The halo has every row that can end a short gap, so a run that leaves it is too long."""
        outer = list(self.function.with_halo(box))
        for mode, reach in self.reaches.items():
            first, last = int(np.searchsorted(reach, box[mode].start + 1)), int(reach[box[mode].stop])
            start, stop = max(first - 1, 0), min(last, len(reach) - 2)
            outer[mode] = slice(min(start, outer[mode].start), max(stop, outer[mode].stop))
        return tuple(outer)

    def __call__(self, block: Block, box: Box, each: Each = map) -> Array:
        outer = self.with_halo(box)
        result = self.function(block.crop(relative(self.function.with_halo(box), outer)), box, each)
        own = relative(box, outer)
        for mode, reach in self.reaches.items():
            seen = ~np.isnan(block.values[(*own[:mode], slice(None), *own[mode + 1 :])])
            start, stop = outer[mode].start, outer[mode].stop
            rows = along(np.arange(start + 1, stop + 1, dtype=np.int32), mode, self.order)
            before = np.maximum.accumulate(np.where(seen, rows, start), mode)
            after = np.flip(np.minimum.accumulate(np.flip(np.where(seen, rows, stop + 1), mode), mode), mode)
            inner = (slice(None),) * mode + (own[mode],)
            result[after[inner] > reach[before[inner]]] = np.nan if result.dtype.kind == "f" else 0
        return result
