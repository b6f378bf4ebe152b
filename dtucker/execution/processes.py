"""Telling whether a process of this host still runs, which needs no file lock."""

import psutil


def this_process() -> tuple[int, int]:
    """The number of this process and the time of its birth. Numbers alone are reused."""
    process = psutil.Process()
    return process.pid, round(process.create_time())


def is_running(pid: int, born: int) -> bool:
    try:
        process = psutil.Process(pid)
        # The time of birth moves a little when the clock is set.
        return bool(abs(process.create_time() - born) < 2) and process.status() != psutil.STATUS_ZOMBIE
    except psutil.Error:
        return False
