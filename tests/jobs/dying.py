"""`python -m tests.jobs.dying MOMENT SIGNAL ARGUMENTS...` runs dtucker, and signals it at that moment."""

import os
import signal
import sys

from dtucker.cli.commands import main
from dtucker.io.output import atomic_write as staging
from dtucker.jobs import checkpoint as checkpoints
from dtucker.methods.monitor import Monitor

moment, number = sys.argv[1], signal.Signals[sys.argv[2]]


def after(owner, name, ready):
    original = getattr(owner, name)

    def hooked(*arguments):
        result = original(*arguments)
        if ready(*arguments):
            os.kill(os.getpid(), number)
        return result

    setattr(owner, name, hooked)


def tear(place, data):
    """What a file system that lost the end of a write would leave."""
    if torn := place.name >= "state-00000004":
        place.write_bytes(data[: len(data) // 2])
    return torn


staging.LEDGER_SECONDS = 0
match moment:
    case "pass":
        after(Monitor, "passed", lambda monitor, *_: len(monitor.history) >= 5)
    case "checkpoint":
        after(checkpoints, "write_whole", tear)
    case "output":
        after(
            staging.Draft, "advanced", lambda draft: all(done.mean() >= 0.5 for done in draft.done.values())
        )
main(sys.argv[3:])
