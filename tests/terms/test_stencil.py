"""The stencil field against the dense system that it solves, and its tiles."""

from dataclasses import replace
from functools import reduce

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from dtucker.algebra.tucker import whole_box
from dtucker.kernels.block import Block
from dtucker.terms import stencil_field
from dtucker.terms.field_layout import Layout
from dtucker.terms.stencil_field import StencilField
from dtucker.terms.tiles import JOINT, JoinedAxis, joined_strides
from dtucker.terms.window import FieldTarget, Window
from tests.fields import cloudy

STENCIL = np.array([0.02, 0.1, 0.05, 0.03, 0.2, 0.1, 1.3, 0.6])


def laplacian(positions, mode):
    """The Laplacian along one mode of a whole tensor."""
    differences = np.diff(np.eye(len(positions[mode])), axis=0)
    own = differences.T / np.diff(positions[mode]) @ differences
    return reduce(np.kron, [own if m == mode else np.eye(len(rows)) for m, rows in enumerate(positions)])


@pytest.mark.parametrize(
    ("shape", "plane", "line", "is_weighted"),
    [((4, 7, 10), (1, 2), 0, False), ((13, 3, 5, 2), (0, 2), 1, True), ((1, 9), (0, 1), None, False)],
)
def test_the_stencil_solves_its_system(monkeypatch, shape, plane, line, is_weighted):
    monkeypatch.setattr(stencil_field, "STEPS", (300,))
    monkeypatch.setattr(stencil_field, "REACH", 100)
    rng = np.random.default_rng(0)
    (values, predicted), seen = rng.standard_normal((2, *shape)), rng.random(shape) < 0.6
    weights = rng.uniform(1, 9, shape) if is_weighted else np.ones(shape)
    positions = [
        np.cumsum(rng.uniform(0.5, 3, n)) if m == line else np.arange(n) for m, n in enumerate(shape)
    ]
    data = Block(np.where(seen, values, np.nan), weights if is_weighted else None)
    window = Window.at(whole_box(shape), data, predicted, np.full([1] * len(shape), 0.5), positions)
    field = StencilField(FieldTarget(False, None), Layout(shape, plane=plane), STENCIL, line)

    space = 1.3 * laplacian(positions, plane[0]) + 0.7 * laplacian(positions, plane[1])
    own, shared = (
        a * np.eye(len(space)) + b * space + c * space @ space for a, b, c in STENCIL[:6].reshape(2, 3)
    )
    precision = own if line is None else own + laplacian(positions, line) @ shared
    held, replaced = (seen * weights / weights[seen].mean()).ravel(), 0.6 * (predicted.ravel() - 0.5)
    sums = held * ((values - predicted).ravel() + replaced) + STENCIL[0] * replaced
    wanted = np.linalg.solve(precision + np.diag(held), sums) - replaced
    assert_allclose(field.correction(window).ravel(), wanted, atol=2e-4)


def test_a_few_steps_on_coarser_grids_come_near_the_solution(monkeypatch):
    truth, gappy = cloudy((6, 61, 75), cover=0.6)
    gaps, zero = np.isnan(gappy), np.zeros((1, 1, 1))
    window = Window.at(whole_box(gaps.shape), Block(gappy), 0 * truth, zero, [*map(np.arange, gaps.shape)])
    field = StencilField(FieldTarget(False, None), Layout(gaps.shape, plane=(1, 2)), STENCIL, 0)
    field = replace(field, stencil=np.array([1e-4, 0.01, 0.1, 1e-4, 0.01, 0.1, 1, 0]))
    quick = np.std((field.correction(window) - truth)[gaps])
    monkeypatch.setattr(stencil_field, "STEPS", (200,))
    monkeypatch.setattr(stencil_field, "REACH", 10)
    assert quick < 1.25 * np.std((field.correction(window) - truth)[gaps])


@given(st.integers(1, 300), st.sampled_from([64, 128]), st.data())
def test_joined_tiles_share_out_every_row_of_any_box(length, stride, data):
    start = data.draw(st.integers(0, length - 1))
    axis, side = JoinedAxis(length, stride), slice(start, data.draw(st.integers(start + 1, length)))
    total = np.zeros(length)
    for tile in axis.tiles(side):
        total[axis.rows(tile)] += axis.weights(tile)
    assert_allclose(total[side], 1, atol=1e-6)


def test_a_box_of_whole_tiles_needs_only_their_joints_and_leaves_no_seam():
    axis = JoinedAxis(1000, 128)
    rows = [axis.rows(tile) for tile in axis.tiles(slice(256, 384))]
    assert rows == [slice(256 - JOINT, 256 + JOINT), slice(256, 384), slice(384 - JOINT, 384 + JOINT)]
    assert max(axis.weights(tile)[[0, -1]].max() for tile in (3, 4)) < 0.01


@pytest.mark.parametrize("shape", [(1024, 1024, 1024), (100, 2000, 3000), (8000, 300, 500)])
def test_chunks_of_one_step_or_through_all_time_hold_whole_tiles(shape):
    steps, rows, columns = joined_strides(shape, (1, 2), 0)
    assert 2**24 < max(steps * shape[1] * shape[2], shape[0] * rows * columns) <= 2**25


@pytest.mark.parametrize("depths", [1, 5])
def test_tiles_of_large_planes_keep_one_row_of_a_further_mode(depths):
    assert joined_strides((30, depths, 3600, 7200), (2, 3), 0)[:2] == (4, 1)
