"""A reduction over blocks, and the protocol of what runs it."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from math import prod
from typing import Any, Generic, Protocol, TypeVar

from dtucker.execution.blocks import HALO_BLOCK_BYTES, Region
from dtucker.execution.shared_folders import FolderToken

T = TypeVar("T")

# Enough tasks to even out the load; more for large tensors, so that progress shows and a lost task is cheap.
FEWEST_TASKS, MOST_TASKS = 4, 32
TASK_CELLS = 2**26
# A pass has more tasks than this only to give each thread its fewest, since the scheduler pays for each.
MOST_IN_ALL = 1024
# The share of the machine's memory that a fit on threads may fill with cached blocks.
THREADS_SHARE = 0.25


@dataclass(frozen=True)
class Resources:
    """`workers` of `threads` threads and `memory` bytes each. Without `processes`, the driver holds them."""

    workers: int
    threads: int
    memory: int
    processes: bool


@dataclass(frozen=True)
class Reduction(Generic[T]):
    """`work(kernel, part)` for each part of `region`, with the results joined. All three can be sent.

    If the job `crops`, the work gets the kernel as cropped to its part. `finished` hears of each part.
    A job that `gathers` has results that grow when joined, so its last joins are not left to a worker.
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

    @property
    def assignment(self) -> "Assignment[T]":
        return Assignment(self.work, self.kernel, self.region if self.crops else None)

    def blocks_per_task(self, threads: int) -> int:
        wanted = min(self.region.cells // TASK_CELLS, MOST_TASKS * threads, MOST_IN_ALL)
        return -(-prod(self.region.blocks) // max(wanted, FEWEST_TASKS * threads))


@dataclass(frozen=True)
class Assignment(Generic[T]):
    """What a worker needs of a job. The kernel is that of `region`, or else is not to be cropped."""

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
    def run(self, reduction: Reduction[T]) -> T: ...

    def keep(self, token: str) -> None:
        """Have a cache under `token` wherever tasks run, until this runner is dropped."""

    def sharing(self, token: FolderToken) -> AbstractContextManager[None]:
        """Within the block, refuse workers that cannot find `token`."""

    def resources(self) -> Resources | None:
        """What the smallest worker has, if there is one yet."""

    def cache_bytes(self) -> float:
        """About how much the caches could hold together."""

    def release(self) -> None:
        """Drop the caches."""

    def block_bytes(self) -> float:
        """The size of a block that every thread can work on at once, when nothing is cached."""


def machine_memory() -> int:
    """Dask's figure knows of cgroups and ulimits, which is how batch systems limit a job."""
    from distributed.system import MEMORY_LIMIT

    return int(MEMORY_LIMIT)


def halo_room(cache_bytes: float, threads: int) -> float:
    # A task holds a block with its halo, the result, and the result encoded.
    return min(cache_bytes / max(threads, 1) / 3, HALO_BLOCK_BYTES)
