import json

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import dtucker
from dtucker.algebra.interpolation import interpolate_gaps
from dtucker.cli.commands import main
from dtucker.io.input.mask_weights_and_covariates import StoreSource
from tests.dense import problem


@given(st.lists(st.integers(1, 6), min_size=2, max_size=3), st.integers(0, 99))
def test_interpolation_is_numpy_s_on_every_fibre(shape, seed):
    rng = np.random.default_rng(seed)
    values, mode = np.where(rng.random(shape) < 0.5, rng.random(shape), np.nan), seed % len(shape)
    values.flat[0], places = 1, np.cumsum(rng.random(shape[mode]) + 0.1)

    def line(fibre):
        seen = ~np.isnan(fibre)
        return np.interp(places, places[seen], fibre[seen]) if seen.any() else 0 * places + np.nanmean(values)

    assert_allclose(interpolate_gaps(values, mode, places), np.apply_along_axis(line, mode, values))


def test_the_error_is_the_one_in_the_real_gaps():
    rng = np.random.default_rng(0)
    truth = problem((30, 30, 30))[0]
    truth = truth / truth.std() + 0.1 * rng.standard_normal(truth.shape)
    gappy = np.where(rng.random(truth.shape) < 0.5, truth, np.nan)
    found, gaps = dtucker.evaluate(gappy), np.isnan(gappy)
    fills = {"dtucker": dtucker.complete(gappy), "interpolation along axis 1": interpolate_gaps(gappy, 1)}
    for name, fill in fills.items():
        assert found.errors[name] == pytest.approx(np.sqrt(np.mean((fill - truth)[gaps] ** 2)), rel=0.25)
    assert found.covered == pytest.approx(0.95, abs=0.04)
    assert (found.part, found.in_patches) == ({}, 0)


@pytest.mark.parametrize("options", [{}, {"method": "constraint", "max_passes": 20}], ids=str)
def test_the_fit_never_sees_the_hidden_entries(options):
    noise = np.random.default_rng(0).standard_normal((12, 12, 12))
    found = dtucker.evaluate(noise, **options)
    assert found.report.observed == noise.size - found.hidden
    assert found.rmse > 0.9 * found.errors["the mean"]


def test_solid_gaps_are_imitated(truth):
    rng, gappy = np.random.default_rng(0), truth.copy()
    for day, (top, left) in enumerate(rng.integers(0, 10, (20, 2))):
        gappy[day, top : top + 10, left : left + 10] = np.nan
    assert dtucker.evaluate(gappy).in_patches > 0.9


def test_of_large_data_only_a_named_part_is_read(store, monkeypatch):
    gappy, boxes, read = problem((60, 60, 60))[1], [], StoreSource.read
    gappy[15:45, 15:45, 15:45] = np.nan
    monkeypatch.setattr(
        StoreSource, "read", lambda self, box, with_covariates: boxes.append(box) or read(self, box)
    )
    found = dtucker.evaluate(store(gappy, 10), max_cells=8000, weights=np.ones(gappy.shape))
    assert {tuple(side.stop - side.start for side in box) for box in boxes} == {(20, 20, 20)}
    part = gappy[tuple(slice(*ends) for ends in found.part.values())]
    assert found.report.observed + found.hidden == np.isfinite(part).sum() > 0
    assert "the part axis 0" in repr(found)


def test_a_thin_table_is_tested_on_its_entries():
    rng = np.random.default_rng(0)
    keys = np.unique(rng.integers(0, 700, (20_000, 3)), axis=0)
    table = pd.DataFrame(keys, columns=["a", "b", "c"]).assign(y=rng.random((700, 3))[keys, range(3)].sum(1))
    found = dtucker.evaluate(table, dims=["a", "b", "c"], max_passes=60)
    assert list(found.errors) == ["dtucker", "the mean"]
    assert found.report.observed == len(table) - found.hidden
    assert found.rmse < 0.9 * found.errors["the mean"]


def test_the_command_prints_what_the_function_returns(tmp_path, labelled):
    labelled.to_netcdf(path := tmp_path / "in.nc")
    command = ["evaluate", str(path), "--var", "heat"]
    assert "RMSE of interpolation along day" in CliRunner().invoke(main, command).stdout
    printed = json.loads(CliRunner().invoke(main, [*command, "--json"]).stdout)
    assert (printed["errors"], printed["units"]) == (dtucker.evaluate(path).errors, "K")


@pytest.mark.parametrize(
    ("data", "cells"), [(np.eye(3), 1000), (np.full((9, 9), np.nan), 1000), (np.eye(30), 0)]
)
def test_too_little_to_test_is_refused(data, cells):
    with pytest.raises(dtucker.InputError, match="max_cells"):
        dtucker.evaluate(data, max_cells=cells)
