"""The ways in which a run ends early."""

from math import isinf


class InputError(ValueError):
    """The input cannot be used as given. The message names the cause and the remedy."""


class UnknownOption(InputError, TypeError):
    """A function was given a keyword that it does not take. Python's own error for that is a TypeError."""


class RunError(RuntimeError):
    """The run failed, for a cause that the message names with its remedy."""


class Stopped(Exception):
    """A signal or the time limit ended the run. With a checkpoint, the same call goes on from there."""


def check_finite(lowest: float, highest: float) -> None:
    if isinf(lowest) or isinf(highest):
        raise InputError("The data has infinite values. Set them to NaN, or mask them, to have them filled.")


def check_observed(observed: int) -> None:
    if observed == 0:
        raise InputError(
            "The data has no observed entries: every cell is NaN, a fill value or masked. "
            "Check the variable, and that the mask is true where the data is observed."
        )
