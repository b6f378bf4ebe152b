"""What the default method is asked, and the means that it has."""

from dataclasses import dataclass

from dtucker.solvers.monitor import Monitor
from dtucker.solvers.observed import Observed
from dtucker.solvers.sample import Hold
from dtucker.solvers.solution import Geometry, Guess


@dataclass(frozen=True)
class Task:
    """`limit` is the highest rank of each mode, and `guess` a model to start from."""

    data: Observed
    limit: tuple[int, ...]
    geometry: Geometry
    guess: Guess | None
    monitor: Monitor
    hold: Hold
