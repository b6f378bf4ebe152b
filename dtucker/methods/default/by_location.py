"""Learning the term for each location: which mode is time, its cycles, and how many series to share."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import count
from math import prod

import numpy as np

from dtucker.algebra.products import Array, along, unfold
from dtucker.algebra.subspace import leading_directions
from dtucker.algebra.tucker import whole_box, with_side
from dtucker.kernels.block import Block
from dtucker.kernels.packing import hide
from dtucker.kernels.regressions import Regressions, numbers_in_equations
from dtucker.methods.default.cycles import FEWEST_CYCLES, period_in
from dtucker.methods.default.holdout import Folds, Holdout, is_gain, rms
from dtucker.methods.default.low_rank.rank_search import LowRankFit
from dtucker.methods.default.training_data import FitProblem, Sample, Transformed
from dtucker.methods.default.validation_tiles import ValidationTile, ValidationTiles
from dtucker.terms.by_location import (
    HARMONICS,
    ByLocation,
    LocationPrior,
    level_and_cycles,
    residual_squares,
    solve_series,
)

SHORTEST_TIME, MOST_SERIES = 4, 16
# The series and the prior are learned on about this many cells, from at most this many locations.
LEARNED_CELLS, LEARNED_LOCATIONS = 2**20, 1024
# The most numbers that the normal equations of all locations may have, since the driver holds them.
EQUATION_CELLS = 2**24
# Further harmonics are tried while the square of the columns, times the cells, stays below this.
HARMONIC_WORK = 2**27
ROUNDS, STEPS_PER_HARMONIC = 4, 3
# A series that is learned from short records could not be known outside them. So a location counts by this
# power of its record's length, relative to the long ones, and by no less than LEAST_WEIGHT.
COMPLETENESS, LEAST_WEIGHT = 8, 0.003

# The number of harmonics of each period.
Cycles = dict[float, int]


@dataclass(frozen=True)
class LocationSearch:
    """The term as it was learned on each fold, still without coefficients, and its held-out error."""

    terms: tuple[ByLocation, ...]
    error: float

    @property
    def mode(self) -> int:
        return self.terms[0].mode

    @property
    def periods(self) -> tuple[float, ...]:
        return tuple(period for period, _ in self.terms[0].cycles)


@dataclass(frozen=True)
class _Columns:
    """Some locations' series, as the columns of `block`, and the held-out entries that lie among them."""

    block: Block
    steps: Array
    locations: Array
    values: Array
    sqrt_weights: Array

    @classmethod
    def of(
        cls, holdout: Holdout, mode: int, rows: Array, length: int, rng: np.random.Generator
    ) -> "_Columns":
        """Take them from a sample that has these `rows` of the `length` in `mode`."""
        block = holdout.training.block
        occupied = rng.permutation(np.flatnonzero(block.ever_observed(mode)))
        chosen = occupied[: min(max(LEARNED_CELLS // length, MOST_SERIES), LEARNED_LOCATIONS)]
        arrays = [np.full((length, len(chosen)), np.nan if k == 0 else 1.0) for k in range(len(block.arrays))]
        for array, given in zip(arrays, block.arrays, strict=True):
            array[rows] = unfold(given, mode)[:, chosen]
        places = list(block.rows_at(holdout.positions))
        steps, column = places.pop(mode), np.full(block.size // len(rows), -1)
        column[chosen] = np.arange(len(chosen))
        locations = column[np.ravel_multi_index(places, block.shape[:mode] + block.shape[mode + 1 :])]
        kept = locations >= 0
        return cls(
            Block(arrays[0], arrays[1] if len(arrays) > 1 else None),
            rows[steps[kept]],
            locations[kept],
            holdout.values[kept],
            holdout.sqrt_weights[kept],
        )

    @cached_property
    def emphasis(self) -> Array:
        """How much each location counts towards the series."""
        counts = np.count_nonzero(self.block.values == self.block.values, axis=0)
        return np.asarray(np.clip((counts / np.quantile(counts, 0.9)) ** COMPLETENESS, LEAST_WEIGHT, 1))

    @property
    def emphasised(self) -> Array:
        return self.emphasis * (1 if self.block.weights is None else self.block.weights)

    def without_steps(self, held: Array) -> "_Columns":
        """Return the series with all the entries of some steps held out, in place of their own."""
        values = self.block.values
        steps, locations = np.nonzero((values == values) & held[:, None])
        training = self.block.with_values(hide(values, ~held[:, None]))
        return _Columns(training, steps, locations, values[steps, locations], np.ones(len(steps)))

    def regress(self, basis: Array) -> Regressions:
        weights = self.block.weights
        return Regressions.of(self.block.values.T, None if weights is None else weights.T, basis)


def search_by_location(problem: FitProblem, fit: LowRankFit) -> LocationSearch | None:
    """Choose the mode, the periods and the number of series on held-out entries, if the term could gain."""
    monitor, geometry = problem.monitor, problem.geometry
    if fit.sample.is_listed or not fit.wants_more_terms:
        return None
    modes = range(len(fit.shape)) if geometry.time is None else [geometry.time]
    modes = [m for m in modes if fit.shape[m] >= SHORTEST_TIME and m not in geometry.point_modes]
    (found,) = monitor.recall("by location", lambda: (_search(problem, fit, modes),))
    if found:
        error = found.error * fit.transform.scale
        monitor.decide(
            f"Along mode {found.mode}, each location's level, the periods and harmonics "
            f"{found.terms[0].cycles} and "
            f"{found.terms[0].series.shape[1]} series leave an error of {error:.4g}."
        )
    return found


def _search(problem: FitProblem, fit: LowRankFit, modes: Sequence[int]) -> LocationSearch | None:
    columns = {mode: _folds(problem, fit, mode) for mode in modes if _most_columns(fit, mode) >= 2}
    columns = {mode: folds for mode, folds in columns.items() if all(len(fold.values) > 1 for fold in folds)}
    cycles = {mode: _cycles(problem, fit, mode, folds) for mode, folds in columns.items()}
    search = partial(_with_series, problem, fit)
    # A mode with a cycle is time. Among others, time is the one along which one series explains the most.
    modes = [mode for mode in columns if cycles[mode]] or list(columns)
    if len(modes) > 1:
        modes = [min(modes, key=lambda mode: search(mode, cycles[mode], columns[mode][:1], 1).error)]
    return search(modes[0], cycles[modes[0]], columns[modes[0]], MOST_SERIES) if modes else None


def _folds(problem: FitProblem, fit: LowRankFit, mode: int) -> list[_Columns]:
    """Return the search's own folds, or else a hold-out of the sub-grid that has every step."""
    (grid, block), name = fit.subsample.along(mode), f"locations along {mode}"
    if mode in fit.subsample.arms:
        sample = Sample(fit.read.transformed(block), problem.backend)
        holdouts = Folds.of(name, sample, grid, problem.geometry, problem.monitor).first(1)
    else:
        holdouts = fit.folds.first(len(fit.found.fits.stages))
    return [
        _Columns.of(each, mode, grid[mode], fit.shape[mode], problem.monitor.rng(name)) for each in holdouts
    ]


def _most_columns(fit: LowRankFit, mode: int) -> int:
    room = EQUATION_CELLS * fit.shape[mode] / prod(fit.shape)
    return next(columns for columns in count() if numbers_in_equations(columns + 1) > room)


def _cycles(problem: FitProblem, fit: LowRankFit, mode: int, folds: Sequence[_Columns]) -> Cycles:
    """Keep each period of the calendar, and then the data's own, if it lowers the held-out error.

    Then double the harmonics of each for as long as that does. All of them make a mean for each phase.
    """
    geometry, positions = problem.geometry, problem.geometry.positions[mode]
    is_given = problem.monitor.options.period is not None
    own = None if is_given else period_in(folds[0].block.values, positions)
    steps = int(np.count_nonzero(fit.read.scan.counts[mode]))
    most = min(_most_columns(fit, mode), steps // STEPS_PER_HARMONIC)
    kept: Cycles = {}

    def columns_of(cycles: Cycles) -> int:
        return level_and_cycles(positions[:1], cycles.items()).size

    def errors_with(cycles: Cycles, folds: Sequence[_Columns] = folds) -> Array:
        return np.concatenate([next(_grow(fold, mode, positions, cycles, 0))[1] for fold in folds])

    def recurs(period: float, tried: Cycles) -> bool:
        """Any waves take up smooth variation, but only a true cycle predicts one turn from the others."""
        if period != own and np.ptp(positions) < FEWEST_CYCLES * period:
            return True
        turns = (positions - positions.min()) // period % FEWEST_CYCLES
        parts = [folds[0].without_steps(turns == k) for k in range(FEWEST_CYCLES)]
        return is_gain(errors_with(tried, parts), errors_with(kept, parts))

    candidates = [*geometry.periods, *([own] if own else [])]
    best = errors_with(kept) if candidates else np.zeros(0)
    for period in candidates:
        fitting = [k for k in range(1, HARMONICS + 1) if columns_of(kept | {period: k}) <= most]
        is_new = all(abs(period / other - 1) > 0.02 for other in kept)
        if is_given or (fitting and is_new):
            errors = errors_with(tried := kept | {period: max(fitting, default=1)})
            if is_given or (is_gain(errors, best) and recurs(period, tried)):
                kept, best = tried, errors
    most = min(most, int((HARMONIC_WORK / folds[0].block.size) ** 0.5))
    for period in sorted(kept):
        while columns_of(kept) < columns_of(tried := kept | {period: 2 * kept[period]}) <= most:
            if not is_gain(errors := errors_with(tried), best):
                break
            kept, best = tried, errors
    return dict(sorted(kept.items()))


def _with_series(
    problem: FitProblem,
    fit: LowRankFit,
    mode: int,
    cycles: Cycles,
    folds: Sequence[_Columns],
    most: int,
) -> LocationSearch:
    """Double the number of series for as long as that lowers the held-out error."""
    positions = problem.geometry.positions[mode]
    room = _most_columns(fit, mode) - level_and_cycles(positions[:1], cycles.items()).size
    most = min(most, room, *(min(fold.block.shape) // 2 for fold in folds))
    best, least, stale = None, np.zeros(0), 0
    for found in zip(*(_grow(fold, mode, positions, cycles, most) for fold in folds), strict=True):
        errors, stale = np.concatenate([errors for _, errors in found]), stale + 1
        if best is None or is_gain(errors, least):
            best, least, stale = tuple(term for term, _ in found), errors, 0
        if stale > 1 or problem.monitor.is_interrupted:
            break
    assert best is not None
    return LocationSearch(best, rms(least))


def _grow(
    columns: _Columns, mode: int, positions: Array, cycles: Cycles, most: int
) -> Iterator[tuple[ByLocation, Array]]:
    """Yield the term with no series and then with 1, 2, 4 and so on, each with its held-out errors."""
    fixed, rng = level_and_cycles(positions, cycles.items()), np.random.default_rng(0)
    series, prior = np.zeros((len(fixed), 0)), None
    while True:
        basis = np.hstack([fixed, series])
        prior, coefficients, _ = learn_prior(columns.regress(basis), ROUNDS * (1 + (prior is None)), prior)
        predicted = basis @ coefficients.T
        term = ByLocation(mode, positions, tuple(cycles.items()), series, prior, np.zeros(0))
        yield term, (predicted[columns.steps, columns.locations] - columns.values) * columns.sqrt_weights
        if (added := min(max(series.shape[1], 1), most - series.shape[1])) <= 0:
            return
        residual = np.nan_to_num((columns.block.values - predicted) * np.sqrt(columns.emphasised))
        more = leading_directions(residual, added, rng)[0] * len(fixed) ** 0.5
        series, prior = _refined(columns, fixed, np.hstack([series, more]))


def _refined(columns: _Columns, fixed: Array, series: Array) -> tuple[Array, LocationPrior]:
    """Return better series beside the `fixed` columns, and their prior, by alternating regressions."""
    prior = None
    for _ in range(ROUNDS):
        regressions = columns.regress(np.hstack([fixed, series]))
        prior, coefficients, noise = learn_prior(regressions, 1 if prior else ROUNDS - 1, prior)
        regressions = Regressions.of(columns.block.values, columns.emphasised, coefficients)
        series = solve_series(regressions, fixed, float(np.average(noise, weights=columns.emphasis)))
        series -= series.mean(axis=0)
        series /= series.std(axis=0) + 1e-30
    assert prior is not None
    return series, prior


def learn_prior(
    regressions: Regressions, rounds: int, start: LocationPrior | None = None
) -> tuple[LocationPrior, Array, Array]:
    """Return the prior by EM, and each location's coefficients and noise under it."""
    size, weights = regressions.rhs.shape[-1], regressions.weights
    power = float(regressions.sums_of_squares.sum() / weights.sum()) + 1e-12
    prior = start or LocationPrior(np.zeros(size), np.full(size, power), power / 20)
    noise = np.full(len(weights), prior.noise)
    for _ in range(rounds):
        inverses = np.linalg.inv(prior.ridged(regressions, noise))
        rhs = regressions.rhs + noise[:, None] * (prior.mean / prior.variance)
        coefficients, doubts = (inverses @ rhs[..., None])[..., 0], inverses * noise[:, None, None]
        squares = residual_squares(regressions, coefficients) + np.sum(
            regressions.grams * doubts, axis=(1, 2)
        )
        # One more location, with coefficients of zero, keeps a prior from few locations from being too sure.
        mean = coefficients.sum(axis=0) / (len(weights) + 1)
        variance = np.mean((coefficients - mean) ** 2 + np.einsum("nkk->nk", doubts), axis=0)
        prior = LocationPrior(
            mean, variance + 1e-9 * power, float(squares.sum() / weights.sum()) + 1e-9 * power
        )
        noise = prior.own_noise(squares, weights)
    return prior, coefficients, noise


def learn_by_location(
    problem: FitProblem, fit: LowRankFit, search: LocationSearch | None, tiles: ValidationTiles | None
) -> tuple[ByLocation | None, ValidationTiles | None]:
    """Return the term with its share, if it gets one, and the tiles with its part in their predictions."""
    monitor, positions = problem.monitor, problem.geometry.positions
    if search is None or tiles is None or not (fit.is_whole or tiles.are_local):
        return None, tiles
    term, mode, by_fold = search.terms[0], search.mode, tiles.known
    if fit.is_whole:
        holdouts, every = fit.folds.first(len(tiles.folds)), None
    else:
        kernel = Transformed(replace(term.kernel, dtype=np.float32), fit.transform)
        every = monitor.recall(
            "locations", lambda: problem.data.reduce(kernel, None, fit.read.scan.mean_weight)
        )

    def predict(fold: int, tile: ValidationTile) -> Array:
        """Predict a tile from all the steps of its locations, but for the entries that it holds out."""
        own, columns = search.terms[fold], with_side(tile.box, mode, slice(None))
        if every is None:
            block = holdouts[fold].training.block.crop(columns)
            steps = along(by_fold[fold].get(mode, np.ones(1, bool)), mode, block.ndim)
            regressions = own.kernel(block.with_values(hide(block.values, steps)))
        else:
            kernel = own.kernel.crop(tile.box)
            regressions = every.each(lambda array, held: array[columns] - held, kernel(tile.held_block()))
        known = {m: rows if m == mode else rows[tile.box[m]] for m, rows in by_fold[fold].items()}
        own = own.fitted_to(regressions).bridged(known, tile.window.positions)
        return own.predict(with_side(whole_box(tile.window.data.shape), mode, tile.box[mode]))

    share, tiles = tiles.blended(predict, plain_along=mode)
    monitor.decide(f"The term for each location gets the share {share:.2f}, by the held-out error.")
    if not share:
        return None, tiles
    if every is None:
        nothing = Holdout.of_nothing(fit.sample)
        columns = _Columns.of(
            nothing, mode, fit.subsample.grid[mode], fit.shape[mode], monitor.rng("locations")
        )
        series, fixed = term.series, level_and_cycles(term.positions, term.cycles)
        series, prior = _refined(columns, fixed, series) if series.size else (series, term.prior)
        prior = learn_prior(columns.regress(np.hstack([fixed, series])), ROUNDS, prior)[0]
        term = replace(term, series=series, prior=prior)
        every = term.kernel(fit.sample.block)
    return replace(term.fitted_to(every).bridged(tiles.occupied, positions), share=share), tiles
