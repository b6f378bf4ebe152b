"""Which gaps go with which data, how a problem is drawn, and how a fill of it is scored."""

from dataclasses import dataclass

import numpy as np
import xarray as xr

from benchmarks.made_up import data, gaps
from benchmarks.measure import rms

CELLS = 3_000, 40_000
MIXTURE = "mixture"

SCATTER = [gaps.light_scatter, gaps.heavy_scatter]
SLICES = [gaps.single_slices, gaps.runs_of_slices]
OUTAGES = [gaps.long_outages, gaps.short_records]
IN_SPACE = [gaps.clouds, gaps.tracks, gaps.swaths, gaps.lattice]

OF_TENSORS = [*SCATTER, gaps.patches, *OUTAGES]
OF_GRIDS = [*SCATTER, *IN_SPACE, *OUTAGES, *SLICES]
OF_SENSORS = [*SCATTER, gaps.dropouts, *OUTAGES, *SLICES, gaps.lattice]
OF_PICTURES = [*SCATTER, gaps.patches, *IN_SPACE, gaps.single_slices]

GAPS = {
    data.exact_low_rank: [*OF_TENSORS, gaps.fibres],
    data.noisy_low_rank: [*OF_TENSORS, gaps.fibres],
    data.ratings: OF_TENSORS,
    data.spectra: [*OF_TENSORS, gaps.fibres],
    data.pure_noise: OF_TENSORS,
    data.smooth_field: OF_GRIDS,
    data.land_surface: OF_GRIDS,
    data.sea_with_a_coast: OF_GRIDS,
    data.skewed_plankton: OF_GRIDS,
    data.drifting_rain: OF_GRIDS,
    data.regional_trend: OF_GRIDS,
    data.ice_cover: OF_GRIDS,
    data.station_temperature: [*OF_SENSORS, gaps.ungauged_sites],
    data.station_rain: [*OF_SENSORS, gaps.ungauged_sites],
    data.traffic_counts: [*OF_SENSORS, gaps.patches],
    data.solar_power: OF_SENSORS,
    data.mixed_units: OF_SENSORS,
    data.autoregressive_series: OF_SENSORS,
    data.share_prices: OF_SENSORS,
    data.soil_profile: [*OF_SENSORS, gaps.ungauged_sites],
    data.single_series: [*SCATTER, gaps.dropouts, gaps.runs_of_slices],
    data.colour_image: OF_PICTURES,
    data.terrain: OF_PICTURES,
}


def _named(functions):
    return {function.__name__.replace("_", " "): function for function in functions}


KINDS = _named(GAPS)
# The names of each problem's data and gaps. A problem's number is its place here.
PROBLEMS = [(name, gap) for name, kind in KINDS.items() for gap in [*_named(GAPS[kind]), MIXTURE]]


@dataclass(frozen=True)
class Problem:
    truth: data.Truth
    hidden: np.ndarray  # True at the cells that are scored.

    @property
    def given(self):
        """The data that is handed over."""
        whole = self.truth.data
        values = np.where(self.hidden, np.nan, whole)
        return whole.copy(data=values) if isinstance(whole, xr.DataArray) else values

    @property
    def options(self):
        """The domain, if the manual says that some of the hidden cells would stay missing without it."""
        seen, modes = np.isfinite(np.asarray(self.given)), set(range(self.hidden.ndim))
        if "time" in getattr(self.truth.data, "dims", ()):
            spans = [(0,)]
        else:
            spans = [tuple(modes - {mode}) for mode in modes]
        unseen = any((self.hidden.any(axis=span) & ~seen.any(axis=span)).any() for span in spans)
        return {"domain": "all"} if unseen else {}

    @property
    def centre_and_spread(self):
        """What a user would standardise by: the observations of each sensor, if their units differ."""
        values = np.asarray(self.given, float)
        return (np.nanmean(values, axis=0), np.nanstd(values, axis=0)) if self.truth.mixed_units else (0, 1)

    def residual(self, filled):
        """The fill less the truth. A cell that is left missing counts as filled with the data's mean."""
        mean = np.nanmean(np.asarray(self.given, float), axis=0 if self.truth.mixed_units else None)
        filled = np.asarray(filled, float)
        return np.where(np.isnan(filled), mean, filled) - np.asarray(self.truth.data)

    def error(self, filled):
        """The RMSE of the hidden cells, with each sensor in its own true spread if their units differ."""
        spread = np.asarray(self.truth.data).std(axis=0) if self.truth.mixed_units else 1
        return rms((self.residual(filled) / spread)[self.hidden])


def draw_problem(number, seed=0):
    """A problem depends on its number and the seed alone. A mixture is a light scatter and two other gaps."""
    rng = np.random.default_rng([seed, number])
    name, gap = PROBLEMS[number]
    truth = KINDS[name](rng, round(data.log_uniform(rng, *CELLS)))
    values, choices = np.asarray(truth.data), GAPS[KINDS[name]]
    known = np.isfinite(values)
    while True:
        if gap == MIXTURE:
            others = [choice for choice in choices if choice not in SCATTER]
            chosen = [gaps.light_scatter, *rng.choice(others, 2, replace=False)]
        else:
            chosen = [_named(choices)[gap]]
        hidden = known & np.any([hide(rng, values.shape, truth.space) for hide in chosen], axis=0)
        # Draw again if there is too little to score or to fit, or if a sensor's units cannot be known.
        units_known = not truth.mixed_units or (~hidden).sum(axis=0).min() >= 5
        if units_known and 0.01 < hidden[known].mean() < 0.95 and np.ptp(values[hidden]) > 0:
            return Problem(truth, hidden)
