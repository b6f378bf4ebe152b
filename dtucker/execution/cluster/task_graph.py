"""The Dask graph of one job: its kernel goes down a tree of tasks, and their results come back up it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from math import prod
from typing import Any, Generic, TypeVar
from uuid import uuid4

from dask.typing import Key

from dtucker.execution.blocks import Region
from dtucker.execution.cluster.workers import require_version
from dtucker.execution.runners import Assignment, Job
from dtucker.execution.threads import single_threaded_blas
from dtucker.version import __version__

T = TypeVar("T")

# A join waits for about this many results, which its worker must hold at once.
FAN = 4
# The driver follows about this many parts to show progress, and fetches this many of a job that gathers.
MOST_WATCHED, MOST_GATHERED = 64, 16


@dataclass
class Graph(Generic[T]):
    """`seats` names a worker for each thread. A part goes to the same one on every pass, where it is cached.

    The driver sends the kernel once. Tasks crop it on the way down, so that a worker gets only the rows near
    its parts. The driver fetches the results of `tops`, which have at most `top_blocks` blocks each.
    """

    job: Job[T]
    seats: Sequence[str]
    token: str = field(default_factory=lambda: uuid4().hex, init=False)
    tasks: dict[Key, tuple[Any, ...]] = field(default_factory=dict, init=False)
    pins: dict[Key, list[str]] = field(default_factory=dict, init=False)
    parts: dict[Key, Region] = field(default_factory=dict, init=False)
    _placed: int = field(default=0, init=False)

    def __post_init__(self) -> None:
        job, blocks = self.job, prod(self.job.region.blocks)
        self._most = job.blocks_per_task(len(self.seats))
        self.top_blocks = max(self._most, blocks // MOST_GATHERED) if job.gathers else blocks
        # The scheduler keeps a task, and runs it again if its worker dies. Scattered data would be lost.
        whole = self._add("model", self._seat(job.region), partial(_same, job.assignment))
        self.tops = [self._build(part, whole) for part in job.region.parts(self.top_blocks)]

    def watched(self) -> dict[Key, Region]:
        """Every part if the job wants to hear of them, and otherwise an even choice."""
        # An odd stride meets early and late parts of the workers alike.
        stride = 1 if self.job.finished else len(self.parts) // MOST_WATCHED | 1
        return dict(list(self.parts.items())[::stride])

    def _build(self, region: Region, assignment: Key) -> Key:
        """Add the tasks for `region`, and return the key of its result."""
        job, blocks, seat = self.job, prod(region.blocks), self._seat(region)
        if blocks <= self._most:
            key = self._add(job.name, seat, partial(_work, __version__, region), assignment)
            self.parts[key] = region
            self._placed += region.cells
            return key
        size = self._most
        while FAN * size < blocks:
            size *= FAN
        if job.crops and size > self._most and region != job.region:
            assignment = self._add("crop", seat, partial(Assignment.within, part=region), assignment)
        results = [self._build(part, assignment) for part in region.parts(size)]
        return self._add("join", seat, partial(_join, job.join, region, size), *results)

    def _add(self, name: str, seat: list[str], *task: Any) -> Key:
        key = f"dtucker-{name}-{self.token}", len(self.tasks)
        self.tasks[key], self.pins[key] = task, seat
        return key

    def _seat(self, region: Region) -> list[str]:
        """That of the middle of `region`, which is the next to be placed."""
        place = len(self.seats) * (self._placed + region.cells // 2) // self.job.region.cells
        return [self.seats[min(place, len(self.seats) - 1)]]


def _same(value: T) -> T:
    return value


def _work(version: str, part: Region, assignment: Assignment[T]) -> T:
    require_version(__version__, "A worker", version)
    with single_threaded_blas():
        return assignment.run(part)


def _join(join: Callable[[T, T, int], T], region: Region, size: int, *results: T) -> T:
    each = iter(results)
    return region.fold(lambda _: next(each), join, size)
