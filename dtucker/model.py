"""A fitted model."""

from collections.abc import Hashable, Iterator
from dataclasses import replace
from functools import partial
from os import PathLike
from typing import TYPE_CHECKING, Any, Unpack, overload

import numpy as np
from numpy.typing import NDArray

from dtucker.algebra.parafac import parafac
from dtucker.algebra.parts import Part, require_core
from dtucker.algebra.products import Array
from dtucker.algebra.tucker import Tucker, absorb, whole_box
from dtucker.display import markup
from dtucker.display.model_summary import model_rows
from dtucker.display.wording import name_of
from dtucker.errors import InputError
from dtucker.execution.runners import active_client
from dtucker.fitted.ensemble import require_members
from dtucker.fitted.model import FittedModel
from dtucker.io.input.change_detection import Snapshot
from dtucker.io.input.open import Input
from dtucker.io.input.queries import read_queries
from dtucker.io.input.several_variables import gather_alone, gather_results
from dtucker.io.input.stacking import as_given, result_sources
from dtucker.io.output_kind import OutputKind, error_attrs
from dtucker.io.read_options import ReadKeywords, ReadOptions, TableKeywords
from dtucker.jobs import run
from dtucker.jobs.fill_or_extend import Reuse, mapped_variables
from dtucker.jobs.request import Request, describe_input
from dtucker.options.declaration import is_whole
from dtucker.options.fit import MaxGap, Options
from dtucker.options.job import BatchKeywords, OutputKeywords, OutputOptions
from dtucker.options.keywords import checks_keywords, fields_in, require_out
from dtucker.report import Report

if TYPE_CHECKING:
    import xarray as xr
    from distributed import Client

    from dtucker.display.plots import Plots


class RunKeywords(BatchKeywords, total=False):
    """The keywords that say where and how a job runs."""

    client: "Client | None"
    progress: bool | None


class FillKeywords(ReadKeywords, RunKeywords, OutputKeywords, total=False):
    """The keywords of `Model.fill`."""

    max_gap: MaxGap


class Model:
    """`offset + core ×₁ factors[0] … ×ₙ factors[n−1]`, with orthonormal factors in order of strength.

    `core, factors = model` gives a pair that multiplies out to `reconstruct()`, as in TensorLy: the offset
    is folded into extra columns, which `rank` does not count.

    The model of a direction, or of several variables, has one more dimension than the data. That comes last,
    and has the variables in turn, with a cosine and a sine for each direction.
    """

    __slots__ = ("_fitted",)

    def __init__(self, fitted: FittedModel) -> None:
        self._fitted = fitted

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of the data."""
        return self._fitted.shape[: self._fitted.shown_order]

    @property
    def dims(self) -> tuple[Hashable, ...] | None:
        """The names of the data's dimensions, if it had any."""
        return self._fitted.dims and self._fitted.dims[: self._fitted.shown_order]

    @property
    def rank(self) -> tuple[int, ...]:
        """The shape of the core."""
        return self._fitted.rank[: self._fitted.shown_order]

    @property
    def tucker(self) -> Tucker:
        """The `core` and the `factors`, without the offset."""
        return self._shown(self._fitted.low_rank.tucker)

    @property
    def offset(self) -> Array:
        """What is added to their product. It broadcasts against the data."""
        offset = self._fitted.low_rank.offset
        return offset[..., 0] if self._fitted.is_series else offset

    @property
    def parts(self) -> tuple[Part, ...]:
        """The parts of a convex answer that is too large for a core."""
        return self._fitted.low_rank.parts

    @property
    def report(self) -> Report:
        """How the fit went."""
        return self._fitted.report

    @property
    def options(self) -> dict[str, Any]:
        """The options of the fit."""
        return self._fitted.options

    @property
    def held_out(self) -> Array | None:
        """A row of some held-out values and a row of their fills, if any entries were held out."""
        return self._fitted.held_out

    def __iter__(self) -> Iterator[Any]:
        require_core(self.parts)
        term = self._fitted.low_rank
        whole = self._shown(absorb(term.tucker, term.offset) if term.offset.any() else term.tucker)
        return iter((whole.core.copy(), [factor.copy() for factor in whole.factors]))

    def _shown(self, tucker: Tucker) -> Tucker:
        """Return a series' product without the mode of length one that it was fitted with."""
        if not self._fitted.is_series:
            return tucker
        return Tucker(tucker.core @ tucker.factors[1][0], tucker.factors[:1])

    def __repr__(self) -> str:
        shape = dict(zip(self.dims, self.shape, strict=True)) if self.dims else self.shape
        error = self.report.validation_rmse
        return f"Model(shape={shape}, rank={self.rank}, validation_rmse={error and float(f'{error:.4g}')})"

    def _repr_html_(self) -> str:
        return markup.table(
            f"dtucker.Model {name_of(self._fitted.form)}".strip(), model_rows(self._fitted).items()
        )

    @property
    def plot(self) -> "Plots":
        """`convergence()`, `spectra()`, `factors()`, `held_out()` and `slice(data)`."""
        from dtucker.display.plots import Plots

        return Plots(self._fitted)

    @checks_keywords
    def save_report(
        self,
        path: str | PathLike[str],
        data: Any = None,
        *,
        overwrite: bool = False,
        **reading: Unpack[ReadKeywords],
    ) -> None:
        """Write the report and the plots as one HTML file; with `data`, of the gaps that are filled in it."""
        from dtucker.display.html_report import write_report
        from dtucker.io.output.destinations import check_report_path

        source = None if data is None else self._fitted.open(data, **reading)
        place = check_report_path(path, overwrite, source.paths if source else ())
        job = {} if data is None else {"Input": describe_input(data)}
        write_report(place, [(self._fitted, source)], job, active_client())

    @checks_keywords
    def to_cp(self, rank: int, *, random_state: int = Options.random_state) -> tuple[Array, list[Array]]:
        """`weights, factors` of a PARAFAC of the model with `rank` components, as in TensorLy."""
        if self._fitted.is_series:
            raise InputError("The model is of a single series, which has no components. Use `reconstruct`.")
        core, factors = self
        return parafac(Tucker(core, tuple(factors)), rank, np.random.default_rng(random_state))

    def reconstruct(self) -> Any:
        """The model alone in every cell, as the kind of array that was fitted."""
        form = self._fitted.form
        form.check_size(self.shape)
        predict = partial(self._fitted.low_rank.predict, dtype=form.dtype)
        if self._fitted.is_series:
            return self._fitted.data_grid[0].wrap(predict(whole_box(self._fitted.shape))[:, 0])
        if form.chunks is None:
            return form.wrap(predict(whole_box(self.shape)))
        from dtucker.execution.tensors.dask_arrays import generate

        return form.wrap(generate(predict, self.shape, form.chunks, form.dtype))

    @checks_keywords
    def predict(self, indices: Any, **table: Unpack[TableKeywords]) -> Array:
        """The values that `reconstruct()` has at listed entries, at a cost that follows their number.

        `indices` count from 0, and are an array with a row for each entry, or a tuple with an array for each
        dimension. Or they are labels: a DataFrame, a MultiIndex, a dict of columns, or the path of a table.
        A direction is given as an angle, and takes only the indices of the data.
        """
        form, shape = self._fitted.entry_grid
        return self._fitted.predict_at(
            read_queries(indices, shape, ReadOptions(grid=form.grid(shape), **table))[0]
        )

    @overload
    def fill(self, data: Any, *, out: str | PathLike[str], **options: Unpack[FillKeywords]) -> Report: ...
    @overload
    def fill(
        self, data: "xr.DataArray", *, out: None = None, **options: Unpack[FillKeywords]
    ) -> "xr.DataArray": ...
    @overload
    def fill(
        self, data: NDArray[Any], *, out: None = None, **options: Unpack[FillKeywords]
    ) -> NDArray[np.floating]: ...
    @overload
    def fill(self, data: Any, *, out: None = None, **options: Unpack[FillKeywords]) -> Any: ...
    @checks_keywords
    def fill(
        self, data: Any, *, out: str | PathLike[str] | None = None, **options: Unpack[FillKeywords]
    ) -> Any:
        """Return `data` with its gaps filled and its observed values as they were, or write that to `out`.

        The result is lazy if `data` is chunked. Data with coordinates may be any run of the model's slices.
        With `out`, the model's `Report` is returned, with the `reads` and the counts of cells of this data.

        The arguments are those of `dtucker.complete`. `missing_value`, `covariates` and `max_gap` default to
        those that the fit had, and `max_gap=False` lifts the limit.
        """
        outputs = OutputOptions(out=out, **fields_in(options, OutputOptions))
        if out is not None:
            (model,) = run.write(Request.to_reuse(self._fitted, data, options), outputs).values()
            return model.report
        require_out(options, (*OutputKeywords.__annotations__, *BatchKeywords.__annotations__, "progress"))
        reuse = Reuse.of(self._fitted, data, None, fields_in(options, ReadOptions), options.get("max_gap"))
        results = reuse.fill(options.get("client") or active_client())
        return gather_results(data, result_sources(reuse.source), results) if len(results) > 1 else results[0]

    @checks_keywords
    def uncertainty(self, data: Any, *, max_gap: MaxGap = None, **reading: Unpack[ReadKeywords]) -> Any:
        """The standard error of each value of `fill(data)`: zero where observed, NaN where left missing.

        The errors of several variables come together, each under the name of its variable.
        """
        source = self._fitted.open(data, **reading)
        model, variables = (
            self._fitted.for_filling(source).with_max_gap(max_gap, source),
            result_sources(source),
        )
        model.require_errors()
        tensor, is_alone = as_given(source).tensor(active_client()), len(variables) == 1
        errors = mapped_variables(source, tensor, model.error_map, form_of=partial(_error_form, is_alone))
        return errors[0] if is_alone else gather_alone(variables, errors)

    @checks_keywords
    def sample(
        self,
        data: Any,
        members: int,
        *,
        random_state: int = Options.random_state,
        max_gap: MaxGap = None,
        **reading: Unpack[ReadKeywords],
    ) -> Any:
        """Return so many plausible fills of `data`, along a new first dimension `member`.

        Each keeps the observations and the bounds. They scatter about `fill(data)` as its errors do, so the
        spread of any statistic over them is the error of that statistic. They are lazy if `data` is chunked,
        and depend on `random_state` but not on the chunks or on their number.
        """
        if not is_whole(members, 1):
            raise InputError(f"members is {members!r}. Give a whole number of 1 or more.")
        seed = Options(random_state=random_state).random_state
        require_members(self._fitted)
        reuse = Reuse.of(self._fitted, data, None, reading, max_gap)
        results, variables = reuse.sample(members, seed, active_client()), result_sources(reuse.source)
        return results[0] if len(results) == 1 else gather_alone(variables, results)

    @checks_keywords
    def extend(self, new: Any, dim: Hashable, **reading: Unpack[ReadKeywords]) -> "Model":
        """A new model that also covers the slices `new`, after its own along `dim`, without a refit.

        Each new slice gets the factor row that fits it best, while the rest of the model stays as it is.
        """
        source, client = self._fitted.open(new, dim, **reading), active_client()
        snapshot = Snapshot.of(source)
        longer = Reuse(source, self._fitted, self._fitted.mode(dim), None).extended(
            source.tensor(client), client
        )
        snapshot.check()
        return Model(longer)

    @checks_keywords
    def select(self, dim: Hashable, rows: slice) -> "Model":
        """The model of a run of slices along `dim`, by position: `slice(-5, None)` is the last five."""
        mode = self._fitted.mode(dim)
        kept = range(self.shape[mode])[rows] if isinstance(rows, slice) else range(0)
        if not kept or kept.step != 1:
            raise InputError(
                f"rows is {rows!r}. Give a slice without a step that has some of {self.shape[mode]} rows."
            )
        return Model(self._fitted.select(mode, slice(kept.start, kept.stop)))

    @checks_keywords
    def save(self, path: str | PathLike[str], *, overwrite: bool = False) -> None:
        """Write the model as a Zarr dataset, which `dtucker.load` and xarray read."""
        from dtucker.fitted.storage import save_model

        save_model(self._fitted, path, overwrite)


def _error_form(is_renamed: bool, source: Input) -> OutputKind:
    """Return what the standard errors of a variable go back as."""
    form = source.form.alone()
    if (labels := form.labels) is None:
        return form
    name = f"{labels.name}_error" if is_renamed and labels.name is not None else labels.name
    labels = replace(labels, name=name, attrs=error_attrs(labels.name, labels.attrs))
    return replace(form, labels=labels, rows=form.rows and replace(form.rows, name=name))
