"""Kinds of gap. Each takes a generator, a shape and the modes of the map, and is true at the hidden cells."""

import numpy as np

from benchmarks.made_up.data import log_uniform, rough_noise


def _run(rng, length, shortest, longest):
    """A slice that covers between two shares of a length."""
    size = max(1, round(length * rng.uniform(shortest, longest)))
    start = rng.integers(length - size + 1)
    return slice(start, start + size)


def _some(rng, count, fewest, most):
    """Between two shares of the numbers below a count, and at least one."""
    return rng.choice(count, max(1, round(count * rng.uniform(fewest, most))), replace=False)


def _places(rng, shape, space):
    """True at one region of a map through time, or else at some of the sensors or fibres."""
    places = np.zeros(shape[1:], bool)
    if space:
        places[tuple(_run(rng, side, 0.3, 0.7) for side in shape[1:])] = True
    else:
        places.flat[_some(rng, places.size, 0.15, 0.5)] = True
    return places


def _stripes(rng, shape, space, angle, spacing, share):
    """Parallel stripes that cover a share of the map, and lie elsewhere at each step in time."""
    index = np.indices(shape, sparse=True)
    across = np.cos(angle) * index[space[0]] + np.sin(angle) * index[space[1]]
    shift = rng.random() if 0 in space else rng.random(shape[0])[index[0]]
    return np.broadcast_to((across / spacing + shift) % 1 < share, shape)


def light_scatter(rng, shape, space):
    return rng.random(shape) < rng.uniform(0.05, 0.3)


def heavy_scatter(rng, shape, space):
    return rng.random(shape) < rng.uniform(0.6, 0.9)


def clouds(rng, shape, space):
    """Ragged patches, which are new at each step in time and the same in every colour."""
    lengths = [rng.uniform(0.05, 0.15) * side * (mode in space) for mode, side in enumerate(shape)]
    kept = max(space) + 1
    cover = rough_noise(rng, shape[:kept], lengths[:kept])
    hidden = cover > np.quantile(cover, rng.uniform(0.35, 0.85))
    return np.broadcast_to(np.expand_dims(hidden, tuple(range(kept, len(shape)))), shape)


def patches(rng, shape, space):
    """Boxes, which take every colour of a picture."""
    hidden, share = np.zeros(shape, bool), rng.uniform(0.08, 0.3)
    sides = shape[:2] if 0 in space else shape
    while hidden.mean() < share:
        hidden[tuple(_run(rng, side, 0.1, 0.35) for side in sides)] = True
    return hidden


def dropouts(rng, shape, space):
    """Many short runs, in one series at a time."""
    hidden, share = np.zeros(shape, bool), rng.uniform(0.05, 0.3)
    longest = rng.uniform(10, 50)
    while hidden.mean() < share:
        start, *place = rng.integers(shape)
        hidden[start : start + round(log_uniform(rng, 2, longest)), *place] = True
    return hidden


def long_outages(rng, shape, space):
    """One region is out for a long time, or some sensors are, each at a time of its own."""
    hidden, places = np.zeros(shape, bool), _places(rng, shape, space)
    for place in [(places,)] if space else np.argwhere(places):
        hidden[_run(rng, shape[0], 0.1, 0.5), *place] = True
    return hidden


def short_records(rng, shape, space):
    """A region or some sensors begin late, or end early."""
    hidden = np.zeros(shape, bool)
    hidden[: round(shape[0] * rng.uniform(0.4, 0.85)), _places(rng, shape, space)] = True
    return hidden[:: rng.choice([1, -1])]


def single_slices(rng, shape, space):
    hidden = np.zeros(shape, bool)
    hidden[_some(rng, shape[0], 0.05, 0.25)] = True
    return hidden


def runs_of_slices(rng, shape, space):
    hidden = np.zeros(shape, bool)
    for _ in range(rng.integers(1, 4)):
        hidden[_run(rng, shape[0], max(0.02, 2 / shape[0]), max(0.1, 3 / shape[0]))] = True
    return hidden


def fibres(rng, shape, space):
    """Whole fibres along one mode."""
    mode = rng.integers(len(shape))
    return np.broadcast_to(rng.random((*shape[:mode], 1, *shape[mode + 1 :])) < rng.uniform(0.1, 0.5), shape)


def ungauged_sites(rng, shape, space):
    hidden = np.zeros(shape, bool)
    hidden[:, _some(rng, shape[1], 0.1, 0.3)] = True
    return hidden


def tracks(rng, shape, space):
    """All but the thin, crossing tracks of a satellite or a survey."""
    angle, spacing = rng.uniform(0.2, 0.8), rng.uniform(6, 14)
    rising, falling = (_stripes(rng, shape, space, a, spacing, 1 / spacing) for a in (angle, -angle))
    return ~(rising | falling)


def swaths(rng, shape, space):
    """The broad stripes between a satellite's passes."""
    spacing = rng.uniform(0.3, 0.9) * min(shape[mode] for mode in space)
    return _stripes(rng, shape, space, rng.uniform(1, 2.1), spacing, rng.uniform(0.2, 0.6))


def lattice(rng, shape, space):
    """A map is seen at every second or third row and column, or some sensors report at a slower rate."""
    index = np.indices(shape)
    if space:
        return (index[list(space)] % rng.integers(2, 4)).any(axis=0)
    return (index[0] % rng.integers(2, 7) > 0) & _places(rng, shape, space)
