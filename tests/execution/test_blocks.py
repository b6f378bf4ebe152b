from math import prod

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from dtucker.execution.blocks import Region, block_shape

sides = st.lists(st.tuples(st.integers(1, 12), st.integers(1, 14)), min_size=2, max_size=4)


@given(sides, st.integers(1, 10))
def test_folding_the_parts_rebuilds_the_tensor(sides, most):
    shape, block = zip(*sides, strict=True)
    values, region, visited = np.arange(prod(shape)).reshape(shape), Region.whole(shape, block), []

    def leaf(part):
        visited.append(part)
        return values[part.box]

    rebuilt = region.fold(leaf, lambda a, b, mode: np.concatenate([a, b], mode), most)
    np.testing.assert_array_equal(rebuilt, values)
    assert visited == list(region.parts(most))
    assert all(prod(part.blocks) <= most for part in visited)


@given(sides, st.integers(1, 4000))
def test_a_block_is_whole_chunks_within_the_target(sides, target):
    shape, chunks = zip(*sides, strict=True)
    block = block_shape(shape, chunks, 4, target)
    assert all(b == n or b % c == 0 for b, n, c in zip(block, shape, chunks, strict=True))
    assert 4 * prod(block) <= max(target, 4 * prod(map(min, shape, chunks)))
