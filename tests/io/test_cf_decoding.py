"""The gaps are those that netCDF4-python sees, and what reading drops is counted."""

import json
import logging

import dask.array as da
import netCDF4
import numpy as np
import pytest
import scipy.sparse
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import dtucker
from dtucker import InputError
from dtucker.report import Report
from tests.io.reading import read

QUICK = {"rank": 2, "local": False}
TYPES = ["i1", "u1", "i2", "u2", "i4", "u4", "i8", "f4", "f8"]


@st.composite
def variables(draw):
    """Stored values, of which the last row is never written, with a fill value and attributes among them."""
    dtype = np.dtype(draw(st.sampled_from(TYPES)))
    rng = np.random.default_rng(draw(st.integers(0, 2**16)))
    values = rng.integers(0 if dtype.kind == "u" else -100, 100, (4, 9)).astype(dtype)
    attrs, meant = {}, values
    if dtype.kind == "i" and dtype.itemsize < 8 and draw(st.booleans()):
        attrs["_Unsigned"], meant = draw(st.sampled_from(["true", "True"])), values.view(f"u{dtype.itemsize}")
    low, high = np.sort(np.unique(meant))[[4, -4]].view(dtype)
    attrs |= draw(
        st.sampled_from(
            [{}, {"valid_range": np.array([low, high])}, {"valid_min": low}, {"valid_max": high}],
        )
    )
    attrs |= draw(st.sampled_from([{}, {"missing_value": values[0, 0]}, {"missing_value": values[0, :2]}]))
    precision = draw(st.sampled_from([np.float32, np.float64]))
    attrs |= draw(st.sampled_from([{}, {"scale_factor": precision(0.01)}, {"scale_factor": precision(-2.5)}]))
    attrs |= draw(st.sampled_from([{}, {"add_offset": precision(280)}]))
    fill = draw(st.sampled_from([None, None, False, values[1, 1]]))
    return values, fill, attrs


def write(path, values, fill=None, attrs=None, unwritten=0):
    with netCDF4.Dataset(path, "w") as file:
        file.createDimension("a", len(values) + unwritten), file.createDimension("b", values.shape[1])
        variable = file.createVariable("v", values.dtype, ("a", "b"), fill_value=fill)
        variable.setncatts(attrs or {})
        variable.set_auto_maskandscale(False)
        variable[: len(values)] = values
    return path


@pytest.mark.filterwarnings("ignore::xarray.SerializationWarning")
@settings(max_examples=120)
@given(variables())
def test_the_gaps_and_values_are_those_of_netcdf4(tmp_path_factory, variable):
    values, fill, attrs = variable
    # Versions of netCDF4 disagree on whether bytes and `_Unsigned` types have a default fill value.
    unwritten = (values.itemsize > 1 and "_Unsigned" not in attrs) if fill is None else fill is not False
    path = write(tmp_path_factory.mktemp("gaps") / "v.nc", values, fill, attrs, unwritten)
    with netCDF4.Dataset(path) as file:
        try:
            expected = file["v"][:].astype(float).filled(np.nan)
        except TypeError:
            # netCDF4 cannot give a signed default fill value to an unsigned masked array.
            assert "_Unsigned" in attrs
            return
    inputs = [path, xr.load_dataarray(path, mask_and_scale=False)]
    # xarray ignores "True", and rounds wide types to the precision of a lone scale factor.
    if attrs.get("_Unsigned") != "True" and (values.itemsize < 4 or "scale_factor" not in attrs):
        inputs.append(xr.load_dataarray(path))
    for data in inputs:
        assert_allclose(read(data), expected, rtol=1e-6, atol=1e-4)


def test_bytes_have_no_default_fill_value(tmp_path):
    values = np.array([[255, 0], [1, 255]], "u1")
    assert_array_equal(read(write(tmp_path / "v.nc", values)), values)


def test_a_sign_that_xarray_has_ignored_is_refused(tmp_path):
    path = write(tmp_path / "v.nc", np.full((3, 3), -56, "i1"), attrs={"_Unsigned": "True"})
    with pytest.raises(InputError, match="mask_and_scale=False"):
        read(xr.load_dataarray(path))


def test_wide_integers_are_unpacked_without_rounding(tmp_path):
    values = 2**25 + np.arange(9, dtype="i4").reshape(3, 3)
    path = write(tmp_path / "v.nc", values, attrs={"scale_factor": np.float32(0.5)})
    assert_array_equal(read(path), values / 2)


def test_the_range_of_scaled_floats_comes_back_in_the_units_of_the_result(tmp_path):
    attrs = {"scale_factor": np.float32(-0.5), "valid_max": np.float32(6)}
    path = write(tmp_path / "v.nc", np.arange(9, dtype="f4").reshape(3, 3), attrs=attrs)
    for data in (path, xr.load_dataarray(path)):
        assert read(data).attrs == {"valid_min": -3}


def test_masks_within_lists_are_kept(gappy):
    masked = np.ma.array(np.nan_to_num(gappy, nan=-9999), mask=np.isnan(gappy))
    mixed = [gappy[0].tolist(), *masked[1:]]
    for data in (list(masked), tuple(masked), [list(matrix) for matrix in masked], mixed):
        assert_array_equal(read(data), gappy)


@pytest.mark.parametrize("dtype", ["i8", "u8"])
def test_integers_come_back_exactly_or_are_refused(store, dtype):
    values = np.full((4, 5), 2**60, dtype)
    assert_array_equal(read(values).astype(dtype), values)
    for wrong in (2**53 + 1, np.iinfo(dtype).max):
        values[1, 2] = wrong
        for data in (
            values,
            store(values, overwrite=True),
            da.from_array(values) + 0,
            scipy.sparse.coo_array(values),
        ):
            with pytest.raises(InputError, match=f"{wrong}, which is past 2"):
                dtucker.fit(data, **QUICK)
        assert np.isnan(read(values, missing_value=wrong)).sum() == 1
        assert np.isnan(read(values, mask=values != wrong)).sum() == 1
        assert not np.isnan(read(np.ones((4, 5)), mask=values)).any()


@pytest.fixture
def narrow(tmp_path, labelled):
    """A file whose valid range is too narrow, and how many of its values lie outside."""
    data = labelled.assign_attrs(valid_range=[-1.0, 1.0])
    data.to_netcdf(tmp_path / "v.nc", encoding={"heat": {"_FillValue": -999.0}})
    return tmp_path / "v.nc", int((abs(labelled) > 1).sum())


def joined(path):
    data = xr.load_dataarray(path)
    data[:8].to_netcdf(path.with_name("part1.nc"), encoding={"heat": {"dtype": "f4"}})
    data[8:].to_netcdf(path.with_name("part2.nc"))
    return path.with_name("part?.nc")


ROUTES = {
    "path": lambda path: (path, {}),
    "memory": lambda path: (xr.load_dataarray(path), {}),
    "graph": lambda path: (xr.load_dataarray(path).chunk(day=7)[::-1], {}),
    "joined": lambda path: (joined(path), {}),
    "weights": lambda path: (path, {"weights": np.full((20, 20, 20), 2.0)}),
    "convex": lambda path: (
        path,
        {"method": "matrix", "mode": 0, "max_passes": 2, "rank": None, "local": None},
    ),
}


@pytest.mark.parametrize("route", ROUTES)
def test_values_outside_the_valid_range_are_counted_without_another_read(narrow, caplog, monkeypatch, route):
    (data, options), count = ROUTES[route](narrow[0]), narrow[1]
    # Only the pass that would be made for the count alone needs this.
    monkeypatch.delattr("dtucker.io.input.out_of_range.Scan")
    with caplog.at_level(logging.WARNING):
        report = dtucker.fit(data, **{**QUICK, "max_passes": 3, **options}).report
    assert report.out_of_range == count > 0
    assert report.observed == xr.load_dataarray(narrow[0]).count() - count
    assert report.warnings == tuple(caplog.messages)
    assert f"{count:,} stored values of heat lay outside the valid range" in report.warnings[0]


def test_the_count_comes_from_workers_and_is_saved_and_shown(tmp_path, narrow, processes):
    model = dtucker.fit(narrow[0], client=processes, max_passes=3, **QUICK)
    model.save(tmp_path / "model.zarr")
    assert dtucker.load(tmp_path / "model.zarr").report == model.report
    assert model.report.out_of_range == narrow[1]
    assert "-1 to 1" in model.report.warnings[0]
    assert model.report.warnings[0] in model._repr_html_()
    older = json.loads(json.dumps(model.report.to_dict()))
    del older["out_of_range"], older["warnings"]
    assert Report.from_dict(older).warnings == ()


def test_a_fit_that_resumes_has_the_same_count(tmp_path, narrow):
    options = {"checkpoint": tmp_path / "work", "checkpoint_every": 0, **QUICK}

    def interrupt(progress):
        if progress.passes > 2:
            raise ZeroDivisionError

    with pytest.raises(ZeroDivisionError):
        dtucker.fit(narrow[0], callback=interrupt, **options)
    assert dtucker.fit(narrow[0], **options).report.out_of_range == narrow[1]


def test_values_that_are_gaps_anyway_are_not_counted(narrow):
    within = abs(xr.load_dataarray(narrow[0])) <= 1
    report = dtucker.fit(narrow[0], mask=within, max_passes=3, **QUICK).report
    assert (report.out_of_range, report.warnings) == (0, ())


def test_new_slices_add_to_the_count(narrow):
    data = xr.load_dataarray(narrow[0])
    longer = dtucker.fit(data[:15], max_passes=3, **QUICK).extend(data[15:].chunk(), "day")
    assert (longer.report.out_of_range, len(longer.report.warnings)) == (narrow[1], 2)


def test_a_lazy_result_fills_what_was_dropped(narrow):
    filled = dtucker.complete(narrow[0], max_passes=3, **QUICK)
    assert (abs(filled) <= 1).all()
