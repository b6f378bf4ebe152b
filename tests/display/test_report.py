"""What the report counts, warns of and says, for data with land and with gaps on three days."""

import json
import re
from html import unescape

import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

import dtucker
from dtucker.display import fill_survey
from dtucker.execution import blocks
from tests.dense import problem

PLAIN = {"rank": 2, "local": False, "shrinkage": 1e-3}


@pytest.fixture(scope="module")
def sea():
    values = problem((20, 9, 8), observed=1, noise=0.05)[1]
    values[:, :2, :3] = np.nan
    values[2, 3:6], values[11, :, 4:], values[12, 5] = np.nan, np.nan, np.nan
    days = np.datetime64("2024-01-01", "ns") + np.arange(20) * np.timedelta64(1, "D")
    return xr.DataArray(values, {"time": days}, ("time", "lat", "lon"), "sst", {"units": "K"})


@pytest.fixture(scope="module")
def model(sea):
    return dtucker.fit(sea, **PLAIN)


def gained(data, filled):
    return int(np.sum(np.isnan(np.asarray(data)) & ~np.isnan(np.asarray(filled))))


def words(path):
    return " ".join(unescape(re.sub("<[^>]*>", " ", path.read_text().split("<body>")[1])).split())


CASES = {
    "land": lambda sea: (sea, {}),
    "a domain with observations outside it": lambda sea: (sea, {"domain": sea.lat > 3}),
    "max_gap": lambda sea: (sea.chunk(time=6), {"max_gap": 1}),
    "weights of zero": lambda sea: (sea, {"weights": (sea.lon > 0) * 1.0}),
    "a direction": lambda sea: (20 * sea, {"transform": "angle"}),
    "a series": lambda sea: (sea[:, 5, 5], {"rank": None}),
}


@pytest.mark.parametrize("case", CASES)
def test_the_count_is_that_of_the_gaps_that_fill_closes(sea, case, tmp_path):
    data, options = CASES[case](sea)
    model = dtucker.fit(data, **PLAIN | options, max_passes=5)
    wanted = gained(data, model.fill(data))
    assert model.report.filled_cells == wanted > 0
    other = data.copy().load()
    other[5] = np.nan
    report = model.fill(other.chunk(time=6), out=tmp_path / "out.zarr")
    assert (report.filled_cells, report.observed) == (gained(other, model.fill(other)), other.count())


def test_new_slices_add_to_the_count(sea):
    longer = dtucker.fit(sea[:10], **PLAIN).extend(sea[10:].transpose("lon", "time", "lat"), "time")
    assert longer.report.filled_cells == gained(sea, longer.fill(sea))


def test_the_report_of_a_fill_is_of_the_filled_file(sea, model, run, tmp_path):
    model.save("model.zarr")
    (part := sea[10:18]).to_zarr("part.zarr", consolidated=False)
    command = "fill part.zarr out.zarr --model model.zarr --report out.html --json"
    result, filled = run(command), gained(part, model.fill(part))
    report, text = json.loads(result.stdout), words(tmp_path / "out.html")
    assert (report["filled_cells"], report["cells"], report["reads"]) == (filled, part.size, 1)
    (warning,) = report["warnings"]
    assert warning.startswith("48 cells stay missing")
    assert warning in result.stderr
    for phrase in (
        warning,
        "did much better than the mean",
        f"{filled} cells are filled",
        "only 2 of the 8 positions along time: 2024-01-12, 2024-01-13",
        f"off by {report['validation_rmse']:.3g} K",
        f"Input part.zarr Output out.zarr Model model.zarr Command dtucker {command}",
        "Period 2024-01-11 to 2024-01-18",
        "The slice is at time = 2024-01-12",
    ):
        assert phrase in text


def test_noise_is_warned_of_everywhere(run, store, tmp_path):
    rng = np.random.default_rng(0)
    store(np.where(rng.random((40, 30)) < 0.3, np.nan, rng.standard_normal((40, 30))), 40)
    result = run("fit data.zarr model.zarr --report noise.html")
    (warning,) = dtucker.load("model.zarr").report.warnings
    assert warning.startswith("Little was learned")
    text = words(tmp_path / "noise.html")
    assert all(warning in place for place in (result.stdout, result.stderr, text))
    assert "Do not rely on the filled values" in text


def test_the_survey_agrees_with_the_fill_and_its_standard_errors(sea, monkeypatch):
    units = 100.0 ** (sea.lon % 3)
    model, data = dtucker.fit(sea * units, scale_along="lon", **PLAIN), (sea * units).transpose("lon", ...)
    monkeypatch.setattr(blocks, "BLOCK_BYTES", 2**10)
    monkeypatch.setattr(fill_survey, "MOST_PIXELS", 8)
    survey = fill_survey.FillSurvey.of(model._fitted, model._fitted.open(data.chunk(time=7)), 0, None)
    values = model.fill(data).notnull()
    filled = data.isnull() & values
    squares = model.uncertainty(data).where(filled) ** 2
    for mode, dim in enumerate(data.dims):
        others = [other for other in data.dims if other != dim]
        assert_array_equal(survey.filled[mode], filled.sum(others))
        assert_allclose(survey.errors[mode], squares.mean(others) ** 0.5, rtol=1e-5)
    pixels = [each.sum("time").coarsen(lat=2, boundary="trim").sum().T for each in (filled, values)]
    assert_allclose(survey.shares, pixels[0] / pixels[1])
    assert (survey.scaled, survey.unlike_modes) == (0, [0])
    assert_allclose(survey.spreads, data.std(["time", "lat"]), rtol=0.3)


def test_each_variable_of_a_joint_model_has_its_own_verdict(sea, tmp_path):
    series = xr.Dataset({"heat": sea[:, 5, 5], "wind": (20 * sea[:, 3, 0]).assign_attrs(units="m/s")})
    dtucker.fit(series, var=["heat", "wind"], joint=True, max_passes=5).save_report(
        tmp_path / "r.html", series
    )
    found = re.findall(r"Filled gaps in (\w+) .*? (\d+) cells", words(tmp_path / "r.html"))
    assert found == [(name, str(int(series[name].isnull().sum()))) for name in series]
