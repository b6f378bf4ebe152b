"""The cache of decoded blocks, which are kept packed in the process that read them.

Passes visit the blocks in a cycle, so evicting one block for another would gain nothing. The cache fills up
and then stays as it is. Blocks move only when workers come or go. Those that a whole pass did not ask for
then make room for the new ones.
"""

from collections import OrderedDict
from dataclasses import dataclass, field
from math import prod
from threading import Lock
from typing import Any
from weakref import WeakValueDictionary

import numpy as np
import psutil

from dtucker.algebra.products import Array
from dtucker.kernels.block import Block, Entries
from dtucker.kernels.packing import pack, unpack

# Dask starts to spill at 0.7 of a worker's limit, and pauses the worker at 0.8.
WORKER_SHARE = 0.65
# A thread holds this many copies of a block while it reads, fills and encodes it.
WORKING_COPIES = 4

# A block with less than this share observed is cached as a list. A list is faster up to about three times
# this share, but such lists would crowd the cache.
LISTED_SHARE = 0.05

_open: WeakValueDictionary[str, "BlockCache"] = WeakValueDictionary()


@dataclass(frozen=True)
class PackedBlock:
    """A block as one bit for each cell, and the values and weights of its observed entries."""

    shape: tuple[int, ...]
    bits: Array
    values: Array
    weights: Array | None

    def dense(self) -> Block:
        seen = np.unpackbits(self.bits, count=prod(self.shape))
        weights = (
            None
            if self.weights is None
            else np.nan_to_num(unpack(self.weights, seen), False, 1).reshape(self.shape)
        )
        return Block(unpack(self.values, seen).reshape(self.shape), weights)


def compact(block: Block) -> PackedBlock | Entries:
    """Return a block in the form in which it is cached, which is a list if it is thin."""
    seen = (block.values == block.values).reshape(-1)
    if np.count_nonzero(seen) < LISTED_SHARE * block.size:
        return Entries.of(block)
    weights = None if block.weights is None else pack(block.weights, seen)
    return PackedBlock(block.shape, np.packbits(seen), pack(block.values, seen), weights)


@dataclass
class BlockCache:
    """The cached blocks, by their first corner. It grows while the process is under `ceiling` bytes."""

    ceiling: float
    threads: int
    blocks: dict[tuple[int, ...], PackedBlock | Entries] = field(default_factory=dict)
    # The last pass that asked for each block, with the oldest first.
    _last_used: OrderedDict[tuple[int, ...], int] = field(default_factory=OrderedDict)
    _lock: Lock = field(default_factory=Lock)

    def take(self, start: tuple[int, ...], pass_number: int) -> PackedBlock | Entries | None:
        with self._lock:
            if start in self._last_used:
                self._last_used[start] = pass_number
                self._last_used.move_to_end(start)
            return self.blocks.get(start)

    def offer(self, start: tuple[int, ...], block: Block, pass_number: int) -> None:
        working = WORKING_COPIES * self.threads * block.values.nbytes
        if psutil.Process().memory_info().rss + working < self.ceiling or self._evict(pass_number):
            cached = compact(block)
            with self._lock:
                self.blocks[start], self._last_used[start] = cached, pass_number

    def _evict(self, pass_number: int) -> bool:
        with self._lock:
            oldest = next(iter(self._last_used), None)
            if oldest is None or self._last_used[oldest] >= pass_number - 1:
                return False
            del self._last_used[oldest], self.blocks[oldest]
            return True

    def __reduce__(self) -> tuple[Any, ...]:
        # A worker that is short of memory spills its results. The blocks are then simply dropped.
        return BlockCache, (0, 0)


def open_cache(token: str, ceiling: float, threads: int) -> BlockCache:
    """Return a new cache, which tasks can find by `token` for as long as the caller holds it."""
    cache = _open[token] = BlockCache(ceiling, threads)
    return cache


def find_cache(token: str) -> BlockCache | None:
    return _open.get(token)
