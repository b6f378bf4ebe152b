"""All that a fit leaves behind. `dtucker.Model` is the public face of it."""

import logging
from collections.abc import Hashable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from dtucker.algebra.parts import rank_bound, require_core
from dtucker.algebra.products import Array
from dtucker.errors import InputError
from dtucker.fitted.matching import (
    check_new,
    check_same,
    covariates_by_name,
    mode_order,
    window,
    with_models_covariates,
)
from dtucker.io.input.open import Input, open_input
from dtucker.io.output_kind import OutputKind
from dtucker.kernels.protocols import BlockMap
from dtucker.options.dimensions import mode_number
from dtucker.report import Report
from dtucker.terms.fill import Fill, Transposed, WasFilled
from dtucker.terms.low_rank import LowRankTerm
from dtucker.terms.standard_error import ErrorModel, Uncertainty
from dtucker.terms.transform import narrowed

log = logging.getLogger("dtucker")


@dataclass(frozen=True, eq=False)
class FittedModel:
    """The `fill` and its standard `errors`, the `form` of the data, and the record of the fit.

    `held_out` has a row of some held-out values, and a row of what they were filled with.
    """

    fill: Fill
    errors: ErrorModel | None
    form: OutputKind
    report: Report
    missing_value: float | None = None
    options: dict[str, Any] = field(default_factory=dict)
    held_out: Array | None = None

    @cached_property
    def low_rank(self) -> LowRankTerm:
        """The low-rank term in the data's units."""
        return self.fill.transform.inverse_term(self.fill.low_rank)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.fill.shape

    @property
    def rank(self) -> tuple[int, ...]:
        return rank_bound(self.fill.low_rank.tucker, self.fill.low_rank.parts)

    @property
    def dims(self) -> tuple[Hashable, ...] | None:
        return self.form.labels.dims if self.form.labels else None

    def mode(self, dim: Hashable) -> int:
        return mode_number(dim, "dim", len(self.shape), self.dims)

    def open(self, data: Any, new_along: Hashable | None = None, **reading: Any) -> Input:
        """Open data on the model's grid, or with slices of its own along the dimension `new_along`."""
        mode = None if new_along is None else self.mode(new_along)
        if reading.get("missing_value") is None:
            reading["missing_value"] = self.missing_value
        if reading.get("covariates") is None:
            reading["covariates"] = covariates_by_name(self.options)
        source = open_input(data, grid=self.form.grid(self.shape, mode), **reading)
        source = with_models_covariates(self.options, source)
        if mode is not None:
            check_new(self.form, self.shape, source, mode)
        return source

    def select(self, mode: int, rows: slice) -> "FittedModel":
        """Return the model of the slices from `rows.start` up to `rows.stop`."""
        require_core(self.fill.low_rank.parts)
        labels = self.form.labels and self.form.labels.selected(mode, rows)
        part = replace(
            self, errors=self.errors and self.errors.crop(mode, rows), form=replace(self.form, labels=labels)
        )
        return part.with_fill(
            self.fill.crop(mode, rows), "it needs most of the slices that it was learned on"
        )

    def with_fill(self, fill: Fill, reason: str) -> "FittedModel":
        """Return the model with another fill. If that lacks the local correction, log the `reason`."""
        if fill.terms or not self.fill.terms:
            return replace(self, fill=fill)
        log.warning("%s", warning := f"The local correction is left out, since {reason}.")
        report, choices = self.report, self.report.choices
        report = replace(
            report, choices=choices and replace(choices, local=False), warnings=(*report.warnings, warning)
        )
        return replace(
            self, fill=fill, errors=self.errors and self.errors.without_correction(), report=report
        )

    def covering(self, source: Input) -> "FittedModel":
        """Return the model of the slices that the coordinates of `source` name, within its valid range."""
        model = self
        if np.isfinite(source.decoder.slack):
            model = replace(
                self, fill=self.fill.with_bounds(narrowed(self.fill.transform.bounds, source.decoder.allowed))
            )
        for mode, rows in window(self.form, self.shape, source).items():
            model = model.select(mode, rows)
        return model

    def for_filling(self, source: Input) -> "FittedModel":
        """Return `covering(source)`, without a local correction that would misread `source`."""
        model = self.covering(source)
        if source.weights is None and any(term.needs_weights for term in model.fill.terms):
            reason = "the model was fitted with weights that it does not hold; give them as weights to use it"
            return model.with_fill(replace(model.fill, terms=()), reason)
        return model

    def fill_map(self, source: Input) -> BlockMap:
        return self._aligned(self.fill, source)

    def flag_map(self, source: Input) -> BlockMap:
        return self._aligned(WasFilled(self.fill.domain), source)

    def error_map(self, source: Input) -> BlockMap:
        return self._aligned(Uncertainty(self.fill, self.require_errors()), source)

    def require_errors(self) -> ErrorModel:
        """Return the model of the standard errors, or refuse if there is none."""
        if self.errors is None:
            raise InputError(
                "This model has no uncertainty, since no entries were held out to measure it. "
                "Fit the default method, to data with at least ten observed entries."
            )
        return self.errors

    def _aligned(self, function: BlockMap, source: Input) -> BlockMap:
        """Return one of the model's maps for `source`, whose named dimensions may be in another order."""
        check_same(self.form, self.shape, source)
        source.form.check_size(source.shape)
        order = mode_order(self.form, source)
        return function if order == sorted(order) else Transposed(function, tuple(order))
