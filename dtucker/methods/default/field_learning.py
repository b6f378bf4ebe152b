"""Learning a Gaussian field from tiles with gaps: a variance for each coefficient, and bases for short modes.

Each round krigs the data, and also a draw from the field under the same gaps. At the maximum of the
likelihood the two have the same power in every band, so their ratio corrects the variances. Unlike EM,
that does not slow down as the gaps grow.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, product

import numpy as np

from dtucker.algebra.interpolation import log_spaced_interpolation
from dtucker.algebra.products import Array, mode_inner, mode_product, multiply, outer
from dtucker.kernels.protocols import Each
from dtucker.terms.field_layout import Layout
from dtucker.terms.kriging import Prior, krige, prior_on
from dtucker.terms.local_correction import Field
from dtucker.terms.window import FieldTarget, Window

# Variances are a product of one fine curve for each mode and one coarse table over all modes.
FINE_RATIO, COARSE_RATIO = 1.3, 2.0
# A band with fewer coefficients than about this keeps the variance that its neighbours give it.
INERTIA = 5.0
SMALLEST_VARIANCE = 1e-9
# Tiles of fewer cells, such as those of a long series, would spend their time in calls unless stacked.
STACKED_CELLS = 2**15


@dataclass(frozen=True)
class _Tile:
    """The state of learning on one tile, of which `filled` is the latest mean of the field.

    A draw from the field colours the fixed white `noise`, and `miss` is how far kriging it was off.
    """

    values: Array
    filled: Array
    trust: Array
    positions: tuple[Array, ...]
    noise: Array
    miss: Array


@dataclass(frozen=True)
class FieldKind:
    """A field to learn. The modes in `bases` have bases of their own, which begin as these."""

    target: FieldTarget
    layout: Layout
    bases: tuple[Array | None, ...]


def learn_field(
    windows: Sequence[Window], kind: FieldKind, rounds: int, steps: int, rng: np.random.Generator, each: Each
) -> Field:
    """Learn the field of the `windows`, starting from the data with the prediction's fill."""
    windows = [window.arranged(kind.layout) for window in windows]
    shape, tiles = windows[0].data.shape, []
    for window in windows:
        (values, guess, _), trust = kind.target.forward(window), window.trust
        signs = rng.integers(2, size=shape, dtype=np.int8).astype(np.float32) * 2 - 1
        # Signs in the waves' basis have the same power in every band, which leaves the ratio less to chance.
        noise = prior_on([None] * len(shape), window.positions, signs).synthesise(signs)
        filled = values * trust + guess * (1 - trust)
        tiles.append(_Tile(values, filled, trust, window.positions, noise, np.zeros_like(values)))
    stacks = _stacks(tiles)
    field, has_bases = _first_field(kind, tiles), any(basis is not None for basis in kind.bases)
    for turn in range(rounds):
        solved = list(each(partial(_solve, field, steps), [*product(stacks, (False, True))]))
        data, draws = list(chain(*solved[::2])), list(chain(*solved[1::2]))
        pairs = zip(solved[::2], solved[1::2], strict=True)
        stacks = [[replace(a, miss=b.miss) for a, b in zip(*pair, strict=True)] for pair in pairs]
        tiles = list(chain(*stacks))
        if has_bases and turn % 2 and turn < rounds - 1:
            field = _refit(field, tiles, [tile.filled + tile.miss for tile in tiles], sweeps=2)
        else:
            found, expected = (_power(field, tiles, [t.filled for t in group]) for group in (data, draws))
            field = replace(field, variances=_rescale(field.variances, found, expected))
    doubts = np.concatenate([tile.miss[(tile.trust == 0) & (tile.miss != 0)] ** 2 for tile in tiles])
    # The median is taken because land, which is far from any observed value, would dominate a mean.
    return replace(field, gap_variance=2 * float(np.median(doubts)) if len(doubts) else 0.0)


def _first_field(kind: FieldKind, tiles: Sequence[_Tile]) -> Field:
    shape = [
        n if own is None else own.shape[1] for n, own in zip(tiles[0].filled.shape, kind.bases, strict=True)
    ]
    power = sum(float(np.mean(tile.filled**2)) for tile in tiles) / len(tiles) + SMALLEST_VARIANCE
    field = Field(kind.target, kind.layout, kind.bases, np.full(shape, power, np.float32), 0.0)
    for _ in range(1 + any(basis is not None for basis in kind.bases)):
        field = _refit(field, tiles, [tile.filled for tile in tiles], sweeps=4)
    return field


def _prior(field: Field, tile: _Tile) -> Prior:
    return prior_on(field.bases, tile.positions, field.variances)


def _stacks(tiles: Sequence[_Tile]) -> list[list[_Tile]]:
    """Group the small tiles whose rows are spaced alike, and which so have the same prior."""
    groups: dict[object, list[_Tile]] = {}
    for k, tile in enumerate(tiles):
        spacing = tuple((rows - rows[0]).round(6).tobytes() for rows in tile.positions)
        groups.setdefault(spacing if tile.values.size < STACKED_CELLS else k, []).append(tile)
    return list(groups.values())


def _solve(field: Field, steps: int, job: tuple[list[_Tile], bool]) -> list[_Tile]:
    """Krige the data of a stack of tiles, or a draw for each."""
    tiles, draw = job
    prior = _prior(field, tiles[0])
    if not draw:
        means = _krige_together([(t.values, t.filled, t.trust) for t in tiles], prior, steps)
        return [replace(tile, filled=mean) for tile, mean in zip(tiles, means, strict=True)]
    truths, problems = (
        [prior.synthesise(np.sqrt(field.variances) * prior.analyse(t.noise)) for t in tiles],
        [],
    )
    for tile, truth in zip(tiles, truths, strict=True):
        # The draw starts from as good a guess as the data did, so an unfinished descent treats both alike.
        guess = np.zeros_like(truth) if field.target.residual and not tile.miss.any() else truth - tile.miss
        problems.append((truth + _extra_noise(tile, prior), guess, tile.trust))
    solved = zip(tiles, truths, _krige_together(problems, prior, steps), strict=True)
    return [replace(tile, filled=mean, miss=truth - mean) for tile, truth, mean in solved]


def _krige_together(problems: Sequence[tuple[Array, Array, Array]], prior: Prior, steps: int) -> list[Array]:
    """Krige several tiles as one, along a further mode in which they are independent."""
    if (count := len(problems)) == 1:
        return [krige(*problems[0], prior, steps)]
    values, guess, trust = map(np.stack, zip(*problems, strict=True))
    bases, variances = (np.eye(count, dtype=np.float32), *prior.bases), np.stack([prior.variances] * count)
    return list(krige(values, guess, trust, Prior(bases, (None, *prior.positions), variances), steps))


def _extra_noise(tile: _Tile, prior: Prior) -> Array | float:
    """Return the noise that kriging takes the entries of partial trust to have, as a fixed draw."""
    if not (partly := (tile.trust > 0) & (tile.trust < 1)).any():
        return 0.0
    noise, trust = np.zeros_like(tile.trust), tile.trust[partly]
    white = np.random.default_rng(0).standard_normal(len(trust))
    noise[partly] = white * np.sqrt((1 / trust.astype(float) - 1) / prior.precisions.mean())
    return noise


def _power(field: Field, tiles: Sequence[_Tile], arrays: Sequence[Array]) -> Array:
    return np.asarray(sum(_prior(field, t).analyse(a) ** 2 for t, a in zip(tiles, arrays, strict=True)))


def _refit(field: Field, tiles: Sequence[_Tile], arrays: Sequence[Array], sweeps: int) -> Field:
    """Return the field with the bases and variances of complete `arrays`."""
    coefficients = [_prior(field, tile).analyse(array) for tile, array in zip(tiles, arrays, strict=True)]
    bases = list(field.bases)
    for mode, basis in enumerate(bases):
        if basis is not None:
            # Half whitened: the strong fibres matter most, but are too few to be trusted alone.
            weight = field.variances.mean(axis=mode, keepdims=True) ** -0.5
            gram = sum(mode_inner(part * weight, part, mode).astype(np.float64) for part in coefficients)
            rotation = np.linalg.eigh(gram)[1][:, ::-1].astype(np.float32)
            bases[mode] = basis @ rotation
            coefficients = [mode_product(part, rotation.T, mode) for part in coefficients]
    variances, power = field.variances, np.asarray(sum(part**2 for part in coefficients))
    for _ in range(sweeps):
        variances = _rescale(variances, power, len(tiles) * variances)
    return replace(field, bases=tuple(bases), variances=variances)


def _rescale(variances: Array, found: Array, expected: Array) -> Array:
    """Return `variances` times a smooth version of `found / expected`."""
    found, expected = found / variances, expected / variances
    ones = [np.ones((1, length), np.float32) for length in variances.shape]
    curves = list(ones)
    for mode, length in enumerate(variances.shape):
        hats = log_spaced_interpolation(length, FINE_RATIO)
        above, below = multiply(found, ones, mode).ravel(), multiply(expected, curves, mode).ravel()
        curves[mode] = np.exp(hats @ np.log((above @ hats + INERTIA) / (below @ hats + INERTIA)))[None]
    factor = outer([curve[0] for curve in curves])
    table = [log_spaced_interpolation(length, COARSE_RATIO) for length in variances.shape]
    expected *= factor
    sums = [multiply(array, [hats.T for hats in table]) + INERTIA for array in (found, expected)]
    factor *= np.exp(multiply(np.log(sums[0] / sums[1]), table))
    factor *= variances
    least = SMALLEST_VARIANCE * max(float(factor.mean()), SMALLEST_VARIANCE)
    return np.asarray(np.maximum(factor, least, out=factor))
