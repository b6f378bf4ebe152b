"""Gridded files of every format, their gap codes, and files that are joined."""

import gc
import sys
from concurrent.futures import ThreadPoolExecutor

import h5py
import netCDF4
import numpy as np
import pytest
import scipy.io
import xarray as xr
import zarr
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from xarray.backends.file_manager import FILE_CACHE

import dtucker
from dtucker import InputError
from dtucker.io.input.open import open_input
from dtucker.kernels.scan import Scan
from tests.dense import assert_completes
from tests.io.reading import read

pytestmark = pytest.mark.filterwarnings("ignore::zarr.errors.ZarrUserWarning")


def save_hdf5(path, values):
    with h5py.File(path, "w") as file:
        file.create_dataset("run/heat", data=values, chunks=(3, 4, 5))
        file["run/depth"] = np.arange(5)


def save_matlab_73(path, values):
    with h5py.File(path, "w", userblock_size=512) as file:
        file["heat"], file["title"] = values.T, np.zeros((4, 2), "u2")
        file["title"].attrs["MATLAB_class"] = np.bytes_("char")
    with path.open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\0\2IM")


def save_sptensor(path, values):
    seen = np.argwhere(~np.isnan(values))
    scipy.io.savemat(path, {"X": {"subs": seen + 1.0, "vals": values[tuple(seen.T)], "size": values.shape}})


WRITERS = {
    "c.npy": np.save,
    "fortran.npy": lambda path, values: np.save(path, np.asfortranarray(values.astype(">f8"))),
    "stored.npz": lambda path, values: np.savez(path, depth=np.arange(5), heat=np.asfortranarray(values)),
    "compressed.npz": lambda path, values: np.savez_compressed(path, heat=values, note="text"),
    "nested.h5": save_hdf5,
    "5.mat": lambda path, values: scipy.io.savemat(
        path, {"heat": values, "depth": np.arange(5), "title": "a"}
    ),
    "struct.mat": lambda path, values: scipy.io.savemat(path, {"X": {"data": values, "size": values.shape}}),
    "sptensor.mat": save_sptensor,
    "73.mat": save_matlab_73,
    "3.nc": lambda path, values: xr.DataArray(values, name="heat").to_netcdf(path, format="NETCDF3_CLASSIC"),
    "group.nc": lambda path, values: xr.DataArray(values, name="heat").to_netcdf(path, group="run/1"),
    "group.zarr": lambda path, values: xr.DataArray(values, name="heat").to_zarr(path, group="run/1"),
}


@pytest.mark.parametrize("name", WRITERS)
def test_every_format_gives_the_array_that_was_saved(tmp_path, gappy, name):
    WRITERS[name](tmp_path / name, values := gappy[:9, :11, :13])
    assert_array_equal(read(tmp_path / name), values)


@pytest.mark.parametrize("name", ["fortran.npy", "nested.h5"])
def test_workers_read_files_themselves(tmp_path, truth, gappy, processes, name):
    WRITERS[name](tmp_path / name, gappy)
    assert_completes(dtucker.complete(tmp_path / name, max_passes=500, client=processes), truth, gappy)


@pytest.mark.parametrize("name", [name for name in WRITERS if not name.endswith("zarr")])
@pytest.mark.parametrize("kept", [0, 0.5])
def test_a_file_that_is_cut_short_is_refused(tmp_path, gappy, name, kept):
    WRITERS[name](path := tmp_path / name, gappy)
    path.write_bytes(path.read_bytes()[: int(kept * path.stat().st_size)])
    with pytest.raises(InputError, match="cannot be read as"):
        open_input(path)


def test_several_arrays_are_listed_and_one_can_mask_another(tmp_path, gappy):
    np.savez(path := tmp_path / "data.npz", heat=np.nan_to_num(gappy), seen=~np.isnan(gappy))
    with pytest.raises(InputError, match="several variables: heat, seen"):
        open_input(path)
    assert_array_equal(read(path, mask="seen"), gappy)


@pytest.mark.parametrize("name", ["groups.nc", "groups.zarr"])
def test_a_mask_is_that_of_the_variable_s_own_group(tmp_path, gappy, name):
    dims, path = ("a", "b", "c"), tmp_path / name
    own = xr.Dataset({"heat": (dims, np.nan_to_num(gappy)), "seen": (dims, (gappy == gappy).astype("i1"))})
    other = xr.ones_like(own[["seen"]])
    tree = xr.DataTree.from_dict({"/": other.assign(heat=own.heat), "run": own, "alone": other})
    tree.to_netcdf(path) if name.endswith("nc") else tree.to_zarr(path)
    assert_array_equal(read(path, var="run/heat", mask="seen"), gappy)
    assert_array_equal(read(path, var="heat", mask="seen"), own.heat)
    assert_array_equal(read(path, var="alone"), 1)
    with pytest.raises(InputError, match="no variable 'typo/heat'"):
        open_input(path, var="typo/heat")
    with pytest.raises(InputError, match="mask must be a single array"):
        open_input(gappy, mask=path)


def test_only_the_thread_that_opened_a_netcdf_file_closes_it(tmp_path, labelled):
    """Another thread would crash the library, if the first were reading or writing metadata just then."""
    labelled.to_netcdf(path := tmp_path / "data.nc")
    sources = [open_input(path)]
    (file,) = (file for file in list(FILE_CACHE.values()) if file.filepath() == str(path))
    with ThreadPoolExecutor(1) as pool:
        pool.submit(lambda: (sources.clear(), gc.collect()))
    assert file.isopen()
    open_input(path)
    gc.collect()
    assert not file.isopen()


def test_an_absent_library_is_named_with_its_install_command(tmp_path, gappy, monkeypatch):
    save_hdf5(tmp_path / "data.h5", gappy)
    monkeypatch.setitem(sys.modules, "h5py", None)
    with pytest.raises(InputError, match=r"pip install 'dtucker\[hdf5\]'"):
        open_input(tmp_path / "data.h5")


def test_every_way_to_mark_gaps_gives_the_same_fit(tmp_path, truth, gappy, labelled):
    gaps, coded = np.isnan(gappy), labelled.fillna(-999)
    coded.assign_attrs(_FillValue=-999.0).to_netcdf(tmp_path / "fill.nc")
    coded.assign_attrs(missing_value=-999.0).to_netcdf(tmp_path / "missing.nc")
    packing = {"dtype": "i2", "scale_factor": 1e-3, "add_offset": 2.0, "_FillValue": -32768}
    labelled.to_netcdf(tmp_path / "packed.nc", encoding={"heat": packing})
    for data, options in [
        (tmp_path / "fill.nc", {}),
        (tmp_path / "missing.nc", {}),
        (coded, {"missing_value": -999}),
        (coded, {"mask": ~gaps}),
        (np.ma.array(coded, mask=gaps), {}),
    ]:
        assert_array_equal(read(data, **options), gappy)
    assert_allclose(dtucker.complete(tmp_path / "packed.nc"), truth, atol=1e-2)


@pytest.mark.parametrize("zarr_format", [2, 3])
@pytest.mark.parametrize("by_xarray", [False, True])
def test_a_chunk_of_true_zeros_stays_observed(tmp_path, store, zarr_format, by_xarray):
    counts = np.random.default_rng(0).poisson(3, (14, 14, 14)).astype("i4")
    counts[:7, :7, :7] = 0
    if by_xarray:
        xr.DataArray(counts, name="n").chunk(7).to_zarr(tmp_path / "data.zarr", zarr_format=zarr_format)
    else:
        store(counts, zarr_format=zarr_format)
    assert_array_equal(read(tmp_path / "data.zarr"), counts)


def test_a_huge_store_with_few_chunks_is_counted_exactly(tmp_path):
    shape, chunks = (2600, 2700, 1220), (130, 135, 122)
    array = zarr.create_array(
        tmp_path / "huge.zarr", shape=shape, chunks=chunks, dtype="f4", fill_value=np.nan
    )
    array[:10, :10, :10], array[1300:1305, 5:15, 600:610], array[-10:, -10:, -10:] = 1, 2, 5
    scan = (
        open_input(tmp_path / "huge.zarr")
        .tensor(None)
        .reduce(Scan((tuple(np.r_[:15, n // 2 - 10 : n // 2 + 5, n - 10 : n] for n in shape),)))
    )
    assert (scan.observed, scan.lowest, scan.highest) == (2500, 1, 5)
    assert scan.counts[0][-1] == 100
    assert np.nanmean(scan.samples[0].values, dtype=float) == (1000 + 2 * 500 + 5 * 1000) / 2500


RANGES = [
    ({"valid_range": np.array([1, 4], "i2")}, [1, 2, 3, 4]),
    ({"valid_min": np.int16(2)}, [2, 3, 4, 5]),
    (
        {"valid_range": np.array([1, 4], "i2"), "scale_factor": np.float32(-0.1), "add_offset": 7.0},
        [1, 2, 3, 4],
    ),
    ({"valid_max": np.int16(1), "scale_factor": -0.1}, [0, 1]),
    ({"valid_range": [10.15, 10.45], "scale_factor": 0.1, "add_offset": 10.0}, [2, 3, 4]),
    ({"valid_range": "1, 4"}, [1, 2, 3, 4]),
    ({"valid_range": [4, 1]}, range(6)),
    ({"valid_range": [1, 2, 3]}, range(6)),
    ({"valid_min": "none"}, range(6)),
]


@pytest.mark.parametrize(("attrs", "valid"), RANGES)
def test_values_outside_the_valid_range_are_gaps(tmp_path, attrs, valid):
    xr.DataArray(np.arange(6, dtype="i2").reshape(2, 3), name="v", attrs=attrs).to_netcdf(tmp_path / "v.nc")
    for data in (tmp_path / "v.nc", xr.load_dataarray(tmp_path / "v.nc")):
        assert np.flatnonzero(read(data).notnull()).tolist() == list(valid)


def test_a_range_that_arithmetic_has_left_behind_makes_no_gaps(tmp_path):
    xr.DataArray(np.full((2, 3), 280.0), name="v", attrs={"valid_min": 270.0}).to_netcdf(tmp_path / "v.nc")
    assert_array_equal(read(xr.load_dataarray(tmp_path / "v.nc") - 273), 7)


@pytest.mark.parametrize(
    "time",
    [
        ("day", np.arange(20), {"units": "months since 2000-01-01"}),
        ("day", np.arange(20), {"units": "days"}),
        np.arange(20).astype("m8[h]").astype("m8[ns]"),
        np.datetime64("2020-01-01", "ns") + np.arange(20) ** 9,
        xr.date_range("2000", periods=20, calendar="noleap", use_cftime=True),
    ],
    ids=["months", "days", "durations", "nanoseconds", "calendar"],
)
def test_a_saved_model_keeps_every_kind_of_time(tmp_path, labelled, time):
    data = labelled.assign_coords(day=time)
    dtucker.fit(data, max_passes=2).save(tmp_path / "model.zarr")
    xr.testing.assert_identical(dtucker.load(tmp_path / "model.zarr").reconstruct().day, data.day)


def test_durations_are_filled_as_numbers_and_keep_their_gaps(tmp_path):
    stays = np.arange(24).reshape(2, 3, 4) * np.timedelta64(1, "s")
    stays[0, 1, 2] = np.timedelta64("NaT")
    xr.DataArray(stays, name="stay").to_netcdf(tmp_path / "in.nc")
    expected = np.where(np.isnat(stays), np.nan, stays.astype(float))
    np.testing.assert_array_equal(read(tmp_path / "in.nc"), expected)


def test_what_netcdf_never_wrote_is_a_gap(tmp_path):
    with netCDF4.Dataset(tmp_path / "v.nc", "w") as file:
        file.createDimension("a", 2), file.createDimension("b", 2)
        file.createVariable("v", "f4", ("a", "b"))[0] = 1
    assert_array_equal(read(tmp_path / "v.nc"), [[1, 1], [np.nan, np.nan]])


@given(
    st.sampled_from(["3.nc", "4.nc", "2.zarr", "3.zarr"]),
    st.sampled_from(["f4", "f8", "i2", "i4"]),
    st.sampled_from(["_FillValue", "missing_value"]),
    st.sampled_from([0.01, -0.01]),
    st.tuples(*[st.integers(1, 6)] * 3),
    st.permutations("abc"),
)
def test_encodings_chunkings_and_orders_round_trip(tmp_path_factory, name, dtype, key, scale, chunks, order):
    rng, path = np.random.default_rng(0), tmp_path_factory.mktemp("trip") / name
    values = np.where(rng.random((6, 7, 8)) < 0.5, rng.integers(-999, 999, (6, 7, 8)) / 100, np.nan)
    array = xr.DataArray(values, dims=list("abc"), name="v").transpose(*order)
    array.encoding = {"dtype": dtype, "_FillValue": None, key: -32000}
    array.encoding |= {"scale_factor": scale, "add_offset": 3.0} if dtype[0] == "i" else {}
    if name.endswith("nc"):
        array.encoding |= {"chunksizes": chunks} if name == "4.nc" else {}
        array.to_netcdf(path, format="NETCDF4" if name == "4.nc" else "NETCDF3_64BIT")
    else:
        array.encoding["chunks"] = chunks
        array.to_zarr(path, zarr_format=int(name[0]))
    xr.testing.assert_allclose(read(path), array, atol=1e-5)


def write_parts(folder, labelled, cuts=((12, 20), (0, 5), (5, 12))):
    """Files whose names are not in the order of their days, and which are each packed their own way."""
    for number, (start, stop) in enumerate(cuts):
        part = labelled[start:stop].to_dataset().assign(land=labelled[0].notnull().drop_vars("day"))
        packing = {
            "dtype": "i4",
            "scale_factor": 1e-7 * (number + 1),
            "add_offset": number,
            "_FillValue": number - 2**31,
        }
        part.to_netcdf(folder / f"part{number}.nc", encoding={"heat": packing})
    return str(folder / "part*.nc")


def test_files_are_joined_in_the_order_of_their_times(tmp_path, labelled):
    pattern = write_parts(tmp_path, labelled)
    for data in (pattern, sorted(tmp_path.glob("*.nc"))):
        xr.testing.assert_allclose(read(data, var="heat"), labelled, atol=1e-6)
    assert_array_equal(read(pattern, mask="land").notnull(), labelled.notnull() & labelled[0].notnull())
    assert len(open_input(pattern, "heat").paths) == 3


def test_files_of_one_time_each_are_stacked(tmp_path, labelled):
    for day in range(3):
        labelled[day].to_netcdf(tmp_path / f"{2 - day}.nc")
    xr.testing.assert_identical(read(tmp_path / "*.nc"), labelled[:3])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda part: part.assign_coords(day=part.day - np.timedelta64(2, "D")), "overlap along 'day'"),
        (lambda part: part.assign_coords(depth=part.depth + 1), "different coordinates along 'depth'"),
        (lambda part: part.assign_attrs(units="degC"), "the units 'degC'"),
        (lambda part: part[:, 1:], "the dimensions"),
    ],
)
def test_files_that_do_not_fit_together_are_refused(tmp_path, labelled, change, message):
    labelled[:10].to_netcdf(tmp_path / "a.nc")
    change(labelled[10:]).to_netcdf(tmp_path / "b.nc")
    with pytest.raises(InputError, match=message):
        open_input(tmp_path / "*.nc")
