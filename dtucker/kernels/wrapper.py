"""The base of kernels that change a block and hand it to another kernel."""

from dataclasses import dataclass, replace
from typing import Any, Self

from dtucker.algebra.tucker import Box


@dataclass(frozen=True)
class Wrapper:
    """A subclass says in `__call__` what `kernel` is given. The results are those of `kernel`."""

    kernel: Any

    def crop(self, box: Box) -> Self:
        return replace(self, kernel=self.kernel.crop(box))

    @property
    def merge(self) -> Any:
        return self.kernel.merge


def innermost(kernel: Any) -> Any:
    """The kernel that makes the results."""
    return innermost(kernel.kernel) if isinstance(kernel, Wrapper) else kernel


def name_of(kernel: Any) -> str:
    return type(innermost(kernel)).__name__.strip("_").lower()


def gathers(kernel: Any) -> bool:
    """Whether the kernel says that its results are mostly values of the data, which a merge copies."""
    return bool(getattr(innermost(kernel), "gathers", False))
