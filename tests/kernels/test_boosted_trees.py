"""Boosted trees, against slow and obvious code."""

from itertools import islice

import numpy as np
from numpy.testing import assert_allclose, assert_array_equal

from dtucker.kernels.boosted_trees import DEPTH, LEAF_PRIOR, LEARNING_RATE, Trees, boost


def grown(table, targets, weights, count):
    return Trees.joined(list(islice(boost(table, targets, weights, np.random.default_rng(0)), count)))


def places(trees, k, table):
    return sum((table[trees.features[k, d]] > trees.thresholds[k, d]) << d for d in range(DEPTH))


def test_each_leaf_is_the_shrunk_mean_of_what_was_left():
    rng = np.random.default_rng(0)
    table, weights = rng.standard_normal((3, 1300), np.float32), rng.random(1300)
    targets = np.sin(table[0]) * table[1]
    table[1, ::7] = np.nan
    trees, total = grown(table, targets, weights, 4), np.zeros(1300)
    for k, leaves in enumerate(trees.leaves):
        where = places(trees, k, table)
        sums, counts = (np.bincount(where, w, 2**DEPTH) for w in (weights * (targets - total), weights))
        assert_allclose(leaves, LEARNING_RATE * sums / (counts + LEAF_PRIOR), atol=1e-6)
        total += leaves[where]
    assert_allclose(trees.predict(table), total, atol=1e-6)


def test_trees_learn_an_interaction_and_what_a_gap_means():
    table = np.random.default_rng(0).standard_normal((4, 8000), np.float32)
    table[2, ::3], table[3] = np.nan, np.nan
    targets = np.tanh(table[0]) * (table[1] > 0) + np.isnan(table[2])
    trees = grown(table[:, :6000], targets[:6000], np.ones(6000), 120)
    assert np.std(trees.predict(table[:, 6000:]) - targets[6000:]) < 0.1 * targets.std()


def test_no_trees_predict_zero():
    assert_array_equal(Trees.joined([]).predict(np.ones((2, 5), np.float32)), 0)
