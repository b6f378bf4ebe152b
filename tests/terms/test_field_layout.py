"""How a layout arranges a tile for its field, against loops over the steps."""

import json

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from dtucker.terms.field_layout import WRAPPED_ROWS, Drift, Fold, Layout

# Steps with an outage, in cycles of six of which the fifth phase never occurs and the third cycle is lost.
STEPS = np.array([step for step in range(28) if step % 6 != 4 and step != 7 and step // 6 != 2], float)
SHAPE = (3, len(STEPS), 5)
POSITIONS = (np.arange(3.0), STEPS, np.arange(5.0))
TILE = np.random.default_rng(0).standard_normal(SHAPE)
FOLD, DRIFT = Fold.of(1, 6.0, STEPS), Drift(1, (1, 0, -2))
LAYOUTS = {
    "plain": Layout(SHAPE),
    "folded": Layout(SHAPE, FOLD),
    "drifting": Layout(SHAPE, drift=DRIFT),
    "wrapping": Layout(SHAPE, wraps=(2,)),
    "all three": Layout(SHAPE, FOLD, DRIFT, (2,)),
}


def test_a_fold_puts_each_step_at_its_cycle_and_phase():
    cycles, phases = [0, 1, 3, 4], [0, 1, 2, 3, 5]
    expected = np.full((3, 4, 5, 5), np.nan)
    for row, step in enumerate(STEPS):
        expected[:, cycles.index(step // 6), phases.index(step % 6)] = TILE[:, row]
    assert_array_equal(LAYOUTS["folded"].arrange(TILE, POSITIONS, np.nan), expected)
    assert [line.tolist() for line in LAYOUTS["folded"].field_positions(POSITIONS)[1:3]] == [cycles, phases]


def test_a_year_of_days_folds_without_slipping():
    days = np.arange(20 * 365.0)
    cycles, rows, phases = Fold.of(0, 365.25, days).places(days)
    assert len(cycles) == 20
    assert_allclose((rows + phases / 366) * 365.25, days, atol=0.5)


@pytest.mark.parametrize("steps", [[0, 2, 1, 3], [0, 1, 1.01, 2]], ids=["out of order", "repeated"])
def test_steps_that_do_not_each_have_a_later_slot_are_not_folded(steps):
    assert Fold.of(0, 3.0, np.array(steps, float)) is None


def test_a_pattern_that_drifts_stands_still_also_across_an_outage():
    moving = np.empty(SHAPE)
    for y, row, x in np.ndindex(SHAPE):
        moving[y, row, x] = TILE[(y - int(STEPS[row])) % 3, 0, (x + 2 * int(STEPS[row])) % 5]
    assert_array_equal(LAYOUTS["drifting"].arrange(moving, POSITIONS), np.broadcast_to(TILE[:, :1], SHAPE))


def test_a_mode_that_wraps_goes_on_round_at_both_ends():
    expected = np.pad(TILE, [(0, 0), (0, 0), (WRAPPED_ROWS, WRAPPED_ROWS)], "wrap")
    assert_array_equal(LAYOUTS["wrapping"].arrange(TILE, POSITIONS), expected)


@pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)
def test_a_tile_comes_back_as_it_was_and_so_does_a_stored_layout(layout):
    given = TILE.copy()
    arranged = layout.arrange(given, POSITIONS, np.nan)
    assert arranged.shape == tuple(map(len, layout.field_positions(POSITIONS)))
    assert_array_equal(layout.restore(arranged, POSITIONS), TILE)
    assert_array_equal(given, TILE)
    assert Layout.from_attrs(json.loads(json.dumps(layout.to_attrs()))) == layout


def test_tiles_of_cycles_share_out_every_step_and_begin_with_a_cycle():
    steps = np.delete(np.arange(900.0), np.s_[100:131])
    tiling, total = Layout((50,), Fold.of(0, 6.0, steps)).tiling([steps]), np.zeros(len(steps))
    for tile in tiling.tiles((slice(0, len(steps)),)):
        total[tile.box] += tile.weights[0]
        assert steps[tile.box][0] % 6 == 0
    assert tiling.counts == (3,)
    assert_allclose(total, 1, rtol=1e-6)
