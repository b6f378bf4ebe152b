"""Tiled arrays, and the passes of a workspace over them."""

from math import prod

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dtucker.execution.tensors.in_memory import ArrayTensor
from dtucker.execution.threads import OnThreads
from dtucker.execution.workspace import tile_stores as tiles
from dtucker.execution.workspace.passes import open_workspace
from dtucker.kernels.block import Block
from dtucker.kernels.protocols import DATA, ArrayName
from dtucker.methods.data_summary import summarise
from dtucker.methods.large_hosvd import Impute


@given(st.lists(st.integers(1, 200_000), min_size=2, max_size=5))
def test_tiles_and_lines_of_them_are_small(shape):
    tile = tiles.tile_shape(shape, 4)
    assert 4 * prod(tile) <= tiles.TILE_BYTES
    assert all(4 * prod(tile) // side * n <= tiles.LINE_BYTES for side, n in zip(tile, shape, strict=True))


@given(st.data())
def test_any_box_reads_back(data):
    values, tile = np.arange(210.0).reshape(5, 6, 7), tuple(data.draw(st.integers(1, 8)) for _ in range(3))
    starts = [data.draw(st.integers(0, n - 1)) for n in values.shape]
    box = tuple(slice(a, data.draw(st.integers(a + 1, n))) for a, n in zip(starts, values.shape, strict=True))
    for tile_store in (tiles.MemoryTiles(), tiles.CheckpointTiles({}, "name")):
        array = tiles.TiledArray(tile_store, values.shape, tile, values.dtype)
        array[tuple(slice(0, n) for n in values.shape)] = values
        np.testing.assert_array_equal(array[box], values[box])


def test_moments_do_not_depend_on_tiles(gappy, small_tiles):
    gappy = 1e6 + gappy
    gappy[:10] = np.nan
    with open_workspace(ArrayTensor(Block(gappy)), gappy.dtype, None, OnThreads(), None, 0) as space:
        summary = summarise(space, None)
    assert summary.scale * summary.mean == pytest.approx(np.nanmean(gappy), rel=1e-12)
    assert summary.scale * summary.spread == pytest.approx(np.nanstd(gappy), rel=1e-8)


def test_a_straggler_cannot_write_into_a_later_pass(gappy, scratch):
    name, box = ArrayName("state"), (slice(0, 20),) * 3
    with open_workspace(
        ArrayTensor(Block(gappy)), gappy.dtype, gappy.shape, OnThreads(), scratch, 1
    ) as space:
        space.sweep(Impute(1.0, 1.0), [DATA], [name])
        stale = space.existing(name)
        space.sweep(Impute(1.0, 2.0), [DATA], [name])
        with pytest.raises(FileNotFoundError):
            stale[box] = np.zeros(gappy.shape)
        np.testing.assert_array_equal(space.keep(name), np.nan_to_num(gappy, nan=2.0))
