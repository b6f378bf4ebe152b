"""Decoded blocks, kept packed in the process that read them.

Passes visit the blocks in a cycle, so evicting one for another would gain nothing: the cache fills and stays.
Only when workers come or go do blocks move, and then those that a whole pass did not ask for make room.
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
# The copies of a block that one thread has while it reads, fills and encodes it.
WORKING_COPIES = 4

# A pass over a list is the faster up to about three times this share, but such lists would crowd the cache.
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
    """Blocks by their first corner. It takes more for as long as the process stays under `ceiling` bytes."""

    ceiling: float
    threads: int
    blocks: dict[tuple[int, ...], PackedBlock | Entries] = field(default_factory=dict)
    # The last pass that asked for each block, the oldest first.
    _asked: OrderedDict[tuple[int, ...], int] = field(default_factory=OrderedDict)
    _lock: Lock = field(default_factory=Lock)

    def take(self, start: tuple[int, ...], turn: int) -> PackedBlock | Entries | None:
        with self._lock:
            if start in self._asked:
                self._asked[start] = turn
                self._asked.move_to_end(start)
            return self.blocks.get(start)

    def offer(self, start: tuple[int, ...], block: Block, turn: int) -> None:
        working = WORKING_COPIES * self.threads * block.values.nbytes
        if psutil.Process().memory_info().rss + working < self.ceiling or self._evict(turn):
            held = compact(block)
            with self._lock:
                self.blocks[start], self._asked[start] = held, turn

    def _evict(self, turn: int) -> bool:
        with self._lock:
            oldest = next(iter(self._asked), None)
            if oldest is None or self._asked[oldest] >= turn - 1:
                return False
            del self._asked[oldest], self.blocks[oldest]
            return True

    def __reduce__(self) -> tuple[Any, ...]:
        # A worker that is short of memory spills its results. The blocks are then simply dropped.
        return BlockCache, (0, 0)


def open_cache(token: str, ceiling: float, threads: int) -> BlockCache:
    """A cache that tasks can find by `token` for as long as the caller holds it."""
    cache = _open[token] = BlockCache(ceiling, threads)
    return cache


def find_cache(token: str) -> BlockCache | None:
    return _open.get(token)
