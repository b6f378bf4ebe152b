"""Counting a fit's passes, keeping their history, and reporting its progress to the caller."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any, Protocol, TypeVar
from zlib import crc32

import numpy as np

from dtucker.options.fit import Options
from dtucker.report import Phase, Progress, StopReason

T = TypeVar("T")

log = logging.getLogger("dtucker.decisions")


class Journal(Protocol):
    """The named values that a fit would need to go on after a stop.

    A value is built of frozen dataclasses, tuples, dicts, enums, arrays and numbers, and is never changed.
    The monitor's history is kept with it, so a resumed fit counts its passes on from the last value put.
    """

    def get(self, name: str) -> Any:
        """Return the value that an earlier run last put under `name`, or None."""

    def put(self, name: str, value: Any) -> None:
        """Replace the value under `name`. None forgets it."""


@dataclass
class Monitor:
    """The running record of one fit. Solvers give it errors in standardised units, and obey `halted`.

    Steps that are run more than once keep their journal entries apart by a `scope`.
    """

    options: Options
    scale: float = 1.0
    latest: Progress = field(default_factory=lambda: Progress(Phase.SCAN))
    history: list[Progress] = field(default_factory=list)
    halted: StopReason | None = None
    journal: Journal | None = None
    scope: str = ""
    warnings: tuple[str, ...] = ()

    @property
    def is_interrupted(self) -> bool:
        """Whether the caller wants the fit to end at once. Running out of passes ends only the descents."""
        return self.halted is StopReason.CALLBACK

    def decide(self, sentence: str) -> None:
        """Log a decision of the fit with its reason."""
        log.debug("%s", sentence)

    def warn(self, sentence: str) -> None:
        """Have the report of the fit warn of something. A checkpoint keeps this with the next note."""
        if sentence not in self.warnings:
            self.warnings += (sentence,)

    def rng(self, name: str) -> np.random.Generator:
        """Return a generator for one step, so that a resumed fit draws what an unbroken one would."""
        return np.random.default_rng([self.options.random_state, crc32(name.encode())])

    @contextmanager
    def within(self, scope: str) -> Iterator[None]:
        outer, self.scope = self.scope, self.scope + scope
        try:
            yield
        finally:
            self.scope = outer

    def resume(self, name: str) -> Any:
        return self.journal.get(self.scope + name) if self.journal else None

    def note(self, name: str, value: Any) -> None:
        if self.journal:
            self.journal.put(self.scope + name, value)

    def recall(self, name: str, compute: Callable[[], T]) -> T:
        """Return the result of a step, computing it unless an earlier run finished it."""
        if (value := self.resume(name)) is None:
            self.note(name, value := compute())
        result: T = value
        return result

    def rewind(self, passes: int) -> None:
        """Forget all but the first `passes`, for a solver that resumes from further back than its journal."""
        del self.history[passes:]
        self.latest = self.history[-1] if self.history else Progress(self.latest.phase)
        if self.halted is StopReason.MAX_PASSES:
            self.halted = None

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
