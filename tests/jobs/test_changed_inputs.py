"""Inputs that change between two runs of a job, during a job, and under a lazy result."""

import os
import shutil
from pathlib import Path

import dask.array as da
import netCDF4
import numpy as np
import pytest
import xarray as xr
import zarr
from numpy.testing import assert_array_equal

import dtucker
from dtucker import InputError, RunError
from dtucker.jobs import write_outputs
from dtucker.jobs.fingerprint import Fingerprint

pytestmark = pytest.mark.filterwarnings("ignore::zarr.errors.ZarrUserWarning")
QUICK = {"rank": 2, "local": False, "max_passes": 2}
FLAGS = "--var v --rank 2 --max-passes 2"


@pytest.fixture
def write(gappy):
    """Write a dataset without compression, so that no edit changes the size of a file."""
    dims, ones = ("a", "b", "c"), np.ones(gappy.shape)
    values = gappy.copy()
    values[19, 19, 19] = 1
    dataset = xr.Dataset({name: (dims, values if name == "v" else ones) for name in ("v", "m", "w", "other")})

    def to(path):
        if str(path).endswith(".nc"):
            dataset.to_netcdf(path)
        else:
            dataset.to_zarr(
                path, encoding={n: {"chunks": (10, 10, 20), "compressors": None} for n in dataset}
            )
        return path

    return to


def edit(path, name="v"):
    """Change the last cell of a variable."""
    if str(path).endswith(".nc"):
        # A reader may still have the file open.
        shutil.copy(path, copy := f"{path}.new")
        with netCDF4.Dataset(copy, "r+") as file:
            file[name][19, 19, 19] = 0
        Path(copy).replace(path)
    else:
        zarr.open_array(f"{path}/{name}", mode="r+")[19, 19, 19] = 0


@pytest.mark.parametrize(
    ("path", "name", "cause"),
    [
        ("in.zarr", "v", "values"),
        ("in.zarr", "m", "mask"),
        ("in.zarr", "w", "weights"),
        ("in.zarr", "other", "other variables"),
        ("in.nc", "v", "values"),
        ("in.nc", "other", "other variables"),
    ],
)
def test_a_checkpoint_refuses_one_edited_cell_even_with_the_old_times(run, write, path, name, cause):
    write(path)
    command = f"complete {path} out.zarr {FLAGS} --mask m --weights w --checkpoint ck"
    run(command)
    times = {file: file.stat() for file in (Path(path), *Path(path).rglob("*"))}
    edit(path, name)
    for file, old in times.items():
        os.utime(file, ns=(old.st_atime_ns, old.st_mtime_ns))
    assert cause in run(command, 2).stderr


def test_a_checkpoint_refuses_another_mask_from_the_same_file(tmp_path, write):
    edit(path := write(tmp_path / "in.nc"), "other")
    dtucker.fit(path, var="v", mask="m", checkpoint=tmp_path / "ck", **QUICK)
    with pytest.raises(InputError, match="mask"):
        dtucker.fit(path, var="v", mask="other", checkpoint=tmp_path / "ck", **QUICK)


def test_a_checkpoint_refuses_another_part_of_the_same_store(tmp_path, write):
    data = xr.open_zarr(write(tmp_path / "in.zarr"), chunks=None)["v"]
    dtucker.fit(data[:10].chunk(), checkpoint=tmp_path / "ck", **QUICK)
    with pytest.raises(InputError, match="values"):
        dtucker.fit(data[10:].chunk(), checkpoint=tmp_path / "ck", **QUICK)


@pytest.mark.parametrize("suffix", ["zarr", "nc"])
def test_a_copy_resumes_and_is_compared_only_once(run, write, monkeypatch, suffix):
    write(f"in.{suffix}")
    run(f"complete in.{suffix} out.zarr {FLAGS} --checkpoint ck")
    (shutil.copytree if suffix == "zarr" else shutil.copy)(f"in.{suffix}", f"copy.{suffix}")
    command = f"complete copy.{suffix} out.zarr {FLAGS} --checkpoint ck"
    assert "already whole" in run(command).stderr
    monkeypatch.delattr(Fingerprint, "checksums")
    assert "already whole" in run(command).stderr


def test_the_checksum_comes_from_the_scan(tmp_path, store, gappy, monkeypatch):
    monkeypatch.setattr("dtucker.execution.block_cache.BlockCache.offer", lambda *_: None)
    data = store(gappy)
    plain, kept = (dtucker.fit(data, checkpoint=folder, **QUICK) for folder in (None, tmp_path / "ck"))
    assert kept.report.reads == plain.report.reads


def test_a_store_moved_to_s3_resumes_and_an_edit_there_is_noticed(server, run, write):
    run(f"complete {write('in.zarr')} out.zarr {FLAGS} --checkpoint ck")
    server.put("in.zarr", "bucket/moved.zarr", recursive=True)
    command = f"complete s3://bucket/moved.zarr out.zarr {FLAGS} --checkpoint ck"
    assert "already whole" in run(command).stderr
    lazy = dtucker.complete("s3://bucket/moved.zarr", var="v", **QUICK)
    assert np.isfinite(lazy.compute()).all()
    edit("s3://bucket/moved.zarr")
    assert "values" in run(command, 2).stderr
    with pytest.raises(RunError, match="input has changed"):
        lazy.compute()


def test_a_fit_notices_a_change_and_saves_nothing_after_it(tmp_path, write):
    path, edits = write(tmp_path / "in.zarr"), [edit]

    def callback(progress):
        if edits and progress.done == 1:
            edits.pop()(path)

    for checkpoint in (None, tmp_path / "ck"):
        with pytest.raises(RunError, match=r"v/c/1/1/0 was rewritten"):
            dtucker.fit(path, var="v", callback=callback, checkpoint=checkpoint, **QUICK)
        edits.append(edit)
    assert not list((tmp_path / "ck").iterdir())


@pytest.mark.parametrize("name", ["v", "other"])
def test_a_change_during_the_write_leaves_no_output_and_no_draft(run, write, monkeypatch, name):
    real = write_outputs.write_output
    monkeypatch.setattr(write_outputs, "write_output", lambda *given: (edit("in.zarr", name), real(*given)))
    said = run(f"complete {write('in.zarr')} out.zarr {FLAGS} --checkpoint ck", 1).stderr
    assert "input has changed" in said
    assert sorted(path.name for path in Path().iterdir()) == ["ck", "in.zarr"]


OPENERS = {
    "a path": lambda path: path / "v",
    "xarray": lambda path: xr.open_zarr(path)["v"],
    "a part": lambda path: xr.open_zarr(path)["v"][2:],
    "a computed array": lambda path: xr.open_zarr(path)["v"] + 1,
    "Dask": lambda path: da.from_zarr(path / "v"),
}


@pytest.mark.parametrize("way", OPENERS)
def test_a_lazy_result_is_not_written_over_its_input_unnoticed(tmp_path, write, way):
    path = write(tmp_path / "in.zarr")
    result = xr.DataArray(dtucker.complete(OPENERS[way](path), **QUICK)).drop_encoding().chunk(-1)
    assert np.isfinite(result).all()
    with pytest.raises(RunError, match="input has changed"):
        result.to_dataset(name="v").to_zarr(path, mode="w")


@pytest.mark.parametrize(("path", "name"), [("in.nc", "v"), ("in.zarr", "v"), ("in.zarr", "m")])
def test_a_lazy_result_notices_an_edit(tmp_path, write, threads, path, name):
    result = dtucker.complete(path := write(tmp_path / path), var="v", mask="m", **QUICK)
    assert np.isfinite(result.compute(scheduler=threads)).all()
    edit(path, name)
    with pytest.raises(RunError, match="input has changed"):
        result.compute(scheduler=threads)


def test_a_lazy_result_may_be_added_to_the_store_of_its_input(tmp_path, write):
    path = write(tmp_path / "in.zarr")
    result = dtucker.complete(xr.open_zarr(path)["v"], **QUICK)
    result.drop_encoding().to_dataset(name="filled").to_zarr(path, mode="a")
    assert_array_equal(xr.open_zarr(path)["filled"], result)


def test_a_bucket_that_cannot_be_listed_is_compared_by_its_values(server, tmp_path, gappy, monkeypatch):
    def refuse(root):
        raise PermissionError("Access Denied")

    monkeypatch.setattr("dtucker.io.input.change_detection._find", refuse)
    array = zarr.create_array(url := "s3://bucket/unlisted.zarr", data=gappy, fill_value=np.nan)
    dtucker.fit(url, checkpoint=tmp_path, **QUICK)
    array[0, 0, 0] = 7
    with pytest.raises(InputError, match="values"):
        dtucker.fit(url, checkpoint=tmp_path, **QUICK)


def test_the_lazy_results_of_a_model_notice_an_edit(tmp_path, write):
    model = dtucker.fit(path := write(tmp_path / "in.zarr"), var="v", **QUICK)
    results = model.fill(path, var="v"), model.uncertainty(path, var="v")
    edit(path)
    for result in results:
        with pytest.raises(RunError, match="input has changed"):
            result.compute()
