"""Checking whether a process of this host still runs, without a file lock."""

import psutil


def this_process() -> tuple[int, int]:
    """Return the id of this process and its start time, which tells it from a later one with that id."""
    process = psutil.Process()
    return process.pid, round(process.create_time())


def is_running(pid: int, born: int) -> bool:
    try:
        process = psutil.Process(pid)
        # The start time moves a little when the clock is set.
        return bool(abs(process.create_time() - born) < 2) and process.status() != psutil.STATUS_ZOMBIE
    except psutil.Error:
        return False
