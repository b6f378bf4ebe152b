"""A model is a sum of terms, each of which predicts, crops, extends and saves itself."""

import logging
from dataclasses import dataclass, replace

import numpy as np
from numpy.testing import assert_allclose

import dtucker
from dtucker.fitted import storage
from dtucker.terms.term import StoredTerm
from tests.fields import cloudy


@dataclass(frozen=True)
class DailyLevel:
    """A term of the tests' own, with one level for each row of the first mode."""

    levels: np.ndarray
    name, preferred_block, needs_weights = "daily", None, False

    def with_halo(self, box):
        return box

    def add_to(self, total, box, surroundings):
        total += self.levels[box[0], None, None]

    def crop(self, mode, rows):
        return DailyLevel(self.levels[rows])

    def extend(self, new):
        return DailyLevel(np.pad(self.levels, (0, new.fitted.shape[0]), "edge"))

    def to_stored(self):
        return StoredTerm({}, {"levels": self.levels})

    @classmethod
    def from_stored(cls, stored, shape):
        return cls(stored.arrays["levels"])


def test_a_new_term_needs_no_code_but_its_own(monkeypatch, tmp_path, truth, gappy):
    monkeypatch.setattr(storage, "TERMS", (DailyLevel,))
    fitted = dtucker.fit(gappy[:17])._fitted
    levels = np.minimum(np.arange(20.0), 16)
    term = DailyLevel(levels[:17] / fitted.fill.transform.scale)
    dtucker.Model(replace(fitted, fill=replace(fitted.fill, terms=(term,)))).save(tmp_path / "model.zarr")
    model = dtucker.load(tmp_path / "model.zarr").extend(gappy[17:], 0).select(0, slice(10, None))
    wanted = truth + levels[:, None, None] * np.isnan(gappy)
    assert_allclose(model.fill(gappy[10:]), wanted[10:], atol=1e-5)


def test_a_correction_that_does_not_hold_for_new_slices_is_dropped_openly():
    counts = np.exp(1.5 * cloudy((8, 20, 22))[1])
    model = dtucker.fit(counts[:6], shrinkage=0.03, local=True, scale_along=False)
    assert model.extend(counts[6:], 0).report.choices.local
    signed = model.extend(counts[6:] - 1, 0)
    assert not signed.report.choices.local
    assert "local correction is left out" in signed.report.warnings[-1]


def test_each_decision_is_logged_with_its_reason(caplog, gappy):
    with caplog.at_level(logging.DEBUG, "dtucker.decisions"):
        dtucker.fit(gappy)
    assert "has an exact rank, since" in caplog.text
    assert "smooth modes are (), since" in caplog.text


def test_a_model_has_only_its_documented_members_in_public(gappy):
    methods = {
        "extend",
        "fill",
        "predict",
        "reconstruct",
        "save",
        "save_report",
        "select",
        "to_cp",
        "sample",
        "uncertainty",
    }
    values = {"dims", "held_out", "offset", "options", "parts", "plot", "rank", "report", "shape", "tucker"}
    assert {name for name in dir(dtucker.fit(gappy)) if not name.startswith("_")} == methods | values
