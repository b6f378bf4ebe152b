"""The Dask graph of one reduction. The kernel goes down a tree of tasks, and the results come back up."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from math import prod
from typing import Any, Generic, TypeVar
from uuid import uuid4

from dask.typing import Key

from dtucker.execution.blocks import Region
from dtucker.execution.cluster.workers import require_version
from dtucker.execution.reduction import Assignment, Reduction
from dtucker.execution.threads import single_threaded_blas
from dtucker.version import __version__

T = TypeVar("T")

# A join waits for about this many results, which its worker must hold at once.
FAN = 4
# The driver follows about MOST_WATCHED parts to show progress. Of a reduction that gathers, it fetches about
# MOST_GATHERED results.
MOST_WATCHED, MOST_GATHERED = 64, 16


@dataclass
class TaskGraph(Generic[T]):
    """The `tasks` of a reduction, and the workers that `pins` prefers for them.

    `thread_owners` names the worker of each thread. A part goes to the same worker on every pass, since that
    worker has it in its cache. The driver sends the kernel once. Tasks crop it on the way down, so that a
    worker gets only the rows near its parts. The driver fetches the results of `tops`, which have at most
    `top_blocks` blocks each.
    """

    reduction: Reduction[T]
    thread_owners: Sequence[str]
    token: str = field(default_factory=lambda: uuid4().hex, init=False)
    tasks: dict[Key, tuple[Any, ...]] = field(default_factory=dict, init=False)
    pins: dict[Key, list[str]] = field(default_factory=dict, init=False)
    parts: dict[Key, Region] = field(default_factory=dict, init=False)
    _placed: int = field(default=0, init=False)

    def __post_init__(self) -> None:
        reduction, blocks = self.reduction, prod(self.reduction.region.blocks)
        self._most = reduction.blocks_per_task(len(self.thread_owners))
        self.top_blocks = max(self._most, blocks // MOST_GATHERED) if reduction.gathers else blocks
        # The scheduler keeps a task, and runs it again if its worker dies. Scattered data would be lost.
        whole = self._add("model", self._owner(reduction.region), partial(_same, reduction.assignment))
        self.tops = [self._build(part, whole) for part in reduction.region.parts(self.top_blocks)]

    def watched(self) -> dict[Key, Region]:
        """Return the parts to follow: all if the reduction asks for that, and otherwise an even choice."""
        # An odd stride meets early and late parts of the workers alike.
        stride = 1 if self.reduction.finished else len(self.parts) // MOST_WATCHED | 1
        return dict(list(self.parts.items())[::stride])

    def _build(self, region: Region, assignment: Key) -> Key:
        """Add the tasks for `region`, and return the key of its result."""
        reduction, blocks, owner = self.reduction, prod(region.blocks), self._owner(region)
        if blocks <= self._most:
            key = self._add(reduction.name, owner, partial(_work, __version__, region), assignment)
            self.parts[key] = region
            self._placed += region.cells
            return key
        size = self._most
        while FAN * size < blocks:
            size *= FAN
        if reduction.crops and size > self._most and region != reduction.region:
            assignment = self._add("crop", owner, partial(Assignment.within, part=region), assignment)
        results = [self._build(part, assignment) for part in region.parts(size)]
        return self._add("join", owner, partial(_join, reduction.join, region, size), *results)

    def _add(self, name: str, owner: list[str], *task: Any) -> Key:
        key = f"dtucker-{name}-{self.token}", len(self.tasks)
        self.tasks[key], self.pins[key] = task, owner
        return key

    def _owner(self, region: Region) -> list[str]:
        """Return the worker for the middle of `region`, which is the next region to be placed."""
        place = len(self.thread_owners) * (self._placed + region.cells // 2) // self.reduction.region.cells
        return [self.thread_owners[min(place, len(self.thread_owners) - 1)]]


def _same(value: T) -> T:
    return value


def _work(version: str, part: Region, assignment: Assignment[T]) -> T:
    require_version(__version__, "A worker", version)
    with single_threaded_blas():
        return assignment.run(part)


def _join(join: Callable[[T, T, int], T], region: Region, size: int, *results: T) -> T:
    return region.join(results, join, size)
