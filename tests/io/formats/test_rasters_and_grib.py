"""GeoTIFF files and stacks, GRIB, and the formats that have no reader or no writer."""

import sys

import numpy as np
import pandas as pd
import pytest
import rasterio
import xarray as xr
from numpy.testing import assert_array_equal
from PIL import Image

import dtucker
from dtucker import InputError
from dtucker.io.input.open import open_input
from tests.io.reading import read

pytestmark = pytest.mark.filterwarnings("ignore::PendingDeprecationWarning")

QUICK = {"rank": 1, "local": False, "max_passes": 3}
PLACE = {"crs": "EPSG:32633", "transform": rasterio.Affine(0.1, 0, 500000.3, 0, -0.3, 4e6 + 0.7)}
STORED = np.random.default_rng(0).integers(0, 9, (3, 2, 20, 40)).astype("i2")
VALUES = np.where(STORED == 0, np.nan, STORED)
DAYS = pd.to_datetime(["2023-12-31", "2024-01-02", "2024-02-01"])


def save(path, bands, mask=None, scales=None, descriptions=None, **profile):
    path.parent.mkdir(exist_ok=True)
    shape = dict(zip(("count", "height", "width"), bands.shape, strict=True))
    layout = {"nodata": 0, "tiled": True, "blockxsize": 16, "blockysize": 16, **PLACE, **profile}
    with rasterio.open(path, "w", driver="GTiff", dtype=bands.dtype, **shape, **layout) as file:
        file.write(bands)
        file.scales, file.descriptions = scales or file.scales, descriptions or file.descriptions
        if mask is not None:
            file.write_mask(mask)
    return path


def test_bands_are_decoded_by_their_own_scales_and_the_mask(tmp_path):
    mask = np.arange(800).reshape(20, 40) > 100
    found = read(save(tmp_path / "a.tif", STORED[0], mask, (0.5, 2), ("red", "nir")), missing_value=8)
    assert_array_equal(found, np.where(mask & (STORED[0] != 8), VALUES[0], np.nan) * [[[0.5]], [[2]]])
    assert (found.band.values.tolist(), found.rio.crs) == (["red", "nir"], PLACE["crs"])


@pytest.mark.parametrize(
    "name",
    [
        "x_%Y-%m-%d",
        "x_%Y%m%d_10m",
        "x_%Y%m%d_1000m",
        "MOD11A1.A%Y%j.h18v04.061.2025001123456",
        "LC08_190024_%Y%m%d_20250101",
        "%Y_%m_%d/b",
        "%d%m%y",
    ],
)
def test_a_stack_is_dated_by_its_names(tmp_path, name):
    for day, bands in zip(DAYS, STORED, strict=True):
        save(tmp_path / f"{day:{name}}.tif", bands)
    source = open_input(tmp_path / "**/*.tif", date_format=name if name == "%d%m%y" else None)
    assert_array_equal(source.raw.labels.coords["time"], DAYS)
    box = np.s_[1:3, 1:2, 5:18, 30:40]
    assert_array_equal(source.raw.read(box), VALUES[box])


def test_a_stack_is_read_by_workers_and_written_in_its_place(tmp_path, processes):
    for day, bands in zip(DAYS, STORED, strict=True):
        save(tmp_path / f"in_{day:%Y%m%d}.tif", bands[:1])
    model = dtucker.fit(tmp_path / "in_*.tif", client=processes, **QUICK)
    for name in ("out.tif", "out.nc"):
        model.fill(tmp_path / "in_*.tif", out=tmp_path / name)
    with rasterio.open(tmp_path / "out.tif") as file:
        assert (file.crs, file.transform, file.nodata) == (*PLACE.values(), 0)
        written = file.read()
    seen = STORED[:, 0] != 0
    assert_array_equal(written[seen], STORED[:, 0][seen])
    assert_array_equal(written != 0, np.broadcast_to(seen.any(axis=0), seen.shape))
    other = xr.load_dataset(tmp_path / "out.nc", decode_coords="all")["values"]
    assert other.rio.crs == PLACE["crs"]
    xr.testing.assert_equal(read(tmp_path / "out.tif"), other)


def test_an_observation_outlasts_the_nodata_of_another_file(tmp_path):
    save(tmp_path / "s_2023.tif", STORED[0, :1])
    save(tmp_path / "s_2024.tif", STORED[1, :1], nodata=-1)
    dtucker.complete(tmp_path / "s_*.tif", out=tmp_path / "out.tif", **QUICK)
    with rasterio.open(tmp_path / "out.tif") as file:
        assert_array_equal(file.read(2), STORED[1, 0])


def test_labelled_maps_are_written_and_others_refused(tmp_path):
    maps = xr.DataArray(VALUES[0], {"lon": np.arange(20.0), "lat": np.arange(40) / -2}, ("z", "lon", "lat"))
    dtucker.complete(maps, out=tmp_path / "a.tif", **QUICK)
    with rasterio.open(tmp_path / "a.tif") as file:
        assert file.transform == rasterio.Affine(1, 0, -0.5, 0, -0.5, 0.25)
        assert_array_equal(np.where(maps.notnull(), file.read().swapaxes(1, 2), np.nan), maps)
    for data, out, options, message in [
        (maps.assign_coords(lon=maps.lon**2), "b.tif", {}, "even steps"),
        (VALUES, "b.tif", {}, "no dimensions y and x"),
        (maps, "b.tif", {"uncertainty": True}, "can hold one array"),
        *((maps, f"b.{suffix}", {}, "cannot be written") for suffix in ("grib2", "xls", "png", "zip")),
    ]:
        with pytest.raises(InputError, match=message):
            dtucker.complete(data, out=tmp_path / out, callback=pytest.fail, **options)


def test_files_that_make_no_stack_are_refused(tmp_path):
    save(tmp_path / "a_2020.tif", STORED[0])
    save(tmp_path / "a_2021.tif", STORED[0], crs="EPSG:32634")
    save(tmp_path / "b.tif", STORED[0])
    page = Image.new("F", (4, 4))
    page.save(tmp_path / "pages.tif", save_all=True, append_images=[page])
    (tmp_path / "text.tif").write_text("no raster")
    for given, message in [
        ("a_*", "differ in their CRS"),
        ("[ab]*", "date_format"),
        ("text.tif", "as GeoTIFF"),
        ("pages.tif", "2 pages"),
    ]:
        with pytest.raises(InputError, match=message):
            open_input(tmp_path / given)


@pytest.mark.parametrize(
    ("name", "module", "remedy"),
    [("a.tif", "rioxarray", "raster"), ("a.grib2", "cfgrib", "grib"), ("a.xlsx", "openpyxl", "excel")],
)
def test_a_missing_reader_names_its_extra(tmp_path, monkeypatch, name, module, remedy):
    monkeypatch.setitem(sys.modules, module, None)
    (tmp_path / name).touch()
    with pytest.raises(InputError, match=rf"pip install 'dtucker\[{remedy}\]'"):
        open_input(tmp_path / name)


def test_grib_files_are_joined_and_nothing_is_written_beside_them(tmp_path):
    import eccodes

    for day, values in zip(DAYS, STORED[:, 0], strict=True):
        message = eccodes.codes_grib_new_from_samples("regular_ll_pl_grib2")
        keys = {"dataDate": int(f"{day:%Y%m%d}"), "dataTime": 0, "bitmapPresent": 1, "missingValue": 0}
        eccodes.codes_set_key_vals(message, keys)
        eccodes.codes_set_values(message, np.resize(values, 31 * 16).astype(float))
        (tmp_path / f"{day:%j}.grib2").write_bytes(eccodes.codes_get_message(message))
    dtucker.complete(tmp_path / "*.grib2", out=tmp_path / "out.nc", **QUICK)
    found = xr.load_dataset(tmp_path / "out.nc").t
    assert_array_equal(found.time, DAYS)
    given = np.array([np.resize(values, (31, 16)) for values in VALUES[:, 0]])
    assert_array_equal(found.where(given == given), given)
    assert found.count() > np.isfinite(given).sum()
    assert len(list(tmp_path.iterdir())) == 4
    surface = eccodes.codes_get_message(eccodes.codes_grib_new_from_samples("regular_ll_sfc_grib2"))
    (tmp_path / "both.grb").write_bytes(eccodes.codes_get_message(message) + surface)
    with pytest.raises(InputError, match="isobaricInhPa/t, surface/t"):
        read(tmp_path / "both.grb")
    assert_array_equal(read(tmp_path / "both.grb", var="isobaricInhPa/t"), given[-1])
    (tmp_path / "cut.grb").write_bytes(surface[:100])
    with pytest.raises(InputError, match="cannot be read as GRIB"):
        read(tmp_path / "cut.grb")
    assert len(list(tmp_path.iterdir())) == 6


def test_any_engine_of_xarray_reads_its_format(tmp_path):
    (tmp_path / "a.asc").write_text(
        "ncols 2\nnrows 2\nxllcorner 0\nyllcorner 0\ncellsize 1\nNODATA_value -9\n1 2\n-9 4\n"
    )
    assert_array_equal(read(tmp_path / "a.asc"), [[[1, 2], [np.nan, 4]]])
    (tmp_path / "a.ods").write_text("a sheet")
    with pytest.raises(InputError, match=r"Save it as \.xlsx"):
        read(tmp_path / "a.ods")
