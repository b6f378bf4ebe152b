"""Formats, several variables, `predict` and `extend` on the command line; and input past the limits."""

import gc
import json
import subprocess
import sys

import h5py
import numpy as np
import pandas as pd
import pytest
import scipy.io
import xarray as xr
import zarr
from click.testing import CliRunner
from numpy.testing import assert_allclose, assert_array_equal

import dtucker
from dtucker.cli.commands import main
from dtucker.execution.cluster.local_cluster import Cluster
from dtucker.jobs.memory_plan import gains_from_processes
from dtucker.jobs.request import Request
from tests.dense import assert_completes
from tests.io.reading import read

pytestmark = pytest.mark.filterwarnings("ignore::zarr.errors.ZarrUserWarning")


@pytest.fixture(autouse=True)
def in_scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    # Or a thread of the next cluster would close what earlier tests left open, while NetCDF is in use.
    gc.collect()


def run(line, code=0):
    result = CliRunner().invoke(main, ["--traceback", *line.split()])
    assert result.exit_code == code, result.output
    return json.loads(result.stdout) if "--json" in line and not code else result.output


@pytest.mark.parametrize("suffix", ["npy", "npz", "h5", "mat", "csv", "tsv.gz", "parquet", "tns"])
def test_the_output_has_the_format_of_its_suffix(truth, gappy, labelled, suffix):
    packing = {"dtype": "i2", "scale_factor": 0.5, "_FillValue": -1}
    labelled.to_dataset().assign(rain=labelled.fillna(0) * 0 + 1.5).to_netcdf(
        "in.nc", encoding={"rain": packing}
    )
    dtucker.fit(labelled).save("model.zarr")
    run(f"fill in.nc out.{suffix} --var heat --model model.zarr")
    options = {"dims": labelled.dims} if suffix in ("csv", "tsv.gz", "parquet") else {}
    alone = suffix in ("npy", "tns")
    assert_completes(read(f"out.{suffix}", var=None if alone else "heat", **options), truth, gappy)
    if not alone:
        assert_array_equal(read(f"out.{suffix}", var="rain", **options), 1.5)


def test_a_table_comes_back_whole_and_its_labels_stay_text(truth, gappy, labelled):
    names = ["=1+1", "+a", "-b", "@c", "'=d", *(f"s{n}" for n in range(15))]
    table = (
        labelled.assign_coords(station=names).to_series().dropna().reset_index().assign(note="=x", code="007")
    )
    table.assign(serial=2**60 + 1).to_parquet("in.parquet")
    run("complete in.parquet out.csv --dims day,station,depth --value heat")
    written = pd.read_csv("out.csv", dtype=str)
    assert set(written.station) == {"'=1+1", "'+a", "'-b", "'@c", "''=d", *names[5:]}
    assert written.note.value_counts().to_dict() == {"'=x": len(table)}
    assert set(written.serial.dropna()) == {str(2**60 + 1)}
    assert_completes(read("out.csv", dims=labelled.dims, var="heat").sel(station=names), truth, gappy)


@pytest.mark.parametrize("out", ["out.nc", "out.zarr"])
def test_several_variables_go_into_one_output_and_packing_loses_no_fill(truth, labelled, out):
    # The fills exceed what the packing of `low` can hold.
    low = labelled.copy(data=truth).where(np.abs(truth) < truth.std())
    packing = {"dtype": "i2", "scale_factor": truth.std() / 32000, "_FillValue": -32768}
    xr.Dataset({"heat": labelled, "low": low, "kept": labelled}).to_netcdf("in.nc", encoding={"low": packing})
    assert "several variables: heat, low, kept" in run(f"complete in.nc {out}", 2)
    line = f"complete in.nc {out} --var heat --var low --checkpoint work --json"
    assert list(reports := run(line)) == ["heat", "low"]
    written = xr.load_dataset(out)
    assert_allclose(written.heat, truth, atol=1e-5)
    assert_allclose(written.low, truth, atol=0.05)
    assert_array_equal(written.kept, labelled)
    assert run(line)["low"]["history"] == reports["low"]["history"]
    assert "one variable" in run("fit in.nc model.zarr --var heat --var low", 2)


@pytest.mark.parametrize("out", ["out.mat", "out.nc", "out.zarr"])
def test_arrays_without_labels_are_carried_along(truth, gappy, out):
    scipy.io.savemat("in.mat", {"X": {"data": gappy, "size": gappy.shape}, "other": np.eye(3)})
    run(f"complete in.mat {out} --var X")
    assert_completes(read(out, var="X" if out == "out.mat" else "X_data"), truth, gappy)
    assert_array_equal(read(out, var="other"), np.eye(3))


def test_arrays_of_groups_keep_apart_from_those_of_the_same_flat_name(truth, gappy):
    with h5py.File("in.h5", "w") as file:
        file["a/b"], file["a_b"] = gappy, np.arange(3.0)
    run("complete in.h5 out.zarr --var a/b")
    result = xr.load_dataset("out.zarr")
    assert_completes(result["a_b_"], truth, gappy)
    assert_array_equal(result["a_b"], np.arange(3.0))


def test_a_saved_model_fills_a_file_with_durations(truth, gappy, labelled):
    labelled.assign_coords(day=np.arange(20) * np.timedelta64(6, "h")).to_netcdf("in.nc")
    run("fit in.nc model.zarr")
    run("fill in.nc out.nc --model model.zarr")
    assert_completes(xr.load_dataarray("out.nc", decode_timedelta=True), truth, gappy)


@pytest.mark.parametrize(
    ("side", "chunk", "processes"), [(1024, 128, False), (1025, 128, True), (512, 32, True), (256, 8, False)]
)
def test_worker_processes_are_for_large_stores_and_many_chunks(side, chunk, processes):
    zarr.create_array("in.zarr", shape=(side,) * 3, chunks=(chunk,) * 3, dtype="f4")
    request = Request.to_fit("in.zarr", None, {})
    assert Cluster().resources(gains_from_processes(request)).processes == processes


def test_names_that_matlab_does_not_allow_lose_no_variable(labelled):
    xr.Dataset({"heat": labelled, "a-b": 1, "a_b": 2, "10m": 3}).to_netcdf("in.nc")
    run("complete in.nc out.mat --max-passes 2")
    written = scipy.io.loadmat("out.mat")
    assert [written[name].item() for name in ("a_b_", "a_b", "x10m")] == [1, 2, 3]


def test_files_that_are_joined_come_out_as_one(truth, gappy, labelled):
    labelled[:9].to_netcdf("b.nc")
    labelled[9:].to_netcdf("a.nc")
    run("complete *.nc out.h5")
    with h5py.File("out.h5") as file:
        assert_completes(file["heat"][...], truth, gappy)
        assert file["heat"].attrs["units"] == "K"


def test_predict_answers_for_labels_and_for_indices(truth, labelled):
    dtucker.fit(labelled).save("model.zarr")
    asked = labelled.copy(data=truth).to_series().sample(50, random_state=0).reset_index()
    asked.to_csv("asked.csv", index=False)
    assert run("predict asked.csv out.csv --model model.zarr --json")["rmse"] < 1e-6
    assert_allclose(pd.read_csv("out.csv").predicted, asked.heat, atol=1e-6)
    np.savetxt("asked.tns", [[20, 1, 3], [1, 1, 1]], "%d")
    run("predict asked.tns out.tns --model model.zarr")
    assert_allclose(
        np.loadtxt("out.tns"), [[20, 1, 3, truth[19, 0, 2]], [1, 1, 1, truth[0, 0, 0]]], atol=1e-6
    )
    np.savetxt("asked.tns", [[21, 1, 3]], "%d")
    assert "(21, 1, 3) is outside the model" in run("predict asked.tns more.tns --model model.zarr", 2)


def test_extend_fills_new_days_and_saves_a_longer_model(truth, gappy, labelled):
    dtucker.fit(labelled[:17]).save("model.zarr")
    labelled[17:].to_netcdf("new.nc")
    run("extend new.nc out.nc --model model.zarr --dim day --save longer.zarr --uncertainty")
    assert_completes(xr.load_dataset("out.nc").heat, truth[17:], gappy[17:])
    assert_completes(dtucker.load("longer.zarr").fill(labelled), truth, gappy)
    assert "already has day" in run("extend new.nc again.nc --model longer.zarr --dim day", 2)


CAPPED = """
import resource, sys
resource.setrlimit(resource.RLIMIT_DATA, (2**30, 2**30))
from click.testing import CliRunner
from dtucker.cli.commands import main
for line in sys.argv[1:]:
    result = CliRunner().invoke(main, line.split())
    print(result.exit_code, " ".join(result.output.split()))
"""
PAST_LIMITS = {
    "complete deep.zarr out.zarr": "1 to 12 dimensions",
    "complete long.zarr out.zarr": "at most 16,777,216 rows",
    "complete vast.zarr out.zarr": "a grid may have at most",
    "complete large.zarr out.zarr --rank 5000,2,2": "A rank may be at most 4,096",
    "complete large.zarr out.zarr --rank 1000": "a core of 1,000,000,000 entries",
    "complete large.zarr out.csv": "A table of shape",
    "complete large.zarr out.mat": "up to 2 GiB",
    "complete far.tns out.zarr": "`predict`",
    "fit far.tns out.zarr --method mixture": "visits every cell",
}


@pytest.mark.skipif(sys.platform != "linux", reason="Only Linux enforces the cap.")
def test_input_past_the_limits_is_refused_in_little_memory():
    shapes = {"deep": (2,) * 13, "long": (2**25, 2), "vast": (10**6,) * 3, "large": (5000, 1000, 1000)}
    for name, shape in shapes.items():
        zarr.create_array(f"{name}.zarr", shape=shape, chunks=[min(n, 100) for n in shape], dtype="f4")
    np.savetxt("far.tns", [[1, 1, 1, 1], [10**5, 10**5, 10**5, 2]], "%d")
    done = subprocess.run(
        [sys.executable, "-c", CAPPED, *PAST_LIMITS], capture_output=True, text=True, check=True
    )
    for line, message in zip(done.stdout.splitlines(), PAST_LIMITS.values(), strict=True):
        assert line.startswith("2 ")
        assert message in line
