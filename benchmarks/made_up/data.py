"""Kinds of made-up data. Each takes a generator and a rough number of cells, and returns a `Truth`.

Time, where there is any, is the first mode. The noise is part of the truth, as it is in real data.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import xarray as xr
from scipy import ndimage, signal, special


@dataclass(frozen=True)
class Truth:
    """Whole data as a user has it, and what that user knows about it."""

    data: xr.DataArray | np.ndarray
    space: tuple[int, ...] = ()  # The two modes that make a map.
    cycles: tuple[str, ...] = ()  # The names of its climatologies.
    mixed_units: bool = False


def log_uniform(rng, low, high, size=None):
    return np.exp(rng.uniform(np.log(low), np.log(high), size))


def smooth_noise(rng, shape, lengths):
    """Gaussian noise of unit variance, blurred by a length in cells along each mode. It is not periodic."""
    lengths = np.broadcast_to(lengths, len(shape))
    margins = np.ceil(2 * lengths).astype(int)
    blurred = ndimage.gaussian_filter(rng.standard_normal(shape + margins), lengths, mode="wrap")
    blurred = blurred[tuple(map(slice, shape))]
    return (blurred - blurred.mean()) / blurred.std()


def rough_noise(rng, shape, lengths):
    """The same with detail at three scales, as natural fields have."""
    weights = rng.uniform(0.3, 0.7) ** np.arange(3)
    weights /= np.linalg.norm(weights)
    return sum(w * smooth_noise(rng, shape, np.divide(lengths, 2.5**k)) for k, w in enumerate(weights))


def _persistent(shocks, memory):
    """An autoregression of order one along the first mode, with the variance of its shocks."""
    gain = np.sqrt(1 - memory**2)
    return signal.lfilter([gain], [1, -memory], shocks, axis=0, zi=(1 - gain) * shocks[:1])[0]


def _noisy(rng, values, low=0.02, high=0.3):
    return values + log_uniform(rng, low, high) * np.std(values) * rng.standard_normal(values.shape)


def _shape(rng, cells, order):
    sides = log_uniform(rng, 1, 2.5, order)
    return tuple(round(side) for side in sides * (cells / sides.prod()) ** (1 / order))


def _times(rng, steps, frequency):
    start = pd.Timestamp("2001-01-01") + pd.Timedelta(days=int(rng.integers(3650)))
    return pd.date_range(start, periods=steps, freq=frequency)


def _year_angle(times):
    return 2 * np.pi * times.dayofyear.to_numpy() / 365.25


# Arrays without labels, whose rows need have no order.


def _tucker(rng, shape):
    values = rng.standard_normal([rng.integers(2, min(6, side // 4) + 1) for side in shape])
    for side in shape:
        values = np.tensordot(values, rng.standard_normal((len(values), side)), (0, 0))
    return values


def exact_low_rank(rng, cells):
    return Truth(_tucker(rng, _shape(rng, cells, 3)))


def noisy_low_rank(rng, cells):
    return Truth(_noisy(rng, _tucker(rng, _shape(rng, cells, 3)), 0.03, 1))


def ratings(rng, cells):
    """One to five stars, from a level for each row and column and a few tastes."""
    rows, columns = shape = _shape(rng, cells, 2)
    tastes = _tucker(rng, shape)
    liking = tastes / tastes.std() + rng.normal(0, 0.5, (rows, 1)) + rng.normal(0, 0.7, columns)
    return Truth(np.clip(np.round(3.4 + 0.7 * _noisy(rng, liking, 0.3, 0.8)), 1, 5))


def spectra(rng, cells):
    """Samples by emission by excitation: a few substances, each with one peak."""
    samples, *sides = sorted(_shape(rng, cells, 3))
    count = rng.integers(2, 6)
    offsets = [np.linspace(0, 1, side)[:, None] - rng.random(count) for side in sides]
    peaks = [np.exp(-((offset / rng.uniform(0.1, 0.3, count)) ** 2)) for offset in offsets]
    amounts = rng.exponential(100, (samples, count))
    return Truth(_noisy(rng, np.einsum("ir,jr,kr->ijk", amounts, *peaks), 0.01, 0.1))


def pure_noise(rng, cells):
    return Truth(rng.normal(rng.uniform(-5, 5), 1, _shape(rng, cells, rng.integers(2, 4))))


# Maps through time.


def _grid_shape(rng, cells, fewest_steps, most_steps):
    steps = round(log_uniform(rng, fewest_steps, min(most_steps, cells / 64)))
    return (steps, *_shape(rng, cells / steps, 2))


def _map_coordinates(rng, rows, columns):
    spacing = rng.choice([0.05, 0.25, 0.5]) * min(1, 50 / max(rows, columns))
    lat = rng.uniform(-50, 30) + spacing * np.arange(rows)
    lon = rng.uniform(-150, 120) + spacing * np.arange(columns)
    return [("lat", lat, {"units": "degrees_north"}), ("lon", lon, {"units": "degrees_east"})]


def _on_grid(rng, values, times, cycles=()):
    coords = [("time", times), *_map_coordinates(rng, *values.shape[1:])]
    return Truth(xr.DataArray(values.astype(np.float32), coords), (1, 2), cycles)


def _weather(rng, shape, most_memory=0.95):
    length = rng.uniform(0.08, 0.25) * max(shape[1:])
    return _persistent(rough_noise(rng, shape, (0, length, length)), rng.uniform(0, most_memory))


def smooth_field(rng, cells):
    """A simulation's output, without labels."""
    shape = _shape(rng, cells, 3)
    return Truth(_noisy(rng, smooth_noise(rng, shape, rng.uniform(1, 5, 3)), 0.005, 0.2), (1, 2))


def land_surface(rng, cells):
    """Monthly temperature, whose level and seasonal cycle change from one pixel to the next."""
    shape = _grid_shape(rng, cells, 36, 144)
    times = _times(rng, shape[0], "MS")
    level, amplitude, phase = (smooth_noise(rng, shape[1:], rng.uniform(0, 1)) for _ in range(3))
    season = (8 + 2 * amplitude) * np.cos(_year_angle(times)[:, None, None] + 0.3 * phase)
    anomaly = rng.uniform(0.5, 2) * _noisy(rng, _weather(rng, shape, 0.6), 0.1, 0.6)
    return _on_grid(rng, 290 + rng.uniform(2, 6) * level + season + anomaly, times, ("month",))


def sea_with_a_coast(rng, cells):
    """Daily temperature with eddies. The land is missing from the truth too."""
    shape = _grid_shape(rng, cells, 8, 60)
    times = _times(rng, shape[0], "D")
    season = 4 * np.cos(_year_angle(times))[:, None, None]
    north = rng.uniform(0, 3) * np.linspace(-1, 1, shape[1])[:, None]
    values = 18 + season - north + _noisy(rng, _weather(rng, shape))
    height = rough_noise(rng, shape[1:], max(shape[1:]) / 5)
    values[:, height > np.quantile(height, rng.uniform(0.6, 0.9))] = np.nan
    return _on_grid(rng, values, times)


def skewed_plankton(rng, cells):
    shape = _grid_shape(rng, cells, 5, 40)
    logarithm = rough_noise(rng, shape[1:], max(shape[1:]) / 6) + _noisy(rng, _weather(rng, shape))
    return _on_grid(rng, np.exp(rng.uniform(0.4, 0.9) * logarithm), _times(rng, shape[0], "8D"))


def drifting_rain(rng, cells):
    """Radar scans of showers that move with one wind and change slowly. Most cells are dry."""
    steps, rows, columns = _grid_shape(rng, cells, 8, 24)
    wind = rng.uniform(-2, 2, 2)
    margin = int(np.abs(wind).max() * steps / 2) + 1
    length = rng.uniform(2, 5)
    sky = rough_noise(rng, (steps, rows + 2 * margin, columns + 2 * margin), (0, length, length))
    sky = _persistent(sky, rng.uniform(0.9, 0.995))
    moved = np.array([ndimage.shift(scan, wind * (step - steps / 2)) for step, scan in enumerate(sky)])
    seen = moved[:, margin:-margin, margin:-margin]
    rain = 3 * np.maximum(seen - np.quantile(seen, rng.uniform(0.4, 0.75)), 0) ** 1.5
    return _on_grid(rng, rain, _times(rng, steps, "10min"))


def regional_trend(rng, cells):
    """Yearly temperature, with a warming that speeds up and is stronger in some regions."""
    shape = _grid_shape(rng, cells, 40, 150)
    level, pattern = (rough_noise(rng, shape[1:], max(shape[1:]) / 5) for _ in range(2))
    warming = rng.uniform(1, 5) * np.linspace(0, 1, shape[0])[:, None, None] ** rng.uniform(1, 3)
    anomaly = rng.uniform(0.2, 0.8) * _noisy(rng, _weather(rng, shape, 0.5))
    values = 283 + 8 * level + warming * (1 + 0.4 * pattern) + anomaly
    return _on_grid(rng, values, pd.date_range("1900", periods=shape[0], freq="YS"))


def ice_cover(rng, cells):
    """A monthly share, which is exactly 0 or 1 over much of the map."""
    shape = _grid_shape(rng, cells, 24, 96)
    times = _times(rng, shape[0], "MS")
    cold = np.linspace(-2, 2, shape[1])[:, None] + np.cos(_year_angle(times))[:, None, None]
    cold = cold + rng.uniform(0.2, 0.7) * _noisy(rng, _weather(rng, shape, 0.8))
    return _on_grid(rng, np.clip(0.5 + rng.uniform(0.4, 1) * cold, 0, 1), times, ("month",))


# Series side by side.


def _table_shape(rng, cells, fewest_steps, fewest_sensors, most_sensors):
    most_sensors = np.clip(cells / fewest_steps, fewest_sensors, most_sensors)
    sensors = round(log_uniform(rng, fewest_sensors, most_sensors))
    return max(cells // sensors, fewest_steps), sensors


def _in_table(values, times, dim):
    return xr.DataArray(values, [("time", times), (dim, [f"{dim} {k}" for k in range(values.shape[1])])])


def _network(rng, steps, count):
    """The coordinates of stations in no order, and daily weather that is alike at those near each other."""
    places = rng.uniform(0, 10, (count, 2))
    distances = np.linalg.norm(places[:, None] - places, axis=-1)
    root = np.linalg.cholesky(np.exp(-distances / log_uniform(rng, 4, 40)))
    weather = _persistent(rng.standard_normal((steps, count)) @ root.T, rng.uniform(0.3, 0.85))
    lat = ("station", 35 + places[:, 0], {"units": "degrees_north"})
    lon = ("station", -100 + places[:, 1], {"units": "degrees_east"})
    return {"lat": lat, "lon": lon}, weather


def station_temperature(rng, cells):
    steps, count = _table_shape(rng, cells, 365, 10, 80)
    times = _times(rng, steps, "D")
    coords, weather = _network(rng, steps, count)
    north = coords["lat"][1] - 40
    level = 15 - 0.8 * north + rng.normal(0, rng.uniform(0.3, 2), count)
    season = (11 + 0.4 * north) * np.cos(_year_angle(times) - 3.4)[:, None]
    values = level + season + rng.uniform(2, 5) * _noisy(rng, weather, 0.05, 0.3)
    return Truth(_in_table(values, times, "station").assign_coords(coords), cycles=("month",))


def station_rain(rng, cells):
    steps, count = _table_shape(rng, cells, 365, 10, 80)
    times = _times(rng, steps, "D")
    coords, weather = _network(rng, steps, count)
    wetness = _noisy(rng, weather, 0.1, 0.4) + 0.3 * np.cos(_year_angle(times))[:, None]
    values = np.round(rng.uniform(5, 10, count) * np.maximum(wetness - rng.uniform(0, 0.7), 0) ** 1.5, 1)
    return Truth(_in_table(values, times, "station").assign_coords(coords), cycles=("month",))


def traffic_counts(rng, cells):
    """Hourly counts with two rush hours on weekdays and one broad peak at weekends."""
    steps, count = _table_shape(rng, cells, 3 * 168, 6, 50)
    times = _times(rng, steps, "h")
    hour, weekend = times.hour.to_numpy()[:, None], times.dayofweek.to_numpy()[:, None] > 4

    def peak(at, width):
        return rng.uniform(0.3, 1, count) * np.exp(-(((hour - rng.normal(at, 0.5, count)) / width) ** 2))

    profile = 0.03 + np.where(weekend, 0.7 * peak(14, 5), peak(8, 1.5) + peak(17, 2) + 0.5 * peak(13, 5))
    shared, own = (_persistent(rng.standard_normal((steps, n)), rng.uniform(0.7, 0.97)) for n in (1, count))
    demand = np.exp(rng.uniform(0.03, 0.2) * shared + rng.uniform(0.03, 0.15) * own)
    counts = rng.poisson(log_uniform(rng, 20, 1000) * rng.lognormal(0, 0.7, count) * profile * demand)
    return Truth(_in_table(counts.astype(float), times, "road"), cycles=("hour", "hour of the week"))


def solar_power(rng, cells):
    """Hourly output of plants under much the same clouds. It is zero at night."""
    steps, count = _table_shape(rng, cells, 14 * 24, 4, 30)
    times = _times(rng, steps, "h")
    sun = np.cos(2 * np.pi * (times.hour.to_numpy()[:, None] - rng.normal(12, 0.4, count)) / 24)
    clear = special.expit(1 + 2 * _noisy(rng, _network(rng, steps, count)[1], 0.1, 0.4))
    values = log_uniform(rng, 5, 50, count) * np.maximum(sun, 0) * clear
    return Truth(_in_table(values, times, "plant"), cycles=("hour",))


def mixed_units(rng, cells):
    """Hourly readings of a few shared causes, on scales from thousandths to thousands. Some are skewed."""
    steps, count = _table_shape(rng, cells, 14 * 24, 5, 20)
    times = _times(rng, steps, "h")
    causes = _persistent(rng.standard_normal((steps, rng.integers(2, 5))), rng.uniform(0.8, 0.98))
    causes[:, 0] += 1.5 * np.sin(2 * np.pi * times.hour.to_numpy() / 24)
    values = causes @ rng.standard_normal((causes.shape[1], count))
    own = _persistent(rng.standard_normal((steps, count)), rng.uniform(0, 0.9))
    values = values / values.std(0) + log_uniform(rng, 0.05, 0.6, count) * own
    values = np.where(rng.random(count) < 0.3, np.exp(values / 2), values + log_uniform(rng, 1, 100, count))
    values *= log_uniform(rng, 1e-3, 1e3, count)
    return Truth(_in_table(values, times, "sensor"), cycles=("hour",), mixed_units=True)


def autoregressive_series(rng, cells):
    """A few series without labels, which may have little to do with each other."""
    steps, count = _table_shape(rng, cells, 500, 2, 6)
    shocks = rng.standard_normal((steps, count)) + rng.uniform(0, 1.5) * rng.standard_normal((steps, 1))
    series = [_persistent(column, 1 - log_uniform(rng, 0.01, 0.4)) for column in shocks.T]
    return Truth(np.column_stack(series) + rng.normal(0, 2, count))


def share_prices(rng, cells):
    """Random walks with a common market, on business days."""
    steps, count = _table_shape(rng, cells, 250, 10, 60)
    returns = rng.standard_t(4, (steps, count)) + rng.uniform(0.5, 1.5, count) * rng.standard_t(4, (steps, 1))
    prices = log_uniform(rng, 5, 500, count) * np.exp(np.cumsum(0.007 * returns, axis=0))
    return Truth(_in_table(prices, _times(rng, steps, "B"), "share"), mixed_units=True)


def soil_profile(rng, cells):
    """Hourly temperature at uneven depths, where the surface's changes arrive late and damped."""
    steps, count = _table_shape(rng, cells, 14 * 24, 5, 16)
    times = _times(rng, steps, "h")
    depths = np.geomspace(0.02, rng.uniform(0.5, 1.5), count)
    surface = 4 * _persistent(rng.standard_normal(2 * steps), 0.99)
    surface += rng.uniform(2, 7) * np.sin(2 * np.pi * np.arange(2 * steps) / 24)
    damping = np.exp(-np.sqrt(2j * 24 * np.fft.rfftfreq(2 * steps))[:, None] * depths / 0.12)
    values = 12 + np.fft.irfft(np.fft.rfft(surface)[:, None] * damping, axis=0)[:steps]
    coords = [("time", times), ("depth", depths, {"units": "m"})]
    return Truth(xr.DataArray(_noisy(rng, values, 0.01, 0.1), coords), cycles=("hour",))


def single_series(rng, cells):
    """One building's hourly load."""
    times = _times(rng, max(3000, cells // 3), "h")
    working = np.exp(-(((times.hour.to_numpy() - 13) / 5) ** 2)) * np.where(times.dayofweek > 4, 0.3, 1)
    weather = rng.uniform(1, 8) * _persistent(rng.standard_normal(len(times)), rng.uniform(0.8, 0.99))
    load = _noisy(rng, 60 + 40 * working + 8 * np.cos(_year_angle(times)) + weather)
    return Truth(xr.DataArray(load, [("time", times)]), cycles=("hour", "hour of the week"))


# Single pictures.


def colour_image(rng, cells):
    """Shaded, textured discs that overlap, as rows by columns by colours from 0 to 255."""
    shape = _shape(rng, cells / 3, 2)
    rows, columns = np.indices(shape)
    image = np.full((*shape, 3), 128.0)
    for radius in np.sort(log_uniform(rng, 0.04, 0.4, rng.integers(15, 80)))[::-1] * max(shape):
        inside = np.hypot(rows - rng.uniform(0, shape[0]), columns - rng.uniform(0, shape[1])) < radius
        image[inside] = rng.uniform(40, 215) + rng.normal(0, 20, 3)
    image += rng.uniform(5, 25) * rough_noise(rng, shape, 5)[..., None]
    image = _noisy(rng, ndimage.gaussian_filter(image, (0.7, 0.7, 0)), 0.01, 0.1)
    return Truth(np.clip(np.round(image), 0, 255), (0, 1))


def terrain(rng, cells):
    shape = _shape(rng, cells, 2)
    height = 800 + 200 * _noisy(rng, rough_noise(rng, shape, rng.uniform(4, 15)), 0.003, 0.05)
    return Truth(xr.DataArray(height, _map_coordinates(rng, *shape)), (0, 1))
