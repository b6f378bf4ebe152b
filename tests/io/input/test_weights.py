"""Weights reach a kernel aligned with the values, however either is given."""

from dataclasses import dataclass

import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_array_equal

from dtucker import InputError
from dtucker.io.input.open import open_input


@dataclass(frozen=True)
class Gather:
    def crop(self, box):
        return self

    def __call__(self, block):
        values, weights = block.dense().arrays
        assert (values.shape, values.dtype) == (weights.shape, weights.dtype)
        return np.stack([values, weights])

    @staticmethod
    def merge(first, second, mode):
        return np.concatenate([first, second], mode + 1)


@pytest.mark.parametrize("client", [None, "threads"], indirect=True)
def test_every_weights_with_every_data(store, gappy, labelled, client):
    weights = labelled.copy(data=np.random.default_rng(0).integers(0, 9, gappy.shape))
    for data in (labelled, labelled.chunk(day=7) + 0, store(gappy, dimension_names=labelled.dims)):
        for given in (
            weights.T,
            weights.chunk(depth=3) + 0,
            weights[:, 0, 0].drop_vars(["station", "depth"]),
        ):
            found = open_input(data, weights=given).tensor(client).reduce(Gather())
            assert_array_equal(
                found,
                [
                    gappy,
                    given.broadcast_like(labelled).transpose(*labelled.dims).where(labelled.notnull(), 1),
                ],
            )
    assert open_input(gappy).tensor(client).peek((slice(1),) * 3).weights is None


def test_blocks_of_a_large_array_get_their_own_weights(store):
    values = np.random.default_rng(0).random((130, 128, 128), np.float32)
    for data in (values, store(values, 65, compressors=None), da.from_array(values, 65) + 0):
        assert_array_equal(*open_input(data, weights=values).tensor(None).reduce(Gather()))


def test_a_column_of_a_table_serves_as_weights(gappy, labelled):
    table = labelled.to_series().dropna().reset_index().assign(trust=lambda rows: rows.heat**2)
    found = open_input(table, dims=labelled.dims, weights="trust").tensor(None).reduce(Gather())
    assert_array_equal(found, [gappy, np.nan_to_num(gappy**2, nan=1)])


@pytest.mark.parametrize("bad", [-1, np.nan, np.inf])
def test_bad_weights_matter_only_where_the_data_is_observed(store, gappy, bad):
    for data in (gappy, store(gappy)):
        assert (
            open_input(data, weights=np.where(np.isnan(gappy), bad, 1)).tensor(None).reduce(Gather())[1].max()
            == 1
        )
        with pytest.raises(InputError, match=f"weights is {float(bad)} where the data is observed"):
            open_input(data, weights=np.full(gappy.shape, bad)).tensor(None).reduce(Gather())
