"""The variables that a completion adds to its output, with their names and attributes."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import count
from typing import Any

import numpy as np

from dtucker.execution.data import Data
from dtucker.io.forms import error_attrs
from dtucker.io.inputs import Input
from dtucker.kernels.seam import BlockMap

UNNAMED = "values"


@dataclass(frozen=True)
class Variable:
    """What `function` makes of the data, as a variable of the output."""

    name: str
    function: BlockMap
    dtype: np.dtype
    attrs: Mapping[Hashable, Any]


def variables(source: Input, fill: BlockMap, uncertainty: tuple[BlockMap, BlockMap] | None) -> list[Variable]:
    """The filled values, as floats since packing could wrap or round them; then their error and flag."""
    name, attrs, dtype = _name(source), _attrs(source), source.decoder.dtype
    if uncertainty is None:
        return [Variable(name, fill, dtype, attrs)]
    # A name that is taken, as it is in an earlier output, would cost the variable that has it.
    taken = source.raw.beside if source.raw.dataset is None else source.raw.dataset.variables
    marks = (f"_{k}" if k > 1 else "" for k in count(1))
    candidates = ((f"{name}_error{mark}", f"{name}_filled{mark}") for mark in marks)
    error, flag = next(pair for pair in candidates if not set(pair) & set(taken))
    linked: dict[Hashable, Any] = {
        "ancillary_variables": f"{attrs.get('ancillary_variables', '')} {error} {flag}".strip()
    }
    meanings: dict[Hashable, Any] = {
        "flag_values": np.array([0, 1], np.int8),
        "flag_meanings": "as_given filled",
    }
    return [
        Variable(name, fill, dtype, {**attrs, **linked}),
        Variable(error, uncertainty[0], dtype, error_attrs(name, attrs)),
        Variable(flag, uncertainty[1], np.dtype(np.int8), {"long_name": f"{name} was filled", **meanings}),
    ]


@dataclass(frozen=True)
class Completed:
    """The `results` of one variable of the input. `open` gives its tensor, when its turn comes."""

    source: Input
    open: Callable[[], Data]
    results: Sequence[Variable]

    def described(self, attrs: Mapping[Any, Any]) -> "Completed":
        """With more attributes on the filled values."""
        first, *others = self.results
        return replace(self, results=[replace(first, attrs={**first.attrs, **attrs}), *others])


def output_dims(source: Input) -> list[str]:
    """Without names, a dimension is named by its length too where another array could have another."""
    raw = source.raw
    mixed = any(len(other.shape) > 1 and other.shape != raw.shape for other in raw.beside.values())
    return [
        str(dim) for dim in raw.dims or (f"dim_{mode}{f'_{n}' * mixed}" for mode, n in enumerate(raw.shape))
    ]


def _name(source: Input) -> str:
    return UNNAMED if source.name is None else str(source.name)


def flat_name(name: Hashable, source: Input) -> str:
    """In a dataset, an array from within a group or structure has no `/` in its name."""
    flat = str(name).replace("/", "_")
    taken = {str(other) for other in (source.name, *source.raw.beside) if other != name}
    while flat != str(name) and flat in taken:
        flat += "_"
    return flat


def _attrs(source: Input) -> dict[Hashable, Any]:
    labels = source.form.labels
    return source.decoder.attrs(source.raw.attrs) | dict(labels.attrs if labels else {})
