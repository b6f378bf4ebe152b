"""Comparing fits by their errors on held-out entries."""

from dataclasses import dataclass
from math import sqrt

import numpy as np

from dtucker.algebra.products import Array
from dtucker.methods.default.stage import Stage

OUTLIERS = 0.02


@dataclass(frozen=True)
class Scored:
    """A stage with its errors on the held-out entries."""

    stage: Stage
    misses: Array

    @property
    def error(self) -> float:
        return sqrt(float(np.mean(self.misses**2))) if len(self.misses) else self.stage.error

    def beats(self, other: "Scored", surely: bool = True) -> bool:
        """Whether there is a gain over `other`; if `surely`, one of more than half its standard error."""
        if len(self.misses) < 2:
            return self.error < (0.99 if surely else 1) * other.error
        knee = outlier_knee(other.misses)
        before = huber(other.misses, knee)
        gains = before - huber(self.misses, knee)
        return bool(gains.mean() > surely * (0.5 * gains.std() / sqrt(len(gains)) + 2e-3 * before.mean()))


def outlier_knee(misses: Array) -> float:
    """The size past which a miss counts linearly, so that a few outliers cannot flip a choice."""
    return float(np.quantile(np.abs(misses), 1 - OUTLIERS)) or float(np.abs(misses).max())


def huber(misses: Array, knee: float) -> Array:
    return np.asarray(misses**2 - np.maximum(np.abs(misses) - knee, 0) ** 2)
