"""A model's fill and form for more slices than it was fitted to."""

from collections.abc import Mapping
from dataclasses import replace
from math import prod
from typing import TYPE_CHECKING, Any

import numpy as np

from dtucker.algebra.parts import require_core
from dtucker.algebra.products import Array
from dtucker.algebra.tucker import Tucker
from dtucker.execution.data import Data
from dtucker.execution.threads import single_threaded_blas
from dtucker.io.geometry import positions_of
from dtucker.io.inputs import Form, Input
from dtucker.io.matching import joined_labels, mode_order
from dtucker.kernels.fill import Fill
from dtucker.kernels.resizing import appended
from dtucker.kernels.surface import Surface
from dtucker.report import Report
from dtucker.solvers.extension import new_slices

if TYPE_CHECKING:
    from distributed import Client


def extended(
    fill: Fill,
    form: Form,
    report: Report,
    source: Input,
    tensor: Data,
    mode: int,
    options: Mapping[str, Any],
    client: "Client | None",
) -> tuple[Fill, Form, Report, dict[str, Any]]:
    """With the slices of `source`, which has been checked, after the others along `mode`.

    `options` are those of the fit.
    """
    require_core(fill.surface.parts)
    old, order, labels = fill.surface.tucker.shape, mode_order(form, source), form.labels
    errors = report.training_rmse, report.validation_rmse or 0.0
    # A limit that was only the length of the mode grows with it.
    limit = options["rank"][mode]
    room = limit - fill.surface.tucker.rank[mode] if limit < old[mode] else source.shape[order.index(mode)]
    weighted = None if source.form.listed else source.weighted(client)
    with single_threaded_blas():
        new, counts = new_slices(
            _transposed(fill.surface, order), tensor, weighted, order.index(mode), errors, max(room, 0)
        )
    new, length = _transposed(new, np.argsort(order).tolist()), old[mode] + len(counts)

    marks = None
    if labels:
        labels = joined_labels(labels, source.raw.labels, dim := labels.dims[mode])
        marks = labels.coords[dim].to_numpy() if dim in labels.coords else None
    positions, empty = positions_of(marks, length), counts == 0
    smooth = report.choices is not None and mode in report.choices.smooth
    if smooth and empty.any():
        new = _bridged(fill.surface, new, mode, positions, empty)
    fill = appended(fill, new, mode, positions, ~empty | smooth)
    report = replace(
        report,
        cells=report.cells // old[mode] * length,
        observed=report.observed + int(counts.sum()),
        empty_slices=report.empty_slices + int(empty.sum()),
        bridged_slices=report.bridged_slices + int(empty.sum()) * smooth,
        rank=fill.surface.tucker.rank,
        outside_cells=outside_cells(fill),
    )
    limits = [length if n == mode and most >= old[n] else most for n, most in enumerate(options["rank"])]
    return fill, form.relabelled(labels, mode), report, {**options, "rank": limits}


def outside_cells(fill: Fill) -> int:
    """The cells that a fill leaves alone, counted without an array of the data's size."""
    shape = fill.surface.tucker.shape
    varying = [[mode for mode, n in enumerate(part.shape) if n > 1] for part in fill.domain]
    operands = [
        x
        for part, modes in zip(fill.domain, varying, strict=True)
        for x in (part.squeeze().astype(float), modes)
    ]
    inside = round(float(np.einsum(*operands, [], optimize=True))) if operands else 1
    return prod(shape) - inside * prod(
        n for mode, n in enumerate(shape) if not any(mode in modes for modes in varying)
    )


def _transposed(surface: Surface, order: list[int]) -> Surface:
    tucker = Tucker(surface.tucker.core.transpose(order), tuple(surface.tucker.factors[m] for m in order))
    return Surface(tucker, surface.offset.transpose(order))


def _bridged(old: Surface, new: Surface, mode: int, positions: Array, empty: Array) -> Surface:
    """Empty slices get their rows from their neighbours."""
    spare = new.tucker.rank[mode] - old.tucker.rank[mode]
    rows = np.vstack([np.pad(old.tucker.factors[mode], [(0, 0), (0, spare)]), new.tucker.factors[mode]])
    known = np.concatenate([np.ones(len(rows) - len(empty), bool), ~empty])
    rows = np.column_stack([np.interp(positions[-len(empty) :], positions[known], c[known]) for c in rows.T])
    factors = (*new.tucker.factors[:mode], rows, *new.tucker.factors[mode + 1 :])
    return replace(new, tucker=replace(new.tucker, factors=factors))
