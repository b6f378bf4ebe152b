"""A job that is killed or signalled, and run again, ends as one that was left alone."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
import zarr

import dtucker
from tests.dense import problem, rms

ROOT = Path(__file__).parents[2]


def test_one_job_through_every_kind_of_end(run, store, threads, tmp_path):
    gappy = problem((130, 125, 145), 3, observed=0.1, noise=0.1)[1]
    whole, old = dtucker.fit(store(gappy, 65, compressors=None)), store(gappy[0], name="out.zarr")
    command = f"complete {tmp_path}/data.zarr {tmp_path}/out.zarr --checkpoint {tmp_path}/ck --overwrite"
    shared = f"--checkpoint-every 0 --scheduler {threads.scheduler.address}"

    def ended(moment, signal):
        words = [sys.executable, "-m", "tests.jobs.dying", moment, signal, *f"{command} {shared}".split()]
        result = subprocess.run(words, capture_output=True, text=True, cwd=ROOT)
        assert result.returncode == (-9 if signal == "SIGKILL" else 75), result.stderr
        assert "Traceback" not in result.stderr
        assert zarr.open_array("out.zarr", mode="r")[...].tobytes() == old_values
        return result.stderr

    old_values = old[...].tobytes()
    ended("checkpoint", "SIGKILL")
    assert "is damaged" in ended("pass", "SIGKILL")
    assert "Stopped by SIGTERM. Run the same command again" in ended("pass", "SIGTERM")
    assert "Resuming" in ended("output", "SIGKILL")
    result = run(f"{command} --json")
    assert "with the fit done" in result.stderr
    assert 0 < json.loads(result.stdout)["reads"] <= 0.6
    misses = zarr.open_array("out.zarr", mode="r")[...] - whole.fill(gappy)
    assert rms(misses) < 0.05 * whole.report.validation_rmse
    assert sorted(path.name for path in tmp_path.iterdir()) == ["ck", "data.zarr", "out.zarr"]


@pytest.mark.parametrize("out", ["out.zarr", "out.nc"])
def test_a_finished_job_may_be_run_again_but_replaces_nothing_else(run, store, gappy, out):
    store(gappy)
    command = f"complete data.zarr {out} --max-passes 3 --checkpoint ck"
    run(command)
    assert "already whole" in run(command).stderr
    assert "--overwrite" in run(f"{command} --uncertainty", 2).stderr
    assert "--overwrite" in run(f"{command}2", 2).stderr
    run(f"complete data.zarr {out} --max-passes 4 --overwrite")
    assert "--overwrite" in run(command, 2).stderr


def test_the_time_limit_exits_with_75(run, store, gappy):
    store(gappy)
    assert "time limit" in run("complete data.zarr out.zarr --checkpoint ck --time-limit 0.001", 75).stderr
    assert not Path("out.zarr").exists()
