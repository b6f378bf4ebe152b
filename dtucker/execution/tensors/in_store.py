"""A tensor in a store, whose blocks are read by the tasks that use them."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from itertools import count
from typing import Any
from uuid import uuid4

import numpy as np

from dtucker.algebra.products import Array
from dtucker.algebra.tucker import Box, relative
from dtucker.execution.block_cache import find_cache
from dtucker.execution.blocks import Region, block_shape, map_shape
from dtucker.execution.protocols import Source, Target
from dtucker.execution.reduction import Reduction, Runner
from dtucker.execution.tensors.retries import read
from dtucker.kernels.block import Block, Entries
from dtucker.kernels.checksum import Checksum
from dtucker.kernels.protocols import (
    Alongside,
    BlockMap,
    Kernel,
    Result,
    deep_block,
    gathers,
    merge_pairs,
    merge_sums,
    name_of,
    reads_covariates,
)


@dataclass(frozen=True)
class _Reader:
    """What gives a task its blocks in one pass, from the cache named `token` or else from `source`.

    Only a few passes are `with_covariates`, so the cache does not hold those, and such a pass reads afresh.
    """

    source: Source
    token: str
    pass_number: int
    with_covariates: bool

    def load(self, region: Region, keep: bool) -> tuple[Block, int]:
        """Return the block of `region`, and the number of its cells that came from the store."""
        cache, afresh = find_cache(self.token), self.with_covariates and self.source.has_covariates
        # The first pass sees the values as they are stored, even in a task that is run again. It may take a
        # checksum or count dropped values, and the cache does not keep the bits of a NaN.
        cached = cache.take(region.start, self.pass_number) if cache and self.pass_number else None
        if not afresh and cached is not None and cached.shape == region.shape:
            return cached if isinstance(cached, Entries) else cached.dense(), 0
        if not afresh and self.source.absent(region.box):
            return Entries.empty(region.shape, self.source.dtype, self.source.weighted), region.cells
        values = read(self.source, region.box, afresh)
        if cache and keep and cached is None:
            cache.offer(region.start, values, self.pass_number)
        return values, region.cells


@dataclass
class StoredTensor:
    """A tensor that `runner` reads from `source`. `lazy_chunks` are the chunks of what `map` returns.

    If the tensor is `checksummed`, its first reduction also takes its `checksum`. If it `counts_values`, its
    next write that skips nothing gives the `value_counts`: the values that it read, and those that it wrote.
    """

    source: Source
    runner: Runner
    progress: Callable[[float], None]
    lazy_chunks: Any = None
    reads: float = field(default=0.0, init=False)
    checksummed: bool = field(default=False, init=False)
    checksum: int | None = field(default=None, init=False)
    counts_values: bool = field(default=False, init=False)
    value_counts: tuple[int, int] | None = field(default=None, init=False)
    _token: str = field(default_factory=lambda: uuid4().hex, init=False)
    _passes: Iterator[int] = field(default_factory=count, init=False)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.source.shape

    def reduce(self, kernel: Kernel[Result]) -> Result:
        if not self.checksummed or self.checksum is not None:
            return self._reduce(kernel)
        result: Result
        result, self.checksum = self._reduce(Alongside(kernel, Checksum()))
        return result

    def _reduce(self, kernel: Kernel[Result]) -> Result:
        reader = _Reader(self.source, self._token, next(self._passes), reads_covariates(kernel))
        name, region = name_of(kernel), self._region(self.source.chunks)
        deep = self._map_region(deep_block(kernel, len(self.shape)), region.block)
        if is_cached := deep == region:
            self.runner.keep(self._token)
        else:
            # Deeper blocks are not those in the caches, and need their room.
            self.runner.release()
        join = partial(merge_pairs, kernel.merge, merge_sums)
        reduction: Reduction[Any] = Reduction(
            name,
            deep,
            kernel,
            partial(_reduce, reader, is_cached),
            join,
            self.progress,
            gathers=gathers(kernel),
            accumulates=not is_cached,
        )
        result: Result
        result, cells = self.runner.run(reduction)
        self.reads += cells / region.cells
        return result

    def peek(self, box: Box) -> Block:
        return read(self.source, box)

    def map(self, function: BlockMap, dtype: np.dtype | None = None) -> Any:
        from dtucker.execution.tensors.dask_arrays import generate

        chunks = self.lazy_chunks or self._region(self.source.chunks).block
        block = (
            self._map_region(function.preferred_block, self.source.chunks).block
            if function.preferred_block
            else chunks
        )
        mapped = partial(_mapped, self.source, function)
        return generate(mapped, self.shape, block, dtype or self.source.dtype).rechunk(chunks)

    def write(self, function: BlockMap, target: Target) -> None:
        if function.preferred_block:
            # Blocks with a halo are not those in the caches, and need their room.
            self.runner.release()
        reader = _Reader(self.source, self._token, next(self._passes), with_covariates=True)
        whole_units = [-(-c // unit) * unit for c, unit in zip(self.source.chunks, target.unit, strict=True)]
        region = self._map_region(function.preferred_block, tuple(whole_units))
        done = target.written.done.copy() if target.written and target.written.done.any() else None
        counts, self.counts_values = self.counts_values and done is None, False
        work, finished = (
            partial(_write, reader, target, done, counts),
            lambda part: target.mark_written(part.box),
        )
        cells, given, written = self.runner.run(
            Reduction("fill", region, function, work, merge_sums, self.progress, finished, crops=False)
        ).tolist()
        if counts:
            self.value_counts = given, written
        self.reads += cells / region.cells

    def _map_region(self, preferred: tuple[int, ...] | None, unit: tuple[int, ...]) -> Region:
        room = self.runner.block_bytes() if preferred else 0
        block = map_shape(self.shape, unit, self.source.dtype.itemsize, preferred, room)
        return Region.whole(self.shape, block)

    def _region(self, chunks: tuple[int, ...]) -> Region:
        return Region.whole(self.shape, block_shape(self.shape, chunks, self.source.dtype.itemsize))


def _reduce(reader: _Reader, keep: bool, kernel: Kernel[Result], part: Region) -> tuple[Result, int]:
    def leaf(block: Region) -> tuple[Result, int]:
        values, cells = reader.load(block, keep)
        return kernel.crop(block.inside(part))(values), cells

    total: tuple[Result, int] = part.fold(leaf, partial(merge_pairs, kernel.merge, merge_sums))
    return total


def _mapped(source: Source, function: BlockMap, box: Box) -> Array:
    return function(read(source, function.with_halo(box)), box)


def _write(
    reader: _Reader, target: Target, done: Array | None, counts: bool, function: BlockMap, part: Region
) -> Array:
    """Store the blocks of `part` whose units are not yet `done`.

    Return the number of cells read and, if it `counts`, the numbers of values that were given and written.
    """

    def count(values: Array) -> int:
        return int(np.count_nonzero(values == values)) if counts else 0

    def store(block: Region) -> Array:
        if done is not None and done[target.units(block.box)].all():
            return np.zeros(3, int)
        given, cells = reader.load(Region.of(outer := function.with_halo(block.box)), keep=False)
        values = function(given := given.dense(), block.box)
        tally = np.array([cells, count(given.values[relative(block.box, outer)]), count(values)])
        # The input is let go before the result is encoded.
        del given
        target[block.box] = values
        return tally

    return np.asarray(sum(map(store, part.parts())))
