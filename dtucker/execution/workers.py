"""The workers of a cluster: waiting for them, and making sure that they run this dtucker."""

import logging
import time
from collections.abc import Callable
from weakref import WeakKeyDictionary

from distributed import Client

from dtucker.errors import InputError
from dtucker.version import __version__

POLL_SECONDS = 0.25
SCHEDULER = "The scheduler"

log = logging.getLogger("dtucker")
_vetted: WeakKeyDictionary[Client, set[str]] = WeakKeyDictionary()


def live_workers(client: Client, waiting: Callable[[], None]) -> dict[str, int]:
    """The threads of each worker, once there is one."""
    if not (workers := client.nthreads()):
        log.info("Waiting for workers to join the scheduler.")
    while not workers:
        waiting()
        time.sleep(POLL_SECONDS)
        workers = client.nthreads()
    vet(client, list(workers))
    return dict(workers)


def vet(client: Client, workers: list[str]) -> None:
    """Ask each process once. The scheduler needs dtucker too, since it unpacks the tasks."""

    # A local function is sent by value, and so runs where there is no dtucker.
    def installed() -> str | None:
        try:
            return str(__import__("dtucker").__version__)
        except ImportError:
            return None

    known = _vetted.setdefault(client, set())
    if SCHEDULER not in known:
        require_version(client.run_on_scheduler(installed), SCHEDULER)
        known.add(SCHEDULER)
    if new := [worker for worker in workers if worker not in known]:
        for worker, version in client.run(installed, workers=new, on_error="ignore").items():
            require_version(version, f"The worker {worker}")
            known.add(worker)


def require_version(theirs: str | None, who: str, ours: str = __version__) -> None:
    if theirs != ours:
        raise InputError(
            f"{who} has {f'dtucker {theirs}' if theirs else 'no dtucker'}, but this process has {ours}. "
            f"Install dtucker=={ours} for the scheduler and every worker, and restart them."
        )
