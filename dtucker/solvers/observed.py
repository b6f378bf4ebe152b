"""The data as the default method sees it: perhaps with weights, and perhaps without its outliers."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from dtucker.algebra.products import Array
from dtucker.algebra.tucker import Tucker
from dtucker.kernels.entries import Entries
from dtucker.kernels.gradient import Gradient, Slope
from dtucker.kernels.listed import census_of
from dtucker.kernels.means import Centred
from dtucker.kernels.seam import Kernel, Result, Tensor
from dtucker.kernels.surface import Surface
from dtucker.kernels.survey import Census, Grid, Survey
from dtucker.kernels.trimming import Trimming
from dtucker.kernels.weighted import Counted, Pairs, Relative, WeightSurvey
from dtucker.solvers.objective import Problem
from dtucker.solvers.scan import Units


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
    reference: Surface | None = None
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

    def census(self, along: int | None) -> Census:
        """`along` is as in `Survey`. A list is counted without visiting its gaps."""
        entries = self.entries
        return self.reduce(Survey(along=along)) if entries is None else census_of(entries.counted(), along)

    def weights(self, grid: Grid, observed: int) -> Weights | None:
        if self.weighted is None:
            return None
        sums, sample = self.reduce_weighted(WeightSurvey(Survey((grid,))))
        usual = float(sums[0].sum()) / observed
        return Weights(tuple(total / usual for total in sums), sample / usual, usual)

    def problem(
        self, counts: tuple[Array, ...], weights: Weights | None, units: Units, means: Array | None
    ) -> Problem:
        """The standardised data less the standardised `means`."""
        shift = None if means is None else means * units.scale

        def slope(model: Tucker) -> Slope:
            kernel: Any = Gradient(model, units.centre, units.scale)
            if shift is not None:
                kernel = Centred(kernel, shift)
            result: Slope = self.reduce_weighted(Relative(kernel, weights.usual) if weights else kernel)
            return result

        return Problem(weights.sums if weights else counts, slope)
