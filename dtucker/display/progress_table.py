"""Showing progress as a table that is redrawn in a terminal or a notebook, or as plain lines in a log."""

import sys
import time
from dataclasses import dataclass, field, replace
from datetime import timedelta
from typing import Any, Protocol

from rich.console import Console
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Column, Table
from rich.text import Text

from dtucker.display.wording import step_text
from dtucker.report import Phase, Progress

LOG_SECONDS = 5
BAR_WIDTH = 12
COLOURS = {"done": "green", "interrupted": "yellow", "stopped": "yellow", "failed": "red"}


@dataclass(frozen=True)
class PhaseLine:
    """The line of one phase. The current read began at `read_from`, and `progress` came at `updated`."""

    progress: Progress
    began: float
    read_from: float
    updated: float

    def then(self, progress: Progress, now: float) -> "PhaseLine":
        before, done = self.progress.done, progress.done
        going_on = before is not None and done is not None and before <= done and before < 1
        return PhaseLine(progress, self.began, self.read_from if going_on else self.updated, now)

    def left(self, now: float) -> float | None:
        """Return the seconds to the end of the current read. The number of passes cannot be foreseen."""
        done = self.progress.done
        if not done or done >= 1:
            return None
        return max(self.read_from + (self.updated - self.read_from) / done - now, 0)

    def state(self, now: float) -> str:
        left = self.left(now)
        return "" if left is None else f"{self.progress.done:.0%}, {clock(left)} left"

    @property
    def detail(self) -> str:
        return "" if self.progress.phase in (Phase.SCAN, Phase.WRITE) else step_text(self.progress)


@dataclass(frozen=True)
class Ending:
    """How a job ended: one of the words in `COLOURS`, and the `detail` of the model that it left."""

    word: str
    detail: str = ""


@dataclass
class ProgressState:
    """The progress to show. The fit replaces `lines` whole, since another thread draws them."""

    lines: tuple[PhaseLine, ...] = ()
    note: str = ""
    ended: Ending | None = None

    @property
    def seconds(self) -> float:
        return self.lines[-1].updated - self.lines[0].began if self.lines else 0.0

    def update(self, progress: Progress, now: float) -> None:
        if self.lines and self.lines[-1].progress.phase is progress.phase:
            self.lines = (*self.lines[:-1], self.lines[-1].then(progress, now))
        else:
            self.lines = (*self.close(now), PhaseLine(progress, now, now, now))

    def close(self, now: float) -> tuple[PhaseLine, ...]:
        """Return the lines, with the last one ending `now`."""
        return (*self.lines[:-1], *(replace(line, updated=now) for line in self.lines[-1:]))

    def table(self) -> Table:
        lines, now = self.lines, time.monotonic()
        fixed = (Column(no_wrap=True, min_width=width) for width in (6, BAR_WIDTH, 7))
        table = Table.grid(*fixed, Column(), padding=(0, 1))
        for line in lines:
            going = line is lines[-1] and not self.ended
            state = line.state(now) if going else ""
            is_cut = line is lines[-1] and self.ended is not None and self.ended.word != "done"
            done = (line.progress.done or 0) if state or is_cut else 1
            table.add_row(
                line.progress.phase,
                ProgressBar(1, done, BAR_WIDTH, pulse=going and not state),
                clock((now if going else line.updated) - line.began),
                Text("; ".join(filter(None, (state, line.detail, self.note * going)))),
            )
        if ended := self.ended:
            word = Text(ended.word, f"bold {COLOURS[ended.word]}")
            table.add_row("", word, clock(self.seconds), Text(ended.detail))
        return table


class Screen(Protocol):
    def draw(self, board: ProgressState) -> None:
        """Show the progress as it is now. If it has `ended`, this is the last call."""

    def link(self, name: str, address: str) -> None: ...


@dataclass
class Log:
    """The screen that prints a line for each phase, and another every few seconds."""

    _begun: int = 0
    _printed: float = 0.0

    def draw(self, board: ProgressState) -> None:
        lines, now = board.lines, time.monotonic()
        due = lines[-1:] if now > self._printed + LOG_SECONDS and not board.ended else ()
        for line in lines[self._begun :] or due:
            words = "; ".join(filter(None, (line.state(now), line.detail)))
            spent = (now if line is lines[-1] else line.updated) - line.began
            print(f"{line.progress.phase} {clock(spent)} {words}".rstrip(), file=sys.stderr, flush=True)
            self._begun, self._printed = len(lines), now
        if ended := board.ended:
            print(f"{ended.word} {clock(board.seconds)} {ended.detail}".rstrip(), file=sys.stderr, flush=True)

    def link(self, name: str, address: str) -> None:
        print(f"{name}: {address}", file=sys.stderr, flush=True)


@dataclass
class Terminal:
    live: Live

    def draw(self, board: ProgressState) -> None:
        self.live.start()
        self.live.update(board.table(), refresh=True)
        if board.ended:
            self.live.stop()

    def link(self, name: str, address: str) -> None:
        self.live.console.print(Text(f"{name}: {address}"), soft_wrap=True)


@dataclass
class Notebook:
    """The screen of a notebook. Rich's own live display would need ipywidgets in kernel and browser."""

    _handle: Any = field(default=None, init=False)

    def draw(self, board: ProgressState) -> None:
        from IPython.display import display

        if self._handle is None:
            self._handle = display(board.table(), display_id=True)
        else:
            self._handle.update(board.table())

    def link(self, name: str, address: str) -> None:
        from IPython.display import display

        from dtucker.display.markup import link

        display({"text/html": link(name, address), "text/plain": f"{name}: {address}"}, raw=True)


def in_notebook() -> bool:
    return "IPython" in sys.modules and Console().is_jupyter


def open_screen() -> Screen:
    if in_notebook():
        return Notebook()
    console = Console(stderr=True)
    return (
        Terminal(Live(console=console, auto_refresh=False, redirect_stdout=False))
        if console.is_terminal
        else Log()
    )


def clock(seconds: float) -> str:
    return str(timedelta(seconds=round(seconds)))
