"""Running a job on a Dask cluster: a few tasks a thread, joined on the workers."""

from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field
from functools import partial
from itertools import count
from queue import Empty, SimpleQueue
from typing import Any, TypeVar
from uuid import uuid4

import dask.config
from distributed import Client, Future, KilledWorker, get_worker
from distributed.system import MEMORY_LIMIT

from dtucker.errors import InputError, RunError, Stopped
from dtucker.execution.cache import WORKER_SHARE, Cache, open_cache
from dtucker.execution.runners import THREADS_SHARE, Job, Resources, halo_room
from dtucker.execution.threads import single_threaded_blas
from dtucker.execution.tree import Region
from dtucker.execution.workers import live_workers, require_version, vet
from dtucker.version import __version__

T = TypeVar("T")

STALL_SECONDS = 2.0


class _Stranded(Exception):
    """Tasks wait for workers that are gone, so the job must be placed again."""


@dataclass
class OnCluster:
    """Each worker's cache is the result of a task, so the scheduler frees it even if the driver dies."""

    client: Client
    _caches: dict[str, Future[Cache]] = field(default_factory=dict, init=False)
    _token: str | None = field(default=None, init=False)

    def run(self, job: Job[T]) -> T:
        workers = live_workers(self.client, lambda: job.progress(0.0))
        self._open_caches(workers)
        try:
            return self._run(job, workers)
        except _Stranded:
            return self.run(job)
        except (InputError, RunError, Stopped):
            raise
        except KilledWorker as error:
            raise RunError(
                f"Workers died {error.allowed_failures + 1} times during one pass. If they ran out of "
                "memory, give each one more, or fewer threads; `dtucker plan` says how much. "
                "Otherwise run again."
            ) from error
        except Exception:
            # A worker without dtucker may have joined since the pass began.
            if self.client.status == "running":
                vet(self.client, list(self.client.nthreads()))
            raise

    def _run(self, job: Job[T], workers: dict[str, int]) -> T:
        # A part goes to the same worker on every pass, where its blocks are cached. The pins are soft and
        # come from the live workers, so a lost worker stalls nothing and a new one gets its share.
        seats = [worker for worker, threads in sorted(workers.items()) for _ in range(threads)]
        shared = [self._share(value) for value in job.shared]
        most = job.blocks_per_task(len(seats))
        token, serial, placed = uuid4().hex, count(), 0
        parts: dict[Future[T], Region] = {}

        def leaf(part: Region) -> Future[T]:
            nonlocal placed
            seat = len(seats) * (placed + part.cells // 2) // job.region.cells
            placed += part.cells
            key, work = (
                (f"dtucker-{job.name}-{token}", next(serial)),
                partial(_work, __version__, job.task(part)),
            )
            future: Future[T] = self.client.submit(
                work, *shared, key=key, workers=seats[seat], allow_other_workers=True
            )
            parts[future] = part
            return future

        def join(first: Future[T], second: Future[T], mode: int) -> Future[T]:
            key = (f"dtucker-join-{token}", next(serial))
            future: Future[T] = self.client.submit(job.join, first, second, mode, key=key, priority=1)
            return future

        total = None if job.gathers else job.region.fold(leaf, join, most)
        for part in job.region.parts(most) if job.gathers else ():
            leaf(part)
        results, done = {}, 0
        try:
            for future in self._as_done(parts, set(workers)):
                if job.gathers or future.status != "finished":
                    results[parts[future]] = future.result()
                job.finished(part := parts[future])
                done += part.cells
                job.progress(done / job.region.cells)
                del parts[future]
            result: T = job.region.fold(results.pop, job.join, most) if total is None else total.result()
        except BaseException:
            # The traceback would keep them, and so their tasks, alive.
            for future in filter(None, (total, *parts, *shared)):
                future.release()
            raise
        return result

    def _as_done(self, pending: Collection[Future[T]], pinned: set[str]) -> Iterator[Future[T]]:
        """Each future as it ends, until the caller has taken them all out of `pending`."""
        ended: SimpleQueue[Future[T]] = SimpleQueue()
        for future in pending:
            future.add_done_callback(ended.put)
        while pending:
            try:
                yield ended.get(timeout=STALL_SECONDS)
            except Empty:
                # Once a task has found no worker at all, Dask keeps it for the one that it is pinned to.
                busy = self.client.processing()
                running = {key for keys in busy.values() for key in keys}
                if (
                    busy
                    and pinned - set(busy)
                    and not any(each.key in running or each.done() for each in pending)
                ):
                    raise _Stranded from None

    def _share(self, value: Any) -> Future[Any]:
        """The scheduler keeps a task, and runs it again if its worker dies. Scattered data would be lost."""
        with dask.config.set({"distributed.admin.large-graph-warning-threshold": "1PB"}):
            return self.client.submit(partial(_same, value), key=f"dtucker-model-{uuid4().hex}", priority=2)

    def keep(self, token: str) -> None:
        self._token = token

    def _open_caches(self, workers: dict[str, int]) -> None:
        self._caches = {
            worker: self._caches.get(worker)
            or self.client.submit(
                _open_on_worker, self._token, key=f"dtucker-cache-{uuid4().hex}", workers=worker, priority=2
            )
            for worker in (workers if self._token else ())
        }

    def resources(self) -> Resources | None:
        workers = list(self.client.scheduler_info(n_workers=-1)["workers"].values())
        sizes = [((worker["memory_limit"] or MEMORY_LIMIT), worker["nthreads"]) for worker in workers]
        if not sizes:
            return None
        memory, threads = min(sizes, key=lambda size: size[0] / size[1])
        return Resources(len(workers), threads, memory, processes=True)

    def cache_bytes(self) -> float:
        workers = self.client.scheduler_info(n_workers=-1)["workers"].values()
        return THREADS_SHARE * float(sum(worker["memory_limit"] or 0 for worker in workers))

    def release(self) -> None:
        self._caches, self._token = {}, None

    def block_bytes(self) -> float:
        threads = sum(self.client.nthreads().values())
        return halo_room(self.cache_bytes() or THREADS_SHARE * MEMORY_LIMIT, threads)


def _work(version: str, task: Callable[..., Any], *shared: Any) -> Any:
    require_version(__version__, "A worker", version)
    with single_threaded_blas():
        return task(*shared)


def _same(value: T) -> T:
    return value


def _open_on_worker(token: str) -> Cache:
    worker = get_worker()
    limit = worker.memory_manager.memory_limit
    ceiling = WORKER_SHARE * limit if limit else THREADS_SHARE * MEMORY_LIMIT
    return open_cache(token, ceiling, worker.state.nthreads)
