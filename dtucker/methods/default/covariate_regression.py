"""The linear part of the term for covariates: one regression that all locations share, or one for each."""

from collections.abc import Sequence
from dataclasses import replace
from math import prod

import numpy as np

from dtucker.algebra.interpolation import kriged_slices
from dtucker.algebra.products import Array
from dtucker.algebra.tucker import whole_box, with_side
from dtucker.kernels.protocols import Kernel
from dtucker.kernels.regressions import Regressions, numbers_in_equations
from dtucker.methods.default.by_location import EQUATION_CELLS, LEARNED_LOCATIONS, ROUNDS, learn_prior
from dtucker.methods.default.training_data import FitProblem, Transformed
from dtucker.methods.default.validation_tiles import Known, ValidationTile
from dtucker.terms.by_location import LocationPrior, residual_squares
from dtucker.terms.covariates import CovariateTerm
from dtucker.terms.fill import Fill, OnPrediction

# A shared regression is learned on at most this many entries, and so are the trees.
LEARNED_ENTRIES = 2**16


def learned_entries(tiles: Sequence[ValidationTile], rng: np.random.Generator) -> list[tuple[Array, Array]]:
    """Return the flat positions and the weights of the entries of each tile that are learned on."""
    found = []
    for data in (tile.window.data for tile in tiles):
        observed = np.flatnonzero(data.values == data.values)
        chosen = np.sort(rng.choice(observed, min(len(observed), LEARNED_ENTRIES // len(tiles)), False))
        found.append((chosen, np.ones(len(chosen)) if data.weights is None else data.weights.flat[chosen]))
    return found


def regress_together(
    problem: FitProblem, term: CovariateTerm, tiles: Sequence[ValidationTile]
) -> list[CovariateTerm]:
    """Return the term of each tile, with one regression on the entries that have all their covariates."""
    terms, parts = [term.within(tile.box) for tile in tiles], []
    entries = learned_entries(tiles, problem.monitor.rng("covariates"))
    for own, tile, (chosen, weights) in zip(terms, tiles, entries, strict=True):
        data = tile.window.data
        columns = own.columns(whole_box(data.shape), data.covariates, tile.window.predicted)
        design = np.column_stack([np.broadcast_to(column, data.shape).flat[chosen] for column in columns])
        is_whole = np.isfinite(design).all(axis=1)
        parts.append(
            Regressions.of(data.values.flat[chosen][None], weights * is_whole, np.nan_to_num(design))
        )
    shared = _solve_together(_in_a_row(parts)).astype(np.float32).reshape((1,) * data.ndim + (-1,))
    return [replace(own, prior=None, coefficients=shared) for own in terms]


def has_room_by_location(term: CovariateTerm, shape: tuple[int, ...]) -> bool:
    """Return whether the driver can hold the equations of every location."""
    columns = term.kernel.fibres.design.shape[1] + len(term.units.centres) + term.builds_on_earlier
    return bool(numbers_in_equations(columns) * prod(shape) // shape[term.mode] <= EQUATION_CELLS)


def regress_by_location(
    problem: FitProblem,
    term: CovariateTerm,
    tiles: Sequence[ValidationTile],
    known: Known,
    every: Regressions | None,
) -> list[CovariateTerm]:
    """Return the term of each tile, with a regression for each location that lacks the held-out entries.

    Given the equations of `every` location, it is over all the steps, and otherwise over those of the tile.
    """
    terms, parts = [term.within(tile.box) for tile in tiles], []
    for own, tile in zip(terms, tiles, strict=True):
        if every is None:
            data, earlier = tile.window.data, [tile.window.predicted] * term.builds_on_earlier
            parts.append(own.kernel(replace(data, covariates=(*data.covariates, *earlier))))
        else:
            columns = with_side(tile.box, term.mode, slice(None))
            held = own.kernel(tile.held_block())
            parts.append(every.each(lambda array, less, columns=columns: array[columns] - less, held))
    prior = _prior_of(_in_a_row(parts), problem.monitor.rng("covariates"))
    return [
        solved(
            replace(own, prior=prior),
            part,
            {m: rows[t.box[m]] for m, rows in known.items()},
            t.window.positions,
        )
        for own, part, t in zip(terms, parts, tiles, strict=True)
    ]


def solved(
    term: CovariateTerm, equations: Regressions, known: Known, positions: Sequence[Array]
) -> CovariateTerm:
    """Return the term with each location's coefficients, kriged in the slices that are not `known`."""
    assert term.prior is not None
    coefficients = term.prior.solve(equations)
    for mode in sorted(known.keys() - {term.mode}):
        coefficients = kriged_slices(coefficients, mode, known[mode], positions[mode])
    return replace(term, coefficients=coefficients.astype(np.float32))


def equations_of_all(
    problem: FitProblem, term: CovariateTerm, earlier: Fill, unit_weight: float | None
) -> Regressions:
    """Return the equations of every location, from one pass over the data."""
    inner = OnPrediction(term.kernel, earlier) if term.builds_on_earlier else term.kernel
    kernel: Kernel[Regressions] = Transformed(inner, earlier.transform)
    name = "covariate equations" + " on earlier terms" * term.builds_on_earlier
    return problem.monitor.recall(name, lambda: problem.data.reduce(kernel, None, unit_weight))


def _prior_of(equations: Regressions, rng: np.random.Generator) -> LocationPrior:
    """Learn the prior around the regression of all locations together.

    A covariate that is constant in time shows its effect only between locations, which EM is slow to find.
    """
    centre = _solve_together(equations)
    # Taking out the held-out entries leaves rounding errors in place of an empty location's zeros.
    chosen = rng.permutation(np.flatnonzero(equations.weights > 1e-6))[:LEARNED_LOCATIONS]
    if not len(chosen):
        return LocationPrior(centre, np.ones_like(centre), 1.0)
    some = equations.each(lambda array: array[chosen])
    around = replace(some, sums_of_squares=residual_squares(some, centre), rhs=some.rhs - some.grams @ centre)
    prior = learn_prior(around, 4 * ROUNDS)[0]
    return replace(prior, mean=prior.mean + centre)


def _in_a_row(parts: Sequence[Regressions]) -> Regressions:
    first, *others = (part.shaped((-1,)) for part in parts)
    return first.each(lambda *arrays: np.concatenate(arrays), *others)


def _solve_together(equations: Regressions) -> Array:
    """Solve a row of regressions as one, with a ridge that only keeps dependent columns from blowing up."""
    total = equations.each(lambda array: array.sum(axis=0))
    return np.linalg.solve(total.grams + 1e-6 * (total.weights + 1) * np.eye(len(total.rhs)), total.rhs)
