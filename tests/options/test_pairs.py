"""Any two options either work together, with both having their effect, or are refused before any work."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache
from itertools import combinations
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import dtucker
from dtucker import InputError
from dtucker.io.read_options import TableKeywords
from dtucker.methods.default import local_correction
from tests.fields import cloudy

SHAPE, CODE = (8, 14, 14), -9.0
RNG = np.random.default_rng(0)
DATA = cloudy(SHAPE)[1].astype(float) + 1
GAPS = np.isnan(DATA)
# One gross outlier, one entry that is to be masked, and one that has a code for a gap.
OUTLIER, MASKED, CODED = map(tuple, np.argwhere(~GAPS)[[100, 400, 700]])
DATA[OUTLIER], DATA[CODED] = 12.0, CODE
MASK = np.ones(SHAPE, bool)
MASK[MASKED] = False
DOMAIN = np.ones(SHAPE, bool)
DOMAIN[:, :3] = False
# Every fit is cut short, which keeps the test quick and must not cost an option its effect.
PASSES = 12
NEED_TERMS = {"transform", "period", "drift"}


@dataclass
class Result:
    report: dtucker.Report
    filled: np.ndarray
    events: list


@dataclass(frozen=True)
class Setting:
    """A value of an option that is not its default, and the other options that it `needs`.

    It has had its effect if `shows` is true of the result. Without that test, it must change the fill.
    An option that says only how a fit runs must instead leave the fill as it is.
    """

    name: str
    value: object
    shows: Callable[[Result], bool] | None = None
    needs: dict = field(default_factory=dict)
    is_neutral: bool = False


BLOCK_CG, CONVEX = {"method": "block-cg", "rank": 3}, {"method": "constraint"}
SETTINGS = [
    Setting("rank", 2, lambda r: max(r.report.rank) <= 2),
    Setting("mask", MASK, lambda r: r.filled[MASKED] != DATA[MASKED]),
    Setting("missing_value", CODE, lambda r: r.filled[CODED] != CODE),
    Setting("weights", RNG.uniform(0.2, 5, SHAPE)),
    Setting(
        "domain",
        DOMAIN,
        lambda r: np.isnan(r.filled[GAPS & ~DOMAIN]).all() and np.isfinite(r.filled[GAPS]).any(),
    ),
    Setting("covariates", cloudy(SHAPE)[0]),
    Setting("init", "an earlier model"),
    Setting("method", "block-cg", needs={"rank": 3}),
    Setting("method", "constraint"),
    Setting("method", "mixture"),
    Setting("method", "matrix", needs={"mode": 1}),
    Setting("max_passes", 5, lambda r: r.report.passes < PASSES),
    Setting("tol", 0.6),
    Setting("random_state", 1),
    Setting(
        "bounds", (0.8, 1.2), lambda r: 0.8 <= np.nanmin(r.filled[GAPS]) <= np.nanmax(r.filled[GAPS]) <= 1.2
    ),
    Setting("max_gap", {0: 2}, lambda r: np.isnan(r.filled[:3][:, GAPS[:3].all(axis=0)]).all()),
    Setting("robust", True, lambda r: r.report.outliers > 0 and r.filled[OUTLIER] == DATA[OUTLIER]),
    Setting("validation", "random"),
    Setting("shrinkage", 0.5, needs={"max_passes": 400}),
    Setting("mean_along", 0, lambda r: r.report.choices.mean_along == 0),
    Setting("smooth", [1], lambda r: r.report.choices.smooth == (1,)),
    Setting("local", True, lambda r: r.report.choices.local),
    Setting("scale_along", 0, lambda r: r.report.choices.scale_along == 0),
    Setting("transform", "sqrt", lambda r: r.report.choices.transform == "sqrt"),
    Setting("period", {0: 4}, lambda r: r.report.choices.period == {0: (4,)}),
    Setting("drift", {2: 1}, lambda r: r.report.choices.drift == {2: 1}),
    Setting("nonnegative", True, lambda r: np.nanmin(r.filled[GAPS]) >= 0 and r.report.choices is None),
    Setting("start", "random", needs=BLOCK_CG),
    Setting("penalty", 5.0, needs=CONVEX),
    Setting("unshrunk", 0.3, needs=CONVEX),
    Setting("mode_weights", (1, 0.2, 0), needs=CONVEX),
    Setting("mode", 0, needs={"method": "matrix", "mode": 1}),
    Setting("scratch", ".", needs=CONVEX, is_neutral=True),
    Setting("checkpoint", "kept", lambda r: any(Path("kept").glob("state-*")), is_neutral=True),
    Setting("time_limit", "1h", needs={"checkpoint": "kept"}, is_neutral=True),
    Setting("out", "out.npz", is_neutral=True),
    Setting("uncertainty", True, lambda r: "values_error" in np.load("out.npz"), {"out": "out.npz"}, True),
    Setting("members", 2, lambda r: len(np.load("out.npz")["values_members"]) == 2, {"out": "out.npz"}, True),
]
# Every fit here has a callback. The others choose what is read, or where and how visibly the work is done.
ELSEWHERE = {
    "data",
    "var",
    "joint",
    "callback",
    "checkpoint_every",
    "client",
    "progress",
    "overwrite",
}


@cache
def earlier_model():
    return dtucker.fit(DATA, 2, max_passes=PASSES, random_state=5)


def run(options, events, data=DATA):
    options = {"max_passes": PASSES, "callback": events.append, **options}
    if not {"method", *NEED_TERMS} & set(options):
        # Learning the local correction takes most of the time, so only the pairs that need it have it.
        options.setdefault("local", False)
    if "init" in options:
        options["init"] = earlier_model()
    if "out" in options:
        return Result(dtucker.complete(data, **options), np.load(options["out"])["values"], events)
    model = dtucker.fit(data, **options)
    reading = {name: options[name] for name in ("mask", "weights", "covariates") if name in options}
    return Result(model.report, model.fill(data, **reading), events)


FILLS = {}


def fill_with(options):
    """Return the fill that these options give, leaving out those that cannot change it."""
    neutral = {setting.name for setting in SETTINGS if setting.is_neutral}
    options = {name: value for name, value in options.items() if name not in neutral}
    key = frozenset((name, id(value)) for name, value in options.items())
    if key not in FILLS:
        FILLS[key] = run(options, []).filled
    return FILLS[key]


def overruled(options):
    """Return the options that are accepted and yet have nothing to act on, as docs/reference.md says."""
    names = set()
    if "method" in options and "start" not in options:
        # These methods draw nothing that changes their answer.
        names.add("random_state")
    if "tol" in options:
        # The loose tolerance ends the fit before the first three act, and an exact fit needs no more.
        names |= {"penalty", "unshrunk", "shrinkage", "robust", "local", "covariates", *NEED_TERMS}
    if {"max_passes", "robust", "period"} & set(options):
        # The few passes end these fits before they reach the tolerance.
        names.add("tol")
    return names


def check(*settings):
    """Return whether the settings were accepted."""
    needs = {name: value for setting in settings[::-1] for name, value in setting.needs.items()}
    options, events = needs | {setting.name: setting.value for setting in settings}, []
    try:
        result = run(options, events)
    except InputError as error:
        refusal = str(error)
    else:
        refusal = None
    if refusal:
        assert not events, f"It was refused only after the work had begun: {refusal}"
        assert refusal.split()[0] in options
        return False
    for setting in settings:
        if setting.name in overruled(options):
            continue
        others = needs | {other.name: other.value for other in settings if other is not setting}
        has_shown = setting.shows is None or setting.shows(result)
        assert has_shown, f"{setting.name} had no effect"
        if setting.is_neutral:
            assert_allclose(result.filled, fill_with(others), atol=1e-9)
        elif not setting.shows and setting.name != "method":
            is_same = np.allclose(result.filled, fill_with(others), rtol=0, atol=1e-9, equal_nan=True)
            assert not is_same, f"{setting.name} had no effect"
    return True


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(autouse=True)
def _roughly_learned(monkeypatch):
    """A field has its effect long before it is well learned."""
    for name, value in {
        "ROUNDS": 1,
        "ROUND_WORK": 1,
        "ROUND_STEPS": 2,
        "MOST_STEPS": 2,
        "ROUGH_ROUNDS": 1,
    }.items():
        monkeypatch.setattr(local_correction, name, value)


def named(setting):
    return setting.value if setting.name == "method" else setting.name


def test_every_option_has_a_setting():
    options = set(inspect.signature(dtucker.complete).parameters) - set(TableKeywords.__annotations__)
    assert options - ELSEWHERE == {setting.name for setting in SETTINGS}


@pytest.mark.parametrize("setting", SETTINGS, ids=named)
def test_an_option_has_its_effect(setting):
    assert check(setting)


@pytest.mark.parametrize(
    ("first", "second"), [(a, b) for a, b in combinations(SETTINGS, 2) if a.name != b.name], ids=named
)
def test_two_options_both_have_their_effect_or_are_refused_at_once(first, second):
    check(first, second)


@pytest.mark.parametrize(
    "options", [{"local": None}, {"robust": True}, {"local": True, "mean_along": 0}], ids=str
)
def test_weights_of_one_equal_no_weights(options):
    weighted, plain = run(options | {"weights": np.ones(SHAPE)}, []), run(options, [])
    assert weighted.report.choices == plain.report.choices
    assert_allclose(weighted.filled, plain.filled, atol=1e-6)


@pytest.mark.parametrize("options", [{"smooth": [1]}, {"mean_along": 0}, {"local": True}], ids=str)
def test_an_option_that_needs_a_grid_is_refused_at_once_for_a_thin_list(options):
    rows = np.arange(300)
    thin, events = pd.Series(np.sin(rows), pd.MultiIndex.from_arrays([rows] * 3, names=list("abc"))), []
    with pytest.raises(InputError, match=f"^{next(iter(options))} does not apply"):
        dtucker.fit(thin, callback=events.append, **options)
    with pytest.raises(InputError, match="does not apply"):
        dtucker.plan(thin, **options)
    assert not events
    off = dtucker.fit(thin, max_passes=2, **dict.fromkeys(options, False))
    assert off.shape == (300, 300, 300)
