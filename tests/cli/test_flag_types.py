"""The text of a flag gives the value that its option has in Python."""

import click
import pytest

from dtucker.cli.commands import main


def parsed(flags):
    return main.commands["complete"].make_context("complete", ["in", "out", *flags.split()]).params


@pytest.mark.parametrize(
    ("flags", "name", "value"),
    [
        ("--rank 40", "rank", 40),
        ("--rank (4,5,6)", "rank", [4, 5, 6]),
        ("--rank time=4,2=5", "rank", {"time": 4, "2": 5}),
        ("--mode-weights 1,0.5", "mode_weights", [1, 0.5]),
        ("--mode-weights time=0.5,-1=0", "mode_weights", {"time": 0.5, -1: 0}),
        ("--bounds ,100", "bounds", [None, 100]),
        ("--mean-along none", "mean_along", False),
        ("--mean-along 0", "mean_along", 0),
        ("--smooth lat,2", "smooth", ["lat", 2]),
        ("--smooth none", "smooth", []),
        ("--scale-along variable", "scale_along", "variable"),
        ("--scale-along none", "scale_along", False),
        ("--transform sqrt", "transform", "sqrt"),
        ("--transform none", "transform", "none"),
        ("--period 24,365.25", "period", [24, 365.25]),
        ("--period 1D", "period", ["1D"]),
        ("--period hour=24,7D", "period", {"hour": [24, "7D"]}),
        ("--period 0=24", "period", {0: [24]}),
        ("--period none", "period", False),
        ("--drift x=2,-2=-1", "drift", {"x": 2, -2: -1}),
        ("--drift none", "drift", False),
        ("--no-local", "local", False),
        ("", "local", None),
        ("", "robust", False),
    ],
)
def test_a_flag_is_read_as_the_manual_has_it(flags, name, value):
    assert parsed(flags)[name] == value


@pytest.mark.parametrize(
    "flags",
    [
        "--rank 2.5",
        "--rank time=4,5",
        "--rank a=1,a=2",
        "--mode-weights x",
        "--bounds 1",
        "--bounds a,b",
        "--drift x=0.5",
    ],
)
def test_text_that_cannot_be_read_is_refused_with_an_example(flags):
    with pytest.raises(click.BadParameter, match="as in"):
        parsed(flags)
