"""Dask arrays as lazy results, and as inputs that are computed and not simply read from a store."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any
from uuid import uuid4

import dask.array as da
import numpy as np
from dask.base import compute, persist
from dask.delayed import Delayed, delayed

from dtucker.algebra.products import Array
from dtucker.algebra.tucker import Box
from dtucker.execution.blocks import Region, block_shape, map_shape
from dtucker.execution.protocols import Target
from dtucker.execution.runners import runner_for
from dtucker.execution.threads import single_threaded_blas
from dtucker.kernels.block import Block
from dtucker.kernels.protocols import BlockMap, Kernel, Result, name_of, reads_covariates

if TYPE_CHECKING:
    from distributed import Client


def generate(
    function: Callable[[Box], Array], shape: Sequence[int], chunks: Sequence[int], dtype: np.dtype
) -> da.Array:
    """Return the lazy array whose values in each box are `function(box)`."""
    result: da.Array = da.map_blocks(
        _generate_block,
        _shared_node(function),
        chunks=da.core.normalize_chunks(tuple(chunks), tuple(shape)),
        meta=np.empty((0,) * len(shape), dtype),
        dtype=dtype,
        name=f"dtucker-fill-{uuid4().hex}",
    )
    return result


def repeated(
    function: Callable[[Array, Box, int], Array], array: Any, count: int, chunks: Any, dtype: np.dtype
) -> da.Array:
    """Return the lazy array with a new first mode, whose slice k has the blocks `function(block, box, k)`."""
    array = da.from_array(array, chunks, name=False) if isinstance(array, np.ndarray) else array
    result: da.Array = da.map_blocks(
        _repeated_block,
        _shared_node(function),
        array,
        da.arange(count, chunks=1)[(slice(None), *[None] * array.ndim)],
        chunks=((1,) * count, *array.chunks),
        meta=np.empty((0,) * (array.ndim + 1), dtype),
        name=f"dtucker-members-{uuid4().hex}",
    )
    return result


def guarded(array: da.Array, once: Callable[[], None], each: Callable[[Box], None]) -> da.Array:
    """Return `array` with checks: `once` runs before any block is given out, and `each` after it is made."""
    passed = delayed(_call, name="dtucker-check")(
        _shared_node(once), dask_key_name=f"dtucker-check-{uuid4().hex}"
    )
    result: da.Array = da.map_blocks(
        _checked_block,
        array,
        _shared_node(each),
        passed,
        meta=array._meta,
        name=f"dtucker-checked-{uuid4().hex}",
    )
    return result


@dataclass
class GraphTensor:
    """A tensor of Dask `arrays`: the values with NaN gaps, and then any weights in the same chunks.

    The chunks may depend on each other, so Dask's scheduler computes them and dtucker's reader does not.
    The `covariates` have those chunks too. They are computed only for the passes that use them.
    """

    arrays: Sequence[da.Array]
    client: "Client | None"
    covariates: Sequence[da.Array] = ()
    reads: float = field(default=0.0, init=False)
    _persisted: Sequence[da.Array] = field(default=(), init=False)

    @property
    def array(self) -> da.Array:
        return self.arrays[0]

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.array.shape)

    def reduce(self, kernel: Kernel[Result]) -> Result:
        with runner_for(self.client).with_workers():
            return self._reduce(kernel)

    def _reduce(self, kernel: Kernel[Result]) -> Result:
        block = block_shape(self.shape, [max(side) for side in self.array.chunks], self.array.itemsize)
        if not self._persisted:
            self.reads += 1
            arrays = [array.rechunk(block) for array in self.arrays]
            if sum(array.nbytes for array in arrays) < runner_for(self.client).cache_bytes():
                self._persisted = persist(*arrays, scheduler=self._scheduler)
        asked = [array.rechunk(block) for array in self.covariates if reads_covariates(kernel)]
        chunks = [array.to_delayed() for array in (*(self._persisted or arrays), *asked)]
        shared, name = _shared_node(kernel), f"dtucker-{name_of(kernel)}"

        def leaf(part: Region) -> Any:
            index = tuple(start // length for start, length in zip(part.start, block, strict=True))
            own = (each[index] for each in chunks)
            return delayed(_reduce_block, name=name)(
                shared, part.box, self._is_weighted, *own, dask_key_name=f"{name}-{uuid4().hex}"
            )

        total = Region.whole(self.shape, block).fold(leaf, delayed(kernel.merge))
        result: Result = total.compute(scheduler=self._scheduler)
        return result

    def peek(self, box: Box) -> Block:
        arrays = *self.arrays, *self.covariates
        return _as_block(
            compute(*(array[box] for array in arrays), scheduler=self._scheduler), self._is_weighted
        )

    def map(self, function: BlockMap, dtype: np.dtype | None = None) -> da.Array:
        return self._map([*self.arrays, *self.covariates], function, dtype or self.array.dtype)

    def write(self, function: BlockMap, target: Target) -> None:
        self.reads += not self._persisted
        block = block_shape(self.shape, target.unit, self.array.itemsize)
        arrays = *(self._persisted or self.arrays), *self.covariates
        result = self._map([array.rechunk(block) for array in arrays], function, target.array.dtype)
        with runner_for(self.client).with_workers():
            da.store(result, target, lock=False, scheduler=self._scheduler)  # type: ignore[arg-type]

    def _map(self, arrays: Sequence[da.Array], function: BlockMap, dtype: np.dtype) -> da.Array:
        array = arrays[0]
        shared, meta = _shared_node(function), np.empty((0,) * array.ndim, dtype)

        def on(parts: Sequence[da.Array], **where: Any) -> da.Array:
            name = f"dtucker-fill-{uuid4().hex}"
            result: da.Array = da.map_blocks(
                _map_block, shared, self._is_weighted, *parts, meta=meta, name=name, **where
            )
            return result

        def leaf(part: Region) -> da.Array:
            return on(
                [each[function.with_halo(part.box)].rechunk(-1) for each in arrays],
                box=part.box,
                chunks=part.shape,
            )

        if function.preferred_block is None:
            return on(arrays)
        room = runner_for(self.client).block_bytes()
        block = map_shape(
            self.shape, tuple(map(int, array.chunksize)), array.itemsize, function.preferred_block, room
        )
        joined: da.Array = Region.whole(self.shape, block).fold(
            leaf, lambda a, b, m: da.concatenate([a, b], m)
        )
        joined = joined.rechunk(array.chunks)
        return joined

    @property
    def _is_weighted(self) -> bool:
        return len(self.arrays) > 1

    @property
    def _scheduler(self) -> Any:
        return self.client or "threads"


def _shared_node(value: Any) -> Delayed:
    """Return one node of the graph for a value that every task needs, and that Dask does not look into."""
    node: Delayed = delayed(_Opaque(value), name=f"dtucker-model-{uuid4().hex}", traverse=False)
    return node


class _Opaque:
    """A box for a value. Dask would take apart a dataclass, and would call a function."""

    def __init__(self, value: Any) -> None:
        self.value = value


def _box(block_info: Any) -> Box:
    return tuple(slice(*side) for side in block_info[None]["array-location"])


def _generate_block(function: _Opaque, block_info: Any = None) -> Any:
    with single_threaded_blas():
        return function.value(_box(block_info))


def _repeated_block(function: _Opaque, block: Array, number: Array, block_info: Any = None) -> Any:
    return function.value(block, _box(block_info)[1:], number.item())[None]


def _call(function: _Opaque) -> None:
    function.value()


def _checked_block(values: Array, check: _Opaque, passed: None, block_info: Any = None) -> Array:
    check.value(_box(block_info))
    return values


def _as_block(arrays: Sequence[Array], is_weighted: bool) -> Block:
    """Return the block of the values, then the weights if it `is_weighted`, and then any covariates."""
    values, *others = map(np.asarray, arrays)
    return Block(values, others[0] if is_weighted else None, tuple(others[is_weighted:]))


def _map_block(
    function: _Opaque, is_weighted: bool, *arrays: Array, box: Box | None = None, block_info: Any = None
) -> Any:
    with single_threaded_blas():
        return function.value(_as_block(arrays, is_weighted), box or _box(block_info))


def _reduce_block(function: _Opaque, box: Box, is_weighted: bool, *arrays: Array) -> Any:
    with single_threaded_blas():
        return function.value.crop(box)(_as_block(arrays, is_weighted))
