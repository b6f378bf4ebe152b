"""What earlier releases stored, as `record.py` recorded it with those releases."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import xarray as xr
from click.testing import CliRunner
from numpy.testing import assert_allclose, assert_array_equal

import dtucker
from dtucker.cli.commands import main

HERE = Path(__file__).parent
GRIDS = sorted(path for path in HERE.glob("format*/*.zip") if path.stem not in ("list", "checkpoint"))


def unpacked(archive, folder):
    shutil.unpack_archive(archive, folder)
    return dtucker.load(folder / "model.zarr"), xr.load_dataset(folder / "results.nc")


def assert_gives(model, results):
    """Processors round differently, and an iterative solver carries that on, so results are only close."""
    data = results.data if results.labelled else results.data.to_numpy()
    close = {"rtol": 0, "atol": 1e-3 * float(results.fill.std())}
    filled, observed = np.asarray(model.fill(data)), results.data.notnull().to_numpy()
    assert_array_equal(filled[observed], results.data.to_numpy()[observed])
    assert_allclose(filled, results.fill, **close)
    assert_allclose(model.reconstruct(), results.reconstruct, **close)
    if "uncertainty" in results:
        assert_allclose(model.uncertainty(data), results.uncertainty, rtol=1e-3)


@pytest.mark.parametrize("archive", GRIDS, ids=lambda path: f"{path.parent.name}-{path.stem}")
def test_a_released_model_gives_the_fills_and_errors_that_it_gave(archive, tmp_path):
    model, results = unpacked(archive, tmp_path)
    assert_gives(model, results)
    model.save(tmp_path / "again.zarr")
    again = dtucker.load(tmp_path / "again.zarr")
    assert_gives(again, results)
    assert again.report == model.report


def test_a_released_model_of_a_list_predicts_what_it_did(tmp_path):
    model, results = unpacked(HERE / "format1/list.zip", tmp_path)
    assert_allclose(model.predict(results.indices.to_numpy()), results.predict, rtol=1e-10)


def test_a_released_model_takes_new_slices(tmp_path):
    model, results = unpacked(HERE / "format1/land_and_an_empty_day.zip", tmp_path)
    new = results.data[-2:].assign_coords(time=results.time[-2:] + np.timedelta64(5, "D"))
    filled = model.extend(new, "time").fill(new)
    assert_array_equal(filled.isnull(), results.fill[-2:].isnull())
    assert np.nanstd(filled.to_numpy() - results.fill[-2:].to_numpy()) < 0.2 * results.fill.std()


def test_a_released_checkpoint_is_left_as_it_is_for_the_version_that_resumes_it(tmp_path, threads):
    shutil.unpack_archive(HERE / "format1/checkpoint.zip", tmp_path)
    folder = tmp_path / "checkpoint"
    before = {path: path.read_bytes() for path in folder.rglob("*")}
    paths = [str(tmp_path / "data.npy"), str(tmp_path / "out.zarr"), f"--checkpoint={folder}"]
    result = CliRunner().invoke(main, ["complete", *paths, "--scheduler", threads.scheduler.address])
    assert result.exit_code == 2
    assert "dtucker 0.1.0" in " ".join(result.output.split())
    assert {path: path.read_bytes() for path in folder.rglob("*")} == before
    assert not (tmp_path / "out.zarr").exists()
