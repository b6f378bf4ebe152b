"""Workers that die, come late, or have the wrong software; and stores that fail for a moment."""

import logging
import warnings
from dataclasses import dataclass, replace

import numpy as np
import pytest
from distributed import Client, LocalCluster

import dtucker
from dtucker import InputError, RunError
from dtucker.execution import block_cache as cache
from dtucker.execution.cluster.workers import live_workers
from dtucker.execution.protocols import Target, WrittenChunks
from dtucker.execution.tensors import retries as reading
from dtucker.io.input.mask_and_weights import StoreSource
from dtucker.io.input.open import open_input
from dtucker.kernels.block import Block
from dtucker.kernels.scan import Scan
from tests.conftest import LOOPBACK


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
    with (
        LocalCluster(
            n_workers=0, threads_per_worker=1, processes=False, memory_limit=0, silence_logs=False, **LOOPBACK
        ) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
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
    with (
        LocalCluster(
            n_workers=1, threads_per_worker=1, processes=False, memory_limit=0, **LOOPBACK
        ) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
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


def test_blocks_that_have_moved_to_another_worker_make_room():
    kept, block = cache.BlockCache(np.inf, 1), Block(np.ones((3, 3)))
    for start in [(0, 0), (3, 0)]:
        kept.offer(start, block, pass_number=0)
    kept.ceiling = 0
    for turn, expected in [(1, {(0, 0), (3, 0)}), (2, {(0, 0), (6, 0)})]:
        kept.take((0, 0), turn)
        kept.offer((6, 0), block, turn)
        assert set(kept.blocks) == expected


@pytest.mark.parametrize("client", [None, "threads"], indirect=True)
def test_a_write_skips_what_is_done(blocks, client):
    source, target = blocks
    done = np.arange(8).reshape(8, 1, 1) % 3 == 0
    tensor, before = source.tensor(client), done.copy()
    tensor.write(Constant(2), replace(target, written=WrittenChunks(done, lambda: None)))
    np.testing.assert_array_equal(target.array[:, :1, :1], np.where(before, 1, 2))
    assert (tensor.reads, done.all()) == (5 / 8, True)


def test_a_checksum_is_the_same_if_its_tasks_are_run_again(store, gappy, monkeypatch):
    # The NaN of 0/0 has its sign bit set, which a block from the cache no longer shows.
    source = open_input(store(np.where(np.isnan(gappy), np.copysign(np.nan, -1), gappy)))
    once, twice = source.tensor(None), source.tensor(None)
    run = twice.runner.run
    monkeypatch.setattr(twice.runner, "run", lambda reduction: run(reduction) and run(reduction))
    for tensor in (once, twice):
        tensor.checksummed = True
        tensor.reduce(Scan())
    assert (twice.checksum, twice.reads) == (once.checksum, 1)


def test_a_large_model_is_sent_once_and_without_a_warning(blocks, threads, monkeypatch):
    (source, target), sent, send = blocks, [], threads._send_to_scheduler

    def counting(message):
        sent.append(sum(len(frame) for frame in getattr(message.get("expr_ser"), "frames", ())))
        send(message)

    monkeypatch.setattr(threads, "_send_to_scheduler", counting)
    with warnings.catch_warnings(action="error", category=UserWarning):
        source.tensor(threads).write(Constant(2, bytes(12 * 10**6)), target)
    assert 12 * 10**6 < sum(sent) < 13 * 10**6


def test_passing_read_errors_are_retried_and_lasting_ones_named(store, gappy, monkeypatch):
    monkeypatch.setattr(reading, "PAUSE_SECONDS", (0.001, 0, 0))
    read, failures = StoreSource.read, [ConnectionResetError(), OSError(116, "Stale file handle")]

    def flaky(source, box):
        if failures:
            raise failures.pop()
        return read(source, box)

    monkeypatch.setattr(StoreSource, "read", flaky)
    tensor = open_input(store(gappy)).tensor(None)
    assert tensor.reduce(Scan()).observed == np.isfinite(gappy).sum()
    failures += [TimeoutError("slow")] * 10
    with pytest.raises(RunError, match=r"data\.zarr cannot be read \(TimeoutError: slow"):
        tensor.peek((slice(0, 7),) * 3)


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
