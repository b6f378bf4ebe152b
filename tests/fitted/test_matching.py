"""A model checks data against its own coordinates and units, and finds neighbours by coordinate."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal
from scipy.ndimage import gaussian_filter

import dtucker
from dtucker import InputError
from dtucker.io.input.time_space_and_domain import positions_of
from dtucker.io.output_kind import Labels
from tests.dense import problem

QUICK = {"rank": 2, "local": False, "max_passes": 5}
DAYS = pd.date_range("2023", periods=40)


@pytest.fixture(scope="module")
def data():
    coords = {
        "time": ("time", 1.7e9 + np.arange(8), {"units": "seconds since 1970-01-01"}),
        "y": ("y", np.linspace(0, 1, 7), {"units": "m"}),
        "lat": (("y", "x"), np.arange(42.0).reshape(7, 6), {"units": "degrees_north"}),
    }
    return xr.DataArray(problem((8, 7, 6), 2, 0.7)[1], coords, ("time", "y", "x"), "t", {"units": "degC"})


@pytest.fixture(scope="module")
def model(data):
    return dtucker.fit(data, **QUICK)


USES = {
    "fill": lambda model, other: model.fill(other),
    "uncertainty": lambda model, other: model.uncertainty(other),
    "init": lambda model, other: dtucker.fit(other, init=model),
    "extend": lambda model, other: model.select("time", slice(4)).extend(other[4:], "time"),
}
CHANGES = [
    (lambda data: data.assign_attrs(units="K"), "units 'degC', but the data has 'K'"),
    (lambda data: data.assign_coords(y=data.y + 1e-9), r"along 'y': 0\.0 against 1e-09"),
    (lambda data: data.assign_coords(y=data.y.assign_attrs(units="Mm")), "'m' for 'y', .* 'Mm'"),
    (lambda data: data.assign_coords(lat=data.lat + 1), "different coordinates in 'lat'"),
    (lambda data: data.assign_coords(time=data.time.assign_attrs(units="s since 2000")), "1970.*2000"),
]


@pytest.mark.parametrize("use", USES)
@pytest.mark.parametrize(("change", "message"), CHANGES, ids=range(len(CHANGES)))
def test_other_units_and_coordinates_are_refused(model, data, use, change, message):
    with pytest.raises(InputError, match=message):
        USES[use](model, change(data))


def test_seconds_that_float32_cannot_tell_apart_differ(model, data):
    for other in (data[::-1], data.assign_coords(time=data.time.astype("f4"))):
        with pytest.raises(InputError, match="different coordinates along 'time'"):
            model.fill(other)
        with pytest.raises(InputError, match="different coordinates along 'time'"):
            dtucker.fit(data, mask=other.notnull())


def test_other_spellings_and_a_narrower_copy_of_the_grid_agree(model, data):
    other = data.assign_attrs(units="degrees_Celsius")
    other = other.assign_coords(y=data.y.astype("f4").assign_attrs(units="metres"))
    other.lat.attrs["units"] = "degree_N"
    assert_array_equal(model.fill(other), model.fill(data))
    assert_array_equal(model.fill(data.drop_attrs()), model.fill(data))


def test_an_array_without_labels_has_units_too(store, tmp_path, data):
    dtucker.fit(store(data.values, attributes={"units": "mm"}), **QUICK).save(tmp_path / "model.zarr")
    with pytest.raises(InputError, match="'mm', but the data has 'in'"):
        dtucker.load(tmp_path / "model.zarr").fill(
            store(data.values, 7, "b.zarr", attributes={"units": "in"})
        )


def test_calendars_must_agree(data):
    days = {name: xr.date_range("2001", periods=8, calendar=name) for name in ("noleap", "360_day")}
    model = dtucker.fit(data.assign_coords(time=days["noleap"]), **QUICK)
    for use in USES.values():
        with pytest.raises(InputError, match=r"(?i)noleap"):
            use(model, data.assign_coords(time=days["360_day"]))


@pytest.mark.parametrize(
    ("dim", "values", "wanted"),
    [
        ("day", DAYS[[2, 3, 0, 1, 6]], [2, 3, 0, 1, 6]),
        ("day", DAYS[[2, 3, 0, 1, 6]].tz_localize("Asia/Tokyo"), [2, 3, 0, 1, 6]),
        ("day", xr.date_range("2001", periods=7, calendar="360_day")[[2, 3, 0, 1, 6]], [2, 3, 0, 1, 6]),
        ("day", DAYS[[0, 1, 1, 2]], [0, 1, 1.01, 2.01]),
        ("depth", [10, 0, 20, 50], [1, 0, 2, 5]),
        ("lat", [30, 20, 10, -20], [0, 1, 2, 5]),
        ("lon", [340, 350, 0, 10], [0, 1, 2, 3]),
        ("month", [11, 12, 1, 2], [0, 1, 2, 3]),
        ("station", [88101, 7, 42602, 9], [0, 1, 2, 3]),
        ("depth", [0, np.nan, 5, 1], [0, 1, 2, 3]),
    ],
)
def test_rows_stand_where_their_labels_say(dim, values, wanted):
    assert_allclose(
        positions_of(Labels((dim,), xr.Coordinates({dim: values}), None, {}), 0, len(values)), wanted
    )


@pytest.fixture(scope="module")
def weather():
    """A smooth field, and its observations, in which the days 19 and 20 are empty."""
    rng = np.random.default_rng(0)
    truth = gaussian_filter(rng.standard_normal((40, 8, 8)), (3, 1, 1))
    gappy = np.where(rng.random(truth.shape) < 0.5, np.nan, truth / truth.std())
    gappy[19:21] = np.nan
    return truth / truth.std(), xr.DataArray(gappy, {"time": DAYS}, ("time", "a", "b"))


def test_an_empty_day_is_bridged_from_the_days_beside_it(weather):
    mixed = weather[1][np.r_[20:30, 0:20, 30:40]]
    model = dtucker.fit(mixed, 4, smooth=["time"], local=False)
    found = model.reconstruct().sortby("time").values
    assert_allclose(
        found[19:21], [(2 * found[18] + found[21]) / 3, (found[18] + 2 * found[21]) / 3], atol=1e-9
    )
    errors = model.uncertainty(mixed).sortby("time").mean(["a", "b"])
    assert sorted(np.argsort(errors.values)[-2:]) == [19, 20]


def test_earlier_days_extend_a_model_from_their_own_neighbours(weather):
    model = dtucker.fit(weather[1][21:], 4, smooth=["time"], local=False).extend(weather[1][:21], "time")
    found = model.reconstruct().sortby("time").values
    assert_allclose(found[20], (found[18] + 2 * found[21]) / 3, atol=1e-9)


def test_extend_counts_what_a_valid_range_drops(model, data):
    new = data[4:].copy().assign_attrs(valid_max=1e3)
    new[0, 0, :2], new.encoding["dtype"] = 1e6, new.dtype
    assert model.select("time", slice(4)).extend(new, "time").report.out_of_range == 2


def test_shuffled_days_are_filled_as_well_as_sorted_ones(weather):
    truth, data = weather

    def errors(order):
        """On the empty days, and in the other gaps."""
        misses = (dtucker.complete(data[order], 4, local=True).sortby("time").values - truth) ** 2
        return np.sqrt([misses[19:21].mean(), np.delete(misses, [19, 20], 0).mean()])

    assert (errors(np.random.default_rng(0).permutation(40)) < 1.25 * errors(np.arange(40))).all()
