"""Clusters that have no workers, clients that are closed, and workers that have disks of their own."""

import copy
import logging
from contextlib import contextmanager

import dask.array as da
import numpy as np
import pytest
from distributed import Client, LocalCluster

import dtucker
from dtucker import InputError, RunError
from dtucker.execution.runners import runner_for
from dtucker.execution.shared_folders import FolderToken
from dtucker.execution.workspace.checkpoint_store import SharedCheckpointStore
from dtucker.io.input.open import open_input
from dtucker.io.output.lease import leased
from dtucker.kernels.scan import Scan
from tests.conftest import LOOPBACK

QUICK = {"rank": 2, "local": False, "max_passes": 2}


@contextmanager
def cluster_of(workers):
    options = {"threads_per_worker": 1, "processes": False, "memory_limit": 0, "silence_logs": False}
    with (
        LocalCluster(n_workers=workers, **options, **LOOPBACK) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        yield cluster, client


@pytest.mark.parametrize("computed", [False, True])
def test_an_adaptive_cluster_scales_up_from_nothing(store, gappy, caplog, computed):
    data = da.from_array(gappy, 10) + 1 if computed else store(gappy)
    with cluster_of(0) as (cluster, client):
        cluster.adapt(minimum=0, maximum=1, interval="50ms", wait_count=100)
        assert dtucker.fit(data, client=client, **QUICK).report.observed == np.isfinite(gappy).sum()
    assert ("dtucker", logging.WARNING, "Waiting for workers to join the scheduler.") in caplog.record_tuples


def test_a_pass_that_has_lost_all_its_workers_says_so_and_can_be_stopped(store, gappy, caplog, monkeypatch):
    monkeypatch.setattr("dtucker.execution.cluster.runner.STALL_SECONDS", 0.05)
    # The only worker is gone by the time that the tasks are placed.
    monkeypatch.setattr("dtucker.execution.cluster.runner.live_workers", lambda *_: {"tcp://127.0.0.1:1": 1})

    def progress(done):
        raise dtucker.Stopped

    with cluster_of(0) as (_, client), pytest.raises(dtucker.Stopped):
        open_input(store(gappy)).tensor(client, progress).reduce(Scan())
    assert "Waiting for workers" in caplog.text


def test_a_closed_client_is_named(store, gappy, threads):
    data = store(gappy)
    with Client(threads.scheduler.address, set_as_default=False) as client:
        tensor = open_input(data).tensor(client)
    with pytest.raises(InputError, match="client is closed"):
        dtucker.fit(data, client=client)
    assert dtucker.fit(gappy, client=client, **QUICK).report.passes
    with pytest.raises(RunError, match="client was closed"):
        tensor.reduce(Scan())


def test_a_folder_of_the_same_name_does_not_pass_for_the_drivers(tmp_path, threads):
    with leased(tmp_path, "the output") as lease:
        with runner_for(threads).sharing(lease.proof):
            pass
        theirs = FolderToken(lease.place, "what another driver wrote", "the output")
        with pytest.raises(InputError, match="cannot see the output"), runner_for(threads).sharing(theirs):
            pass


def test_a_worker_that_joins_later_is_asked_too(tmp_path, store, gappy):
    (place := tmp_path / "token").write_text("found")
    with cluster_of(1) as (cluster, client):
        tensor = open_input(store(gappy)).tensor(client)

        def passes():
            with runner_for(client).sharing(FolderToken(place, "found", "the output")):
                place.unlink()
                tensor.reduce(Scan())
                cluster.scale(2)
                client.wait_for_workers(2)
                tensor.reduce(Scan())

        with pytest.raises(InputError, match="cannot see the output") as refusal:
            passes()
        assert cluster.workers[1].address in str(refusal.value)
        assert tensor.reads == 1


@pytest.mark.parametrize(
    ("command", "unseen"),
    [
        ("complete data.zarr out.zarr", "the output"),
        ("complete data.zarr out.nc --checkpoint ck", None),
        ("fit data.zarr out.zarr", None),
        ("fit data.zarr out.zarr --method constraint --scratch . --checkpoint ck", "the checkpoint"),
    ],
)
def test_workers_must_see_what_they_write_and_no_more(run, store, gappy, monkeypatch, command, unseen):
    store(gappy, 10)
    monkeypatch.setattr(FolderToken, "is_visible", lambda token: False)
    said = run(f"{command} --max-passes 2", 2 if unseen else 0).stderr
    assert (f"A worker cannot see {unseen}" in said) == bool(unseen)


def test_a_worker_that_was_not_asked_writes_no_tile_to_its_own_disk(tmp_path):
    checkpoint_store = SharedCheckpointStore(
        tmp_path / "tiles", FolderToken(tmp_path / "lease-1", "the driver's", "the checkpoint")
    )
    with pytest.raises(InputError, match="A worker cannot see"):
        copy.deepcopy(checkpoint_store)["0/0.0.0"] = b"a tile"
    assert not list(tmp_path.iterdir())
