"""The error that bad input raises."""

from math import isinf


class InputError(ValueError):
    """The input cannot be used as given. The message names the cause and the remedy."""


def check_finite(lowest: float, highest: float) -> None:
    if isinf(lowest) or isinf(highest):
        raise InputError("The data has infinite values. Set them to NaN, or mask them, to have them filled.")
