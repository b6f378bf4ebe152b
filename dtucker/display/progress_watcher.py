"""Following a fit's progress, and sending it to a screen and to the dashboard from a thread of its own."""

import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import copy_context
from dataclasses import dataclass, replace
from math import prod
from typing import TYPE_CHECKING

from dtucker.display.wording import dim_names, name_of, step_text, times, with_units
from dtucker.errors import InputError, Stopped
from dtucker.fitted.model import FittedModel
from dtucker.io.input.open import Input
from dtucker.report import Callback, Phase, Progress

if TYPE_CHECKING:
    from distributed import Client

    from dtucker.display.dashboard import DashboardFeed
    from dtucker.display.progress_table import ProgressState, Screen

TICK_SECONDS = 0.25


@dataclass
class ProgressWatcher:
    """A fit's callback. It only records the progress, so the fit never waits for it to be drawn.

    The display ends on the `model`, once there is one, since the last pass may have been of another.
    """

    callback: Callback | None
    board: "ProgressState | None" = None
    screen: "Screen | None" = None
    feed: "DashboardFeed | None" = None
    model: FittedModel | None = None
    has_interrupted: bool = False

    def __call__(self, progress: Progress) -> bool:
        if self.board:
            self.board.update(progress, time.monotonic())
        if self.feed:
            self.feed.update(progress)
        interrupts = self.callback is not None and self.callback(progress) is True
        self.has_interrupted |= interrupts
        return interrupts

    def draw(self) -> None:
        if (board := self.board) is None:
            return
        if self.screen:
            self.screen.draw(board)
        now = time.monotonic()
        if self.feed and (ended := board.ended):
            self.feed.send("; ".join(filter(None, (ended.word, ended.detail))), now, ended.word)
        elif self.feed and board.lines:
            line = board.lines[-1]
            self.feed.send("; ".join(filter(None, (line.progress.phase, line.state(now), line.detail))), now)

    def end(self, word: str) -> None:
        """Draw for the last time. `word` says how the job ended."""
        from dtucker.display.progress_table import Ending

        assert self.board
        detail = ""
        if word in ("done", "interrupted") and (model := self.model):
            report = model.report
            last = Progress(
                Phase.DETAIL, report.passes, model.rank, report.training_rmse, report.validation_rmse
            )
            detail = step_text(replace(last, rank=model.rank[: model.shown_order]))
            detail += "" if report.converged else "; NOT converged"
            if self.feed:
                self.feed.conclude(last)
        self.board.lines, self.board.ended = self.board.close(time.monotonic()), Ending(word, detail)
        self.draw()

    def show_stopping(self) -> None:
        if self.board:
            self.board.note = "stopping"


@contextmanager
def watching(
    source: Input, client: "Client | None", shown: bool | None, callback: Callback | None = None
) -> Iterator[ProgressWatcher]:
    """Draw progress until the block ends. If `shown` is None, only a notebook shows the progress."""
    if not (shown is None or isinstance(shown, bool)):
        raise InputError(f"progress is {shown!r}. Give True or False, or leave it out.")
    if client is None and not (shown or (shown is None and "IPython" in sys.modules)):
        yield ProgressWatcher(callback)
        return
    from dtucker.display.progress_table import ProgressState, in_notebook, open_screen

    screen = open_screen() if shown or (shown is None and in_notebook()) else None
    feed = _feed(source, client) if client else None
    if screen and feed:
        screen.link("This fit", feed.address)
    board = ProgressState()
    watch = ProgressWatcher(callback, board, screen, feed)
    ended = threading.Event()

    def tick() -> None:
        while not ended.wait(TICK_SECONDS):
            watch.draw()

    watch.draw()
    # The context says to which cell a notebook's output belongs.
    ticker = threading.Thread(target=copy_context().run, args=(tick,), daemon=True)
    ticker.start()
    word = "failed"
    try:
        yield watch
        word = "interrupted" if watch.has_interrupted else "done"
    except (KeyboardInterrupt, Stopped) as error:
        word = "stopped" if isinstance(error, Stopped) else "interrupted"
        raise
    finally:
        ended.set()
        ticker.join()
        watch.end(word)


def _feed(source: Input, client: "Client") -> "DashboardFeed | None":
    from dtucker.display.dashboard import DashboardFeed

    form, shape = source.form, source.shape
    heading = {
        "title": f"{name_of(form)} {times(shape)}".strip(),
        "dims": dim_names(source.raw.dims, len(shape)),
        "error": with_units("RMSE", form.labels.attrs if form.labels else {}),
    }
    return DashboardFeed.open(client, heading, prod(shape) * form.dtype.itemsize, time.monotonic())
