"""Several ways to hold entries out of one sample."""

from dataclasses import dataclass

from dtucker.algebra.products import Array
from dtucker.methods.default.gap_pattern import Gaps
from dtucker.methods.default.holdout import Sample, Split, hold_out
from dtucker.methods.monitor import Monitor


@dataclass
class Folds:
    """The splits of one sample, each made when it is first needed."""

    name: str
    sample: Sample
    monitor: Monitor
    outside: Array | None
    parts: int = 1

    def __post_init__(self) -> None:
        shaped = self.monitor.options.validation == "gaps"
        self.gaps = (
            Gaps.of(self.sample.values, self.sample.problem.counts, self.outside) if shaped else Gaps()
        )
        self._splits: list[Split] = []

    def first(self, count: int) -> list[Split]:
        for k in range(len(self._splits), count):
            self._splits.append(
                hold_out(self.sample, self.gaps, self.monitor.rng(f"{self.name} fold {k}"), self.parts)
            )
        return self._splits[:count]
