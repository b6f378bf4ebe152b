"""Running a reduction on a Dask cluster, with a few tasks a thread whose results the workers join."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from queue import Empty, SimpleQueue
from typing import Any, TypeVar
from uuid import uuid4

import dask.config
from dask.base import annotate
from dask.highlevelgraph import HighLevelGraph
from dask.typing import Key
from distributed import Client, Future, KilledWorker, get_worker
from distributed.system import MEMORY_LIMIT

from dtucker.errors import InputError, RunError, Stopped
from dtucker.execution.block_cache import WORKER_SHARE, BlockCache, open_cache
from dtucker.execution.cluster.task_graph import TaskGraph
from dtucker.execution.cluster.workers import WAITING, check_workers, live_workers, log, sharing
from dtucker.execution.reduction import THREADS_SHARE, Reduction, Resources, halo_room
from dtucker.execution.shared_folders import FolderToken

T = TypeVar("T")

STALL_SECONDS = 1.0


class _PinnedWorkersGone(Exception):
    """Tasks are waiting for workers that are gone, so the reduction must be submitted again."""


@dataclass
class OnCluster:
    """The runner that works on a Dask cluster.

    Each worker's cache is the result of a task, so the scheduler frees it even if the driver dies.
    """

    client: Client
    _caches: dict[str, Future[BlockCache]] = field(default_factory=dict, init=False)
    _token: str | None = field(default=None, init=False)

    def run(self, reduction: Reduction[T]) -> T:
        while True:
            with _naming_failures(self.client), suppress(_PinnedWorkersGone):
                workers = live_workers(self.client, lambda: reduction.progress(0.0))
                self._open_caches(workers)
                return self._run(reduction, workers)

    def _run(self, reduction: Reduction[T], workers: dict[str, int]) -> T:
        graph = TaskGraph(
            reduction, [worker for worker, threads in sorted(workers.items()) for _ in range(threads)]
        )
        watched, done = graph.watched(), 0
        futures, cells = self._submit(graph, [*watched, *graph.tops]), sum(p.cells for p in watched.values())
        wait_for = partial(self._wait, graph.token, set(workers), lambda: reduction.progress(done / cells))
        ended: SimpleQueue[Future[T]] = SimpleQueue()
        for future in futures.values():
            future.add_done_callback(ended.put)
        try:
            for _ in range(len(futures)):
                future = wait_for(ended.get)
                if future.status != "finished":
                    wait_for(partial(_result, future))
                if part := watched.get(future.key):
                    if reduction.finished:
                        reduction.finished(part)
                    done += part.cells
                    reduction.progress(done / cells)
                if future.key not in graph.tops:
                    futures.pop(future.key).release()
            results: Iterator[T] = (wait_for(partial(_result, futures[key])) for key in graph.tops)
            return reduction.region.join(results, reduction.join, graph.top_blocks)
        finally:
            # A traceback would keep the futures alive, and with them their tasks.
            for future in futures.values():
                future.release()

    def _submit(self, graph: TaskGraph[T], wanted: list[Key]) -> dict[Any, Future[T]]:
        """Submit the graph, and return the futures of the `wanted` keys.

        Each task prefers the live worker that it is pinned to, but may run on another. So a lost worker
        stalls nothing, and a new one gets a share of the next pass.
        """
        # Dask would hash a plain dict, and with it the whole kernel.
        keys, tasks = list(dict.fromkeys(wanted)), HighLevelGraph.from_collections(graph.token, graph.tasks)
        with (
            dask.config.set({"distributed.admin.large-graph-warning-threshold": "1PB"}),
            annotate(workers=graph.pins.get, allow_other_workers=True),
        ):
            return dict(zip(keys, self.client.get(tasks, keys, sync=False), strict=True))

    def _wait(
        self, token: str, pinned: set[str], waiting: Callable[[], None], get: Callable[..., Any]
    ) -> Any:
        """Return what `get` returns, unless the graph with `token` is stuck for want of `pinned` workers."""
        idle, live = False, pinned
        while True:
            try:
                return get(timeout=STALL_SECONDS)
            except Empty:
                before, live = live, set(self.client.nthreads())
                if not live:
                    if before:
                        log.warning(WAITING)
                    waiting()
                # Once a task has found no worker at all, Dask keeps it for the one that it is pinned to.
                busy = self.client.processing() if pinned - live else {}
                was_idle = idle
                idle = bool(busy) and not any(token in str(key) for keys in busy.values() for key in keys)
                if idle and was_idle:
                    raise _PinnedWorkersGone from None

    def keep(self, token: str) -> None:
        self._token = token

    def sharing(self, token: FolderToken) -> AbstractContextManager[None]:
        return sharing(self.client, token)

    @contextmanager
    def with_workers(self) -> Iterator[None]:
        with _naming_failures(self.client):
            live_workers(self.client, lambda: None)
            yield

    def _open_caches(self, workers: dict[str, int]) -> None:
        self._caches = {
            worker: self._caches.get(worker)
            or self.client.submit(
                _open_on_worker, self._token, key=f"dtucker-cache-{uuid4().hex}", workers=worker, priority=2
            )
            for worker in (workers if self._token else ())
        }

    def resources(self) -> Resources | None:
        if self.client.status != "running":
            raise InputError(
                "The Dask client is closed, or has lost its scheduler. "
                "Give a client that is running, or leave it out to work on threads."
            )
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


@contextmanager
def _naming_failures(client: Client) -> Iterator[None]:
    """Turn errors that come from the cluster, and not from the work, into ones that name their cause."""
    try:
        yield
    except (InputError, RunError, Stopped):
        raise
    except KilledWorker as error:
        raise RunError(
            f"Workers died {error.allowed_failures + 1} times during one pass. If they ran out of "
            "memory, give each one more, or fewer threads; `dtucker plan` says how much. "
            "Otherwise run again."
        ) from error
    except Exception as error:
        if client.status != "running":
            raise RunError(
                "The Dask client was closed, or lost its scheduler, during the run. "
                "Run again with a client that is running."
            ) from error
        # A worker without dtucker may have joined since the pass began.
        check_workers(client, list(client.nthreads()))
        raise


def _result(future: Future[T], timeout: float) -> T:
    """Return a future's result, or raise `Empty` on a timeout as a queue does. A task's own is an error."""
    try:
        result: T = future.result(timeout)
    except TimeoutError:
        if future.status == "error":
            raise
        raise Empty from None
    return result


def _open_on_worker(token: str) -> BlockCache:
    worker = get_worker()
    limit = worker.memory_manager.memory_limit
    ceiling = WORKER_SHARE * limit if limit else THREADS_SHARE * MEMORY_LIMIT
    return open_cache(token, ceiling, worker.state.nthreads)
