"""What is not filled reaches the output as it was, and what is filled is described truly."""

import shutil

import h5py
import netCDF4
import numpy as np
import pandas as pd
import pytest
import xarray as xr
import zarr
from click.testing import CliRunner
from numpy.testing import assert_array_equal

import dtucker
from dtucker.cli.commands import main
from dtucker.io.formats import netcdf
from tests.io import stored
from tests.io.reading import read
from tests.io.stored import DIMS, cf_variables, exact, pick

pytestmark = pytest.mark.filterwarnings(
    "ignore::zarr.errors.ZarrUserWarning", "ignore::FutureWarning", "ignore:Duplicate dim"
)

# The attributes of a filled variable that may change with its type and its values.
OF_THE_VALUES = {"_FillValue", "missing_value", "_Unsigned", "scale_factor", "valid_range", "actual_range"}


@pytest.fixture
def complete(tmp_path, monkeypatch, threads):
    monkeypatch.chdir(tmp_path)

    def run(given, out, *flags, var="heat", code=0):
        quick = ["--rank", "1", "--no-local", "--max-passes", "3", "--scheduler", threads.scheduler.address]
        result = CliRunner().invoke(
            main, ["--traceback", "complete", given, out, "--var", var, *quick, *flags]
        )
        assert result.exit_code == code, result.output
        return result.output

    return run


def assert_filled(values, attrs, observed):
    seen = ~np.isnan(observed)
    assert_array_equal(values[seen], observed[seen])
    assert np.isfinite(values).all()
    assert values.min() > 0
    assert_array_equal(attrs["actual_range"], [values.min(), values.max()])
    assert not {"scale_factor", "_Unsigned"} & set(attrs)
    for key in OF_THE_VALUES & set(attrs):
        assert isinstance(attrs[key], list | float) or attrs[key].dtype == values.dtype, key


def read_raw(path, name):
    if path.suffix == ".zarr":
        array = zarr.open_array(path, path=name, mode="r")
        return array[...], dict(array.attrs)
    if path.suffix == ".h5":
        with h5py.File(path) as file:
            return file[name][...], dict(file[name].attrs)
    with netCDF4.Dataset(path) as file:
        file[name].set_auto_maskandscale(False)
        file[name].set_auto_chartostring(False)
        return file[name][...], vars(file[name])


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("kind", [*stored.MODELS, 2, 3, "HDF5", "HDF5 in a group"])
def test_all_that_is_not_filled_is_identical_when_read_raw(tmp_path, complete, kind, seed):
    rng = np.random.default_rng([seed, *str(kind).encode()])
    variables, observed = cf_variables(rng)
    if kind in stored.MODELS:
        suffix, state, group = "nc", stored.netcdf_state, "run" * (kind == "NETCDF4" and seed > 0)
        stored.write_netcdf(tmp_path / "in.nc", variables, rng, kind, group)
    elif kind in (2, 3):
        suffix, state, group = "zarr", stored.zarr_state, pick(rng, ["", "run"])
        stored.write_zarr(tmp_path / "in.zarr", variables, rng, kind, group)
    else:
        suffix, state, group = "h5", stored.hdf5_state, "run" * ("group" in kind)
        stored.write_hdf5(tmp_path / "in.h5", variables, rng, group)
    name, before = f"{group}/heat".strip("/"), state(tmp_path / f"in.{suffix}")
    complete(f"in.{suffix}", f"out.{suffix}", *["--uncertainty"] * (seed == 1), var=name)
    assert state(tmp_path / f"in.{suffix}") == before

    after = state(tmp_path / f"out.{suffix}")
    del after[""]["@dtucker_provenance"]
    given, filled = before.pop(name), after.pop(name)
    for added in [f"{name}_error", f"{name}_filled"] * (seed == 1):
        described = after.pop(added)
        assert described["layout"] == given["layout"]
        assert {"@grid_mapping", "@coordinates"} <= set(described)
    assert list(after) == list(before)
    for path in before:
        assert list(after[path].items()) == list(before[path].items()), path
    for key in set(given) - {"type", "values", *(f"@{key}" for key in OF_THE_VALUES)}:
        assert filled[key] == given[key], key
    assert_filled(*read_raw(tmp_path / f"out.{suffix}", name), observed)


@pytest.mark.parametrize(
    ("given", "out"), [(a, b) for a in ("nc", "zarr", "h5") for b in ("nc", "zarr", "h5") if a != b]
)
def test_another_format_keeps_stored_values_and_attributes(tmp_path, complete, given, out):
    rng = np.random.default_rng(0)
    variables, observed = cf_variables(rng, "packed")
    write = {"nc": stored.write_netcdf, "zarr": stored.write_zarr, "h5": stored.write_hdf5}[given]
    write(tmp_path / f"in.{given}", variables, rng, {"nc": "NETCDF4", "zarr": 2, "h5": ""}[given])
    complete(f"in.{given}", f"out.{out}")
    path = tmp_path / f"out.{out}"
    assert_filled(*read_raw(path, "heat"), observed)
    for name in ("time", "edges", "lat", "height", "quality", "other"):
        values, attrs = read_raw(path, name)
        assert exact(values) == exact(variables[name][1])
        assert "_FillValue" not in attrs or "_FillValue" in variables[name][2]
        for key in set(variables[name][2]) - {"_FillValue"}:
            assert_array_equal(attrs[key], variables[name][2][key])
    if out != "zarr":
        assert read_raw(path, "quality")[1]["flag_values"].dtype == "i1"
    inner = {"nc": "more/deeper/words", "zarr": "more/plain", "h5": "more_words"}[given]
    assert len(read_raw(path, inner)[0]) > 1
    if out == "h5":
        with h5py.File(path) as file:
            assert [axis[0].name for axis in file["heat"].dims] == [f"/{dim}" for dim in DIMS]
            assert "title" in file.attrs
    else:
        with xr.open_dataset(path, decode_times=False) as dataset:
            assert set(DIMS) <= set(dataset.heat.xindexes)
            assert "title" in dataset.attrs


def test_netcdf_text_keeps_its_type(tmp_path, complete):
    rng = np.random.default_rng(0)
    stored.write_netcdf(tmp_path / "in.nc", cf_variables(rng)[0], rng, "NETCDF4")
    complete("in.nc", "out.nc")
    with h5py.File("in.nc") as given, h5py.File("out.nc") as written:
        for node, key in [("/", "title"), ("/", "latin"), ("more/deeper", "one"), ("heat", "units")]:
            assert exact(written[node].attrs[key]) == exact(given[node].attrs[key])


def test_land_keeps_the_gap_code_of_floats(tmp_path, complete):
    rng = np.random.default_rng(0)
    variables, _ = cf_variables(rng, "coded")
    variables["heat"][1][:, 0, 0] = -999
    variables["sea"] = (("lat", "lon"), (np.arange(35) > 0).reshape(5, 7).astype("i1"), {})
    stored.write_netcdf(tmp_path / "in.nc", variables, rng, "NETCDF3_CLASSIC")
    complete("in.nc", "out.nc", "--domain", "sea")
    values, attrs = read_raw(tmp_path / "out.nc", "heat")
    assert attrs["_FillValue"] == attrs["missing_value"] == -999
    assert_array_equal(values == -999, np.broadcast_to(variables["sea"][1] == 0, values.shape))
    assert attrs["actual_range"][0] == values[values > 0].min()


def test_an_output_that_outgrows_netcdf_3_is_netcdf_4(tmp_path, complete, monkeypatch):
    rng = np.random.default_rng(0)
    stored.write_netcdf(tmp_path / "in.nc", cf_variables(rng)[0], rng, "NETCDF3_CLASSIC")
    monkeypatch.setitem(netcdf.MOST_BYTES, "NETCDF3_CLASSIC", 100)
    complete("in.nc", "out.nc")
    assert stored.netcdf_state("out.nc")[""]["model"] == "NETCDF4_CLASSIC"


@pytest.mark.parametrize("kind", ["float", "packed"])
@pytest.mark.parametrize("way", ["external link", "virtual", "hard link"])
def test_hdf5_links_lead_to_the_fill_and_no_other_file_changes(tmp_path, complete, way, kind):
    values, attrs, observed = stored.gappy_variable(np.random.default_rng(0), kind)
    with h5py.File("parts.h5", "w") as file:
        file.create_dataset("run/heat", data=values).attrs.update(attrs)
        file["depth"] = np.arange(3)
    with h5py.File("in.h5", "w") as file:
        file["depth"] = h5py.ExternalLink("parts.h5", "depth")
        if way == "external link":
            file["run"] = h5py.ExternalLink("parts.h5", "run")
        elif way == "virtual":
            layout = h5py.VirtualLayout(values.shape, values.dtype)
            layout[...] = h5py.VirtualSource("parts.h5", "run/heat", values.shape)
            for name in ("run/heat", "twin"):
                file.create_virtual_dataset(name, layout).attrs.update(attrs)
        else:
            file.create_dataset("run/heat", data=values).attrs.update(attrs)
            file["same"] = file["run/heat"]
    before = (tmp_path / "parts.h5").read_bytes()
    (tmp_path / "far").mkdir()
    complete("in.h5", "far/out.h5", var="run/heat")
    assert (tmp_path / "parts.h5").read_bytes() == before
    assert_filled(*read_raw(tmp_path / "far/out.h5", "same" if way == "hard link" else "run/heat"), observed)
    with h5py.File("far/out.h5") as file:
        assert file.get("depth", getlink=True).filename == str(tmp_path / "parts.h5")
        if way == "virtual":
            assert not file["twin"].is_virtual
            assert_array_equal(file["twin"], values)


def write_two(folder, change=lambda variables: None, calendars=("360_day", "360_day")):
    """Two files, the later of which is changed, and their variables."""
    parts = [cf_variables(np.random.default_rng(1), "packed", 6 * k, calendars[k])[0] for k in range(2)]
    change(parts[1])
    for name, variables in zip(("b.nc", "a.nc"), parts, strict=True):
        stored.write_netcdf(folder / name, variables, np.random.default_rng(1), "NETCDF4_CLASSIC")
    return parts


def test_joined_files_keep_their_time_axis_and_encodings(tmp_path, complete):
    first, second = write_two(tmp_path)
    complete("?.nc", "out.nc", "--uncertainty")
    given, written = stored.netcdf_state("b.nc"), stored.netcdf_state("out.nc")
    assert ("time", 6, True) in given[""]["dims"]
    assert written[""]["dims"] == [(d, 12 if d == "time" else n, free) for d, n, free in given[""]["dims"]]
    for name, (dims, values, _) in first.items():
        joined = np.concatenate([values, second[name][1]]) if "time" in dims else values
        assert name == "heat" or written[name] == given[name] | {"values": exact(joined)}
    for key in ("layout", "@coordinates", "@grid_mapping"):
        assert written["heat"][key] == written["heat_filled"][key] == given["heat"][key]


@pytest.mark.parametrize("out", ["out.nc", "out.zarr"])
def test_joined_files_are_brought_to_the_units_of_the_first(tmp_path, complete, out):
    def change(variables):
        for name in ("time", "edges"):
            variables[name][1][...] = (variables[name][1] - 6) * 24
        variables["time"][2]["units"] = "hours since 2000-01-07"
        variables["other"] = (DIMS, np.full((6, 5, 7), 3, "i2"), {"scale_factor": 0.5})
        variables["late"] = (("time",), np.arange(6, dtype="i2"), {})

    write_two(tmp_path, change)
    complete("?.nc", out)
    values, attrs = read_raw(tmp_path / out, "time")
    assert_array_equal(values, np.arange(12) + 0.5)
    assert (attrs["units"], attrs["calendar"]) == ("days since 2000-1-1", "360_day")
    values, attrs = read_raw(tmp_path / out, "edges")
    assert_array_equal(values, np.c_[0:12, 1:13])
    assert not attrs
    with xr.open_dataset(out) as written, xr.open_dataset("b.nc") as first:
        assert_array_equal(written.other[:6], first.other)
        assert_array_equal(written.other[6:], 1.5)
        assert_array_equal(written.late, [np.nan] * 6 + list(range(6)))


def test_stacked_files_gain_a_dimension_only_where_they_differ(tmp_path, complete):
    rng = np.random.default_rng(0)
    variables, observed = cf_variables(rng, "float")
    variables["heat"][2]["coordinates"] = "height time"
    for k in range(6):
        one = {n: (d[1:], v[k], a) if "time" in d else (d, v, a) for n, (d, v, a) in variables.items()}
        stored.write_netcdf(tmp_path / f"{k}.nc", one, rng, "NETCDF3_CLASSIC")
    complete("?.nc", "out.nc")
    assert_filled(*read_raw(tmp_path / "out.nc", "heat"), observed)
    for name in set(variables) - {"heat"}:
        assert exact(read_raw(tmp_path / "out.nc", name)[0]) == exact(variables[name][1]), name


def test_files_that_cannot_be_joined_are_refused_before_the_fit(tmp_path, complete):
    write_two(tmp_path, calendars=("360_day", "noleap"))
    assert "calendar" in complete("?.nc", "out.nc", code=2)
    (folder := tmp_path / "units").mkdir()
    for k, units in enumerate(["m", "km"]):
        variables = cf_variables(np.random.default_rng(1), start=6 * k)[0]
        variables["other"][2]["units"] = units
        stored.write_netcdf(folder / f"{k}.nc", variables, np.random.default_rng(1), "NETCDF4_CLASSIC")
    output = complete("units/?.nc", "out.nc", code=2)
    assert "other of a later file has the units 'km'" in output
    assert "scan" not in output


@pytest.mark.parametrize("version", [2, 3])
@pytest.mark.parametrize("out", ["out.nc", "out.zarr"])
def test_joined_stores_of_xarray_s_types_come_out_as_xarray_wrote_them(tmp_path, complete, version, out):
    observed = stored.gappy_variable(np.random.default_rng(0))[2]
    others = {
        "valid": ("time", np.arange(6) > 2),
        "note": ("time", np.array(list("abcdéf"), object)),
        "wave": ("lat", np.arange(5) * 1j),
        "half": ("lat", np.ones(5, "f2")),
    }
    times = {"time": xr.date_range("2000", periods=6), "lat": np.arange(5.0)}
    whole = xr.Dataset({"heat": (DIMS, observed), **others}, times)
    for k in range(2):
        whole.isel(time=slice(3 * k, 3 * k + 3)).to_zarr(f"{k}.zarr", zarr_format=version)
    complete("?.zarr", out)
    written = xr.load_dataset(out, **({"auto_complex": True} if out == "out.nc" else {}))
    xr.testing.assert_equal(written.drop_vars("heat"), whole.drop_vars("heat"))
    assert "_FillValue" not in read_raw(tmp_path / out, "lat")[1]
    assert out == "out.nc" or zarr.open_group(out, mode="r").metadata.zarr_format == version


def test_a_lone_hdf5_array_gets_a_zarr_group_only_for_the_file_s_attributes(complete):
    with h5py.File("in.h5", "w") as file:
        file["heat"] = stored.gappy_variable(np.random.default_rng(0), "float")[0]
    complete("in.h5", "bare.zarr")
    assert zarr.open_array("bare.zarr", mode="r").shape == stored.SHAPE
    with h5py.File("in.h5", "r+") as file:
        file.attrs["title"] = "kept"
    complete("in.h5", "out.zarr")
    assert zarr.open_group("out.zarr", mode="r").attrs["title"] == "kept"


@pytest.mark.parametrize("out", ["out.zarr", "out.nc"])
def test_a_zipped_pyramid_keeps_its_other_levels(tmp_path, complete, out):
    observed = stored.gappy_variable(np.random.default_rng(0))[2]
    levels = {"ome": {"multiscales": [{"datasets": [{"path": "0"}, {"path": "1"}]}]}}
    root = zarr.create_group("in.zarr", attributes=levels)
    root.create_array("0", data=observed, dimension_names=DIMS)
    root.create_array("1", data=observed[::2, ::2], dimension_names=DIMS)
    shutil.make_archive("in.zarr", "zip", "in.zarr")
    complete("in.zarr.zip", out, var="0")
    assert np.isfinite(read_raw(tmp_path / out, "0")[0]).all()
    assert_array_equal(read_raw(tmp_path / out, "1")[0], observed[::2, ::2])
    assert out == "out.nc" or zarr.open_group(out, mode="r").attrs["ome"] == levels["ome"]


@pytest.mark.parametrize("kind", ["float", "packed"])
def test_hdf5_references_still_lead_to_the_filled_dataset(complete, kind):
    values, attrs, _ = stored.gappy_variable(np.random.default_rng(0), kind)
    record = np.dtype([("count", "i4"), ("target", h5py.ref_dtype)])
    with h5py.File("in.h5", "w") as file:
        heat, other = file.create_dataset("heat", data=values), file.create_dataset("other", data=[1])
        heat.attrs.update(attrs)
        file.attrs["main"] = heat.ref
        file["index"] = np.array([heat.ref, other.ref, h5py.Reference()], h5py.ref_dtype)
        file["records"] = np.array([(7, heat.ref)], record)
        file.create_dataset("corner", (), h5py.regionref_dtype)[()] = heat.regionref[:2, :1]
    complete("in.h5", "out.h5", "--uncertainty")
    with h5py.File("out.h5") as file:
        first, second, null = file["index"]
        corner, (count, target) = file["corner"][()], file["records"][0]
        assert [file[one].name for one in (file.attrs["main"], first, target, corner)] == ["/heat"] * 4
        assert (file[second].name, bool(null), count) == ("/other", False, 7)
        assert_array_equal(file["heat"][corner], file["heat"][:2, :1])


@pytest.mark.parametrize("out", ["out.nc", "out.zarr", "out.h5", "out.npz", "out.mat", "out.parquet"])
@pytest.mark.parametrize("given", ["in.h5", "in.npz"])
def test_big_endian_arrays_keep_their_values(tmp_path, complete, given, out):
    observed = stored.gappy_variable(np.random.default_rng(0), "float")[2]
    counts = np.arange(observed.size).reshape(observed.shape)
    arrays = {"heat": observed.astype(">f8"), "counts": counts.astype(">i4")}
    np.savez("in.npz", **arrays)
    with h5py.File("in.h5", "w") as file:
        file.update(arrays)
    complete(given, out)
    options = {"dims": ["dim_0", "dim_1", "dim_2"]} if out == "out.parquet" else {}
    assert_array_equal(read(tmp_path / out, var="counts", **options), counts)


@pytest.mark.parametrize("out", ["out.npz", "out.nc", "out.zarr"])
def test_a_variable_without_time_may_come_before_one_that_is_joined(tmp_path, complete, out):
    observed = stored.gappy_variable(np.random.default_rng(0), "float")[2]
    days = np.arange(len(observed))
    whole = xr.Dataset(
        {"heat": (DIMS, observed), "depth": (DIMS[1:], observed[0]), "sun": (DIMS[0], days)}, {DIMS[0]: days}
    )
    for name, rows in ("part1.nc", slice(2)), ("part2.nc", slice(2, None)):
        whole.isel({DIMS[0]: rows}).to_netcdf(name)
    complete("part*.nc", out, "--var", "heat", var="depth")
    assert read(tmp_path / out, var="heat").shape == observed.shape
    filled = dtucker.complete("part*.nc", 1, var=["depth", "heat"], local=False, max_passes=3)
    assert_array_equal(filled["sun"], days)


@pytest.mark.parametrize("out", ["out.nc", "out.zarr"])
def test_a_dataset_is_written_as_it_is_and_not_as_its_file_was(tmp_path, labelled, out):
    first, second = labelled.dims[:2]
    whole = labelled.assign_attrs(grid_mapping="crs").to_dataset().assign(crs=0)
    whole = whole.assign_coords(angle=(second, np.arange(labelled.shape[1]) / 2))
    whole.assign(sun=(first, np.arange(len(labelled)))).to_netcdf(tmp_path / "in.nc")
    given = xr.load_dataset(tmp_path / "in.nc", decode_coords="all").isel({first: slice(2, 9)})
    dtucker.complete(given, 1, out=tmp_path / out, local=False, max_passes=2)
    found = xr.load_dataset(tmp_path / out)
    xr.testing.assert_equal(found.drop_vars("heat"), given.drop_vars("heat"))
    assert found["heat"].attrs["grid_mapping"] == "crs"
    assert "angle" in found["heat"].encoding["coordinates"].split()


@pytest.mark.parametrize("out", ["out.nc", "out.zarr", "out.npz", "out.csv"])
def test_labels_of_pandas_types_are_written_in_plain_ones(tmp_path, out):
    hours = pd.date_range("2024-01-01", periods=6, freq="h", tz="Asia/Tokyo")
    coords = {"time": hours, "kind": pd.CategoricalIndex([*"abc"]), "y": [1, 2], "x": [3, 4]}
    given = xr.DataArray(np.arange(72.0).reshape(6, 3, 2, 2), coords, name="heat").stack(cell=["y", "x"])
    dtucker.complete(given.where(given != 7), 2, out=tmp_path / out, local=False, max_passes=2)
    load = {"out.npz": np.load, "out.csv": pd.read_csv}.get(out, xr.load_dataset)
    found = load(tmp_path / out)
    assert np.asarray(found["time"], "M8[s]")[0] == np.datetime64("2023-12-31T15:00")
    assert (set(np.asarray(found["kind"])), set(np.asarray(found["x"]))) == ({*"abc"}, {3, 4})
