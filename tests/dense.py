"""Slow, obvious maths to compare against, and tensors whose completion is known."""

import numpy as np

from dtucker.algebra.tucker import Tucker


def multiply_out(core, factors):
    for mode, factor in enumerate(factors):
        core = np.moveaxis(np.tensordot(factor, core, (1, mode)), 0, mode)
    return core


def dense(model):
    return multiply_out(model.core, model.factors) + model.offset


def loss(model, values):
    return 0.5 * np.nansum((dense(model) - values) ** 2)


def gradient(model, values):
    """Equations 15 to 17 of Filipović and Jukić."""
    residual = np.nan_to_num(dense(model) - values)
    factors = []
    for mode in range(values.ndim):
        others = [m for m in range(values.ndim) if m != mode]
        rest = [np.eye(f.shape[1]) if m == mode else f for m, f in enumerate(model.factors)]
        factors.append(np.tensordot(residual, multiply_out(model.core, rest), (others, others)))
    return Tucker(multiply_out(residual, [f.T for f in model.factors]), tuple(factors), residual.sum())


def random_model(shape, rank, seed=0, offset=0.0):
    rng = np.random.default_rng(seed)
    rank = np.broadcast_to(rank, len(shape))
    factors = tuple(rng.standard_normal(sides) for sides in zip(shape, rank, strict=True))
    return Tucker(rng.standard_normal(rank), factors, offset)


def with_gaps(truth, observed=0.3, noise=0.0, seed=1):
    """`noise` is a share of the spread."""
    rng = np.random.default_rng(seed)
    seen = rng.random(truth.shape) < observed
    if noise:
        truth = truth + noise * truth.std() * rng.standard_normal(truth.shape, truth.dtype)
    return np.where(seen, truth, np.nan)


def problem(shape=(20, 20, 20), rank=2, observed=0.3, noise=0.0, dtype=np.float64, seed=0):
    """A tensor of exact rank, and a copy with gaps."""
    truth = dense(random_model(shape, rank, seed)).astype(dtype)
    return truth, with_gaps(truth, observed, noise, seed + 1)


def rms(values):
    return float(np.sqrt(np.mean(np.square(values, dtype=np.float64))))


def gap_error(filled, truth, gappy):
    """The error on the gaps, relative to the spread."""
    return rms((np.asarray(filled) - truth)[np.isnan(gappy)]) / truth.std(dtype=np.float64)


def assert_completes(filled, truth, gappy, error=1e-6):
    filled, seen = np.asarray(filled), ~np.isnan(gappy)
    assert filled[seen].tobytes() == gappy[seen].astype(filled.dtype).tobytes()
    assert gap_error(filled, truth, gappy) < error
