"""Running a job on a Dask cluster: a few tasks a thread, joined on the workers."""

from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import count
from typing import Any, TypeVar
from uuid import uuid4

from distributed import Client, Future, as_completed, get_worker
from distributed.system import MEMORY_LIMIT

from dtucker.execution.cache import WORKER_SHARE, Cache, open_cache
from dtucker.execution.runners import THREADS_SHARE, Job, halo_room
from dtucker.execution.threads import single_threaded_blas
from dtucker.execution.tree import Region

T = TypeVar("T")


@dataclass
class OnCluster:
    """Each worker's cache is the result of a task, so the scheduler frees it even if the driver dies."""

    client: Client
    _caches: dict[str, Future[Cache]] = field(default_factory=dict, init=False)

    def run(self, job: Job[T]) -> T:
        # A part goes to the same worker on every pass, where its blocks are cached. The pins are soft and
        # come from the live workers, so a lost worker stalls nothing and a new one gets its share.
        seats = [worker for worker, threads in sorted(self.client.nthreads().items()) for _ in range(threads)]
        most = job.blocks_per_task(max(len(seats), 1))
        token, serial, placed = uuid4().hex, count(), 0
        cells: dict[Future[T], int] = {}

        def leaf(part: Region) -> Future[T]:
            nonlocal placed
            seat = len(seats) * (placed + part.cells // 2) // job.region.cells
            placed += part.cells
            pin = {"workers": seats[seat], "allow_other_workers": True} if seats else {}
            key = (f"dtucker-{job.name}-{token}", next(serial))
            future: Future[T] = self.client.submit(_work, job.task(part), key=key, **pin)
            cells[future] = part.cells
            return future

        def join(first: Future[T], second: Future[T], mode: int) -> Future[T]:
            key = (f"dtucker-join-{token}", next(serial))
            future: Future[T] = self.client.submit(job.join, first, second, mode, key=key, priority=1)
            return future

        total, done = job.region.fold(leaf, join, most), 0
        try:
            for future in as_completed(list(cells), loop=self.client.loop):
                if future.status != "finished":
                    future.result()
                done += cells.pop(future)
                job.progress(done / job.region.cells)
            result: T = total.result()
        except BaseException:
            self.client.cancel([total, *cells])
            raise
        return result

    def keep(self, token: str) -> None:
        self._caches = {
            worker: self._caches.get(worker)
            or self.client.submit(
                _open_on_worker, token, key=f"dtucker-cache-{uuid4().hex}", workers=worker, priority=2
            )
            for worker in self.client.nthreads()
        }

    def cache_bytes(self) -> float:
        workers = self.client.scheduler_info(n_workers=-1)["workers"].values()
        return THREADS_SHARE * float(sum(worker["memory_limit"] or 0 for worker in workers))

    def release(self) -> None:
        self._caches = {}

    def block_bytes(self) -> float:
        threads = sum(self.client.nthreads().values())
        return halo_room(self.cache_bytes() or THREADS_SHARE * MEMORY_LIMIT, threads)


def _work(task: Callable[[], Any]) -> Any:
    with single_threaded_blas():
        return task()


def _open_on_worker(token: str) -> Cache:
    worker = get_worker()
    limit = worker.memory_manager.memory_limit
    ceiling = WORKER_SHARE * limit if limit else THREADS_SHARE * MEMORY_LIMIT
    return open_cache(token, ceiling, worker.state.nthreads)
