"""Using a model that is already fitted on an input that is open, with or without new slices."""

from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field, replace
from math import prod
from operator import attrgetter
from typing import TYPE_CHECKING, Any, Self

from dtucker.execution.protocols import DataTensor
from dtucker.execution.tensors.in_store import StoredTensor
from dtucker.execution.threads import single_threaded_blas
from dtucker.fitted.ensemble import ensemble
from dtucker.fitted.extension import extend
from dtucker.fitted.filled_cells import CellCounts, count_cells
from dtucker.fitted.model import FittedModel
from dtucker.io.input.change_detection import Snapshot, checked_map
from dtucker.io.input.open import Input
from dtucker.io.input.out_of_range import OutOfRangeCounter
from dtucker.io.input.stacking import Stack, as_given, result_sources, result_tensors
from dtucker.io.output.members import member_array, wrap_members
from dtucker.io.output_kind import OutputKind
from dtucker.io.stored_array import Access
from dtucker.jobs.checkpoint import Checkpoint
from dtucker.jobs.fingerprint import describe_data, digest, selection
from dtucker.jobs.report_warnings import report_of_fill
from dtucker.kernels.protocols import BlockMap
from dtucker.kernels.scan import Scan
from dtucker.methods.monitor import Monitor
from dtucker.options.fit import Options
from dtucker.report import Report
from dtucker.terms.members import shared_type

if TYPE_CHECKING:
    from distributed import Client


def mapped_variables(
    source: Input,
    tensor: DataTensor,
    maps: Callable[[Input, int], BlockMap],
    snapshot: Snapshot | None = None,
    form_of: Callable[[Input], OutputKind] = attrgetter("form"),
) -> list[Any]:
    """Return one of a model's `maps` applied to each variable. `tensor` is that of `as_given(source)`."""
    pairs = enumerate(zip(result_sources(source), result_tensors(source, tensor), strict=True))
    with single_threaded_blas():
        return [
            form_of(one).wrap(checked_map(source, data, maps(source, k), snapshot))
            for k, (one, data) in pairs
        ]


@dataclass(frozen=True)
class Reuse:
    """What takes the place of a `Fitting` in a job that is given its `model`.

    The slices of `source` are new along `mode`, if there is one. Otherwise `model` is cut to those slices.
    """

    source: Input
    model: FittedModel
    mode: int | None
    selection: str | None
    options: Options = field(default_factory=Options)

    @classmethod
    def of(
        cls, model: FittedModel, data: Any, dim: Hashable | None, reading: Mapping[str, Any], max_gap: Any
    ) -> Self:
        """Open `data`, and refuse it if it does not suit the model."""
        source = model.open(data, dim, **reading)
        mode = None if dim is None else model.mode(dim)
        model = model.for_filling(source) if dim is None else model
        return cls(source, model.with_max_gap(max_gap, source), mode, selection(data, reading))

    @property
    def limit(self) -> tuple[int, ...]:
        """The highest rank of each mode, for the plan of the job."""
        return self.source.shape

    def identity(self) -> dict[str, str]:
        """Return what the result depends on besides the data's values, for a checkpoint to compare."""
        model = digest((self.model.low_rank.tucker, self.model.report))
        max_gap = str(self.model.options.get("max_gap"))
        return describe_data(self.source) | {"the checksum of the saved model": model, "max_gap": max_gap}

    def run(
        self, tensor: DataTensor, monitor: Monitor, client: "Client | None", journal: Checkpoint | None
    ) -> FittedModel:
        """Return the model, with the new slices if there are any, and with a report on this input."""
        if self.mode is not None:
            return self.extended(tensor, client)
        report = monitor.recall("report", lambda: self._count_out_of_range(tensor, client))
        if isinstance(tensor, StoredTensor) and not isinstance(self.source, Stack):
            tensor.counts_values = True
        return replace(self.model, report=report)

    def extended(self, tensor: DataTensor, client: "Client | None") -> FittedModel:
        """Return the model with the new slices."""
        assert self.mode is not None
        longer = extend(self.model, self.source, tensor, self.mode, client)
        # Without its terms the model fills the same cells, and is cut without a warning.
        new = self.covering(replace(longer, fill=replace(longer.fill, terms=())))
        filled = self.model.report.filled_cells + count_cells(new, self.source, tensor, client).filled
        return replace(longer, report=replace(longer.report, filled_cells=filled))

    def after_writing(self, model: FittedModel, tensor: DataTensor, client: "Client | None") -> FittedModel:
        """Return the model that `run` gave, with a report on the cells that it has filled."""
        if isinstance(tensor, StoredTensor) and tensor.value_counts:
            given, written = tensor.value_counts
            counts = CellCounts(prod(tensor.shape), given, written - given)
        else:
            counts = count_cells(model, self.source, tensor, client)
        return replace(model, report=report_of_fill(model, counts))

    def fill(self, client: "Client | None") -> list[Any]:
        """Return the filled variables. Values out of their range are told of, unless that takes a read."""
        source, tensor = self.source, as_given(self.source).tensor(client)
        if source.raw.access in (Access.MEMORY, Access.LISTED):
            self._count_out_of_range(tensor, client)
        return mapped_variables(source, tensor, self.model.fill_map)

    def sample(self, count: int, seed: int, client: "Client | None") -> list[Any]:
        """Return `count` members of each variable."""
        source, results = self.source, []
        tensors = result_tensors(source, as_given(source).tensor(client))
        for k, (part, data) in enumerate(zip(result_sources(source), tensors, strict=True)):
            function, members = ensemble(self.model, source, k, count, seed)
            with single_threaded_blas():
                shared = checked_map(source, data, function, dtype=shared_type(part.form.dtype))
            chunks = None if part.form.rows else part.form.chunks
            results.append(wrap_members(part, member_array(members, shared, chunks)))
        return results

    def covering(self, whole: FittedModel) -> FittedModel:
        """Return the part of the model that `run` gave which fills the input."""
        if self.mode is None:
            return whole
        new_rows = slice(self.model.shape[self.mode], whole.shape[self.mode])
        return whole.select(self.mode, new_rows).for_filling(self.source)

    def _count_out_of_range(self, tensor: DataTensor, client: "Client | None") -> Report:
        """Log how many values lie outside the valid range, and return the model's report with that count.

        Stored data that has a valid range is read for this. The count of the fit was of other data, and goes.
        """
        counter, report = OutOfRangeCounter(self.source, client), self.model.report
        counting = counter.watch(tensor)
        if counting is not tensor:
            counting.reduce(Scan())
        others = tuple(warning for warning in report.warnings if "outside the valid range" not in warning)
        return counter.added_to(replace(report, out_of_range=0, warnings=others))
