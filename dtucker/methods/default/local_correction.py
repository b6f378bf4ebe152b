"""Choosing the local correction: which Gaussian fields, in which shares, kriged for how many steps."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from itertools import combinations, product

import numpy as np

from dtucker.algebra.products import Array
from dtucker.kernels.protocols import Each
from dtucker.methods.default.field_learning import Kind, learn_field
from dtucker.methods.default.scoring import outlier_knee
from dtucker.methods.default.validation_tiles import Held, Probe
from dtucker.methods.monitor import Monitor
from dtucker.terms.local_correction import Field, View, Window
from dtucker.terms.tiles import Tiling

# A field is learned on about this many cells, in rounds of about this many cell-steps.
LEARNED_CELLS, ROUND_WORK = 600_000, 1_200_000
ROUNDS = 6
# The fields that are kept go on learning on all the entries, with CARE times the steps. That would overfit
# bases with more entries than the share FEW of the cells, so those are learned afresh, as was validated.
CARE, FEW = 3, 0.002
FEWEST_STEPS, MOST_STEPS = 2, 64
# A field, or a doubling of the steps, must lower the error by this share. Large data asks more for its time.
WORTH, WORTH_WHEN_LARGE, LARGE_CELLS = 0.004, 0.05, 2**26
# With several folds the data is small, so a field is cheap, and the shares are noisy enough to be evened out.
CHEAP, EVENING = 0.25, 0.3


@dataclass(frozen=True)
class Blend:
    """The fields, as learned on the first fold, and what they add at the held-out entries."""

    fields: tuple[Field, ...]
    weights: tuple[float, ...]
    steps: int
    correction: Array


def kinds(
    tiling: Tiling, orders: Sequence[Sequence[int]], floor: float | None, residual_only: bool
) -> list[Kind]:
    """`orders` are sets of modes that may have waves, the likeliest first.

    A mode can have a basis of its own only if every tile has all of its rows.
    """
    whole = [axis.size == axis.length for axis in tiling.axes]
    learned = [tuple(own and mode not in modes for mode, own in enumerate(whole)) for modes in (*orders, ())]
    on_signal = [] if residual_only else [Kind(View(False, floor), bases) for bases in dict.fromkeys(learned)]
    return [*on_signal, Kind(View(True, floor), learned[0])]


def learn(name: str, windows: Sequence[Window], start: Kind | Field, monitor: Monitor, each: Each) -> Field:
    size = windows[0].values.size
    windows = windows[: max(LEARNED_CELLS // size, 1 + (size < 2 * LEARNED_CELLS))]
    if isinstance(start, Field):
        learned = tuple(basis is not None for basis in start.bases)
        if sum(basis.size for basis in start.bases if basis is not None) > FEW * size * len(windows):
            start = Kind(start.view, learned)
    care = CARE if isinstance(start, Field) else 1
    steps = int(np.clip(care * ROUND_WORK / (size * len(windows)), 3 * care, 20 + 4 * care))
    monitor.read(0)
    return monitor.recall(name, lambda: learn_field(windows, start, ROUNDS, steps, monitor.rng(name), each))


def choose_blend(
    folds: Sequence[Sequence[Probe]], tried: Sequence[Kind], cells: int, monitor: Monitor, each: Each
) -> Blend | None:
    """The best blend of fields of the `tried` kinds, or None if the prediction is as good without."""
    held = Held.of([probe for fold in folds for probe in fold])
    small = len(folds) > 1
    worth = WORTH if cells < LARGE_CELLS else WORTH_WHEN_LARGE
    fields: list[list[Field]] = [[] for _ in tried]
    for (j, kind), (k, fold) in product(enumerate(tried), enumerate(folds)):
        fields[j].append(learn(f"field {j} fold {k}", [probe.window for probe in fold], kind, monitor, each))
        if monitor.halted:
            return None
    misses = held.values - held.predicted
    # Each kind of gap is judged against its own error. Otherwise the harder kind alone would decide.
    power = np.where(
        held.solid, *(np.mean(misses[kind] ** 2) if kind.any() else 1 for kind in (held.solid, ~held.solid))
    )
    emphasis = np.sqrt(held.weights / np.maximum(power, 1e-30))

    def at(steps: int, fields: list[list[Field]]) -> tuple[Blend, list[list[Field]], float]:
        monitor.read(0)
        jobs = [
            (field, probe) for row in fields for field, fold in zip(row, folds, strict=True) for probe in fold
        ]
        changes = np.concatenate(list(each(partial(_change, steps), jobs))).reshape(len(fields), -1).T
        kept, weights, error = _shares(
            changes * emphasis[:, None],
            misses * emphasis,
            worth * (CHEAP if small else 1),
            bool(monitor.options.local),
        )
        if small and kept:
            weights += EVENING * (weights.mean() - weights)
        blend = Blend(
            tuple(fields[j][0] for j in kept), tuple(map(float, weights)), steps, changes[:, kept] @ weights
        )
        return blend, [fields[j] for j in kept], error

    scored = sum(probe.window.values.size for fold in folds for probe in fold)
    steps = 1 if cells >= LARGE_CELLS else int(np.clip(8 * ROUND_WORK / max(scored, cells), FEWEST_STEPS, 16))
    best, fields, error = at(steps, fields)
    while fields and 2 * best.steps <= MOST_STEPS and not monitor.halted:
        longer, kept_fields, less = at(2 * best.steps, fields)
        if less > (1 - worth) * error:
            break
        best, fields, error = longer, kept_fields, less
    return best if best.fields else None


def _change(steps: int, job: tuple[Field, Probe]) -> Array:
    field, probe = job
    return probe.at(field.estimate(probe.window, steps) - probe.window.predicted)


def _shares(changes: Array, misses: Array, worth: float, forced: bool) -> tuple[list[int], Array, float]:
    """The columns of `changes` that are worth having, their shares, and the error that they leave."""
    from scipy.optimize import nnls

    # One step of reweighting keeps a few outliers from deciding.
    left = np.abs(misses - changes @ nnls(changes, misses)[0])
    damping = np.sqrt(np.minimum(outlier_knee(left) / np.maximum(left, 1e-30), 1))
    changes, misses = changes * damping[:, None], misses * damping
    best: tuple[float, list[int], Array, float] | None = None
    for count in range(int(forced), changes.shape[1] + 1):
        for kept in map(list, combinations(range(changes.shape[1]), count)):
            weights = nnls(changes[:, kept], misses)[0] if kept else np.zeros(0)
            weights /= max(weights.sum(), 1)
            error = float(np.linalg.norm(misses - changes[:, kept] @ weights))
            if best is None or error * (1 + worth) ** count < best[0]:
                best = error * (1 + worth) ** count, kept, weights, error
    assert best is not None
    return best[1:]
