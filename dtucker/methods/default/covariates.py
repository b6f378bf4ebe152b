"""Learning the term for covariates: its form, its regression, its number of trees and its share.

The term either stands alone, which suits data that its covariates explain, or builds on the earlier terms,
which suits data that they explain only in part. The held-out entries choose all of it.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice

import numpy as np

from dtucker.algebra.products import Array
from dtucker.algebra.tucker import whole_box
from dtucker.kernels.boosted_trees import Trees, boost
from dtucker.kernels.regressions import Regressions
from dtucker.kernels.scan import Scan
from dtucker.methods.default.by_location import LocationSearch
from dtucker.methods.default.covariate_regression import (
    equations_of_all,
    has_room_by_location,
    learned_entries,
    regress_by_location,
    regress_together,
    solved,
)
from dtucker.methods.default.holdout import is_gain, rms
from dtucker.methods.default.local_correction import window_on
from dtucker.methods.default.low_rank.rank_search import LowRankFit
from dtucker.methods.default.reserved_tiles import rows_of
from dtucker.methods.default.training_data import FitProblem
from dtucker.methods.default.validation_tiles import HeldOut, ValidationTile, ValidationTiles
from dtucker.terms.covariates import CovariateTerm, CovariateUnits, all_known
from dtucker.terms.fill import Fill

# Trees are added until PATIENCE more of them have not lowered the held-out error by the share WORTH.
MOST_TREES, PATIENCE, WORTH = 400, 25, 0.001


@dataclass(frozen=True)
class _Tables:
    """What the trees of one fold learn from, and the table of its held-out entries."""

    training: Array
    residuals: Array
    weights: Array
    held: Array

    @classmethod
    def of(
        cls, problem: FitProblem, tiles: Sequence[ValidationTile], terms: Sequence[CovariateTerm]
    ) -> "_Tables":
        """Make the tables of some tiles, each of which has its own term with its own coefficients."""
        parts, entries = [], learned_entries(tiles, problem.monitor.rng("covariates"))
        for tile, term, (chosen, weights) in zip(tiles, terms, entries, strict=True):
            data = tile.window.data
            table = term.features(whole_box(data.shape), data.covariates, tile.window.predicted)
            residuals = data.values.flat[chosen] - table[0, chosen]
            parts.append((table[:, chosen], residuals, weights, table[:, tile.positions]))
        return cls(*map(np.hstack, zip(*parts, strict=True)))

    def trees(self, problem: FitProblem) -> Iterator[Trees]:
        return boost(self.training, self.residuals, self.weights, problem.monitor.rng("trees"))


def learn_covariates(
    problem: FitProblem,
    fit: LowRankFit,
    earlier: Fill,
    search: LocationSearch | None,
    tiles: ValidationTiles | None,
) -> tuple[CovariateTerm | None, ValidationTiles | None]:
    """Return the term that follows `earlier`, if it gets a share, and the tiles with its part in them."""
    monitor = problem.monitor
    if not problem.has_covariates or tiles is None or not tiles.are_local or monitor.is_interrupted:
        return None, tiles
    given, tiles = tiles, _with_covariates(problem, tiles)
    alone = _blank_term(problem, search, tiles.folds[0])
    equations = partial(equations_of_all, problem, earlier=earlier, unit_weight=fit.read.scan.mean_weight)
    # A tile that has every step has all that its locations' regressions need.
    is_cut = tiles.all[0].window.data.shape[alone.mode] < fit.shape[alone.mode]
    every = equations(alone) if is_cut and _may_differ_by_location(problem, alone) else None
    forms = (alone, every), (replace(alone, builds_on_earlier=True), None)
    monitor.read(0)
    tried = problem.backend.each(lambda form: _validated(problem, tiles, *form), forms)
    term, blended = min(tried, key=lambda found: _variance(found[1]))
    if not any(term.shares):
        monitor.decide("The covariates are not used, since they do not lower the held-out error.")
        return None, given
    gain = 1 - (_variance(blended) / _variance(tiles)) ** 0.5
    monitor.decide(
        f"The covariates lower the held-out error by {gain:.1%}, with a regression for "
        f"{'each location' if term.prior else 'all locations'} and {len(term.trees)} trees. Their term "
        f"{'builds on the others' if term.builds_on_earlier else 'stands alone'} and gets the share "
        f"{term.shares[0]:.2f}."
    )

    # The chosen form is fitted again with nothing held out. Large data keeps the trees that were validated.
    nothing = np.zeros(0, int)
    whole = [
        ValidationTile(box, window_on(box, data, earlier, problem), nothing, nothing, nothing, (1, 0, 0))
        for box, data in tiles.complete
    ]
    if term.prior:
        every = equations(term) if term.builds_on_earlier or every is None else every
        term = solved(term, every, tiles.occupied, problem.geometry.positions)
    elif whole:
        term = replace(term, coefficients=regress_together(problem, term, whole)[0].coefficients)
    if whole and len(term.trees):
        tables = _Tables.of(problem, whole, [term.within(tile.box) for tile in whole])
        trees = islice(tables.trees(problem), len(term.trees))
        term = replace(term, trees=Trees.joined(list(trees)))
    return term, blended


def _with_covariates(problem: FitProblem, tiles: ValidationTiles) -> ValidationTiles:
    """Return the tiles with their covariates, which take one pass to read."""
    grids = tuple(rows_of(tile.box) for tile in tiles.folds[0])
    scan = Scan(grids, reads_covariates=True)
    found = problem.monitor.recall(
        "covariates", lambda: tuple(sample.covariates for sample in problem.data.reduce(scan).samples)
    )

    def given(tile: ValidationTile, covariates: tuple[Array, ...]) -> ValidationTile:
        return replace(
            tile, window=replace(tile.window, data=replace(tile.window.data, covariates=covariates))
        )

    pairs = zip(tiles.complete, found, strict=False)
    complete = [(box, replace(data, covariates=own)) for (box, data), own in pairs]
    return replace(tiles, folds=[list(map(given, fold, found)) for fold in tiles.folds], complete=complete)


def _blank_term(
    problem: FitProblem, search: LocationSearch | None, tiles: Sequence[ValidationTile]
) -> CovariateTerm:
    """Return a term that has only its time and its units. In data without time, all positions are zero."""
    geometry = problem.geometry
    mode, periods = (search.mode, search.periods) if search else (geometry.time, geometry.periods)
    positions = np.zeros(problem.data.shape[0]) if mode is None else geometry.positions[mode]
    samples = zip(*(tile.window.data.covariates for tile in tiles), strict=True)
    units = CovariateUnits.of([np.concatenate(parts, axis=None) for parts in samples])
    none = np.zeros([1] * (len(problem.data.shape) + 1))
    return CovariateTerm(mode or 0, positions, periods, units, False, None, none, Trees.joined([]))


def _may_differ_by_location(problem: FitProblem, term: CovariateTerm) -> bool:
    return bool(term.positions.any()) and has_room_by_location(term, problem.data.shape)


def _validated(
    problem: FitProblem, tiles: ValidationTiles, term: CovariateTerm, every: Regressions | None
) -> tuple[CovariateTerm, ValidationTiles]:
    """Learn one form on each fold. Return the term as the first fold has it, and the tiles with its part."""
    held, tables_of = HeldOut.of(tiles.all), partial(_Tables.of, problem)
    terms = [regress_together(problem, term, fold) for fold in tiles.folds]
    tables = list(map(tables_of, tiles.folds, terms))
    if _may_differ_by_location(problem, term):
        pairs = zip(tiles.folds, tiles.known, strict=True)
        own = [regress_by_location(problem, term, fold, known, every) for fold, known in pairs]
        own_tables = list(map(tables_of, tiles.folds, own))
        if is_gain(_linear_errors(own_tables, held), _linear_errors(tables, held)):
            terms, tables = own, own_tables
    trees = _boost_while_it_pays(problem, tables, held)

    predicted = {}
    for k, fold in enumerate(tiles.folds):
        for tile, linear in zip(fold, terms[k], strict=True):
            data, whole = tile.window.data, replace(linear, trees=trees[k])
            found = whole.predict(whole_box(data.shape), data.covariates, tile.window.predicted)
            predicted[k, str(tile.box)] = all_known(data.covariates), found

    def only_where(has_all: bool, k: int, tile: ValidationTile) -> Array:
        known, found = predicted[k, str(tile.box)]
        return np.where(known == has_all, found, tile.window.predicted)

    share, blended = tiles.blended(partial(only_where, True))
    lesser, blended = blended.blended(partial(only_where, False))
    doubt = (1 - lesser) * max(_variance(tiles) - _variance(blended), 0)
    first = replace(terms[0][0], positions=term.positions, trees=trees[0])
    return replace(first, shares=(share, lesser), doubt=doubt), blended


def _linear_errors(tables: Sequence[_Tables], held: HeldOut) -> Array:
    return np.asarray((np.concatenate([own.held[0] for own in tables]) - held.values) * held.sqrt_weights)


def _boost_while_it_pays(problem: FitProblem, tables: Sequence[_Tables], held: HeldOut) -> list[Trees]:
    """Grow the same number of trees on each fold, which is the number that the held-out entries choose."""
    errors, sqrt_weights = _linear_errors(tables, held), held.sqrt_weights
    grown, count, least = [], 0, rms(errors)
    for trees in zip(*(own.trees(problem) for own in tables), strict=True):
        grown.append(trees)
        errors += sqrt_weights * np.hstack(
            [tree.predict(own.held) for tree, own in zip(trees, tables, strict=True)]
        )
        if rms(errors) < (1 - WORTH) * least:
            count, least = len(grown), rms(errors)
        if len(grown) >= min(count + PATIENCE, MOST_TREES):
            break
    return [Trees.joined(own[:count]) for own in zip(*grown, strict=True)]


def _variance(tiles: ValidationTiles) -> float:
    held = HeldOut.of(tiles.all)
    return rms((held.predicted - held.values) * held.sqrt_weights) ** 2
