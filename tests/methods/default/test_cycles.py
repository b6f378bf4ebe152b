"""Finding a period in the data, and the options `period` and `drift`."""

import numpy as np
import pytest
import xarray as xr

import dtucker
from dtucker import InputError
from dtucker.io.input.open import open_input
from dtucker.io.input.time_space_and_domain import read_geometry
from dtucker.methods.default.cycles import period_in
from tests.dense import with_gaps
from tests.fields import smooth
from tests.structured import daily_cycles, drifting, error, hours, stations


def waves(period, steps, seed=0):
    """Eight noisy series with gaps, each with a level and two harmonics of its own."""
    rng, angles = np.random.default_rng(seed), 2 * np.pi * steps[:, None] / period
    cycles = np.cos(angles + rng.uniform(0, 7, 8)) + 0.5 * np.cos(2 * angles + rng.uniform(0, 7, 8))
    return with_gaps(cycles, 0.7, 0.5, seed) + rng.normal(0, 10, 8)


def least_squares_period(series, steps, tried):
    def squares(period):
        angles = 2 * np.pi * np.outer(steps, [1, 2]) / period
        design = np.column_stack([np.ones(len(steps)), np.cos(angles), np.sin(angles)])
        return sum(np.linalg.lstsq(design[x == x], x[x == x])[1][0] for x in series.T)

    return min(tried, key=squares)


@pytest.mark.parametrize("period", [7, 24, 144])
def test_a_whole_period_is_found_exactly(period):
    steps = np.arange(8.0 * period)
    assert period_in(waves(period, steps), steps) == period


@pytest.mark.parametrize("period", [12.42, 52.18])
def test_another_period_is_that_of_least_squares(period):
    steps = np.arange(1500.0)
    series = waves(period, steps)
    best = least_squares_period(series, steps, period * np.linspace(0.99, 1.01, 41))
    # The two fall out of step by less than a twentieth of a cycle over the record.
    assert period_in(series, steps) == pytest.approx(best, rel=period / len(steps) / 20)


def test_steps_may_be_lost_and_out_of_order():
    steps = np.random.default_rng(0).permutation(400)[:250].astype(float)
    assert period_in(waves(24, steps), steps) == 24


def test_noise_a_trend_a_constant_and_a_short_record_have_no_period():
    steps, noise = np.arange(600.0), np.random.default_rng(0).standard_normal((600, 8))
    for series in (noise, noise + steps[:, None] / 50, np.ones((600, 8)), waves(500, steps)):
        assert period_in(series, steps) is None


@pytest.mark.parametrize(
    ("step", "given", "expected"),
    [
        ("h", None, (24, 168)),
        ("30min", None, (48, 336)),
        ("D", None, (7, 365.2425)),
        ("h", False, ()),
        ("h", ["1D", 12, 24], (12, 24)),
        ("30min", {"time": np.timedelta64(6, "h")}, (12,)),
    ],
)
@pytest.mark.parametrize("direction", [1, -1])
def test_periods_come_from_the_calendar_or_the_option_in_steps(step, given, expected, direction):
    data = daily_cycles(days=20, sites=2)[1].assign_coords(time=hours(480, step))[::direction]
    assert read_geometry(open_input(data), data, None, given).periods == pytest.approx(expected)


HOURLY, RAIN, STATIONS = daily_cycles(days=2)[1], drifting()[1], stations()[1]


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (HOURLY, {"period": 2}, "at least 2.5 steps"),
        (HOURLY, {"period": -24}, "at least 2.5 steps"),
        (HOURLY, {"period": "7D"}, "168 steps of a record of 48"),
        (HOURLY[:1], {"period": {"time": 24}}, "record of 1"),
        (HOURLY, {"period": "daily"}, "such as '24h'"),
        (HOURLY, {"period": True}, "steps or a duration"),
        (HOURLY, {"period": []}, "steps or a duration"),
        (HOURLY, {"period": {"time": 24, "site": 3}}, "steps or a duration"),
        (HOURLY, {"period": {"hour": 24}}, "hour"),
        (HOURLY.values, {"period": 24}, "no dimension is known to be time"),
        (HOURLY.values, {"period": {0: "1D"}}, "has no dates"),
        (HOURLY, {"period": 24, "local": False}, "local=False"),
        (HOURLY, {"period": 24, "method": "constraint"}, "does not take it"),
        (RAIN, {"drift": 3}, "whole numbers"),
        (RAIN, {"drift": {"x": 0.5}}, "whole numbers"),
        (RAIN, {"drift": {"z": 1}}, "z"),
        (RAIN, {"drift": {"time": 1}}, "no dimension to be time"),
        (RAIN.values, {"drift": {0: 1, 1: 1, 2: 1}}, "no dimension to be time"),
        (HOURLY.values[:, 0], {"drift": {0: 1}}, "no dimension to be time"),
        (
            STATIONS.rename(time="depth").drop_vars("depth"),
            {"drift": {"depth": 1}},
            "no dimension to be time",
        ),
        (STATIONS, {"drift": {"station": 1}}, "no rows to move by"),
        (RAIN, {"drift": {"x": 1}, "local": False}, "local=False"),
    ],
)
def test_a_period_or_a_drift_that_does_not_fit_is_refused_before_any_work(data, options, message):
    events = []
    with pytest.raises(InputError, match=f"^{next(iter(options))} .*{message}"):
        dtucker.fit(data, callback=events.append, **options)
    assert not events
    with pytest.raises(InputError, match=message):
        dtucker.plan(data, **options)


def test_a_lost_weekend_is_filled_as_well_as_by_the_mean_of_each_hour_of_the_week():
    times = hours(24 * 7 * 7)
    working = np.exp(-(((times.hour - 13) / 3) ** 2)) * (times.day_of_week < 5)
    truth = xr.DataArray(working + np.random.default_rng(0).normal(0, 0.05, len(times)), [("time", times)])
    gappy = truth.where((times < "2024-01-19") | (times >= "2024-01-22"))
    by_hour = np.nanmean(gappy.to_numpy().reshape(-1, 168), axis=0)
    plain = error(truth.copy(data=np.tile(by_hour, 7)), truth, gappy)
    assert error(dtucker.complete(gappy), truth, gappy) < 1.1 * plain


@pytest.mark.parametrize("seed", range(3))
def test_smooth_data_gets_no_week_that_it_lacks(seed):
    values = smooth((40, 30), (2, 0), np.random.default_rng(seed))
    data = xr.DataArray(with_gaps(values, 0.8, 0.05, seed), {"time": hours(40, "D")}, ("time", "site"))
    assert dtucker.fit(data).report.choices.period is None
