"""Carrying a model of a central sub-grid to every row of the data."""

from dataclasses import replace
from math import prod

import numpy as np

from dtucker.algebra.products import Array
from dtucker.algebra.tucker import balance, hosvd
from dtucker.methods.default.fold_in import fold_in
from dtucker.methods.default.grids import size, within
from dtucker.methods.default.residual_tests import is_correlated
from dtucker.methods.default.stage import Stage
from dtucker.methods.default.subsamples import Level, Units
from dtucker.terms.low_rank import take_broadcast


def widen(
    stage: Stage, level: Level, shape: tuple[int, ...], units: Units, means: Array | None, untested: bool
) -> tuple[Stage, bool]:
    """The stage with rows from the arms; and, unless `untested`, whether their residual is correlated."""
    factors, correlated = [], False
    for mode, length in enumerate(shape):
        grid, values = level.along(mode)
        values, model = units.standardise(values), stage.model.crop(within(grid, level.grid))
        if means is not None:
            values -= take_broadcast(means, grid)
        factor = np.zeros((length, stage.model.rank[mode]))
        if mode in level.arms:
            factor[grid[mode]] = fold_in(model, values, mode, stage.penalty)
        factor[level.grid[mode]] = stage.model.factors[mode]
        factors.append(factor)
        if not (untested or correlated):
            arm = replace(
                model, factors=(*model.factors[:mode], factor[grid[mode]], *model.factors[mode + 1 :])
            )
            correlated = is_correlated(values - arm.astype(values.dtype).dense(), mode)
    # Balancing the longer factors rescales the penalty that stands for the same prior.
    penalty = stage.penalty * (size(level.grid) / prod(shape)) ** (1 / (len(shape) + 1))
    model = balance(hosvd(replace(stage.model, factors=tuple(factors)))[0])
    return Stage(model, penalty, stage.error), correlated
