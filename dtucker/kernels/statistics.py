"""The moments of an array with gaps, without a copy of its observed values."""

from dataclasses import dataclass

from dtucker.algebra.products import Array
from dtucker.kernels.compiling import compiled
from dtucker.kernels.packing import frozen


@dataclass(frozen=True)
class Moments:
    """The number of observed values, and the means of their first, second and fourth powers."""

    count: int
    mean: float
    power: float
    fourth: float

    @property
    def spread(self) -> float:
        return float(max(self.power - self.mean**2, 0) ** 0.5)


def moments(values: Array, centre: float = 0.0, scale: float = 1.0) -> Moments:
    """Those of `values / scale − centre`, in float64."""
    count, *sums = _sums(frozen(values.ravel("K")), centre, scale)
    return Moments(count, *(total / max(count, 1) for total in sums))


@compiled(error_model="numpy", fastmath={"reassoc"})
def _sums(values: Array, centre: float, scale: float) -> tuple[int, float, float, float]:
    count, first, second, fourth = 0, 0.0, 0.0, 0.0
    for i in range(len(values)):
        seen = values[i] == values[i]
        value = values[i] / scale - centre if seen else 0.0
        count += seen
        first += value
        second += value**2
        fourth += (value**2) ** 2
    return count, first, second, fourth
