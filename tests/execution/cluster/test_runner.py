import time

import numpy as np
import psutil
import pytest
from distributed import Client, LocalCluster

import dtucker
from dtucker.execution import block_cache as cache
from dtucker.execution.cluster.local_cluster import Cluster, connect
from dtucker.execution.runners import active_client
from dtucker.io.input.open import open_input
from dtucker.kernels.block import Block
from dtucker.kernels.gradient import Gradient
from tests.conftest import LOOPBACK
from tests.dense import problem, random_model


def eventually(condition):
    """The scheduler frees things some time after it is told to."""
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def listening(pids):
    sockets = (socket for pid in pids for socket in psutil.Process(pid).net_connections())
    return {socket.laddr for socket in sockets if socket.status == psutil.CONN_LISTEN}


def test_tasks_and_memory_stay_flat_over_500_passes(store, gappy, threads):
    tensor, kernel = open_input(store(gappy)).tensor(threads), Gradient(random_model(gappy.shape, 2))
    scheduler, tasks, held = threads.cluster.scheduler, [], []
    for _ in range(5):
        before = scheduler.n_tasks
        for _ in range(100):
            tensor.reduce(kernel)
        tasks.append(scheduler.n_tasks - before)
        # Only the caches outlive a pass, one on each worker.
        eventually(lambda: len(scheduler.tasks) <= 3)
        held.append(len(threads.futures) + len(scheduler.task_groups) + len(scheduler.task_prefixes))
    assert max(tasks[1:]) <= tasks[0] <= 2 * 100 + 3
    assert max(held[1:]) <= held[0] + 2
    assert tensor.reads <= 2


@pytest.mark.parametrize("client", [None, "threads", "processes"], indirect=True)
def test_caches_are_freed_after_a_fit(store, gappy, client):
    def tokens():
        if client is None:
            return set(cache._open)
        return set().union(*client.run(lambda: list(cache._open)).values())

    def caches():
        return len(tokens() - earlier)

    # The traceback of an earlier test can still hold that test's cache.
    earlier = tokens()
    during = []
    model = dtucker.fit(store(gappy), client=client, max_passes=3, callback=lambda _: during.append(caches()))
    assert max(during) > 0
    assert model.report.passes >= 1
    eventually(lambda: caches() == 0)


def test_the_active_client_is_used(store, gappy, threads):
    before = threads.cluster.scheduler.n_tasks
    with Client(threads.cluster):
        dtucker.fit(store(gappy), max_passes=2)
    assert threads.cluster.scheduler.n_tasks > before


def test_a_closed_client_is_not_used(threads):
    with Client(threads.cluster, set_as_default=False) as client, client.as_current():
        client.close()
        assert active_client() is None


def test_a_pass_survives_the_loss_of_a_worker(store, processes):
    values = problem((130, 125, 145))[1]
    tensor = open_input(store(values, 65)).tensor(processes)
    kernel = Gradient(random_model(values.shape, 2))
    expected = tensor.reduce(kernel)
    processes.restart_workers([min(processes.nthreads())])
    np.testing.assert_array_equal(tensor.reduce(kernel).gradient.flatten(), expected.gradient.flatten())
    assert tensor.reads > 1


def test_a_default_local_cluster_listens_on_loopback_only():
    before = listening([psutil.Process().pid])
    with connect(Cluster()):
        opened = listening([psutil.Process().pid]) - before
    assert {address.ip for address in opened} == {"127.0.0.1"}


def test_worker_processes_listen_on_loopback_only(processes):
    workers = processes.run(lambda: psutil.Process().pid).values()
    assert {address.ip for address in listening([psutil.Process().pid, *workers])} == {"127.0.0.1"}


def test_a_pass_goes_on_when_every_worker_is_replaced_while_the_driver_is_busy(store):
    values, kernel = problem((130, 125, 145))[1], Gradient(random_model((130, 125, 145), 2))
    with (
        LocalCluster(n_workers=1, threads_per_worker=1, processes=False, **LOOPBACK) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        (first,) = client.nthreads()

        def replace_worker(done):
            if first in client.nthreads():
                eventually(lambda: not any(client.processing().values()))
                cluster.sync(cluster.scheduler.remove_worker, first, stimulus_id="test")
                cluster.scale(2)
                client.wait_for_workers(1)

        found = open_input(store(values, 65)).tensor(client, replace_worker).reduce(kernel)
        assert first not in client.nthreads()
    assert found.sum_of_squares == pytest.approx(kernel(Block(values)).sum_of_squares)
