"""Running work on this process's threads, with BLAS held to one thread beneath them."""

import os
import threading
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, field
from functools import cache
from typing import Any, TypeVar

import dask.config
import psutil
from dask.system import CPU_COUNT
from threadpoolctl import ThreadpoolController

from dtucker.execution.block_cache import BlockCache, open_cache
from dtucker.execution.blocks import Region
from dtucker.execution.reduction import THREADS_SHARE, Reduction, Resources, halo_room, machine_memory
from dtucker.execution.shared_folders import FolderToken

T = TypeVar("T")
U = TypeVar("U")

_lock = threading.Lock()
_limits: list[Any] = []


def thread_count() -> int:
    """Return Dask's `num_workers` setting, or else the number of cores that this process may use."""
    return int(dask.config.get("num_workers", None) or CPU_COUNT)


@cache
def _pool(threads: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(threads, "dtucker")


if hasattr(os, "register_at_fork"):
    # A forked child inherits the pools but not their threads.
    os.register_at_fork(after_in_child=_pool.cache_clear)


def in_threads(function: Callable[[T], U], items: Sequence[T]) -> Generator[U, None, None]:
    """Map `function` over `items` on the pool. If the caller stops early, no work is left running."""
    if len(items) == 1:
        yield function(items[0])
        return
    futures = [_pool(thread_count()).submit(function, item) for item in items][::-1]
    try:
        while futures:
            yield futures[-1].result()
            futures.pop()
    finally:
        wait([future for future in futures if not future.cancel()])


@cache
def _controller() -> ThreadpoolController:
    return ThreadpoolController()


@contextmanager
def single_threaded_blas() -> Iterator[None]:
    """Hold BLAS to one thread, since blocks already run in parallel and more threads would only compete.

    The limit belongs to the process, so the first thread to enter sets it and the last one to leave lifts it.
    """
    with _lock:
        _limits.append(None if _limits else _controller().limit(limits=1, user_api="blas"))
    try:
        yield
    finally:
        with _lock:
            if (limit := _limits.pop()) is not None:
                limit.restore_original_limits()


@dataclass
class OnThreads:
    """The runner that works on this process's pool of threads."""

    _cache: BlockCache | None = field(default=None, init=False)

    def run(self, reduction: Reduction[T]) -> T:
        most = reduction.blocks_per_task(thread_count())
        results = in_threads(reduction.assignment.run, list(reduction.region.parts(most)))
        done = 0

        def collect(part: Region) -> T:
            nonlocal done
            result = next(results)
            done += part.cells
            if reduction.finished:
                reduction.finished(part)
            reduction.progress(done / reduction.region.cells)
            return result

        try:
            return reduction.region.fold(collect, reduction.join, most)
        finally:
            results.close()

    def keep(self, token: str) -> None:
        if self._cache is None:
            ceiling = psutil.Process().memory_info().rss + self.cache_bytes()
            self._cache = open_cache(token, ceiling, thread_count())

    def sharing(self, token: FolderToken) -> AbstractContextManager[None]:
        return nullcontext()

    def with_workers(self) -> AbstractContextManager[None]:
        return nullcontext()

    def cache_bytes(self) -> float:
        return THREADS_SHARE * min(machine_memory(), int(psutil.virtual_memory().available))

    def resources(self) -> Resources:
        return Resources(1, thread_count(), machine_memory(), processes=False)

    def release(self) -> None:
        self._cache = None

    def block_bytes(self) -> float:
        return halo_room(self.cache_bytes(), thread_count())
