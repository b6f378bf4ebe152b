"""The graph of a pass: what it computes, where, and what it costs the driver."""

import pickle
from collections import Counter
from dataclasses import dataclass
from math import prod

import dask
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dtucker.execution.blocks import Region
from dtucker.execution.cluster.task_graph import MOST_GATHERED, MOST_WATCHED, TaskGraph
from dtucker.execution.reduction import MOST_IN_ALL, Reduction
from dtucker.kernels.gradient import Gradient
from tests.dense import random_model


@dataclass(frozen=True)
class Corner:
    """A kernel that knows where it has been cropped to."""

    start: tuple[int, ...]

    def crop(self, box):
        return Corner(tuple(first + side.start for first, side in zip(self.start, box, strict=True)))


def bracketed(first, second, mode):
    return f"({first} {mode} {second})"


def corners(kernel, part):
    return part.fold(lambda block: kernel.crop(block.inside(part)).start, bracketed)


def graph_of(region, kernel, workers, **traits):
    reduction = Reduction("test", region, kernel, corners, bracketed, print, **traits)
    return TaskGraph(reduction, [f"worker {k}" for k in range(workers)])


@given(st.lists(st.integers(1, 24), min_size=2, max_size=3), st.integers(1, 40), st.booleans())
def test_every_block_gets_its_own_rows_and_the_joins_keep_their_order(shape, workers, gathers):
    region = Region.whole(shape, (2,) * len(shape))
    graph = graph_of(region, Corner(region.start), workers, gathers=gathers)
    tops = iter(dask.get(graph.tasks, graph.tops))
    joined = region.fold(lambda _: next(tops), bracketed, graph.top_blocks)
    assert joined == region.fold(lambda block: block.start, bracketed)
    assert len(graph.tops) <= (4 * MOST_GATHERED if gathers else 1)


@pytest.mark.parametrize("workers", [2, 32, 1000])
def test_a_pass_over_millions_of_blocks_is_small_and_even(workers):
    region = Region.whole((30_000, 20_000, 25_000), (128,) * 3)
    kernel = Gradient(random_model(region.shape, 40))
    graph = graph_of(region, kernel, workers)
    assert prod(region.blocks) > 7e6
    assert len(graph.tasks) < 4 * max(min(32 * workers, MOST_IN_ALL), 4 * workers)
    assert len(graph.watched()) <= 2 * MOST_WATCHED
    assert len(pickle.dumps(graph.tasks)) < 1.1 * len(pickle.dumps(kernel))
    loads = Counter()
    for key, part in graph.parts.items():
        loads[graph.pins[key][0]] += part.cells
    assert len(loads) == workers
    assert max(loads.values()) < 1.35 * region.cells / workers


def test_a_reduction_can_ask_to_follow_every_part():
    region = Region.whole((4096,) * 3, (128,) * 3)
    graph = graph_of(region, None, 100, finished=print, crops=False)
    assert sum(part.cells for part in graph.watched().values()) == region.cells
