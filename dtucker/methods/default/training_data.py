"""The data as the default method sees it: perhaps with weights, and perhaps without its outliers."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from dtucker.algebra.products import Array
from dtucker.algebra.tucker import Tucker
from dtucker.kernels.block import Entries
from dtucker.kernels.gradient import Gradient, LossAndGradient
from dtucker.kernels.protocols import Kernel, Result, Tensor
from dtucker.kernels.scan import Grid, Scan, ScanResult
from dtucker.kernels.weighted import Counted, Pairs, Relative, WeightSurvey
from dtucker.methods.default.subsamples import Units
from dtucker.methods.lbfgs import Problem
from dtucker.terms.listed import census_of
from dtucker.terms.low_rank import LowRankTerm
from dtucker.terms.means import Centred
from dtucker.terms.trimming import Trimming


@dataclass(frozen=True)
class Weights:
    """The weights over their `usual` one: their sums in each slice, and those on a sub-grid."""

    sums: tuple[Array, ...]
    sample: Array
    usual: float


@dataclass(frozen=True)
class Observed:
    """A tensor of the entries that steer the fit: those of some weight, within `farthest` of `reference`."""

    plain: Tensor
    weighted: Pairs | None = None
    reference: LowRankTerm | None = None
    farthest: float = np.inf

    @property
    def shape(self) -> tuple[int, ...]:
        return self.plain.shape

    @property
    def entries(self) -> Entries | None:
        """The list of the entries, if the data is one and no outliers are to be left out."""
        return getattr(self.plain, "entries", None) if self.reference is None else None

    def reduce(self, kernel: Kernel[Result]) -> Result:
        """One pass of a kernel that knows nothing of weights."""
        result: Result = self.reduce_weighted(Counted(kernel) if self.weighted else kernel)
        return result

    def reduce_weighted(self, kernel: Any) -> Any:
        """One pass of a kernel that takes the weights, if there are any, after the values."""
        if self.reference is not None:
            kernel = Trimming(kernel, self.reference, self.farthest)
        return (self.weighted or self.plain).reduce(kernel)

    def census(self, along: int | None) -> ScanResult:
        """`along` is as in `Scan`. A list is counted without visiting its gaps."""
        entries = self.entries
        return self.reduce(Scan(along=along)) if entries is None else census_of(entries.counted(), along)

    def weights(self, grid: Grid, observed: int) -> Weights | None:
        if self.weighted is None:
            return None
        sums, sample = self.reduce_weighted(WeightSurvey(Scan((grid,))))
        usual = float(sums[0].sum()) / observed
        return Weights(tuple(total / usual for total in sums), sample / usual, usual)

    def problem(
        self, counts: tuple[Array, ...], weights: Weights | None, units: Units, means: Array | None
    ) -> Problem:
        """The standardised data less the standardised `means`."""
        shift = None if means is None else means * units.scale

        def slope(model: Tucker) -> LossAndGradient:
            kernel: Any = Gradient(model, units.centre, units.scale)
            if shift is not None:
                kernel = Centred(kernel, shift)
            result: LossAndGradient = self.reduce_weighted(
                Relative(kernel, weights.usual) if weights else kernel
            )
            return result

        return Problem(weights.sums if weights else counts, slope)
