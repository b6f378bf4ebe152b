"""All that a fit leaves behind. `dtucker.Model` is the public face of it."""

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
    open_stack,
    window,
    with_models_covariates,
)
from dtucker.fitted.max_gap import ShortGapsOnly, gap_limits, reaches
from dtucker.io.input.open import Input, open_input
from dtucker.io.input.stacking import Quantity, Stack, Unstacked, Variable, result_sources, without_last_mode
from dtucker.io.output_kind import OutputKind
from dtucker.kernels.protocols import BlockMap
from dtucker.options.dimensions import mode_number
from dtucker.report import Report
from dtucker.terms.fill import Fill, Transposed, WasFilled
from dtucker.terms.low_rank import LowRankTerm
from dtucker.terms.standard_error import ErrorModel, Uncertainty
from dtucker.terms.transform import narrowed


@dataclass(frozen=True, eq=False)
class FittedModel:
    """The `fill` and its standard `errors`, the `form` of the data, and the record of the fit.

    `held_out` has a row of some held-out values, and a row of what they were filled with. If the data was a
    `Stack`, the last mode has the slices of its `variables`.
    """

    fill: Fill
    errors: ErrorModel | None
    form: OutputKind
    report: Report
    missing_value: float | None = None
    options: dict[str, Any] = field(default_factory=dict)
    held_out: Array | None = None
    variables: tuple[Variable, ...] = ()

    @cached_property
    def low_rank(self) -> LowRankTerm:
        """The low-rank term in the data's units."""
        return self.fill.transform.in_data_units(self.fill.low_rank)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.fill.shape

    @property
    def rank(self) -> tuple[int, ...]:
        return rank_bound(self.fill.low_rank.tucker, self.fill.low_rank.parts)

    @property
    def dims(self) -> tuple[Hashable, ...] | None:
        return self.form.labels.dims if self.form.labels else None

    @property
    def is_series(self) -> bool:
        """Whether the last mode has one slice and is there only for the methods. Users do not see it."""
        return bool(self.variables) and self.shape[-1] == 1

    @property
    def shown_order(self) -> int:
        return len(self.shape) - self.is_series

    @property
    def data_grid(self) -> tuple[OutputKind, tuple[int, ...]]:
        """The form and the shape of the grid that each variable has."""
        return (without_last_mode(self.form), self.shape[:-1]) if self.variables else (self.form, self.shape)

    @property
    def entry_grid(self) -> tuple[OutputKind, tuple[int, ...]]:
        """The form and the shape in which `predict_at` finds entries. Several variables are one more mode."""
        return (self.form, self.shape) if len(self.variables) > 1 else self.data_grid

    def predict_at(self, indices: Array) -> Array:
        """Return the low-rank term at listed entries. A single direction is given as an angle."""
        require_core(self.low_rank.parts)
        if len(self.variables) != 1:
            return self.low_rank.predict_at(indices).astype(self.form.dtype, copy=False)
        padded = (np.pad(indices, ((0, 1), (0, 0)), constant_values=k) for k in range(self.shape[-1]))
        slices, circle = np.stack(list(map(self.low_rank.predict_at, padded)), -1), self.variables[0].circle
        return (circle.angles(slices) if circle else slices[:, 0]).astype(self.form.dtype)

    def mode(self, dim: Hashable) -> int:
        order = len(self.shape) - bool(self.variables)
        return mode_number(dim, "dim", order, self.dims and self.dims[:order])

    def open(self, data: Any, new_along: Hashable | None = None, **reading: Any) -> Input:
        """Open data on the model's grid, or with slices of its own along the dimension `new_along`."""
        mode = None if new_along is None else self.mode(new_along)
        if reading.get("missing_value") is None:
            reading["missing_value"] = self.missing_value
        if reading.get("covariates") is None:
            reading["covariates"] = covariates_by_name(self.options)
        form, shape = self.data_grid
        reading["grid"] = form.grid(shape, mode)
        source = open_stack(self.variables, data, reading) if self.variables else open_input(data, **reading)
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
        if fill.correction or not self.fill.correction:
            return replace(self, fill=fill)
        report = self.report.with_warnings(f"The local correction is left out, since {reason}.")
        report = replace(report, choices=report.choices and replace(report.choices, local=False))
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
        if isinstance(source, Stack):
            model = replace(model, variables=tuple(map(Variable.within_range, self.variables, source.parts)))
        for mode, rows in window(self.form, self.shape, source).items():
            model = model.select(mode, rows)
        return model

    def for_filling(self, source: Input) -> "FittedModel":
        """Return `covering(source)`, without a local correction that would misread `source`."""
        model = self.covering(source)
        if source.weights is None and any(term.needs_weights for term in model.fill.terms):
            reason = "the model was fitted with weights that it does not hold; give them as weights to use it"
            return model.with_fill(model.fill.uncorrected(), reason)
        return model

    def with_max_gap(self, given: Any, source: Input) -> "FittedModel":
        """Return the model with the `max_gap` that is `given` for `source`, if any, in place of its own."""
        if given is None:
            # This refuses data in which the model's own cannot be measured.
            self._reaches(source)
            return self
        limits, order = gap_limits(given, result_sources(source)[0]), mode_order(self.form, source)
        ordered = limits and [limits[order.index(mode)] for mode in range(len(limits))]
        return replace(self, options=self.options | {"max_gap": ordered})

    def _reaches(self, source: Input) -> dict[int, Array]:
        limits = dict(enumerate(self.options.get("max_gap") or ()))
        return reaches([limits.get(mode) for mode in mode_order(self.form, source)], source)

    def fill_map(self, source: Input, result: int = 0) -> BlockMap:
        """Return the map that fills one of the `result_sources` of `source`."""
        return self.aligned(self.fill, source, result, "fill")

    def flag_map(self, source: Input, result: int = 0) -> BlockMap:
        return self.aligned(WasFilled(self.fill.domain), source, result, "flag")

    def error_map(self, source: Input, result: int = 0) -> BlockMap:
        return self.aligned(Uncertainty(self.fill, self.require_errors()), source, result, "error")

    def require_errors(self) -> ErrorModel:
        """Return the model of the standard errors, or refuse if there is none."""
        if self.errors is None:
            raise InputError(
                "This model has no uncertainty, since no entries were held out to measure it. "
                "Fit the default method, to data with at least ten observed entries."
            )
        return self.errors

    def aligned(self, function: BlockMap, source: Input, result: int, quantity: Quantity) -> BlockMap:
        """Return one of the model's maps for `source`, whose named dimensions may be in another order."""
        check_same(self.form, self.shape, source)
        source.form.check_size(source.shape)
        order = mode_order(self.form, source)
        function = function if order == sorted(order) else Transposed(function, tuple(order))
        if found := self._reaches(source):
            function = ShortGapsOnly(function, found, len(order))
        if isinstance(source, Stack):
            return Unstacked(function, self.variables, source.wanted[result], quantity)
        return function
