"""A reduction over the blocks of a tensor, and the protocol and resources of the runners that do it."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from math import prod
from typing import Any, Generic, Protocol, TypeVar

from dtucker.execution.blocks import HALO_BLOCK_BYTES, Region
from dtucker.execution.shared_folders import FolderToken

T = TypeVar("T")

# Each thread gets enough tasks to even out the load. On a large tensor it gets more, so that progress shows
# and a lost task is cheap to repeat.
FEWEST_TASKS, MOST_TASKS = 4, 32
TASK_CELLS = 2**26
# The scheduler pays for each task, so a pass has more than this only to give each thread FEWEST_TASKS.
MOST_IN_ALL = 1024
# The share of the machine's memory that a fit on threads may fill with cached blocks.
THREADS_SHARE = 0.25


@dataclass(frozen=True)
class Resources:
    """The number of `workers`, and the `threads` and bytes of `memory` that each has.

    Without `processes`, the workers are threads of the driver.
    """

    workers: int
    threads: int
    memory: int
    processes: bool


@dataclass(frozen=True)
class Reduction(Generic[T]):
    """One pass, which computes `work(kernel, part)` for each part of `region` and joins the results.

    `kernel`, `work` and `join` can be sent to workers. If the reduction `crops`, the work gets the kernel
    cropped to its part. `finished` is called with each part that is done. A reduction that `gathers` has
    results that grow when they are joined, so the driver makes its last joins. One that `accumulates` has a
    large result for every part, so each thread gets a single task, which adds them up as it goes.
    """

    name: str
    region: Region
    kernel: Any
    work: Callable[[Any, Region], T]
    join: Callable[[T, T, int], T]
    progress: Callable[[float], None]
    finished: Callable[[Region], None] | None = None
    crops: bool = True
    gathers: bool = False
    accumulates: bool = False

    @property
    def assignment(self) -> "Assignment[T]":
        return Assignment(self.work, self.kernel, self.region if self.crops else None)

    def blocks_per_task(self, threads: int) -> int:
        if self.accumulates:
            return -(-prod(self.region.blocks) // threads)
        wanted = min(self.region.cells // TASK_CELLS, MOST_TASKS * threads, MOST_IN_ALL)
        return -(-prod(self.region.blocks) // max(wanted, FEWEST_TASKS * threads))


@dataclass(frozen=True)
class Assignment(Generic[T]):
    """What a worker needs of a reduction. The kernel covers `region`, or is never cropped if that is None."""

    work: Callable[[Any, Region], T]
    kernel: Any
    region: Region | None

    def within(self, part: Region) -> "Assignment[T]":
        if self.region is None:
            return self
        return Assignment(self.work, self.kernel.crop(part.inside(self.region)), part)

    def run(self, part: Region) -> T:
        return self.work(self.within(part).kernel, part)


class Runner(Protocol):
    """Something that runs reductions and keeps caches of blocks: this process's threads, or a cluster."""

    def run(self, reduction: Reduction[T]) -> T: ...

    def keep(self, token: str) -> None:
        """Keep a cache under `token` wherever tasks run, until this runner is dropped or released."""

    def sharing(self, token: FolderToken) -> AbstractContextManager[None]:
        """Within the block, refuse workers that cannot find `token`."""

    def with_workers(self) -> AbstractContextManager[None]:
        """Wait for workers and check them, for a block that computes a Dask graph of its own."""

    def resources(self) -> Resources | None:
        """Return the resources of the smallest worker, or None if there is no worker yet."""

    def cache_bytes(self) -> float:
        """Return about how many bytes the caches could hold together."""

    def release(self) -> None:
        """Drop the caches."""

    def block_bytes(self) -> float:
        """Return the size of a block that every thread can work on at once, when nothing is cached."""


def machine_memory() -> int:
    """Return the memory that this process may use, within the cgroups and ulimits of a batch system."""
    from distributed.system import MEMORY_LIMIT

    return int(MEMORY_LIMIT)


def halo_room(cache_bytes: float, threads: int) -> float:
    """Return the bytes that one block of a map with a halo may have."""
    # A task holds a block with its halo, the result, and the result encoded.
    return min(cache_bytes / max(threads, 1) / 3, HALO_BLOCK_BYTES)
