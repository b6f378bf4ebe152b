"""A live page on the scheduler's dashboard, and the driver's updates to it."""

import logging
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Self
from urllib.parse import urlsplit
from uuid import uuid4

from distributed import Client, Scheduler, SchedulerPlugin

from dtucker.report import Progress

if TYPE_CHECKING:
    from bokeh.document import Document

NAME = "dtucker"
# A longer trace loses every other point.
MOST_POINTS = 2000
REFRESH_MS = 500
# Rates are taken over at least this long.
RATE_SECONDS = 0.5

log = logging.getLogger("dtucker")


@dataclass
class DashboardFeed:
    """The sender of one fit's progress to the page. `size` is that of the data, in bytes."""

    client: Client
    address: str
    heading: dict[str, Any]
    size: int
    began: float
    _steps: list[Progress] = field(default_factory=list)
    _latest: Progress | None = None
    _reads: float = 0.0
    # The time, the passes and the reads at the last rate that was sent.
    _mark: tuple[float, int, float] = (0.0, 0, 0.0)

    @classmethod
    def open(cls, client: Client, heading: dict[str, Any], size: int, now: float) -> Self | None:
        """Add the page, or return None if there is no dashboard or that fails. Dask documents no way."""
        try:
            if (prefix := client.run_on_scheduler(add_page)) is None:
                return None
            base = client.dashboard_link.rstrip("/").removesuffix("/status")
            # Dask's link lacks the scheduler's prefix, unless it is configured with a path of its own.
            address = f"{base}{'' if urlsplit(base).path else prefix.rstrip('/')}/{NAME}"
        except Exception as error:
            log.info("The dashboard has no dtucker page: %r", error)
            return None
        return cls(client, address, heading | {"fit": uuid4().hex}, size, now)

    def update(self, progress: Progress) -> None:
        before = self._latest or progress
        if progress.passes > before.passes:
            self._steps.append(progress)
        if done := progress.done:
            self._reads += done - (before.done if before.done and before.done < done else 0)
        self._latest = progress

    def conclude(self, result: Progress) -> None:
        """End the charts on the model that is returned."""
        self._steps.append(result)

    def send(self, status: str, now: float, ending: str = "") -> None:
        """Send what is new. This may be called on another thread than `update`."""
        steps = self._steps[:]
        del self._steps[: len(steps)]
        points = [
            [
                step.passes,
                _number(step.training_rmse),
                _number(step.validation_rmse),
                *map(int, step.rank or ()),
            ]
            for step in steps
        ]
        then, passes, reads = self._mark
        mark = (now - self.began, self._latest.passes if self._latest else 0, self._reads)
        rates = []
        if (span := mark[0] - then) >= RATE_SECONDS:
            rates = [[mark[0], (mark[1] - passes) / span, (mark[2] - reads) * self.size / span / 1e6]]
            self._mark = mark
        try:
            news = {"status": status, "ending": ending, "points": points, "rates": rates}
            self.client.log_event(NAME, self.heading | news)
        except Exception as error:
            log.debug("The dashboard missed an update: %r", error)


def _number(value: float | None) -> float:
    """Return a value that a logarithmic axis can show, with NaN for zero and None."""
    return float(value or "nan")


class Traces(SchedulerPlugin):
    """The scheduler's record of the fit that began last."""

    name = NAME

    def __init__(self) -> None:
        self.fit: dict[str, Any] = {}
        self.past: set[str] = set()

    def log_event(self, topic: str, msg: Any) -> None:
        if topic != NAME or msg["fit"] in self.past:
            return
        if self.fit and self.fit["fit"] != msg["fit"]:
            self.past.add(self.fit["fit"])
            self.fit = {}
        grown = {key: [*self.fit.get(key, ()), *msg[key]] for key in ("points", "rates")}
        self.fit = msg | {
            key: rows[::-2][::-1] if len(rows) > MOST_POINTS else rows for key, rows in grown.items()
        }

    def page(self, scheduler: Scheduler, extra: Any, document: "Document") -> None:
        from dtucker.display.dashboard_charts import Charts

        charts = Charts(document)
        charts.show(self.fit)
        document.add_periodic_callback(lambda: charts.show(self.fit), REFRESH_MS)


def add_page(dask_scheduler: Scheduler) -> str | None:
    """Add the page to the dashboard's server, if any, and return its prefix. Run on the scheduler."""
    from bokeh.server.tornado import BokehTornado
    from distributed.dashboard.core import BokehApplication
    from tornado.ioloop import IOLoop

    served = [app for app in dask_scheduler.http_application.applications if isinstance(app, BokehTornado)]
    if served and NAME not in dask_scheduler.plugins:
        traces = Traces()
        application = BokehApplication({f"/{NAME}": traces.page}, dask_scheduler, served[0].prefix)
        application.initialize(IOLoop.current())
        application.start()
        dask_scheduler.http_application.add_application(application)
        dask_scheduler.add_plugin(traces, name=NAME)
    return served[0].prefix if served else None
