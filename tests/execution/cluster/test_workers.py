"""Workers that die, come late or have the wrong software, and clients that are closed."""

import logging
import warnings
from dataclasses import dataclass, replace

import dask.array as da
import numpy as np
import pytest
from distributed import Client

import dtucker
from dtucker import InputError, RunError
from dtucker.execution.cluster.workers import live_workers
from dtucker.execution.protocols import Target, WrittenChunks
from dtucker.io.input.open import open_input
from dtucker.kernels.scan import Scan
from tests.conftest import cluster_of

QUICK = {"rank": 2, "local": False, "max_passes": 2}


@dataclass(frozen=True)
class Constant:
    """A map that carries `ballast`."""

    value: float
    ballast: bytes = b""
    preferred_block = None

    def with_halo(self, box):
        return box

    def __call__(self, block, box, each=map):
        return np.full_like(block.values, self.value)


@pytest.fixture
def blocks(store):
    """A store of eight blocks, and a target like it."""
    values = np.ones((8, 1100, 1000), np.float32)
    data, out = (store(values, (1, 1100, 1000), name) for name in ("data.zarr", "out.zarr"))
    return open_input(data), Target(out, out.chunks, None)


def test_a_job_waits_for_workers_and_shares_its_work_with_late_ones(blocks, caplog):
    caplog.set_level(logging.INFO, "dtucker")
    with cluster_of(0) as (cluster, client):
        tensor = blocks[0].tensor(client, lambda done: cluster.workers or cluster.scale(1))
        assert tensor.reduce(Scan()).observed == 8_800_000
        assert "Waiting for workers" in caplog.text
        cluster.scale(2)
        client.wait_for_workers(2)
        assert tensor.reduce(Scan()).observed == 8_800_000
        # Besides opening its cache.
        assert cluster.workers[1].state.executed_count > 1


def test_a_pass_goes_on_after_every_worker_was_gone(blocks, monkeypatch):
    monkeypatch.setattr("dtucker.execution.cluster.runner.STALL_SECONDS", 0.1)
    with cluster_of(1) as (cluster, client):
        gone, answers = {"tcp://127.0.0.1:1": 1}, []
        cluster.scale(0)
        cluster.sync(cluster._correct_state)

        def workers(client, waiting):
            """The first answer is out of date by the time that the tasks are placed."""
            answers.append(live_workers(client, waiting) if answers else gone)
            return answers[-1]

        def processing(real=client.processing):
            cluster.scale(1)
            return real()

        monkeypatch.setattr("dtucker.execution.cluster.runner.live_workers", workers)
        monkeypatch.setattr(client, "processing", processing)
        assert blocks[0].tensor(client).reduce(Scan()).observed == 8_800_000


@pytest.mark.parametrize("client", [None, "threads"], indirect=True)
def test_a_write_skips_what_is_done(blocks, client):
    source, target = blocks
    done = np.arange(8).reshape(8, 1, 1) % 3 == 0
    tensor, before = source.tensor(client), done.copy()
    tensor.write(Constant(2), replace(target, written=WrittenChunks(done, lambda: None)))
    np.testing.assert_array_equal(target.array[:, :1, :1], np.where(before, 1, 2))
    assert (tensor.reads, done.all()) == (5 / 8, True)


def test_a_large_model_is_sent_once_and_without_a_warning(blocks, threads, monkeypatch):
    (source, target), sent, send = blocks, [], threads._send_to_scheduler

    def counting(message):
        sent.append(sum(len(frame) for frame in getattr(message.get("expr_ser"), "frames", ())))
        send(message)

    monkeypatch.setattr(threads, "_send_to_scheduler", counting)
    with warnings.catch_warnings(action="error", category=UserWarning):
        source.tensor(threads).write(Constant(2, bytes(12 * 10**6)), target)
    assert 12 * 10**6 < sum(sent) < 13 * 10**6


@pytest.mark.parametrize(
    ("change", "undo", "message"),
    [
        (
            "dtucker.real = dtucker.__version__; dtucker.__version__ = '0.0'",
            "dtucker.__version__ = dtucker.real",
            "has dtucker 0.0",
        ),
        (
            "sys.real = dtucker; sys.modules['dtucker'] = None",
            "sys.modules['dtucker'] = sys.real",
            "has no dtucker",
        ),
    ],
)
def test_a_worker_with_another_dtucker_or_none_is_named(processes, store, gappy, change, undo, message):
    worker = min(processes.nthreads())
    processes.run(exec, f"import sys, dtucker; {change}", {}, workers=[worker])
    try:
        with (
            Client(processes.scheduler.address, set_as_default=False) as client,
            pytest.raises(InputError, match=f"{worker} {message}"),
        ):
            dtucker.fit(store(gappy), client=client)
    finally:
        processes.run(exec, f"import sys; dtucker = sys.modules['dtucker']; {undo}", {}, workers=[worker])


@pytest.mark.parametrize("computed", [False, True])
def test_an_adaptive_cluster_scales_up_from_nothing(store, gappy, caplog, computed):
    caplog.set_level(logging.INFO, "dtucker")
    data = da.from_array(gappy, 10) + 1 if computed else store(gappy)
    with cluster_of(0) as (cluster, client):
        cluster.adapt(minimum=0, maximum=1, interval="50ms", wait_count=100)
        assert dtucker.fit(data, client=client, **QUICK).report.observed == np.isfinite(gappy).sum()
    assert ("dtucker", logging.WARNING, "Waiting for workers to join the scheduler.") in caplog.record_tuples


def test_a_pass_that_has_lost_all_its_workers_says_so_and_can_be_stopped(store, gappy, caplog, monkeypatch):
    caplog.set_level(logging.INFO, "dtucker")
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
