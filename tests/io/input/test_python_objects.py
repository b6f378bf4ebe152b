"""What an object holds beside its numbers comes back, or the object is refused."""

import h5py
import netCDF4
import numpy as np
import pint
import polars
import pyarrow
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

import dtucker
from dtucker import InputError
from tests.io.reading import read

pytestmark = pytest.mark.filterwarnings("ignore::zarr.errors.ZarrUserWarning")

OPENERS = {
    "attributes": xr.load_dataset,
    "encoding": lambda path: xr.load_dataset(path, decode_coords="all"),
    "array": lambda path: xr.open_dataset(path, decode_coords="all", chunks={})["heat"],
    "path": lambda path: path,
}


@pytest.mark.parametrize("opener", OPENERS)
def test_the_crs_and_the_compression_come_back_but_not_the_packing(tmp_path, labelled, opener):
    dataset = labelled.assign_attrs(grid_mapping="crs").to_dataset()
    dataset["crs"] = ((), 0, {"grid_mapping_name": "transverse_mercator"})
    encoding = {"zlib": True, "complevel": 7, "dtype": "i2", "scale_factor": 0.01, "_FillValue": -9999}
    dataset.to_netcdf(tmp_path / "a.nc", encoding={"heat": encoding})
    dtucker.complete(OPENERS[opener](tmp_path / "a.nc"), 2, local=False).to_netcdf(tmp_path / "out.nc")
    with netCDF4.Dataset(tmp_path / "out.nc") as file:
        assert file[file["heat"].grid_mapping].grid_mapping_name == "transverse_mercator"
        assert (file["heat"].filters()["complevel"], file["heat"].dtype) == (7, float)
        assert "scale_factor" not in file["heat"].ncattrs()


@pytest.mark.parametrize("zarr_format", [2, 3])
def test_a_result_can_be_written_however_its_input_was_chunked(tmp_path, labelled, zarr_format):
    encoding = {"heat": {"chunks": (5, 10, 20), "_FillValue": -999.0}}
    labelled.to_zarr(tmp_path / "a.zarr", zarr_format=zarr_format, encoding=encoding)
    opened = xr.open_zarr(tmp_path / "a.zarr")["heat"]
    model = dtucker.fit(opened)
    for data, chunks in ((opened.chunk(day=10), (5, 10, 20)), (opened.chunk(day=3), (3, 10, 20))):
        model.fill(data).to_zarr(tmp_path / "out.zarr", mode="w", zarr_format=zarr_format)
        written = xr.open_zarr(tmp_path / "out.zarr")["heat"]
        assert (written.encoding["chunks"], written.encoding["_FillValue"]) == (chunks, -999)
        assert_allclose(written, model.fill(labelled))


def test_quantities_and_other_tables_are_refused_by_name(gappy):
    metres = pint.Quantity(gappy, "m")
    lazy = pint.Quantity(xr.DataArray(gappy).chunk().data, "m")
    columns = {"time": np.arange(5), "a": np.ones(5)}
    for data, message in [
        (metres, "pint Quantity.*magnitude"),
        (list(metres), "pint Quantity"),
        (xr.DataArray(metres), "pint Quantity.*dequantify"),
        (xr.DataArray(lazy).to_dataset(name="v"), "pint Quantity.*dequantify"),
        (polars.DataFrame(columns), "polars DataFrame.*to_pandas"),
        (polars.LazyFrame(columns), "polars LazyFrame.*collect"),
        (pyarrow.table(columns), "pyarrow Table.*to_pandas"),
    ]:
        with pytest.raises(InputError, match=message):
            dtucker.complete(data)


def test_open_variables_of_h5py_and_netcdf4_keep_their_gaps(tmp_path, labelled):
    encoding = {"dtype": "i2", "scale_factor": 0.01, "_FillValue": -9999}
    labelled.to_netcdf(tmp_path / "a.nc", encoding={"heat": encoding})
    expected = xr.load_dataarray(tmp_path / "a.nc")
    for opener in (h5py.File, netCDF4.Dataset):
        with opener(tmp_path / "a.nc") as file:
            assert_array_equal(read(file["heat"]), expected)


@pytest.mark.parametrize("decode_coords", [True, "all"])
def test_variables_that_describe_others_are_left_alone(tmp_path, labelled, decode_coords):
    links = {"cell_measures": "area: areacello", "ancillary_variables": "heat_error"}
    dataset = labelled.assign_attrs(links).to_dataset()
    dataset["depth"].attrs["formula_terms"] = "heat: floor"
    for name in ("areacello", "heat_error", "floor", "volcello"):
        dataset[name] = labelled.variable[0].copy()
    dataset["volcello"].attrs["standard_name"] = "ocean_volume"
    dataset.to_netcdf(tmp_path / "a.nc")
    given = xr.load_dataset(tmp_path / "a.nc", decode_coords=decode_coords)
    filled = dtucker.complete(given)
    assert filled["heat"].notnull().all()
    xr.testing.assert_identical(filled.drop_vars("heat"), given.drop_vars("heat"))
    assert read(tmp_path / "a.nc").name == "heat"
    assert read(given, var="heat_error").name == "heat_error"
    assert read(given[["volcello"]]).name == "volcello"
