"""Choosing where reductions run: on a Dask client if there is one, and otherwise on threads."""

import sys
from typing import TYPE_CHECKING

from dtucker.execution.reduction import Runner
from dtucker.execution.threads import OnThreads

if TYPE_CHECKING:
    from distributed import Client


def active_client() -> "Client | None":
    """Return Dask's current client, if any, without importing `distributed` to find out."""
    if "distributed" not in sys.modules:
        return None
    from distributed import Client

    try:
        client: Client = Client.current()
    except ValueError:
        return None
    # A client that is closed inside its own `with` block stays current.
    return client if client.status == "running" else None


def runner_for(client: "Client | None") -> Runner:
    if client is None:
        return OnThreads()
    from dtucker.execution.cluster.runner import OnCluster

    return OnCluster(client)
