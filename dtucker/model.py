"""A fitted model."""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from os import PathLike
from typing import TYPE_CHECKING, Any, Unpack

import numpy as np

from dtucker.algebra.parafac import parafac
from dtucker.algebra.parts import Part, rank_bound, require_core
from dtucker.algebra.products import Array
from dtucker.algebra.tucker import Tucker, absorb, whole_box
from dtucker.errors import InputError
from dtucker.execution.data import Data
from dtucker.execution.runners import active_client
from dtucker.execution.threads import single_threaded_blas
from dtucker.extending import Fitted, extended
from dtucker.io.changes import Snapshot, checked_map
from dtucker.io.forms import Form, error_attrs
from dtucker.io.inputs import Input, open_input
from dtucker.io.matching import check_new, check_same, mode_order, window
from dtucker.io.queries import read_queries
from dtucker.io.reading import Reading, ReadKeywords, TableKeywords
from dtucker.kernels.protocols import BlockMap
from dtucker.method_options import mode_number
from dtucker.methods.domain import narrowed
from dtucker.options import Options
from dtucker.report import Report
from dtucker.terms.fill import Fill, Transposed
from dtucker.terms.listed import predict_at
from dtucker.terms.resizing import cropped
from dtucker.terms.standard_error import ErrorModel, Uncertainty
from dtucker.views import markup
from dtucker.views.fitted import name_of
from dtucker.views.rows import model_rows

if TYPE_CHECKING:
    from distributed import Client

    from dtucker.views.plots import Plots


@dataclass(frozen=True, eq=False, repr=False)
class Model:
    """`offset + core ×₁ factors[0] … ×ₙ factors[n−1]`, with orthonormal factors in order of strength.

    `core, factors = model` gives a pair that multiplies out to `reconstruct()`, as in TensorLy: the offset
    is folded into extra columns, which `rank` does not count.
    """

    filling: Fill
    spread: ErrorModel | None
    form: Form
    report: Report
    missing_value: float | None = None
    options: dict[str, Any] = field(default_factory=dict)
    held_out: Array | None = None

    @property
    def tucker(self) -> Tucker:
        return self.filling.surface.tucker

    @property
    def offset(self) -> Array:
        return self.filling.surface.offset

    @property
    def parts(self) -> tuple[Part, ...]:
        return self.filling.surface.parts

    @property
    def shape(self) -> tuple[int, ...]:
        return self.tucker.shape

    @property
    def rank(self) -> tuple[int, ...]:
        return rank_bound(self.tucker, self.parts)

    @property
    def dims(self) -> tuple[Hashable, ...] | None:
        return self.form.labels.dims if self.form.labels else None

    def __iter__(self) -> Iterator[Any]:
        require_core(self.parts)
        whole = absorb(self.tucker, self.offset) if self.offset.any() else self.tucker
        return iter((whole.core.copy(), [factor.copy() for factor in whole.factors]))

    def __repr__(self) -> str:
        shape = dict(zip(self.dims, self.shape, strict=True)) if self.dims else self.shape
        error = self.report.validation_rmse
        return f"Model(shape={shape}, rank={self.rank}, validation_rmse={error and float(f'{error:.4g}')})"

    def _repr_html_(self) -> str:
        return markup.table(f"dtucker.Model {name_of(self.form)}".strip(), model_rows(self).items())

    @property
    def plot(self) -> "Plots":
        """`convergence()`, `spectra()`, `factors()`, `held_out()` and `slice(data)`."""
        from dtucker.views.plots import Plots

        return Plots(self)

    def save_report(
        self,
        path: str | PathLike[str],
        data: Any = None,
        *,
        overwrite: bool = False,
        **reading: Unpack[ReadKeywords],
    ) -> None:
        """Write the report and the plots as one HTML file; with `data`, a slice of it too."""
        from dtucker.io.destinations import check_report_path
        from dtucker.views.pages import write_report

        source = None if data is None else self.open(data, **reading)
        write_report(check_report_path(path, overwrite, source.paths if source else ()), [(self, source)])

    def to_cp(self, rank: int, *, random_state: int = Options.random_state) -> tuple[Array, list[Array]]:
        """`weights, factors` of a PARAFAC of the model with `rank` components, as in TensorLy."""
        core, factors = self
        return parafac(Tucker(core, tuple(factors)), rank, np.random.default_rng(random_state))

    def reconstruct(self) -> Any:
        """The model alone in every cell, as the kind of array that was fitted."""
        form = self.form
        form.check_size(self.shape)
        predict = partial(self.filling.surface.predict, dtype=form.dtype)
        if form.chunks is None:
            return form.wrap(predict(whole_box(self.shape)))
        from dtucker.execution.lazy import generate

        return form.wrap(generate(predict, self.shape, form.chunks, form.dtype))

    def predict(self, indices: Any, **table: Unpack[TableKeywords]) -> Array:
        """The values that `reconstruct()` has at listed entries, at a cost that follows their number.

        `indices` count from 0, and are an array with a row for each entry, or a tuple with an array for each
        dimension. Or they are labels: a DataFrame, a MultiIndex, a dict of columns, or the path of a table.
        """
        require_core(self.parts)
        listed = read_queries(indices, self.shape, Reading(grid=self.form.grid(self.shape), **table))[0]
        return predict_at(self.filling.surface, listed).astype(self.form.dtype, copy=False)

    def fill(self, data: Any, **reading: Unpack[ReadKeywords]) -> Any:
        """`data` with its gaps filled and its observed values as they were; lazy if `data` is chunked.

        The arguments are those of `dtucker.fit`. `missing_value` defaults to the one that the fit was given.
        Data with coordinates may be any run of the model's slices.
        """
        source = self.open(data, **reading)
        model = self.over(source)
        return source.form.wrap(_apply(model.aligned(model.filling, source), source))

    def uncertainty(self, data: Any, **reading: Unpack[ReadKeywords]) -> Any:
        """The standard error of each value of `fill(data)`: zero where observed, NaN where left missing."""
        source = self.open(data, **reading)
        model, form = self.over(source), source.form.alone()
        if labels := form.labels:
            name = None if labels.name is None else f"{labels.name}_error"
            labels = replace(labels, name=name, attrs=error_attrs(labels.name, labels.attrs))
            form = replace(form, labels=labels, rows=form.rows and replace(form.rows, name=name))
        return form.wrap(_apply(model.aligned(model.errors(), source), source))

    def extend(
        self, new: Any, dim: Hashable, *, weights: Any = None, **reading: Unpack[ReadKeywords]
    ) -> "Model":
        """A new model that also covers the slices `new`, after its own along `dim`, without a refit.

        Each new slice gets the factor row that fits it best, while the rest of the model stays as it is.
        """
        source, client = self.open(new, dim, weights=weights, **reading), active_client()
        snapshot = Snapshot.of(source)
        longer = self.extended(source, source.tensor(client), dim, client)
        snapshot.check()
        return longer

    def select(self, dim: Hashable, rows: slice) -> "Model":
        """The model of a run of slices along `dim`, by position: `slice(-5, None)` is the last five."""
        require_core(self.parts)
        mode, labels = self.mode(dim), self.form.labels
        run = range(self.shape[mode])[rows] if isinstance(rows, slice) else range(0)
        if not run or run.step != 1:
            raise InputError(
                f"rows is {rows!r}. Give a slice without a step that has some of {self.shape[mode]} rows."
            )
        rows = slice(run.start, run.stop)
        return replace(
            self,
            filling=cropped(self.filling, mode, rows),
            spread=self.spread and self.spread.cropped(mode, rows),
            form=replace(self.form, labels=labels and labels.selected(mode, rows)),
        )

    def save(self, path: str | PathLike[str], *, overwrite: bool = False) -> None:
        """Write the model as a Zarr dataset, which `dtucker.load` and xarray read."""
        from dtucker.io.destinations import check_model_path
        from dtucker.io.models import Stored, write_model
        from dtucker.io.staging import claimed

        with claimed(check_model_path(path), overwrite) as claim, claim.draft() as draft:
            write_model(Stored(**vars(self)), draft.path)

    def mode(self, dim: Hashable) -> int:
        return mode_number(dim, "dim", len(self.shape), self.dims)

    def open(self, data: Any, new_along: Hashable | None = None, **reading: Any) -> Input:
        """Data on the model's grid, or with slices of its own along the dimension `new_along`."""
        mode = None if new_along is None else self.mode(new_along)
        if reading.get("missing_value") is None:
            reading["missing_value"] = self.missing_value
        source = open_input(data, grid=self.form.grid(self.shape, mode), **reading)
        if mode is not None:
            check_new(self.form, self.shape, source, mode)
        return source

    def extended(self, source: Input, tensor: Data, dim: Hashable, client: "Client | None") -> "Model":
        fitted = Fitted(self.filling, self.spread, self.form, self.report, self.options)
        return replace(self, **vars(extended(fitted, source, tensor, self.mode(dim), client)))

    def over(self, source: Input) -> "Model":
        """The model of the slices that the coordinates of `source` name, within its valid range."""
        model = self
        if np.isfinite(source.decoder.slack):
            bounds = narrowed(self.filling.bounds, source.decoder.allowed)
            model = replace(self, filling=replace(self.filling, bounds=bounds))
        for mode, rows in window(self.form, self.shape, source).items():
            model = model.select(self.dims[mode] if self.dims else mode, rows)
        return model

    def errors(self) -> Uncertainty:
        if self.spread is None:
            raise InputError(
                "This model has no uncertainty, since no entries were held out to measure it. "
                "Fit the default method, to data with at least ten observed entries."
            )
        return Uncertainty(self.filling, self.spread)

    def aligned(self, function: BlockMap, source: Input) -> BlockMap:
        """One of the model's maps for `source`, whose named dimensions may be in another order."""
        check_same(self.form, self.shape, source)
        source.form.check_size(source.shape)
        order = mode_order(self.form, source)
        return function if order == sorted(order) else Transposed(function, tuple(order))


def _apply(function: BlockMap, source: Input) -> Any:
    with single_threaded_blas():
        return checked_map(source, source.tensor(active_client()), function)
