import gc
import logging
from contextlib import contextmanager

import dask
import numpy as np
import pytest
import xarray as xr
import zarr
from click.testing import CliRunner
from distributed import Client, LocalCluster
from hypothesis import settings
from xarray.backends.file_manager import FILE_CACHE

from dtucker.cli.commands import main
from dtucker.execution.cluster.local_cluster import Cluster, connect
from dtucker.execution.workspace import memory_needs as needs
from dtucker.execution.workspace import tile_stores as tiles
from tests.dense import problem

LOOPBACK = {"host": "127.0.0.1", "protocol": "tcp://", "dashboard_address": "127.0.0.1:0"}

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=30, database=None)
settings.load_profile("seeded")

# The shared clusters are idle for most of the run, and watching themselves took an eighth of a core.
dask.config.set(
    {
        "distributed.worker.profile.enabled": False,
        "distributed.admin.tick.interval": "1s",
        "distributed.admin.system-monitor.interval": "5s",
        "distributed.admin.system-monitor.gil.enabled": False,
    }
)


def pytest_collection_finish():
    """Spare the collector from searching the libraries' objects again and again, as the command does."""
    gc.freeze()
    gc.set_threshold(20_000)


@pytest.fixture(autouse=True)
def _captured_logs():
    """A LocalCluster silences the handlers of Dask's logger while it lives, and pytest's are among them."""
    for handler in logging.getLogger().handlers:
        handler.setLevel(logging.NOTSET)


@pytest.fixture(autouse=True)
def _closed_files():
    """A NetCDF file that a test leaves open could be closed by another thread's garbage collection."""
    yield
    for file in list(FILE_CACHE.values()):
        file.close()
    FILE_CACHE.clear()


@pytest.fixture(scope="session")
def processes():
    """A client of two worker processes. It is not Dask's default, so other tests stay on threads."""
    with connect(Cluster(workers=2, memory_limit="2GB")) as client:
        yield client


@pytest.fixture(scope="session")
def threads():
    """A client of three workers in this process."""
    with (
        LocalCluster(
            n_workers=3, threads_per_worker=1, processes=False, memory_limit=0, **LOOPBACK
        ) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        yield client


@pytest.fixture
def client(request):
    """For indirect parameters: "processes", "threads", or None for no cluster."""
    return request.param and request.getfixturevalue(request.param)


@pytest.fixture
def truth():
    return problem()[0]


@pytest.fixture
def gappy():
    """20×20×20, of rank (2, 2, 2) and 30% observed."""
    return problem()[1]


@pytest.fixture
def labelled(gappy):
    coords = {
        "day": np.datetime64("2020-01-01", "ns") + np.arange(20) * np.timedelta64(1, "D"),
        "station": [f"s{i}" for i in range(20)],
        "depth": ("depth", np.linspace(0, 95, 20), {"units": "m"}),
        "height": ("station", np.arange(20.0)),
    }
    return xr.DataArray(gappy, coords, ("day", "station", "depth"), "heat", {"units": "K"})


@pytest.fixture
def store(tmp_path):
    """Write an array to `tmp_path / name` as plain Zarr."""

    def write(values, chunks=7, name="data.zarr", **layout):
        chunks = (chunks,) * values.ndim if isinstance(chunks, int) else chunks
        layout.setdefault("fill_value", np.nan if values.dtype.kind == "f" else 0)
        return zarr.create_array(tmp_path / name, data=values, chunks=chunks, **layout)

    return write


@pytest.fixture
def small_tiles(monkeypatch):
    """Cuts a tensor of a few thousand cells into several uneven tiles, and leaves it in its store."""
    monkeypatch.setattr(needs, "FETCHED_BYTES", 0)
    monkeypatch.setattr(tiles, "TILE_BYTES", 2**14)


@pytest.fixture
def scratch(tmp_path):
    (folder := tmp_path / "scratch").mkdir()
    return folder


@pytest.fixture
def run(threads, tmp_path, monkeypatch):
    """Run a command in this process and in `tmp_path`, on the shared cluster unless `cluster` has flags."""
    monkeypatch.chdir(tmp_path)

    def invoke(command, status=0, cluster=f"--scheduler {threads.scheduler.address}"):
        result = CliRunner().invoke(main, f"{command} {cluster}".split())
        assert result.exit_code == status, result.output
        return result

    return invoke


@contextmanager
def cluster_of(workers):
    options = {"threads_per_worker": 1, "processes": False, "memory_limit": 0, "silence_logs": False}
    with (
        LocalCluster(n_workers=workers, **options, **LOOPBACK) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        yield cluster, client
