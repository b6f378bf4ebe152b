"""Counting passes, keeping their history, and telling the caller."""

from dataclasses import dataclass, field, replace

from dtucker.options import Options
from dtucker.report import Phase, Progress, StopReason


@dataclass
class Monitor:
    """The running record of one fit. Solvers give it errors in standardised units, and obey `halted`."""

    options: Options
    scale: float = 1.0
    latest: Progress = field(default_factory=lambda: Progress(Phase.SCAN))
    history: list[Progress] = field(default_factory=list)
    halted: StopReason | None = None

    def enter(self, phase: Phase) -> None:
        self._publish(replace(self.latest, phase=phase, done=None))

    def read(self, done: float) -> None:
        self._publish(replace(self.latest, done=done))

    def passed(self, rank: tuple[int, ...], error: float) -> None:
        passes = len(self.history) + 1
        self._publish(
            replace(self.latest, passes=passes, rank=rank, training_rmse=error * self.scale, done=None)
        )
        self.history.append(self.latest)
        if passes >= self.options.max_passes:
            self.halted = self.halted or StopReason.MAX_PASSES

    def validated(self, error: float) -> None:
        self.latest = replace(self.latest, validation_rmse=error * self.scale)
        self.history[-1] = replace(self.history[-1], validation_rmse=self.latest.validation_rmse)

    def _publish(self, progress: Progress) -> None:
        self.latest = progress
        if self.options.callback is not None and self.options.callback(progress) is True:
            self.halted = StopReason.CALLBACK
