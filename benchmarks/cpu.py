"""Timing by the processor's time, which other work on the machine hardly changes."""

import time


def timed(function, repeats=1):
    """The last result, and the least time, summed over threads."""
    times = []
    for _ in range(repeats):
        started = time.process_time()
        result = function()
        times.append(time.process_time() - started)
    return result, min(times)
