"""The library's log, as plain lines on stderr."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

import click

from dtucker.locations import redact


class _Lines(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        click.echo(redact(record.getMessage()), err=True)


@contextmanager
def logging_to_stderr() -> Iterator[None]:
    log, lines = logging.getLogger("dtucker"), _Lines()
    level = log.level
    log.addHandler(lines)
    log.setLevel(logging.INFO)
    try:
        yield
    finally:
        log.removeHandler(lines)
        log.setLevel(level)
