"""A fitted model."""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from os import PathLike
from typing import Any

import numpy as np

from dtucker.algebra.products import Array
from dtucker.algebra.tucker import Box, Tucker, absorb
from dtucker.errors import InputError
from dtucker.execution.runners import active_client
from dtucker.execution.threads import single_threaded_blas
from dtucker.io.inputs import Form, Input, open_input
from dtucker.io.sources import check_coordinates
from dtucker.kernels.fill import Fill
from dtucker.report import Report


@dataclass(frozen=True, eq=False, repr=False)
class Model:
    """`offset + core ×₁ factors[0] … ×ₙ factors[n−1]`, with orthonormal factors in order of strength.

    `core, factors = model` gives a pair that multiplies out to `reconstruct()`, as in TensorLy: the offset
    is folded into extra columns, which `rank` does not count.
    """

    tucker: Tucker
    offset: Array
    form: Form
    report: Report
    missing_value: float | None = None

    @property
    def shape(self) -> tuple[int, ...]:
        return self.tucker.shape

    @property
    def rank(self) -> tuple[int, ...]:
        return self.tucker.rank

    @property
    def dims(self) -> tuple[Hashable, ...] | None:
        return self.form.labels.dims if self.form.labels else None

    def __iter__(self) -> Iterator[Any]:
        whole = absorb(self.tucker, self.offset) if self.offset.any() else self.tucker
        return iter((whole.core.copy(), [factor.copy() for factor in whole.factors]))

    def __repr__(self) -> str:
        shape = dict(zip(self.dims, self.shape, strict=True)) if self.dims else self.shape
        error = self.report.validation_rmse
        return f"Model(shape={shape}, rank={self.rank}, validation_rmse={error and float(f'{error:.4g}')})"

    def reconstruct(self) -> Any:
        """The model alone in every cell, as the kind of array that was fitted."""
        fill, form = Fill(self.tucker, self.offset), self.form
        if form.chunks is None:
            return form.wrap(fill.predict(form.dtype))
        from dtucker.execution.lazy import generate

        return form.wrap(generate(partial(_predict, fill, form.dtype), self.shape, form.chunks, form.dtype))

    def fill(
        self, data: Any, *, mask: Any = None, var: Hashable | None = None, missing_value: float | None = None
    ) -> Any:
        """`data` with its gaps filled and its observed values as they were; lazy if `data` is chunked.

        The arguments are those of `dtucker.fit`. `missing_value` defaults to the one that the fit was given.
        """
        source = self.open(data, mask, var, missing_value)
        with single_threaded_blas():
            return source.form.wrap(source.tensor(active_client()).map(self.filler(source)))

    def save(self, path: str | PathLike[str], *, overwrite: bool = False) -> None:
        """Write the model as a Zarr dataset, which `dtucker.load` and xarray read."""
        from dtucker.io.models import Stored, write_model

        write_model(
            Stored(self.tucker, self.offset, self.form, self.report, self.missing_value), path, overwrite
        )

    def open(self, data: Any, mask: Any, var: Hashable | None, missing_value: float | None) -> Input:
        return open_input(data, var, mask, self.missing_value if missing_value is None else missing_value)

    def filler(self, source: Input) -> Fill:
        """The map that fills `source`, whose dimensions may be in another order if they have names."""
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
        core = np.ascontiguousarray(self.tucker.core.transpose(order))
        tucker = replace(self.tucker, core=core, factors=tuple(self.tucker.factors[mode] for mode in order))
        return Fill(tucker, self.offset.transpose(order))


def _predict(fill: Fill, dtype: np.dtype, box: Box) -> Array:
    return fill.crop(box).predict(dtype)
