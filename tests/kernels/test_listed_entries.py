"""The kernels for listed entries, against dense maths."""

from dataclasses import asdict, replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from dtucker.algebra.tucker import Tucker
from dtucker.execution.block_cache import PackedBlock, compact
from dtucker.kernels import listed_sweep as sparse
from dtucker.kernels.block import Block, Entries, lexical_order
from dtucker.kernels.gradient import Gradient
from dtucker.kernels.row_equations import RowEquations
from dtucker.kernels.scan import ListEntries, Scan, SumFibres
from tests.dense import dense, gradient, loss, multiply_out, random_model, with_gaps


@st.composite
def cases(draw):
    """A model, values with gaps, and their entries in some order of the modes."""
    order = draw(st.integers(2, 5))
    shape = draw(st.lists(st.integers(1, [0, 0, 150, 25, 8, 5][order]), min_size=order, max_size=order))
    rank = [draw(st.integers(1, 36 if order == 2 else 4)) for _ in shape]
    values = with_gaps(dense(random_model(shape, 2, 1)), draw(st.sampled_from([0.02, 0.3, 1.0])))
    listed, layout = Entries.of(Block(values)), tuple(draw(st.permutations(range(order))))
    moved = listed.take(lexical_order(listed.indices, shape, layout))
    return (
        random_model(shape, rank, offset=0.5),
        values,
        replace(moved, layout=layout),
    )


@given(cases(), st.sampled_from([(np.float32, 1e-4), (np.float64, 1e-12)]))
def test_slopes_and_predictions_are_those_of_dense_maths(case, precision):
    (model, values, entries), (dtype, error) = case, precision
    squares, found = sparse.loss_and_gradient(
        model, entries.with_values(3 * entries.values + 1).astype(dtype), centre=1, scale=3
    )
    wanted = gradient(model, values).flatten()
    assert_allclose(found.flatten(), wanted, atol=error * (1 + np.abs(wanted).max()))
    assert_allclose(squares / 2, loss(model, values), rtol=error, atol=error)
    assert_allclose(sparse.predict(model, entries.indices), dense(model)[tuple(entries.indices)], atol=1e-10)


@given(cases())
def test_weights_scale_the_residual_and_parts_add_up(case):
    model, values, entries = case
    weights = np.random.default_rng(0).random(values.shape)
    entries = replace(entries, weights=weights[tuple(entries.indices)])
    halves = [
        sparse.loss_and_gradient(model, entries, part)[1].flatten() for part in (slice(7), slice(7, None))
    ]
    wanted = gradient(model, dense(model) - weights * (dense(model) - values)).flatten()
    assert_allclose(sum(halves), wanted, atol=1e-10 * (1 + np.abs(wanted).max()))
    projected = multiply_out(np.nan_to_num(weights * values), [factor.T for factor in model.factors])
    assert_allclose(sparse.contract(model, entries).core, projected, atol=1e-9)


@given(cases(), st.data())
def test_any_box_of_entries_reads_as_that_of_the_array(case, data):
    _, values, entries = case
    starts = [data.draw(st.integers(0, n - 1)) for n in values.shape]
    box = tuple(slice(a, data.draw(st.integers(a + 1, n))) for a, n in zip(starts, values.shape, strict=True))
    assert_array_equal(entries[box], values[box])


@given(cases())
def test_the_equations_of_rows_give_their_gradient(case):
    model, values, entries = case
    model = Tucker(model.core, model.factors)
    for found in map(RowEquations(model, 1), (Block(values), entries)):
        wanted = gradient(model, values).factors[1]
        slope = np.einsum("nij,nj->ni", found.grams, model.factors[1]) - found.rhs
        assert_allclose(slope, wanted, atol=1e-10 * (1 + np.abs(wanted).max()))


@pytest.mark.parametrize(("observed", "kind"), [(0.01, Entries), (0.5, PackedBlock)])
def test_a_block_is_held_by_its_density(observed, kind):
    values = with_gaps(dense(random_model((30, 20, 40), 2, 1)), observed)
    held = compact(Block(values))
    assert isinstance(held, kind)
    assert_array_equal(held.dense().values, values)


def test_an_absent_block_is_scanned_as_gaps():
    scan = Scan(((np.arange(2), np.arange(3)),), along=1)
    found, wanted = scan(Entries.empty((4, 5), np.dtype(float), False)), scan(Block(np.full((4, 5), np.nan)))
    np.testing.assert_equal(asdict(found), asdict(wanted))


@given(cases(), st.booleans())
def test_a_list_gives_every_kernel_the_result_of_its_grid(case, weighted):
    model, values, entries = case
    weights = np.where(np.isnan(values), 1.0, np.random.default_rng(0).integers(0, 3, values.shape))
    grid = Block(values, weights if weighted else None)
    entries = replace(entries, weights=weights[tuple(entries.indices)] if weighted else None)
    scan = Scan((tuple(np.arange(0, length, 2) for length in values.shape),), along=1)
    np.testing.assert_equal(asdict(scan(entries)), asdict(scan(grid)))
    for name, wanted in asdict(SumFibres(0, 1.0, 2.0)(grid)).items():
        assert_allclose(getattr(SumFibres(0, 1.0, 2.0)(entries), name), wanted, atol=1e-10)
    found, wanted = (Gradient(model)(block).gradient.flatten() for block in (entries, grid))
    assert_allclose(found, wanted, atol=1e-10 * (1 + np.abs(wanted).max()))
    halves = (ListEntries()(grid.crop((slice(None), side))) for side in (slice(1), slice(1, None)))
    np.testing.assert_equal(ListEntries.merge(*halves, 1).dense().arrays, grid.arrays)
