"""Zarr stores of every kind, links and sparse matrices are read, and none is opened for writing."""

import http.server
import logging
import pickle
import shutil
import threading
from functools import partial

import dask.array as da
import fsspec
import h5py
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import xarray as xr
import zarr
from click.testing import CliRunner
from numpy.testing import assert_array_equal
from zarr.storage import LocalStore, MemoryStore, StorePath, WrapperStore, ZipStore

import dtucker
from dtucker import InputError
from dtucker.cli.commands import main
from dtucker.io.input.open import open_input
from tests.dense import assert_completes
from tests.io.reading import read

pytestmark = pytest.mark.filterwarnings("ignore::zarr.errors.ZarrUserWarning")


class Listless(http.server.SimpleHTTPRequestHandler):
    """Serves files and no folders, as object stores and most web servers do."""

    def list_directory(self, path):
        self.send_error(404)

    def log_message(self, *arguments):
        pass


@pytest.fixture
def web(tmp_path):
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), partial(Listless, directory=tmp_path)) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def completed(*arguments, client):
    result = CliRunner().invoke(
        main, ["complete", *map(str, arguments), "--scheduler", client.scheduler.address]
    )
    assert result.exit_code == 0, result.output


@pytest.mark.parametrize("state", ["open", "closed", "wrapped", "group"])
def test_a_zip_store_that_was_opened_for_writing_is_not_changed(tmp_path, truth, gappy, processes, state):
    store = ZipStore(tmp_path / "a.zip", mode="w")
    group = zarr.create_group(WrapperStore(store) if state == "wrapped" else store)
    array = group.create_array("v", data=gappy, chunks=(10, 10, 10), fill_value=np.nan)
    if state == "closed":
        store.close()
    before = (tmp_path / "a.zip").read_bytes()
    filled = dtucker.complete(group if state == "group" else array, client=processes)
    assert_completes(processes.compute(filled).result(), truth, gappy)
    assert (tmp_path / "a.zip").read_bytes() == before


@pytest.mark.parametrize("kind", ["local", "memory", "fsspec"])
def test_what_is_sent_to_workers_is_read_only(tmp_path, gappy, kind):
    store = {"local": tmp_path, "memory": MemoryStore(), "fsspec": f"memory://{tmp_path.name}"}[kind]
    array = open_input(zarr.create_array(store, data=gappy)).raw.array
    assert pickle.loads(pickle.dumps(array)).store.read_only


def test_a_writable_file_within_a_lazy_array_is_refused(tmp_path, labelled):
    array = zarr.create_array(ZipStore(tmp_path / "a.zip", mode="w"), data=labelled.to_numpy())
    with pytest.raises(InputError, match='mode="r"'):
        dtucker.fit(da.from_array(array, name="given") + 1)
    labelled.to_netcdf(tmp_path / "a.nc")
    with pytest.raises(InputError, match='mode="r"'):
        dtucker.fit(xr.open_dataset(tmp_path / "a.nc", mode="a", chunks={}))


STORES = {
    "zip": lambda folder: folder / "a.zarr.zip",
    "zip of the folder": lambda folder: shutil.make_archive(folder / "b", "zip", folder, "a.zarr"),
    "zip prefix": lambda folder: f"zip::{folder}/a.zarr.zip",
    "chained URL": lambda folder: f"zip://::file://{folder}/a.zarr.zip",
    "ZipStore": lambda folder: ZipStore(folder / "a.zarr.zip"),
    "LocalStore": lambda folder: LocalStore(folder / "a.zarr"),
    "StorePath": lambda folder: StorePath(LocalStore(folder), "a.zarr"),
    "mapper": lambda folder: fsspec.get_mapper(str(folder / "a.zarr")),
}


@pytest.mark.parametrize("kind", STORES)
def test_zip_files_and_store_objects(tmp_path, labelled, kind):
    labelled.to_zarr(tmp_path / "a.zarr")
    shutil.make_archive(tmp_path / "a.zarr", "zip", tmp_path / "a.zarr")
    xr.testing.assert_identical(read(STORES[kind](tmp_path)), labelled)
    # A lazy result looks at the input's files again when it is computed.
    filled = dtucker.complete(STORES[kind](tmp_path), 1, local=False, max_passes=2)
    assert filled.compute().notnull().all()


def test_a_store_that_holds_nothing_is_refused_and_not_made(tmp_path):
    for store in (LocalStore(tmp_path / "typo"), ZipStore(tmp_path / "typo.zip", mode="w")):
        with pytest.raises(InputError, match="holds no Zarr"):
            dtucker.fit(store)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(("name", "zarr_format"), [("a.zarr", 2), ("a.zarr", 3), ("a.zarr.zip", 3)])
def test_a_web_server_without_listings(tmp_path, web, truth, labelled, threads, name, zarr_format):
    labelled.to_zarr(tmp_path / "a.zarr", zarr_format=zarr_format)
    shutil.make_archive(tmp_path / "a.zarr", "zip", tmp_path / "a.zarr")
    completed(f"{web}/{name}", tmp_path / "out.zarr", "--checkpoint", tmp_path / "work", client=threads)
    filled = xr.load_dataset(tmp_path / "out.zarr")["heat"]
    assert_completes(filled, truth, labelled.to_numpy())
    assert filled.coords.equals(labelled.coords)


def test_a_group_that_cannot_be_listed_is_refused_with_a_remedy(tmp_path, web, labelled):
    labelled.to_zarr(tmp_path / "a.zarr", consolidated=False)
    with pytest.raises(InputError, match="URL of the array itself"):
        read(f"{web}/a.zarr")
    assert_array_equal(read(f"{web}/a.zarr/heat"), labelled)


@pytest.mark.parametrize("output", ["out.zarr", "out.npz", "out.nc"])
def test_an_ome_pyramid_stands_for_its_finest_level(tmp_path, truth, gappy, threads, output):
    levels = {"ome": {"version": "0.5", "multiscales": [{"datasets": [{"path": "0"}, {"path": "1"}]}]}}
    group = zarr.create_group(tmp_path / "a.zarr", attributes=levels)
    for name, values in {"0": gappy, "1": gappy[::2, ::2, ::2]}.items():
        group.create_array(name, data=values, fill_value=np.nan, dimension_names=list("zyx"))
    assert_array_equal(read(tmp_path / "a.zarr", var="1"), gappy[::2, ::2, ::2])
    completed(tmp_path / "a.zarr", tmp_path / output, client=threads)
    written = {"out.zarr": zarr.open, "out.npz": np.load, "out.nc": xr.load_dataset}[output](
        tmp_path / output
    )
    assert_completes(written["0"][...], truth, gappy)
    assert_array_equal(written["1"][...], gappy[::2, ::2, ::2])


def test_a_link_to_a_file_without_a_suffix_has_the_format_of_its_name(tmp_path, gappy):
    np.save(tmp_path / "a.npy", gappy)
    pd.DataFrame({"a": [0, 0, 1], "b": [0, 1, 1], "v": [1, 2, 3]}).to_csv(tmp_path / "a.csv.gz", index=False)
    for number, name in enumerate(["a.npy", "a.csv.gz"]):
        (tmp_path / name).symlink_to((tmp_path / name).rename(tmp_path / f"blob{number}"))
    assert_array_equal(read(tmp_path / "a.npy"), gappy)
    assert_array_equal(read(tmp_path / "*.csv.gz", dims=["a", "b"]), [[1, 2], [np.nan, 3]])
    assert open_input(tmp_path / "a.npy").paths == (tmp_path / "blob0",)


def test_hdf5_links(tmp_path, truth, gappy, threads):
    with h5py.File(tmp_path / "raw.h5", "w") as file:
        file["group/values"] = gappy
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["first"] = gappy
        file["hard"], file["entry/soft"] = file["first"], h5py.SoftLink("/first")
        file["outer"], file["circle"] = h5py.ExternalLink("raw.h5", "/group"), h5py.SoftLink("/")
        file["broken"] = h5py.ExternalLink("gone.h5", "/values")
    with h5py.File(tmp_path / "master.h5", "w") as file:
        file["entry/data"] = h5py.ExternalLink("raw.h5", "/group/values")
    for var in (None, "hard", "entry/soft", "entry", "outer", "/outer/values"):
        assert_array_equal(read(tmp_path / "a.h5", var=var), gappy)
    with pytest.raises(InputError, match="no variable 'broken'"):
        read(tmp_path / "a.h5", var="broken")
    assert open_input(tmp_path / "master.h5").paths == (tmp_path / "master.h5", tmp_path / "raw.h5")
    before = (tmp_path / "raw.h5").read_bytes()
    completed(tmp_path / "master.h5", tmp_path / "out.h5", client=threads)
    with h5py.File(tmp_path / "out.h5") as file:
        assert_completes(file["entry/data"][...], truth, gappy)
    assert (tmp_path / "raw.h5").read_bytes() == before


def test_a_sparse_matrix_of_matlab_7_3(tmp_path):
    matrix = scipy.sparse.csc_array(np.array([[1.0, 0, 2], [0, 0, 3]]))
    with h5py.File(tmp_path / "a.mat", "w", userblock_size=512) as file:
        group = file.create_group("S")
        group.attrs.update(MATLAB_class=np.bytes_("double"), MATLAB_sparse=np.uint64(2))
        group.update(data=matrix.data, ir=matrix.indices.astype("u8"), jc=matrix.indptr.astype("u8"))
    with (tmp_path / "a.mat").open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\x00\x02IM")
    assert_array_equal(read(tmp_path / "a.mat"), [[1, np.nan, 2], [np.nan, np.nan, 3]])


def test_what_xarray_and_dask_have_only_opened_is_read_straight_from_the_store(tmp_path, labelled, caplog):
    """The route depends on private names of both libraries, and without it a fit is only slower."""
    labelled.to_zarr(tmp_path / "a.zarr")
    opened = xr.open_zarr(tmp_path / "a.zarr")["heat"]
    cases = [
        (opened, "straight"),
        (da.from_zarr(tmp_path / "a.zarr/heat"), "straight"),
        (opened + 1, "graph"),
    ]
    for data, route in cases:
        with caplog.at_level(logging.DEBUG, "dtucker.io.input.open"):
            open_input(data).tensor(None)
        assert route in caplog.messages[-1]
    assert open_input(opened).paths == (tmp_path / "a.zarr/heat",)
