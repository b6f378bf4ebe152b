"""What the cache of blocks keeps, and that it changes no result."""

import numpy as np

from dtucker.execution import block_cache as cache
from dtucker.io.input.open import open_input
from dtucker.kernels.block import Block
from dtucker.kernels.scan import Scan


def test_blocks_that_have_moved_to_another_worker_make_room():
    kept, block = cache.BlockCache(np.inf, 1), Block(np.ones((3, 3)))
    for start in [(0, 0), (3, 0)]:
        kept.offer(start, block, pass_number=0)
    kept.ceiling = 0
    for turn, expected in [(1, {(0, 0), (3, 0)}), (2, {(0, 0), (6, 0)})]:
        kept.take((0, 0), turn)
        kept.offer((6, 0), block, turn)
        assert set(kept.blocks) == expected


def test_a_checksum_is_the_same_if_its_tasks_are_run_again(store, gappy, monkeypatch):
    # The NaN of 0/0 has its sign bit set, which a block from the cache no longer shows.
    source = open_input(store(np.where(np.isnan(gappy), np.copysign(np.nan, -1), gappy)))
    once, twice = source.tensor(None), source.tensor(None)
    run = twice.runner.run
    monkeypatch.setattr(twice.runner, "run", lambda reduction: run(reduction) and run(reduction))
    for tensor in (once, twice):
        tensor.checksummed = True
        tensor.reduce(Scan())
    assert (twice.checksum, twice.reads) == (once.checksum, 1)


def test_a_full_cache_takes_no_more():
    full, roomy = cache.BlockCache(ceiling=0, threads=1), cache.BlockCache(ceiling=np.inf, threads=1)
    for each in (full, roomy):
        each.offer((0, 0), Block(np.ones((3, 3))), 0)
    assert (len(full.blocks), len(roomy.blocks)) == (0, 1)
