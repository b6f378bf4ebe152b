"""Connecting a command to the scheduler that it names, or starting a local cluster on loopback."""

import json
import logging
import os
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path

import dask.config
from dask.system import CPU_COUNT
from dask.utils import parse_bytes, parse_timedelta
from distributed import Client, LocalCluster
from distributed.system import MEMORY_LIMIT

from dtucker.errors import InputError
from dtucker.execution.cluster.interrupts import signals_blocked
from dtucker.execution.reduction import Resources

# A worker holds about 200 MB before it has any data.
LEAST_MEMORY = "300MB"
MOST_PROCESSES = 16
SETTINGS = {
    # The nanny's trim threshold makes every chunk fault in fresh pages, which halves the speed of reads.
    "distributed.nanny.pre-spawn-environ.MALLOC_TRIM_THRESHOLD_": None,
    # A death counts against every task that was queued on the worker.
    "distributed.scheduler.allowed-failures": 10,
    # The cluster would give up for good on a worker that takes over 15 s to restart.
    "distributed.deploy.lost-worker-timeout": "1h",
}


@dataclass(frozen=True)
class Cluster:
    """The cluster that a command asks for: a scheduler that is running, or the size of a local one."""

    scheduler: str | None = None
    scheduler_file: str | None = None
    workers: int | None = None
    memory_limit: str | int | None = None

    def __post_init__(self) -> None:
        if self.scheduler is not None and self.scheduler_file is not None:
            raise InputError("--scheduler and --scheduler-file both name a scheduler. Give one of them.")
        if not self.is_local and (self.workers is not None or self.memory_limit is not None):
            raise InputError(
                "--workers and --memory-limit shape a local cluster, but --scheduler or --scheduler-file "
                "names one that is running. Leave them out, and give them to `dask worker`."
            )
        if not (self.workers is None or (isinstance(self.workers, int) and self.workers > 0)):
            raise InputError(f"workers is {self.workers!r}. Give a whole number of 1 or more.")

    @property
    def is_local(self) -> bool:
        return self.scheduler is None and self.scheduler_file is None

    def resources(self, heavy: bool = False) -> Resources:
        """Return the local cluster's size. Unless that is given, only a `heavy` job gets processes."""
        processes = self.workers is not None or self.memory_limit is not None or heavy
        count = self.workers or (min(CPU_COUNT, MOST_PROCESSES) if processes else 1)
        memory = MEMORY_LIMIT // count if self.memory_limit is None else _parse_limit(self.memory_limit)
        return Resources(count, 1 if self.workers else max(CPU_COUNT // count, 1), memory, processes)


@contextmanager
def connect(cluster: Cluster, heavy: bool = False) -> Iterator[Client]:
    """Yield a client for a job. A cluster that was started for it is closed afterwards."""
    with ExitStack() as stack:
        if cluster.is_local:
            stack.enter_context(dask.config.set(SETTINGS))
            with signals_blocked() if os.name == "posix" else nullcontext():
                local = stack.enter_context(_local_cluster(cluster.resources(heavy)))
            yield stack.enter_context(Client(local, set_as_default=False))
            return
        address = cluster.scheduler or _read_address(Path(str(cluster.scheduler_file)).expanduser())
        try:
            client = Client(address, set_as_default=False)
        except (OSError, ValueError, TypeError, RuntimeError) as error:
            secure = " For TLS, check Dask's distributed.comm.tls settings." * address.startswith("tls")
            raise InputError(
                f"No Dask scheduler answers at {address} ({error}). "
                f"Check the address, and that it is running.{secure}"
            ) from error
        yield stack.enter_context(client)


def _read_address(path: Path) -> str:
    """Return the address in a scheduler file, for which Dask's own client would wait for ever."""
    patience = parse_timedelta(dask.config.get("distributed.comm.timeouts.connect"))
    deadline = time.monotonic() + patience
    while True:
        try:
            return str(json.loads(path.read_text())["address"])
        except (OSError, ValueError, KeyError, TypeError) as error:
            if time.monotonic() > deadline:
                raise InputError(
                    f"No scheduler wrote its address to {path} within {patience:g} s. "
                    "Give the path that `dask scheduler --scheduler-file` was given."
                ) from error
        time.sleep(0.1)


def _local_cluster(resources: Resources) -> LocalCluster:
    return LocalCluster(
        n_workers=resources.workers,
        threads_per_worker=resources.threads,
        processes=resources.processes,
        memory_limit=resources.memory,
        # Whoever reaches a scheduler can run code, and the dashboard does not follow `host`.
        host="127.0.0.1",
        protocol="tcp://",
        dashboard_address="127.0.0.1:0",
        worker_dashboard_address="127.0.0.1:0",
        # A task's error reaches the driver, which reports it once.
        silence_logs=logging.CRITICAL,
    )


def _parse_limit(text: str | int) -> int:
    try:
        limit = parse_bytes(text)
    except (ValueError, AttributeError):
        limit = 0
    if limit < parse_bytes(LEAST_MEMORY):
        raise InputError(f"--memory-limit is {text!r}. Give a size of {LEAST_MEMORY} or more, such as 2GB.")
    return limit
