"""Follow the penalty down on listed entries, growing the model while held-out entries gain."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from math import sqrt

import numpy as np

from dtucker.algebra.products import Array, multiply
from dtucker.algebra.tucker import Tucker, balance, constant
from dtucker.kernels import listed_sweep as sparse
from dtucker.methods.default.list_data import Listing, Split
from dtucker.methods.default.rank_growth import LEAST_GROWTH, prune
from dtucker.methods.default.rank_growth_on_lists import Pairs, extra_columns, missing_part
from dtucker.methods.default.stage import (
    PROPORTIONAL,
    STAGE_PASSES,
    STEEPEST_CUT,
    Setting,
    Stage,
    penalty_for,
    run_stage,
)

START_RANK, START_SHRINKAGE, WARM_PASSES = 6, 0.1, 8
# A column is worth trying only with this many entries for each of its rows.
ENTRIES_PER_UNKNOWN = 5
LARGEST_CORE = 2**16
CUT, OVERLAP, PATIENCE = 0.4, 0.3, 3
# A model is dead when it has shrunk so far that its penalty is this many times the share that was meant.
COLLAPSE = 100
# New directions must agree with the held-out residual by this many standard errors.
EVIDENCE = 2.0
LEAST_GAIN = 1e-3


@dataclass(frozen=True)
class Trial:
    """A stage, or no model at all, with its loss on the held-out entries."""

    stage: Stage | None
    loss: float


@dataclass(frozen=True)
class Start:
    """A balanced model to begin with, and the shrinkage that suited it."""

    model: Tucker
    shrinkage: float | None


@dataclass(frozen=True)
class State:
    """The path between two stages. `upcoming` is where the next descent starts.

    `stale` counts the stages since the last gain, and `cut` is the factor by which `shrinkage` last fell.
    """

    best: Trial
    upcoming: Tucker | None = None
    shrinkage: float = START_SHRINKAGE
    last: Stage | None = None
    turn: int = 0
    stale: int = 0
    cut: float = CUT
    finished: bool = False


@dataclass(frozen=True)
class Search:
    """One path on `split`. `pairs` gives the `Pairs` of each mode, which are found when first needed."""

    split: Split
    setting: Setting
    pairs: Callable[[], Sequence[Pairs]]
    robust: bool

    def run(self, name: str, start: Start | None = None) -> Trial:
        monitor = self.setting.monitor
        if (state := monitor.resume(name)) is None:
            state = State(Trial(None, self.loss(None)))
            if start:
                state = replace(state, upcoming=start.model, shrinkage=start.shrinkage or START_SHRINKAGE)
        while not (state.finished or monitor.halted):
            state = self._advance(state, monitor.rng(f"{name} {state.turn}"))
            state = replace(state, turn=state.turn + 1)
            monitor.note(name, state)
        best: Trial = state.best
        return best

    def loss(self, model: Tucker | None) -> float:
        """The RMS error on the held-out entries, or their mean error where outliers would decide that."""
        misses, weights = self.split.held.residual(model, np.float64), self.split.held.entries.weights
        if not len(misses):
            return 1.0 if model is None else 0.0
        mean = float(np.average(np.abs(misses) if self.robust else misses**2, weights=weights))
        return mean if self.robust else sqrt(mean)

    def _training(self, model: Tucker | None) -> Listing:
        return (
            self.split.training.reweighted(model, self.setting.floor) if self.robust else self.split.training
        )

    def _advance(self, state: State, rng: np.random.Generator) -> State:
        """Run one stage, score it, and choose the rank and shrinkage of the next."""
        setting, monitor = self.setting, self.setting.monitor
        if (model := state.upcoming or self._grow(None, self._training(None), rng)) is None:
            return replace(state, finished=True)
        training, passes = self._training(model), len(monitor.history)
        problem = training.problem
        expected = state.last.error * state.cut if state.last else state.shrinkage
        # A start has only a part of the data's size, and the penalty must follow as it gains the rest.
        for most in (STAGE_PASSES,) if state.upcoming else (WARM_PASSES, WARM_PASSES, STAGE_PASSES):
            model = model if setting.free_offset else replace(model, offset=setting.origin)
            start = Stage(model, penalty_for(state.shrinkage, model, problem.observed), expected)
            stage = run_stage(problem, start, setting, OVERLAP, most_passes=most)
            model, dead = stage.model, _is_dead(stage, problem.observed, state.shrinkage)
            if dead or monitor.halted:
                break
        trial, exact = Trial(stage, self.loss(model)), stage.error <= setting.floor
        monitor.validated(trial.loss)
        # A handful of held-out entries favours any model now and then.
        gained = trial.loss < (1 - LEAST_GAIN - 1 / (len(self.split.positions) + 2)) * state.best.loss
        best = trial if gained or (exact and trial.loss < 2 * state.best.loss) else state.best
        state = replace(state, best=best, stale=0 if gained else state.stale + 1)
        if exact or state.stale >= PATIENCE or monitor.halted:
            return replace(state, finished=True)
        if dead:
            return replace(state, upcoming=None, last=None, shrinkage=state.shrinkage * CUT)

        cut, last = CUT, state.last
        if last and last.model.rank == model.rank and stage.response(last) > PROPORTIONAL:
            # Nothing is missing from the model: only shrinkage keeps it from the data.
            model, cut = stage.trimmed(problem), max(state.cut**2 / 2, STEEPEST_CUT)
        elif len(monitor.history) - passes >= STAGE_PASSES:
            # A descent that does not settle is slowed by directions that the data does not need.
            model = stage.trimmed(problem)
        elif last:
            model = self._grow(model, training, rng) or model
        return replace(state, upcoming=model, last=stage, cut=cut, shrinkage=state.shrinkage * cut)

    def _grow(self, model: Tucker | None, training: Listing, rng: np.random.Generator) -> Tucker | None:
        """`model` and the leading part of its residual, if the held-out entries bear that part out."""
        setting, shape, observed = self.setting, training.entries.shape, training.problem.observed
        base = model or constant(shape, 0.0 if setting.free_offset else setting.origin)
        rank = model.rank if model else (0,) * len(shape)
        wanted = max(LEAST_GROWTH, max(rank) // 2) if model else START_RANK
        wanted = int(np.clip(observed / (ENTRIES_PER_UNKNOWN * sum(shape)), 1, wanted))
        extra = extra_columns(rank, setting.limit, wanted, LARGEST_CORE)
        if not any(extra) or (model and model.unknowns > observed):
            return None
        residual = training.holding(training.residual(base))
        known = [factor[:, :r] for factor, r in zip(base.factors, rank, strict=True)]
        part = missing_part(residual, known, extra, self.pairs(), rng)
        step = _agreement(part, residual)[1]
        held = self.split.held.reweighted(base, setting.floor) if self.robust else self.split.held
        if not step > 0 or (model and _agreement(part, held.holding(held.residual(base)))[0] < EVIDENCE):
            return None
        old = multiply(base.core, [new.T @ f for new, f in zip(part.factors, base.factors, strict=True)])
        return balance(prune(Tucker(old + step * part.core, part.factors, base.offset), 0))


def _is_dead(stage: Stage, observed: int, shrinkage: float) -> bool:
    """Whether the penalty has left next to nothing of the model."""
    return not stage.model.core.any() or stage.shrinkage_share(observed) > COLLAPSE * shrinkage


def _agreement(part: Tucker, residual: Listing) -> tuple[float, float]:
    """In how many standard errors `part` agrees with `residual`, and the multiple of it that fits best."""
    entries, size = residual.entries, float(np.linalg.norm(part.core))
    if not size:
        return 0.0, 0.0
    # Scaled to an RMS of about one, which float32 holds however many cells there are.
    unit = Tucker(part.core / size, tuple(factor * sqrt(len(factor)) for factor in part.factors))
    predicted = sparse.predict(unit.astype(np.float32), entries.indices, entries.layout)
    weighted: Array = predicted if entries.weights is None else predicted * entries.weights
    products = np.nan_to_num(weighted * entries.values, copy=False)
    total, spread = products.sum(dtype=float), np.einsum("i,i", products, products, dtype=float)
    curvature = np.einsum("i,i", weighted, predicted, dtype=float)
    if not spread:
        return 0.0, 0.0
    return float(total / sqrt(spread)), float(total / curvature * sqrt(entries.size) / size)
