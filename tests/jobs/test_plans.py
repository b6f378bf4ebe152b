import json

import numpy as np
import pytest
import zarr

import dtucker
from dtucker import InputError


@pytest.fixture
def vast(tmp_path):
    """Four terabytes of which nothing is stored, in chunks of 4 GB."""
    layout = {"shape": (10**4,) * 3, "chunks": (1000,) * 3, "dtype": "f4", "fill_value": np.nan}
    return zarr.create_array(tmp_path / "vast.zarr", **layout)


def test_a_plan_needs_only_metadata(vast):
    plan = dtucker.plan(vast, 20, workers=50, memory_limit="64GB")
    assert (plan.data_bytes, plan.pass_bytes, plan.blocks) == (4 * 10**12, 4 * 10**12, 1000)
    assert (plan.pass_flops, plan.scratch_bytes, plan.problems) == (120 * 10**12, 0, ())
    assert 3 * 4e9 < plan.worker_least < plan.worker_bytes <= 64e9
    assert plan.driver_bytes < plan.driver_most < 4e9
    assert dtucker.plan(vast, method="constraint", workers=1).scratch_bytes > 3 * plan.data_bytes


def test_a_job_that_cannot_fit_is_refused_at_once(vast, run, processes):
    local = "--workers 2 --memory-limit 1GB"
    assert "Each worker" in run("plan vast.zarr", 2, local).stdout
    assert json.loads(run("plan vast.zarr --json", 2, local).stdout)["problems"]
    result = run("complete vast.zarr out.zarr", 2, local)
    assert "smaller chunks" in result.stderr
    assert "Dashboard" not in result.stderr
    with pytest.raises(InputError, match="A worker needs at least"):
        dtucker.fit(vast, client=processes)


def test_a_plan_for_a_running_cluster_and_for_an_array(run, store, gappy):
    store(gappy)
    assert json.loads(run("plan data.zarr --json").stdout)["workers"] == 3
    assert (dtucker.plan(gappy).worker_bytes, dtucker.plan(gappy).pass_bytes) == (0, 0)


def test_a_small_store_is_fetched_only_if_the_driver_has_room(store, monkeypatch):
    data = store(np.zeros((100, 100, 100)), 50)
    assert dtucker.plan(data, method="constraint").scratch_bytes == 0
    monkeypatch.setattr("dtucker.execution.workspace.memory_needs.machine_memory", lambda: 10 * data.nbytes)
    assert dtucker.plan(data, method="constraint").scratch_bytes > data.nbytes
