"""The cluster of a command: one that it is given, or its own on loopback."""

import logging
import signal
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from multiprocessing import resource_tracker

import dask.config
from dask.system import CPU_COUNT
from dask.utils import parse_bytes
from distributed import Client, LocalCluster

from dtucker.errors import InputError

# Below this, worker processes take longer to start than the job takes to read.
SMALL_BYTES = 2**28
# A worker holds about 200 MB before it has any data.
LEAST_MEMORY = "300MB"
MOST_PROCESSES = 16


@contextmanager
def connect(
    scheduler: str | None, workers: int | None, memory_limit: str | None, size: int
) -> Iterator[Client]:
    """A client for a job on `size` bytes. A cluster that was started for it is closed afterwards."""
    if scheduler is None:
        with (
            _local_cluster(workers, memory_limit, size) as cluster,
            Client(cluster, set_as_default=False) as client,
        ):
            yield client
        return
    if workers is not None or memory_limit is not None:
        raise InputError(
            "--workers and --memory-limit shape a local cluster, but --scheduler names one that is running. "
            "Leave them out, and give them to `dask worker`."
        )
    try:
        client = Client(scheduler, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(
            f"No Dask scheduler answers at {scheduler} ({error}). Check the address, and that it is running."
        ) from error
    with client:
        yield client


@contextmanager
def _local_cluster(workers: int | None, memory_limit: str | None, size: int) -> Iterator[LocalCluster]:
    processes = workers is not None or memory_limit is not None or size > SMALL_BYTES
    count = workers or (min(CPU_COUNT, MOST_PROCESSES) if processes else 1)
    # The nanny's trim threshold makes every chunk fault in fresh pages, which halves the speed of reads.
    settings = {"distributed.nanny.pre-spawn-environ.MALLOC_TRIM_THRESHOLD_": None}
    with dask.config.set(settings), ExitStack() as stack:
        with _shielded():
            cluster = LocalCluster(
                n_workers=count,
                threads_per_worker=1 if workers else max(CPU_COUNT // count, 1),
                processes=processes,
                memory_limit="auto" if memory_limit is None else _parse_limit(memory_limit),
                # Whoever reaches a scheduler can run code, and the dashboard does not follow `host`.
                host="127.0.0.1",
                protocol="tcp://",
                dashboard_address="127.0.0.1:0",
                worker_dashboard_address="127.0.0.1:0",
                silence_logs=logging.ERROR,
            )
            stack.enter_context(cluster)
        yield cluster


@contextmanager
def _shielded() -> Iterator[None]:
    """Ctrl-C goes to every process of a terminal, but the driver alone is to act on it.

    Threads that are started here inherit the blocked signals, and so do the workers that they ever start.
    """
    # The tracker unblocks SIGINT in the thread that first starts it.
    resource_tracker.ensure_running()
    before = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT, signal.SIGUSR1})
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def _parse_limit(text: str) -> int:
    try:
        limit = parse_bytes(text)
    except ValueError:
        limit = 0
    if limit < parse_bytes(LEAST_MEMORY):
        raise InputError(f"--memory-limit is {text!r}. Give a size of {LEAST_MEMORY} or more, such as 2GB.")
    return limit
