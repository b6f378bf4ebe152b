"""Keeping a signal that is meant for the driver from its local workers.

Terminals and Jupyter interrupt the whole process group, and Dask's workers then close for good. A cluster
that dtucker starts has the signals blocked from its first moment, also in workers that restart. A user's
cluster is running already, so its workers are told to ignore SIGINT for the length of a fit.
"""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from multiprocessing import resource_tracker
from typing import Any
from uuid import uuid4

from distributed import Client, LocalCluster, Worker, WorkerPlugin


@contextmanager
def signals_blocked() -> Iterator[None]:
    """Block SIGINT and SIGUSR1 for good in the threads that start here, and in their child processes."""
    # The tracker unblocks SIGINT in the thread that first starts it.
    resource_tracker.ensure_running()
    before = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT, signal.SIGUSR1})
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


class _IgnoreSigint(WorkerPlugin):
    """The plugin that ignores SIGINT in a worker process, which runs its plugins on its main thread."""

    before: Any = None

    def setup(self, worker: Worker) -> None:
        if threading.current_thread() is threading.main_thread():
            self.before = signal.signal(signal.SIGINT, signal.SIG_IGN)

    def teardown(self, worker: Worker) -> None:
        if self.before is not None:
            signal.signal(signal.SIGINT, self.before)


@contextmanager
def shielded(client: Client) -> Iterator[None]:
    """Have the workers of a user's local cluster ignore SIGINT within the block."""
    if not isinstance(client.cluster, LocalCluster):
        yield
        return
    client.register_plugin(_IgnoreSigint(), name := f"dtucker-shield-{uuid4().hex}")
    try:
        yield
    finally:
        if client.status == "running":
            client.unregister_worker_plugin(name)
