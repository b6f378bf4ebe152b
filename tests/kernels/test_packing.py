import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from numpy.testing import assert_array_equal

from dtucker.execution.block_cache import compact
from dtucker.kernels.block import Block
from dtucker.kernels.packing import hide

blocks = arrays(st.sampled_from([np.float32, np.float64]), array_shapes(min_dims=2, max_dims=4))


@given(blocks)
def test_packing_keeps_observed_values_bit_for_bit(block):
    seen = ~np.isnan(block)
    weights = np.where(seen, np.arange(block.size).reshape(block.shape), 1).astype(block.dtype)
    packed = compact(Block(block, weights))
    assert packed.dense().values[seen].tobytes() == block[seen].tobytes()
    assert_array_equal(np.isnan(packed.dense().values), ~seen)
    assert_array_equal(packed.dense().weights, weights)
    assert packed.values.size <= seen.sum() + 1


@given(blocks, st.data())
def test_hide_matches_where(block, data):
    mask = data.draw(arrays(bool, block.shape[1:]))
    assert_array_equal(hide(block, mask), np.where(mask, block, np.nan))
