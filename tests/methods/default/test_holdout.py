import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.ndimage import binary_erosion

from dtucker.execution.tensors.in_memory import ArrayTensor
from dtucker.kernels.block import Block
from dtucker.methods.default.gap_pattern import GapPattern
from dtucker.methods.default.holdout import hold_out, is_gain
from dtucker.methods.default.training_data import Sample
from tests.dense import with_gaps
from tests.fields import cloudy


def split_of(values, seed=0):
    gaps = GapPattern.of(values, Block(values).counts())
    return hold_out(Sample(Block(values), ArrayTensor), gaps, np.random.default_rng(seed))


def hidden_by(split):
    hidden = np.zeros(split.training.block.values.shape, bool)
    hidden.flat[split.positions] = True
    return hidden


def test_scattered_gaps_are_imitated_by_scattered_entries():
    split = split_of(with_gaps(np.ones((30, 30, 30)), 0.5))
    assert (split.contiguous_share, split.contiguous.any()) == (0, False)
    assert len(split.positions) == pytest.approx(0.04 * 13500, rel=0.1)


def test_clouds_are_imitated_by_patches():
    split = split_of(cloudy()[1])
    assert split.contiguous_share > 0.9
    # Entries at random would hardly ever have their four neighbours hidden too.
    assert binary_erosion(hidden_by(split), [[[0, 1, 0], [1, 1, 1], [0, 1, 0]]]).sum() > 0.1 * len(
        split.positions
    )


def test_missing_fibres_are_imitated_by_whole_fibres():
    values = np.where(np.random.default_rng(0).random((30, 20, 1)) < 0.25, np.nan, np.ones((30, 20, 24)))
    split = split_of(values)
    assert set(hidden_by(split).sum(axis=2).ravel()) == {0, 24}


def test_an_empty_slice_is_not_imitated():
    values = with_gaps(np.ones((30, 30, 30)), 0.5)
    values[4] = np.nan
    assert split_of(values).contiguous_share == 0


@given(
    st.integers(0, 1000), st.floats(0.05, 0.9), st.sampled_from([(1, 1, 1), (1, 4, 3), (6, 1, 1), (1, 12, 9)])
)
def test_a_hold_out_takes_only_observed_entries_and_empties_no_slice(seed, share, block):
    lots = np.random.default_rng(seed).random([n // side for n, side in zip((6, 12, 9), block, strict=True)])
    values = np.where(np.kron(lots < share, np.ones(block)), np.arange(648.0).reshape(6, 12, 9), np.nan)
    split = split_of(values, seed)
    np.testing.assert_array_equal(split.values, split.positions)
    assert np.isnan(split.training.block.values.flat[split.positions]).all()
    for before, after in zip(Block(values).counts(), split.training.block.counts(), strict=True):
        np.testing.assert_array_equal(before > 0, after > 0)


def test_a_few_outliers_do_not_flip_a_choice():
    misses = np.random.default_rng(0).standard_normal(2000)
    better, worse = 0.8 * misses, misses.copy()
    better[:4], worse[:4] = 30, 20
    assert np.mean(better**2) > np.mean(worse**2)
    assert is_gain(better, worse)
