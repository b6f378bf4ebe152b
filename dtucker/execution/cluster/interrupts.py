"""Keeping an interrupt that is meant for the driver from its local workers."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from uuid import uuid4

from distributed import Client, LocalCluster, Worker, WorkerPlugin


class _IgnoreSigint(WorkerPlugin):
    """A worker that is a process of its own runs its plugins on its main thread."""

    before: Any = None

    def setup(self, worker: Worker) -> None:
        if threading.current_thread() is threading.main_thread():
            self.before = signal.signal(signal.SIGINT, signal.SIG_IGN)

    def teardown(self, worker: Worker) -> None:
        if self.before is not None:
            signal.signal(signal.SIGINT, self.before)


@contextmanager
def shielded(client: Client) -> Iterator[None]:
    """Jupyter and terminals interrupt the whole process group, and Dask's workers then close for good."""
    if not isinstance(client.cluster, LocalCluster):
        yield
        return
    client.register_plugin(_IgnoreSigint(), name := f"dtucker-shield-{uuid4().hex}")
    try:
        yield
    finally:
        if client.status == "running":
            client.unregister_worker_plugin(name)
