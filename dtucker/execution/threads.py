"""The threads of this process: one pool for blocks, and BLAS held to one thread beneath it."""

import os
import threading
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager
from functools import cache
from typing import Any, TypeVar

import dask.config
from dask.system import CPU_COUNT
from threadpoolctl import ThreadpoolController

T = TypeVar("T")
U = TypeVar("U")

_lock = threading.Lock()
_limits: list[Any] = []


def thread_count() -> int:
    """Dask's `num_workers` setting, or the cores that this process may use."""
    return int(dask.config.get("num_workers", None) or CPU_COUNT)


@cache
def _pool(threads: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(threads, "dtucker")


if hasattr(os, "register_at_fork"):
    # A forked child inherits the pools but not their threads.
    os.register_at_fork(after_in_child=_pool.cache_clear)


def in_threads(function: Callable[[T], U], items: Sequence[T]) -> Generator[U, None, None]:
    """`map` on the pool. If the caller stops early, no work is left running."""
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
    """Blocks already run in parallel, and BLAS threads beneath them only compete.

    The limit belongs to the process, so the first thread in sets it and the last one out lifts it.
    """
    with _lock:
        _limits.append(None if _limits else _controller().limit(limits=1, user_api="blas"))
    try:
        yield
    finally:
        with _lock:
            if (limit := _limits.pop()) is not None:
                limit.restore_original_limits()
