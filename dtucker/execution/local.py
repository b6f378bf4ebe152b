"""The cluster of a command: one that it is given, or its own on loopback."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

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
        with _local_cluster(workers, memory_limit, size) as cluster, Client(cluster) as client:
            yield client
        return
    if workers is not None or memory_limit is not None:
        raise InputError(
            "--workers and --memory-limit shape a local cluster, but --scheduler names one that is running. "
            "Leave them out, and give them to `dask worker`."
        )
    try:
        client = Client(scheduler)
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
    with (
        dask.config.set(settings),
        LocalCluster(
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
        ) as cluster,
    ):
        yield cluster


def _parse_limit(text: str) -> int:
    try:
        limit = parse_bytes(text)
    except ValueError:
        limit = 0
    if limit < parse_bytes(LEAST_MEMORY):
        raise InputError(f"--memory-limit is {text!r}. Give a size of {LEAST_MEMORY} or more, such as 2GB.")
    return limit
