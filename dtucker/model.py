"""A fitted model."""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from os import PathLike
from typing import Any

import numpy as np

from dtucker.algebra.cp import parafac
from dtucker.algebra.parts import Part, rank_bound, require_core
from dtucker.algebra.products import Array
from dtucker.algebra.tucker import Tucker, absorb, whole_box
from dtucker.errors import InputError
from dtucker.execution.runners import active_client
from dtucker.execution.threads import single_threaded_blas
from dtucker.io.inputs import Form, Input, open_input
from dtucker.io.raw import error_attrs
from dtucker.io.sources import check_coordinates
from dtucker.kernels.fill import Fill
from dtucker.kernels.seam import BlockMap
from dtucker.kernels.spread import Spread, Uncertainty
from dtucker.kernels.transposed import Transposed
from dtucker.options import Options
from dtucker.report import Report


@dataclass(frozen=True, eq=False, repr=False)
class Model:
    """`offset + core ×₁ factors[0] … ×ₙ factors[n−1]`, with orthonormal factors in order of strength.

    `core, factors = model` gives a pair that multiplies out to `reconstruct()`, as in TensorLy: the offset
    is folded into extra columns, which `rank` does not count.
    """

    filling: Fill
    spread: Spread | None
    form: Form
    report: Report
    missing_value: float | None = None
    options: dict[str, Any] = field(default_factory=dict)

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

    def to_cp(self, rank: int, *, random_state: int = Options.random_state) -> tuple[Array, list[Array]]:
        """`weights, factors` of a PARAFAC of the model with `rank` components, as in TensorLy."""
        core, factors = self
        return parafac(Tucker(core, tuple(factors)), rank, np.random.default_rng(random_state))

    def reconstruct(self) -> Any:
        """The model alone in every cell, as the kind of array that was fitted."""
        form = self.form
        predict = partial(self.filling.surface.predict, dtype=form.dtype)
        if form.chunks is None:
            return form.wrap(predict(whole_box(self.shape)))
        from dtucker.execution.lazy import generate

        return form.wrap(generate(predict, self.shape, form.chunks, form.dtype))

    def fill(
        self, data: Any, *, mask: Any = None, var: Hashable | None = None, missing_value: float | None = None
    ) -> Any:
        """`data` with its gaps filled and its observed values as they were; lazy if `data` is chunked.

        The arguments are those of `dtucker.fit`. `missing_value` defaults to the one that the fit was given.
        """
        source = self.open(data, mask, var, missing_value)
        return source.form.wrap(_apply(self.aligned(self.filling, source), source))

    def uncertainty(
        self, data: Any, *, mask: Any = None, var: Hashable | None = None, missing_value: float | None = None
    ) -> Any:
        """The standard error of each value of `fill(data)`: zero where observed, NaN where left missing."""
        source = self.open(data, mask, var, missing_value)
        errors, labels = _apply(self.aligned(self.errors(), source), source), source.form.labels
        if labels is None:
            return errors
        name = None if labels.name is None else f"{labels.name}_error"
        return replace(labels, name=name, attrs=error_attrs(labels.name, labels.attrs)).attach(errors)

    def save(self, path: str | PathLike[str], *, overwrite: bool = False) -> None:
        """Write the model as a Zarr dataset, which `dtucker.load` and xarray read."""
        from dtucker.io.models import Stored, check_model_path, write_model
        from dtucker.io.staging import claimed

        with claimed(check_model_path(path), overwrite) as claim, claim.draft() as draft:
            write_model(Stored(**vars(self)), draft.path)

    def open(self, data: Any, mask: Any, var: Hashable | None, missing_value: float | None) -> Input:
        return open_input(data, var, mask, self.missing_value if missing_value is None else missing_value)

    def errors(self) -> Uncertainty:
        if self.spread is None:
            raise InputError(
                "This model has no uncertainty, since no entries were held out to measure it. "
                "Fit the default method, to data with at least ten observed entries."
            )
        return Uncertainty(self.filling, self.spread)

    def aligned(self, function: BlockMap, source: Input) -> BlockMap:
        """One of the model's maps for `source`, whose named dimensions may be in another order."""
        order, dims = list(range(len(self.shape))), source.raw.dims
        if self.dims and dims and set(dims) == set(self.dims):
            order = [self.dims.index(dim) for dim in dims]
        elif self.dims and dims:
            raise InputError(
                f"The data has dimensions {dims}, but the model has {self.dims}. "
                "Rename them so that they agree."
            )
        if source.shape != (shape := tuple(self.shape[mode] for mode in order)):
            raise InputError(
                f"The data has shape {source.shape}, but the model has {shape}. Fit a model to this data."
            )
        if self.form.labels and source.raw.labels:
            check_coordinates(self.form.labels.coords, source.raw.labels.coords, "model")
        return function if order == sorted(order) else Transposed(function, tuple(order))


def _apply(function: BlockMap, source: Input) -> Any:
    with single_threaded_blas():
        return source.tensor(active_client()).map(function)
