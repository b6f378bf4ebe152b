"""Counting the stored values that lie outside the valid range, without reading the data again."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from dtucker.io.input.open import Input
from dtucker.io.stored_array import Access
from dtucker.kernels.dropped import CountDropped, count_dropped
from dtucker.kernels.protocols import Alongside
from dtucker.kernels.scan import Scan
from dtucker.report import Report

if TYPE_CHECKING:
    from distributed import Client


@dataclass
class OutOfRangeCounter:
    """A count of the values that the decoder drops. It is None until a pass has met them all."""

    source: Input
    client: "Client | None"
    count: int | None = None

    def watch(self, tensor: Any) -> Any:
        """Return `tensor`, made to count the values in its first pass."""
        if self.count is not None or not self.source.decoder.drops:
            return tensor
        if self.source.raw.access is Access.LISTED:
            self.count = count_dropped(self.source.entries().values)
        elif self.source.raw.access is Access.MEMORY:
            self.count = count_dropped(tensor.block.values)
        return _Watched(tensor, self) if self.count is None and not tensor.reads else tensor

    def added_to(self, report: Report) -> Report:
        """Return `report` with the count and a warning, which is also logged."""
        if self.count is None and self.source.decoder.drops:
            # A fit that resumed may have made no pass, and one that lost a worker may have used its caches.
            self.count = self.watch(self.source.tensor(self.client)).counted(Scan())[1]
        if not self.count:
            return report
        return replace(report, out_of_range=report.out_of_range + self.count).with_warnings(self._warning())

    def _warning(self) -> str:
        decoder, name = self.source.decoder, self.source.name
        low, high = decoder.allowed
        limits = " of their file" if decoder.joined else f", {low:g} to {high:g},"
        return (
            f"{self.count:,} stored values of {'the data' if name is None else name} lay outside the valid "
            f"range{limits} and were taken as gaps. If they are observations, correct the range."
        )


@dataclass(frozen=True)
class _Watched:
    """A tensor whose first pass also counts the dropped values."""

    tensor: Any
    dropped: OutOfRangeCounter

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.tensor.shape)

    def reduce(self, kernel: Any) -> Any:
        if self.dropped.count is not None or self.tensor.reads:
            return self.tensor.reduce(kernel)
        result, count = self.counted(kernel)
        # A block that came from a cache no longer shows what was dropped from it.
        if self.tensor.reads == 1:
            self.dropped.count = count
        return result

    def counted(self, kernel: Any) -> Any:
        return self.tensor.reduce(Alongside(kernel, CountDropped()))
