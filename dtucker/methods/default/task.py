"""What the default method is asked, and the means that it has."""

from dataclasses import dataclass

from dtucker.methods.default.holdout import Hold
from dtucker.methods.default.training_data import Observed
from dtucker.methods.monitor import Monitor
from dtucker.methods.solution import Geometry, WarmStart


@dataclass(frozen=True)
class Task:
    """`limit` is the highest rank of each mode, and `guess` a model to start from."""

    data: Observed
    limit: tuple[int, ...]
    geometry: Geometry
    guess: WarmStart | None
    monitor: Monitor
    hold: Hold
