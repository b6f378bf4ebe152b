"""What the views need of a model, and the names that they give to its parts."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any, Protocol, Self

from dtucker.algebra.parts import Part
from dtucker.algebra.products import Array
from dtucker.algebra.tucker import Tucker
from dtucker.io.forms import Form
from dtucker.io.inputs import Input
from dtucker.kernels.protocols import BlockMap
from dtucker.report import Report
from dtucker.terms.fill import Fill
from dtucker.terms.standard_error import ErrorModel, Uncertainty


class Fitted(Protocol):
    """The part of `Model` that views use. They cannot import it, since it imports them."""

    @property
    def filling(self) -> Fill: ...
    @property
    def spread(self) -> ErrorModel | None: ...
    @property
    def form(self) -> Form: ...
    @property
    def report(self) -> Report: ...
    @property
    def held_out(self) -> Array | None: ...
    @property
    def tucker(self) -> Tucker: ...
    @property
    def parts(self) -> tuple[Part, ...]: ...
    @property
    def shape(self) -> tuple[int, ...]: ...
    @property
    def rank(self) -> tuple[int, ...]: ...
    @property
    def dims(self) -> tuple[Hashable, ...] | None: ...

    def open(self, data: Any, new_along: Hashable | None = None, **reading: Any) -> Input: ...
    def over(self, source: Input) -> Self: ...
    def errors(self) -> Uncertainty: ...
    def aligned(self, function: BlockMap, source: Input) -> BlockMap: ...


def dim_names(dims: Sequence[Hashable] | None, order: int) -> list[str]:
    return [str(dim) for dim in dims or (f"axis {mode}" for mode in range(order))]


def units_of(form: Form) -> str:
    return str(form.labels.attrs.get("units", "")) if form.labels else ""


def name_of(form: Form) -> str:
    return "" if form.labels is None or form.labels.name is None else str(form.labels.name)


def with_units(text: str, attrs: Mapping[Any, Any]) -> str:
    return f"{text} [{attrs['units']}]" if attrs.get("units") else text


def times(sides: Sequence[int]) -> str:
    """A shape as text, such as 20x30x40."""
    return "x".join(map(str, sides))
