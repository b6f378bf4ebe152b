"""Waiting for a cluster's workers, and checking their version of dtucker and their view of the files."""

import asyncio
import logging
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from uuid import uuid4
from weakref import WeakKeyDictionary

from distributed import Client

from dtucker.errors import InputError
from dtucker.execution.shared_folders import FolderToken
from dtucker.version import __version__

POLL_SECONDS = 0.25
SCHEDULER = "The scheduler"
WAITING = "Waiting for workers to join the scheduler."

log = logging.getLogger("dtucker")
_checked: WeakKeyDictionary[Client, set[str]] = WeakKeyDictionary()
# The tokens that the workers of each client must find, and the workers that have found each.
_shared: WeakKeyDictionary[Client, dict[FolderToken, set[str]]] = WeakKeyDictionary()


def live_workers(client: Client, waiting: Callable[[], None]) -> dict[str, int]:
    """Wait for a worker, check any new ones, and return the number of threads of each."""
    if not (workers := client.nthreads()):
        log.warning(WAITING)
        # An adaptive cluster starts workers only for tasks that wait.
        demand = client.submit(int, key=f"dtucker-wait-{uuid4().hex}")
        try:
            while not (workers := client.nthreads()):
                waiting()
                time.sleep(POLL_SECONDS)
        finally:
            demand.release()
    check_workers(client, list(workers))
    return dict(workers)


@contextmanager
def sharing(client: Client, token: FolderToken) -> Iterator[None]:
    """Within the block, refuse workers that cannot find `token`. Late ones are asked at their first pass."""
    tokens = _shared.setdefault(client, {})
    tokens[token] = set()
    try:
        check_workers(client, list(client.nthreads()))
        yield
        # A worker may have joined during the last pass.
        check_workers(client, list(client.nthreads()))
    finally:
        del tokens[token]


def check_workers(client: Client, workers: list[str]) -> None:
    """Check each process once. The scheduler needs dtucker too, since it unpacks the tasks."""

    # A local function is sent by value, and so runs where there is no dtucker.
    def installed() -> str | None:
        try:
            return str(__import__("dtucker").__version__)
        except ImportError:
            return None

    known = _checked.setdefault(client, set())
    if SCHEDULER not in known:
        require_version(client.run_on_scheduler(installed), SCHEDULER)
        known.add(SCHEDULER)
    if new := [worker for worker in workers if worker not in known]:
        for worker, version in client.run(installed, workers=new, on_error="ignore").items():
            require_version(version, f"The worker {worker}")
            known.add(worker)
    for token, finders in list(_shared.get(client, {}).items()):
        if new := [worker for worker in workers if worker not in finders]:
            for worker, found in client.run(_finds, token, workers=new, on_error="ignore").items():
                if not found:
                    raise token.refusal(worker)
                finders.add(worker)


async def _finds(token: FolderToken) -> bool:
    # A slow store must not hold up the worker's heartbeat.
    return await asyncio.to_thread(token.is_visible)


def require_version(theirs: str | None, who: str, ours: str = __version__) -> None:
    if theirs != ours:
        raise InputError(
            f"{who} has {f'dtucker {theirs}' if theirs else 'no dtucker'}, but this process has {ours}. "
            f"Install dtucker=={ours} for the scheduler and every worker, and restart them."
        )
