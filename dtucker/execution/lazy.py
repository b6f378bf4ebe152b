"""Dask arrays: as results, and as inputs that are computed and not simply read."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any
from uuid import uuid4

import dask.array as da
import numpy as np
from dask.delayed import Delayed, delayed

from dtucker.algebra.products import Array
from dtucker.algebra.tucker import Box
from dtucker.execution.data import Target
from dtucker.execution.runners import runner_for
from dtucker.execution.threads import single_threaded_blas
from dtucker.execution.tree import Region, block_shape, map_shape
from dtucker.kernels.protocols import BlockMap, Kernel, Result
from dtucker.kernels.wrapper import name_of

if TYPE_CHECKING:
    from distributed import Client


def generate(
    function: Callable[[Box], Array], shape: Sequence[int], chunks: Sequence[int], dtype: np.dtype
) -> da.Array:
    """The lazy array whose values in each box are `function(box)`."""
    result: da.Array = da.map_blocks(
        _generate,
        _shared(function),
        chunks=da.core.normalize_chunks(tuple(chunks), tuple(shape)),
        meta=np.empty((0,) * len(shape), dtype),
        dtype=dtype,
        name=f"dtucker-fill-{uuid4().hex}",
    )
    return result


def guarded(array: da.Array, once: Callable[[], None], each: Callable[[Box], None]) -> da.Array:
    """`array`, which gives out a block only if `once` has passed, and `each` has after the block was made."""
    passed = delayed(_call, name="dtucker-check")(_shared(once), dask_key_name=f"dtucker-check-{uuid4().hex}")
    result: da.Array = da.map_blocks(
        _guard, array, _shared(each), passed, meta=array._meta, name=f"dtucker-checked-{uuid4().hex}"
    )
    return result


@dataclass
class GraphTensor:
    """`array` has NaN gaps. Its chunks may depend on each other, so Dask schedules them, not the reader."""

    array: da.Array
    client: "Client | None"
    reads: float = field(default=0.0, init=False)
    _held: da.Array | None = field(default=None, init=False)

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.array.shape)

    def reduce(self, kernel: Kernel[Result]) -> Result:
        with self._on_workers():
            return self._reduce(kernel)

    def _reduce(self, kernel: Kernel[Result]) -> Result:
        block = block_shape(self.shape, [max(side) for side in self.array.chunks], self.array.itemsize)
        if self._held is None:
            self.reads += 1
            array = self.array.rechunk(block)
            if array.nbytes < runner_for(self.client).cache_bytes():
                self._held = array.persist(scheduler=self._scheduler)
        chunks = (array if self._held is None else self._held).to_delayed()
        shared, name = _shared(kernel), f"dtucker-{name_of(kernel)}"

        def leaf(part: Region) -> Any:
            chunk = chunks[tuple(start // length for start, length in zip(part.start, block, strict=True))]
            return delayed(_apply, name=name)(shared, chunk, part.box, dask_key_name=f"{name}-{uuid4().hex}")

        total = Region.whole(self.shape, block).fold(leaf, delayed(kernel.merge))
        result: Result = total.compute(scheduler=self._scheduler)
        return result

    def peek(self, box: Box) -> Array:
        return np.asarray(self.array[box].compute(scheduler=self._scheduler))

    def map(self, function: BlockMap, dtype: np.dtype | None = None) -> da.Array:
        return self._map(self.array, function, dtype or self.array.dtype)

    def write(self, function: BlockMap, target: Target) -> None:
        self.reads += self._held is None
        array = self.array if self._held is None else self._held
        array = array.rechunk(block_shape(self.shape, target.unit, array.itemsize))
        result = self._map(array, function, target.array.dtype)
        with self._on_workers():
            da.store(result, target, lock=False, scheduler=self._scheduler)  # type: ignore[arg-type]

    def _map(self, array: da.Array, function: BlockMap, dtype: np.dtype) -> da.Array:
        shared, meta = _shared(function), np.empty((0,) * array.ndim, dtype)

        def on(values: da.Array, **where: Any) -> da.Array:
            name = f"dtucker-fill-{uuid4().hex}"
            result: da.Array = da.map_blocks(_map_block, values, shared, meta=meta, name=name, **where)
            return result

        def leaf(part: Region) -> da.Array:
            return on(array[function.reach(part.box)].rechunk(-1), box=part.box, chunks=part.shape)

        if function.grain is None:
            return on(array)
        room = runner_for(self.client).block_bytes()
        block = map_shape(self.shape, tuple(map(int, array.chunksize)), array.itemsize, function.grain, room)
        joined: da.Array = Region.whole(self.shape, block).fold(
            leaf, lambda a, b, m: da.concatenate([a, b], m)
        )
        joined = joined.rechunk(array.chunks)
        return joined

    @contextmanager
    def _on_workers(self) -> Iterator[None]:
        """Wait for workers and check them, as for any other pass."""
        if self.client is None:
            yield
            return
        from dtucker.execution.cluster import naming_failures
        from dtucker.execution.workers import live_workers

        with naming_failures(self.client):
            live_workers(self.client, lambda: None)
            yield

    @property
    def _scheduler(self) -> Any:
        return self.client or "threads"


def _shared(value: Any) -> Delayed:
    """One node of the graph for a value that every task needs, and that Dask does not look into."""
    node: Delayed = delayed(_Opaque(value), name=f"dtucker-model-{uuid4().hex}", traverse=False)
    return node


class _Opaque:
    def __init__(self, value: Any) -> None:
        self.value = value


def _box(block_info: Any) -> Box:
    return tuple(slice(*side) for side in block_info[None]["array-location"])


def _generate(function: _Opaque, block_info: Any = None) -> Any:
    with single_threaded_blas():
        return function.value(_box(block_info))


def _call(function: _Opaque) -> None:
    function.value()


def _guard(values: Array, check: _Opaque, passed: None, block_info: Any = None) -> Array:
    check.value(_box(block_info))
    return values


def _map_block(values: Array, function: _Opaque, box: Box | None = None, block_info: Any = None) -> Any:
    with single_threaded_blas():
        return function.value(values, box or _box(block_info))


def _apply(function: _Opaque, values: Array, box: Box) -> Any:
    with single_threaded_blas():
        return function.value.crop(box)(values)
