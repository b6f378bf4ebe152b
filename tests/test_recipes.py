"""The recipes run as they are written, and give what they say."""

import numpy as np
import pandas as pd
import pytest
import rasterio

from tests.io.formats.test_rasters_and_grib import save
from tests.test_docs import ROOT, blocks

PAGE = ROOT / "docs/recipes.md"
SENSORS, SCENES, TOWER = (line.removeprefix("dtucker ").replace('"', "") for line in blocks(PAGE, "sh"))


def test_a_table_of_sensors(run):
    times = pd.date_range("2024", periods=60, freq="h", name="time")
    truth = pd.DataFrame(np.outer(2 + np.sin(np.arange(60) / 6), [1, 2, 3, 4]), times, list("abcd"))
    given = truth.copy()
    given.iloc[5:8, 0] = given.iloc[30:50, 1] = np.nan
    given.drop(times[20]).to_csv("sensors.csv")
    run(SENSORS)
    filled = pd.read_csv("filled.csv", index_col="time", parse_dates=True)
    assert filled.isna().sum().tolist() == [0, 20, 0, 0]
    assert (filled - truth).abs().max(axis=None) < 0.2
    exec(blocks(PAGE, "python")[0], names := {})
    assert (names["filled"] - truth).abs().max(axis=None) < 0.01


@pytest.mark.filterwarnings("ignore::PendingDeprecationWarning")
def test_a_stack_of_scenes(run, tmp_path, truth, gappy):
    gappy = gappy.copy()
    gappy[:, 0, 0] = np.nan
    for day, scene in enumerate(np.nan_to_num(gappy, nan=-999), 1):
        save(tmp_path / f"scenes/lst_2024-06-{day:02}.tif", scene[None], nodata=-999)
    run(SCENES)
    with rasterio.open("filled.tif") as file:
        filled = file.read(masked=True)
        assert (file.descriptions[1], file.nodata) == ("2024-06-02", -999)
    assert (filled.mask == np.isnan(gappy).all(axis=0)).all()
    assert np.abs(filled - truth).max() < 0.01


def test_a_flux_tower(run):
    rng, steps = np.random.default_rng(0), np.arange(96)
    weather = pd.DataFrame(rng.uniform(0, 10, (96, 3)).round(1), columns=["Rg", "Tair", "VPD"])
    flux, gaps = 0.3 * weather.Tair - weather.Rg, steps % 7 == 3
    times = pd.DataFrame({"Year": 1998, "DoY": 1 + steps // 48, "Hour": steps % 48 / 2})
    table = times.assign(NEE=flux.mask(gaps, -9999), **weather)
    table.loc[0, "Rg"] = -9999
    units = pd.DataFrame([["-", "-", "-", "umolm-2s-1", "Wm-2", "degC", "hPa"]], columns=table.columns)
    pd.concat([units, table]).to_csv("tower.txt", sep="\t", index=False)
    run(TOWER)
    filled = pd.read_csv("filled.txt", sep="\t", skiprows=[1])
    assert filled[list(weather)].equals(table[list(weather)])
    assert (filled.NEE_filled == gaps).all()
    assert ((filled.NEE_error > 0) == gaps).all()
    assert (filled.NEE - flux)[gaps].std() < 0.3 * flux.std()
