"""Decoded blocks, kept packed in the process that read them.

Passes visit the blocks in a cycle, so evicting one for another would gain nothing: the cache fills and stays.
"""

from dataclasses import dataclass, field
from typing import Any
from weakref import WeakValueDictionary

import psutil

from dtucker.algebra.products import Array
from dtucker.kernels.packing import Packed

# Dask starts to spill at 0.7 of a worker's limit, and pauses the worker at 0.8.
WORKER_SHARE = 0.65
# The copies of a block that one thread has while it reads, fills and encodes it.
WORKING_COPIES = 4

_open: WeakValueDictionary[str, "Cache"] = WeakValueDictionary()


@dataclass
class Cache:
    """Blocks by their first corner. It takes more for as long as the process stays under `ceiling` bytes."""

    ceiling: float
    threads: int
    blocks: dict[tuple[int, ...], Packed] = field(default_factory=dict)

    def offer(self, start: tuple[int, ...], block: Array) -> None:
        working = WORKING_COPIES * self.threads * block.nbytes
        if psutil.Process().memory_info().rss + working < self.ceiling:
            self.blocks[start] = Packed.of(block)

    def __reduce__(self) -> tuple[Any, ...]:
        # A worker that is short of memory spills its results. The blocks are then simply dropped.
        return Cache, (0, 0)


def open_cache(token: str, ceiling: float, threads: int) -> Cache:
    """A cache that tasks can find by `token` for as long as the caller holds it."""
    cache = _open[token] = Cache(ceiling, threads)
    return cache


def find_cache(token: str) -> Cache | None:
    return _open.get(token)
