from html.parser import HTMLParser

import numpy as np
import pytest
import xarray as xr
from click.testing import CliRunner
from numpy.testing import assert_allclose, assert_array_equal

import dtucker
from dtucker import InputError
from dtucker.cli.commands import main
from tests.dense import problem

HOSTILE = r"<script>alert(1)</script> $\nosuch{$"


@pytest.fixture
def noisy(labelled):
    return labelled.copy(data=problem(noise=0.1)[1])


def painted(picture):
    return [np.ma.filled(axes.collections[0].get_array(), np.nan) for axes in picture.axes[:3]]


def tags(html):
    found, parser = [], HTMLParser()
    parser.handle_starttag = lambda name, attributes: found.append((name, dict(attributes)))
    parser.feed(html)
    return found


@pytest.mark.parametrize(
    "day", [3, -17, "2020-01-04", "2020-01-04T09", xr.DataArray(np.datetime64("2020-01-04", "ns"))], ids=str
)
def test_a_slice_shows_the_data_its_fill_and_its_standard_error(noisy, day):
    model = dtucker.fit(noisy)
    picture = model.plot.slice(noisy.chunk(day=7), {"day": day})
    wanted = noisy, model.fill(noisy), model.uncertainty(noisy)
    for shown, values in zip(painted(picture), wanted, strict=True):
        assert_allclose(shown, values[3], rtol=1e-6)
    assert picture.get_suptitle() == "day = 2020-01-04"
    assert (picture.axes[0].get_xlabel(), picture.axes[3].get_xlabel()) == ("depth [m]", "heat [K]")


def test_a_slice_is_found_by_the_nearest_label_or_by_its_gaps(labelled, truth):
    model = dtucker.fit(labelled.assign_coords(depth=np.arange(95, -5, -5)), max_passes=3)
    data = labelled.copy(data=truth).assign_coords(depth=np.arange(95, -5, -5))
    for label in (data.depth[17], 11.5):
        assert model.plot.slice(data, {"depth": label}).get_suptitle() == "depth = 10"
    data[2, :5] = np.nan
    assert model.plot.slice(data).get_suptitle() == "day = 2020-01-03"


def test_a_slice_shows_the_true_error_or_else_the_residual(truth, gappy):
    model = dtucker.fit(gappy, method="constraint", penalty=1.0, max_passes=5)
    error = painted(model.plot.slice(gappy, {1: 5}, truth=truth))[2]
    assert_allclose(error, (model.fill(gappy) - truth)[:, 5], atol=1e-9)
    assert_allclose(
        painted(model.plot.slice(gappy, {1: 5}))[2], (model.reconstruct() - gappy)[:, 5], atol=1e-9
    )
    with pytest.raises(InputError, match="evaluate"):
        model.plot.held_out()


@pytest.mark.parametrize(
    "at",
    [{"day": 20}, {"day": "1999"}, {"night": 0}, {"depth": 101.0}, {"station": "s1x"}, {0: 0, 1: 0, 2: 0}, 3],
    ids=str,
)
def test_a_slice_that_is_not_there_is_refused(labelled, at):
    with pytest.raises(InputError, match=r"^at "):
        dtucker.fit(labelled, max_passes=3).plot.slice(labelled, at)


@pytest.mark.parametrize("options", [{}, {"nonnegative": True, "rank": 3}], ids=str)
def test_spectra_are_the_singular_values_of_the_unfoldings(gappy, options):
    model = dtucker.fit(abs(gappy), max_passes=30, **options)
    whole = model.reconstruct() - model.offset
    for mode, axes in enumerate(model.plot.spectra().axes):
        shown = axes.lines[0].get_ydata()
        wanted = np.linalg.svd(np.moveaxis(whole, mode, 0).reshape(20, -1), compute_uv=False)
        assert_allclose(shown, wanted[: len(shown)], atol=1e-6 * wanted[0])


def test_held_out_entries_are_the_data_s_and_are_saved(tmp_path, noisy):
    model = dtucker.fit(noisy)
    model.save(tmp_path / "model.zarr")
    observed, filled = dtucker.load(tmp_path / "model.zarr").plot.held_out().axes[0].lines[0].get_data()
    assert_array_equal([observed, filled], model.held_out)
    assert np.nanmin(abs(observed[:, None] - noisy.values.ravel()), axis=1).max() < 1e-5


def test_names_stay_text_in_a_view_and_in_a_report(tmp_path, noisy):
    data = noisy.assign_coords(station=[f"{HOSTILE}{i}" for i in range(20)]).rename(depth=HOSTILE)
    data = data.rename(HOSTILE + "!").assign_attrs(units=HOSTILE)
    model = dtucker.fit(data)
    model.save_report(tmp_path / "report.html", data)
    page = (tmp_path / "report.html").read_text()
    for html in (page, model._repr_html_(), dtucker.evaluate(data)._repr_html_()):
        assert "script" not in dict(tags(html))
        assert "&lt;script&gt;" in html
    sources = [attributes["src"] for _, attributes in tags(page) if "src" in attributes]
    assert [source[:22] for source in sources] == ["data:image/png;base64,"] * len(sources) != []


@pytest.mark.parametrize("data", [np.zeros((4, 1, 5)), np.array([[1, 2], [3, np.nan]])], ids=["flat", "tiny"])
def test_degenerate_data_has_a_report(tmp_path, data):
    dtucker.fit(data).save_report(tmp_path / "report.html", data)
    assert "<img" in (tmp_path / "report.html").read_text()


def test_a_command_writes_a_report_and_replaces_nothing_unasked(tmp_path, monkeypatch, noisy, threads):
    monkeypatch.chdir(tmp_path)
    noisy.to_netcdf("in.nc")
    (tmp_path / "mine.html").write_text("mine")

    def run(command):
        return CliRunner().invoke(main, command.split())

    fit = f"fit in.nc model.zarr --scheduler {threads.scheduler.address} --report"
    for path in ("mine.html", "in.nc", "model.zarr/report.html"):
        assert run(f"{fit} {path}").exit_code == 2
    assert sorted(path.name for path in tmp_path.iterdir()) == ["in.nc", "mine.html"]
    assert run(f"{fit} new/report.html").exit_code == 0
    assert "A slice with filled gaps" in (tmp_path / "new/report.html").read_text()
    assert run("info model.zarr --report mine.html --overwrite").exit_code == 0
    assert "Held-out RMSE" in (tmp_path / "mine.html").read_text()
    np.save("new.npy", noisy.values[:3])
    dtucker.fit(noisy.values).save("plain.zarr")
    assert run("extend new.npy out.npy --model plain.zarr --dim 0 --report new.html").exit_code == 0
    assert "3x20x20" in (tmp_path / "new.html").read_text()
