"""Every kind of array, gap and mask reaches the solver as the same values, and comes back as it was given."""

import dask.array as da
import numpy as np
import pytest
import xarray as xr
import zarr
from numpy.testing import assert_allclose, assert_array_equal

import dtucker
from dtucker import InputError
from tests.dense import assert_completes

pytestmark = pytest.mark.filterwarnings("ignore::zarr.errors.ZarrUserWarning")


def read_only(values):
    values.flags.writeable = False
    return values


IN_MEMORY = {
    "read-only": read_only,
    "fortran": np.asfortranarray,
    "strided": lambda values: np.repeat(values[::-1], 2, axis=2)[::-1, :, ::2],
    "big-endian": lambda values: values.astype(">f8"),
    "masked": lambda values: np.ma.array(np.nan_to_num(values, nan=9), mask=np.isnan(values)),
    "list": np.ndarray.tolist,
}


@pytest.mark.parametrize("kind", IN_MEMORY)
def test_numpy_gives_numpy_and_is_not_changed(truth, gappy, kind):
    data = IN_MEMORY[kind](gappy.copy())
    before = np.asarray(data).tobytes()
    filled = dtucker.complete(data)
    assert type(filled) is np.ndarray
    assert_completes(filled, truth, gappy)
    assert np.asarray(data).tobytes() == before


CHUNKED = {
    "zarr 2": lambda store, values: store(values, zarr_format=2),
    "zarr 2, big-endian Fortran": lambda store, values: store(values.astype(">f8"), zarr_format=2, order="F"),
    "sharded": lambda store, values: store(values, 5, shards=(10, 10, 10)),
    "zarr in memory": lambda store, values: zarr.create_array({}, data=values, chunks=(7, 7, 7)),
    "path": lambda store, values: store(values).store.root,
    "from_zarr": lambda store, values: da.from_zarr(store(values)),
    "from_array": lambda store, values: da.from_array(values, 7),
    "uneven": lambda store, values: da.from_array(values, ((1, 12, 7), 20, 9)) + 0,
    "masked": lambda store, values: da.ma.masked_equal(da.from_array(np.nan_to_num(values, nan=9), 7), 9),
}


@pytest.mark.parametrize("kind", CHUNKED)
def test_chunked_arrays_give_dask(store, truth, gappy, kind):
    filled = dtucker.complete(CHUNKED[kind](store, gappy))
    assert isinstance(filled, da.Array)
    assert_completes(filled, truth, gappy)


def test_a_persisted_array_is_used_where_it_lies(truth, gappy, processes):
    filled = dtucker.complete(processes.persist(da.from_array(gappy, 10) + 0), client=processes)
    assert_completes(processes.compute(filled).result(), truth, gappy)


def test_labels_are_kept(truth, gappy, labelled):
    filled = dtucker.complete(labelled)
    assert_completes(filled, truth, gappy)
    xr.testing.assert_identical(filled.where(labelled.notnull()), labelled)


CHANGES = {
    "as opened": lambda array: array,
    "sliced": lambda array: array[1:, ::-1, 2:19],
    "picked": lambda array: array.isel(day=[3, 1, *range(5, 20)]),
    "transposed": lambda array: array.transpose("depth", "day", "station"),
    "rechunked": lambda array: array.chunk(day=3),
    "computed": lambda array: array.compute(),
    "scaled": lambda array: array * 2,
    "expanded": lambda array: array.expand_dims("run"),
}


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize(("zarr_format", "chunks"), [(2, {}), (3, None)])
def test_arrays_that_changed_after_opening(tmp_path, truth, labelled, change, zarr_format, chunks):
    labelled.chunk(day=7, depth=11).to_zarr(tmp_path / "data.zarr", zarr_format=zarr_format)
    data = CHANGES[change](xr.open_zarr(tmp_path / "data.zarr", chunks=chunks)["heat"])
    filled = dtucker.complete(data)
    assert (filled.dims, filled.chunks) == (data.dims, data.chunks)
    assert_completes(filled, CHANGES[change](labelled.copy(data=truth)).to_numpy(), data.to_numpy())


@pytest.mark.parametrize("client", [None, "processes"], indirect=True)
def test_several_netcdf_files(tmp_path, truth, gappy, labelled, client):
    labelled[:8].to_netcdf(tmp_path / "a.nc")
    labelled[8:].to_netcdf(tmp_path / "b.nc")
    with xr.open_mfdataset([tmp_path / "a.nc", tmp_path / "b.nc"], data_vars="all") as dataset:
        assert_completes(dtucker.complete(dataset, client=client)["heat"], truth, gappy)


def test_a_plain_group(tmp_path, truth, gappy):
    group = zarr.create_group(tmp_path / "group.zarr")
    group.create_array("heat", data=np.nan_to_num(gappy))
    group.create_array("seen", data=~np.isnan(gappy))
    assert_completes(dtucker.complete(tmp_path / "group.zarr", mask="seen"), truth, gappy)
    assert_completes(dtucker.complete(group, mask=group["seen"], var="heat"), truth, gappy)
    with pytest.raises(InputError, match="heat, seen"):
        dtucker.fit(tmp_path / "group.zarr")


@pytest.mark.parametrize("kind", ["path", "zarr", "open_zarr", "sliced", "open_dataset"])
def test_relative_paths_reach_workers_in_another_folder(
    tmp_path, monkeypatch, truth, gappy, labelled, processes, kind
):
    monkeypatch.chdir(tmp_path)
    labelled.to_zarr("data.zarr")
    labelled.to_netcdf("data.nc")
    data = {
        "path": lambda: "data.zarr",
        "zarr": lambda: zarr.open_array("data.zarr/heat", mode="r"),
        "open_zarr": lambda: xr.open_zarr("data.zarr")["heat"],
        "sliced": lambda: da.from_zarr(zarr.open_array("data.zarr/heat", mode="r"))[::-1][::-1],
        "open_dataset": lambda: xr.open_dataset("data.nc", chunks={})["heat"],
    }[kind]()
    assert_completes(dtucker.fit(data, client=processes).fill(gappy), truth, gappy)


ENCODINGS = {
    "_FillValue": {"_FillValue": -999.0},
    "missing_value": {"_FillValue": None, "missing_value": 1e20, "dtype": "f4"},
    "packed": {"_FillValue": -32768, "dtype": "i2", "scale_factor": -0.002, "add_offset": 3.0},
}


@pytest.mark.parametrize("encoding", ENCODINGS)
@pytest.mark.parametrize("name", ["data.nc", "2.zarr", "3.zarr"])
def test_cf_gaps_and_packing_are_read_as_xarray_reads_them(tmp_path, truth, labelled, name, encoding):
    path, model = tmp_path / name, dtucker.fit(labelled)
    labelled.encoding = ENCODINGS[encoding]
    labelled.to_netcdf(path) if name == "data.nc" else labelled.to_zarr(path, zarr_format=int(name[0]))
    decoded = xr.load_dataset(path)["heat"]
    sources = [path, decoded, xr.load_dataset(path, mask_and_scale=False)["heat"]]
    for source in sources if name == "data.nc" else [*sources, zarr.open_array(path / "heat", mode="r")]:
        filled = model.fill(source)
        assert_completes(filled, truth, decoded.to_numpy())
        assert getattr(filled, "attrs", labelled.attrs) == labelled.attrs


def test_zeros_in_an_unwritten_chunk_stay_observed(store, gappy):
    gappy[:7, :7, :7] = 0
    assert_array_equal(dtucker.complete(store(gappy, fill_value=0), max_passes=3)[:7, :7, :7], 0)


def test_a_version_2_fill_value_of_zero_must_be_explained(store, truth, gappy):
    names = {"_ARRAY_DIMENSIONS": ["a", "b", "c"]}
    data = store(np.nan_to_num(gappy), zarr_format=2, fill_value=0, attributes=names)
    with pytest.raises(InputError, match="missing_value"):
        dtucker.fit(data)
    assert_completes(dtucker.complete(data, missing_value=0), truth, gappy)
    assert dtucker.fit(data, missing_value=np.nan, max_passes=2).report.observed == gappy.size


MASKS = {
    "numpy": lambda store, mask: mask.to_numpy(),
    "floats": lambda store, mask: np.where(mask, 2.0, np.nan),
    "dask": lambda store, mask: da.from_array(mask.to_numpy(), (3, 20, 8)),
    "zarr": lambda store, mask: store(mask.to_numpy(), (20, 3, 9), "mask.zarr"),
    "path": lambda store, mask: str(store(mask.to_numpy().astype("u1"), 4, "mask.zarr").store.root),
    "transposed": lambda store, mask: mask.transpose("depth", "day", "station"),
    "transposed, lazy": lambda store, mask: mask.transpose("station", "depth", "day").chunk(day=6),
}


@pytest.mark.parametrize("kind", MASKS)
def test_every_mask_with_every_data(store, truth, gappy, labelled, kind):
    mask, data, model = MASKS[kind](store, labelled.notnull()), labelled.fillna(1e30), dtucker.fit(gappy)
    for source in (data, data.chunk(day=7), store(data.to_numpy(), dimension_names=data.dims)):
        assert_completes(model.fill(source, mask=mask), truth, gappy)


def test_a_mask_of_fewer_dimensions_is_broadcast_by_name(truth, labelled):
    mask = labelled.notnull().isel(station=0, drop=True).T
    data = labelled.copy(data=truth).where(mask, -999)
    assert_allclose(dtucker.fit(labelled).fill(data, mask=mask), truth, atol=1e-6)


def test_a_mask_with_other_coordinates_is_refused(labelled):
    with pytest.raises(InputError, match="different coordinates along 'day'"):
        dtucker.fit(labelled, mask=labelled.notnull()[::-1])
