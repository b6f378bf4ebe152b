"""The default method's error on real tensors that TensorLy and Matplotlib ship must not grow.

`ERRORS` has the RMSE of version 0.1.0 on the hidden entries, as the median over `random_state` 0 to 3.
Lower a figure when the method improves on it.
"""

from functools import cache

import numpy as np
import pytest
from matplotlib import cbook, image
from tensorly import datasets

import dtucker
from tests.dense import rms


def photograph():
    with cbook.get_sample_data("grace_hopper.jpg") as file:
        return image.imread(file, "jpg")[100:340:4, 140:380:4]


def kinetics():
    stored = datasets.load_kinetic()
    return np.where(stored.missing_values_position, np.nan, stored.tensor)[:12, :, :, ::3]


# Each tensor, with the sides of the blocks that are hidden in it. None is a whole fibre.
TENSORS = {
    "photograph": (photograph, (4, 4, None)),
    "terrain": (lambda: cbook.get_sample_data("jacksboro_fault_dem.npz")["elevation"][:100, :100], (5, 5)),
    "hyperspectral": (lambda: datasets.load_indian_pines().tensor[:28, :28, ::10], (3, 3, None)),
    "kinetics": (kinetics, (1, None, None, 2)),
    "serology": (lambda: datasets.load_covid19_serology().tensor[:200], (1, None, 1)),
}
ERRORS = {
    ("photograph", "random"): 14.47,
    ("photograph", "blocks"): 35.5,
    ("terrain", "random"): 4.3,
    ("terrain", "blocks"): 11.23,
    ("hyperspectral", "random"): 149.3,
    ("hyperspectral", "blocks"): 212.0,
    ("kinetics", "random"): 16.83,
    ("kinetics", "blocks"): 20.6,
    ("serology", "random"): 0.7138,
    ("serology", "blocks"): 0.875,
}


def hide(name, gaps):
    """The tensor, and where half of it is hidden at random or a quarter in blocks."""
    load, sides = TENSORS[name]
    truth, rng = np.asarray(load(), np.float32), np.random.default_rng(0)
    if gaps == "random":
        return truth, rng.random(truth.shape) < 0.5
    rows = [np.arange(n) // (side or n) for n, side in zip(truth.shape, sides, strict=True)]
    return truth, rng.random([block[-1] + 1 for block in rows])[np.ix_(*rows)] < 0.25


@cache
def measure(name, gaps, random_state=0):
    """The RMSE on the hidden entries, and the share of them within 1.645 standard errors."""
    truth, hidden = hide(name, gaps)
    data, scored = np.where(hidden, np.nan, truth), hidden & ~np.isnan(truth)
    model = dtucker.fit(data, random_state=random_state)
    errors = (model.fill(data) - truth)[scored]
    return rms(errors), np.mean(np.abs(errors) <= 1.645 * model.uncertainty(data)[scored])


@pytest.mark.parametrize(("name", "gaps"), ERRORS)
def test_no_real_tensor_is_filled_much_worse_than_it_was(name, gaps):
    error, covered = measure(name, gaps)
    assert error < 1.1 * ERRORS[name, gaps]
    assert 0.8 < covered < 0.97


def test_real_tensors_are_filled_as_well_as_they_were_on_the_whole():
    ratios = [measure(*case)[0] / error for case, error in ERRORS.items()]
    assert np.exp(np.mean(np.log(ratios))) < 1.025
