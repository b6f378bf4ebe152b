"""Every option is declared once, and a keyword that is none of them is named."""

import inspect
from dataclasses import fields

import pytest

import dtucker
from dtucker.cli.commands import main
from dtucker.options.combinations import SCOPES
from dtucker.options.fit import OptionKeywords, Options
from dtucker.options.job import BatchKeywords, BatchOptions
from tests.dense import problem

DATA = problem((6, 6, 6))[1]


@pytest.mark.parametrize(("options", "keywords"), [(Options, OptionKeywords), (BatchOptions, BatchKeywords)])
def test_type_checkers_and_the_help_know_every_option(options, keywords):
    assert {each.name: each.type for each in fields(options)} == keywords.__annotations__
    parameters = inspect.signature(dtucker.fit).parameters
    for each in fields(options):
        assert parameters[each.name].default == each.default
        assert f"\n{each.name}\n" in dtucker.fit.__doc__


def test_the_table_of_combinations_names_real_options():
    assert set(SCOPES) <= {flag.name for flag in main.commands["complete"].params}


@pytest.fixture(scope="module")
def model():
    return dtucker.fit(DATA, max_passes=2)


@pytest.mark.parametrize(
    ("name", "typo", "meant"),
    [
        ("fit", "max_pases", "max_passes"),
        ("fit", "Rank", "rank"),
        ("complete", "chekpoint", "checkpoint"),
        ("evaluate", "maxcells", "max_cells"),
        ("plan", "worker", "workers"),
        ("load", "paths", "path"),
        ("Model.fill", "masks", "mask"),
        ("Model.uncertainty", "colour", None),
        ("Model.predict", "dim", "dims"),
        ("Model.extend", "weight", "weights"),
        ("Model.select", "row", "rows"),
        ("Model.to_cp", "randomstate", "random_state"),
        ("Model.save", "overwite", "overwrite"),
        ("Model.save_report", "missing_values", "missing_value"),
        ("evaluate", "checkpoint", None),
    ],
)
def test_a_mistyped_option_names_the_nearest_real_one(model, name, typo, meant):
    owner, _, member = name.rpartition(".")
    remedy = f"Did you mean '{meant}'" if meant else "It takes: .*mask"
    with pytest.raises(TypeError, match=f"^{name} has no option '{typo}'. {remedy}") as caught:
        getattr(model if owner else dtucker, member)(DATA, **{typo: 1})
    assert isinstance(caught.value, dtucker.InputError)
