"""`interrupted` has the model of the last fit, and of no other."""

import signal

import pytest

import dtucker
from dtucker import InputError
from tests.dense import problem

DATA = problem((12, 11, 10), noise=0.01)[1]


def interrupt(function, passes):
    """Call `function` on the data, and press Ctrl-C once after so many passes."""
    pressed = []

    def callback(progress):
        if progress.passes >= passes and not pressed:
            pressed.append(True)
            signal.raise_signal(signal.SIGINT)

    with pytest.raises(KeyboardInterrupt):
        function(DATA, 2, progress=True, callback=callback)


@pytest.mark.parametrize(
    "later",
    [
        lambda: dtucker.fit(DATA, 2, max_passes=2),
        lambda: interrupt(dtucker.complete, 0),
        lambda: interrupt(dtucker.evaluate, 2),
    ],
    ids=["a fit that ends", "one that has no model yet", "an evaluation"],
)
def test_a_later_fit_forgets_the_model(later):
    interrupt(dtucker.fit, 2)
    with pytest.raises(InputError):
        dtucker.fit(DATA, rank=-1)
    assert dtucker.interrupted().shape == DATA.shape
    later()
    with pytest.raises(InputError, match="left no model"):
        dtucker.interrupted()
