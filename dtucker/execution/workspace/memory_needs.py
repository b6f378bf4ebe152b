"""Estimating the memory and disk that a workspace will take, from the shape and the options alone."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from math import prod

import numpy as np

from dtucker.execution.reduction import THREADS_SHARE, machine_memory
from dtucker.execution.workspace.passes import DRIVER_CELLS, scratch_bytes
from dtucker.execution.workspace.tile_stores import tile_shape
from dtucker.methods import block_cg
from dtucker.methods.convex import solve as convex
from dtucker.methods.large_hosvd import ALWAYS_HELD, SPARE
from dtucker.options.fit import Options

# This many float64 arrays of a basis's size are alive at once in a task, and in the driver's power step.
TASK_BASES, DRIVER_BASES = 5, 8
# Up to this size, scheduling a pass takes longer than the pass.
FETCHED_BYTES = 2**26


@dataclass(frozen=True)
class MemoryNeeds:
    """Upper bounds in bytes, for an answer of any rank. `pass_bytes` is one iteration's scratch traffic.

    Chunked data that is `fetched` is read once, and then fitted as an array in the driver's memory.
    """

    scratch_bytes: int = 0
    checkpoint_bytes: int = 0
    thread_bytes: int = 0
    driver_bytes: int = 0
    pass_bytes: int = 0
    fetched: bool = False


def method_needs(
    options: Options,
    shape: Sequence[int],
    dtype: np.dtype,
    chunked: bool,
    limit: Sequence[int],
    dims: Sequence[Hashable] | None,
) -> MemoryNeeds:
    """Return what the method needs beyond reading the data and taking gradients."""
    size = prod(shape) * dtype.itemsize
    if chunked and not options.is_plain and options.scratch is None and size <= FETCHED_BYTES:
        held = _workspace_needs(options, shape, dtype, False, limit, dims)
        # The copy arrives in parts, which are then joined.
        driver = held.driver_bytes + 2 * size
        if driver <= THREADS_SHARE * machine_memory():
            return MemoryNeeds(0, held.checkpoint_bytes, 0, driver + held.thread_bytes, fetched=True)
    return _workspace_needs(options, shape, dtype, chunked, limit, dims)


def _workspace_needs(
    options: Options,
    shape: Sequence[int],
    dtype: np.dtype,
    chunked: bool,
    limit: Sequence[int],
    dims: Sequence[Hashable] | None,
) -> MemoryNeeds:
    if options.is_auto:
        return MemoryNeeds()
    cells, tile = prod(shape), tile_shape(shape, dtype.itemsize)
    size, tile_bytes = cells * dtype.itemsize, prod(tile) * dtype.itemsize
    room = DRIVER_CELLS if chunked else cells
    if options.method == "block-cg":
        count, copies, core = 0, block_cg.COPIES, prod(limit)
        widths = [min(n, max(ALWAYS_HELD, 2 * (r + SPARE))) for n, r in zip(shape, limit, strict=True)]
    else:
        count = int(np.count_nonzero(options.trace_norm_weights(len(shape), dims)))
        copies, core = convex.COPIES * count, min(prod(limit), room)
        widths = [min(n, max(ALWAYS_HELD, min(cells // n + SPARE, room // n))) for n in shape]
    bases = [8 * n * width for n, width in zip(shape, widths, strict=True)]
    # A projection holds a line of tiles and its coefficients; an update, four tiles for each mode.
    line = max(tile_bytes // side * n for side, n in zip(tile, shape, strict=True))
    thread = max(3 * line + TASK_BASES * max(bases), (4 * count + 4) * tile_bytes + 3 * 8 * core)
    driver = 2 * sum(bases) + DRIVER_BASES * max(bases) + 5 * 8 * core
    if not chunked:
        return MemoryNeeds(0, 2 * count * size, thread, driver + scratch_bytes(shape, dtype, copies))
    traffic = (5 * count + 1) * size if count else 0
    return MemoryNeeds(scratch_bytes(shape, dtype, copies), 2 * count * size, thread, driver, traffic)
