"""Stores that fail for a moment, or for good."""

import numpy as np
import pytest

from dtucker import RunError
from dtucker.execution.tensors import retries as reading
from dtucker.io.input.mask_weights_and_covariates import StoreSource
from dtucker.io.input.open import open_input
from dtucker.kernels.scan import Scan


def test_passing_read_errors_are_retried_and_lasting_ones_named(store, gappy, monkeypatch):
    monkeypatch.setattr(reading, "PAUSE_SECONDS", (0.001, 0, 0))
    read, failures = StoreSource.read, [ConnectionResetError(), OSError(116, "Stale file handle")]

    def flaky(source, box, with_covariates):
        if failures:
            raise failures.pop()
        return read(source, box)

    monkeypatch.setattr(StoreSource, "read", flaky)
    tensor = open_input(store(gappy)).tensor(None)
    assert tensor.reduce(Scan()).observed == np.isfinite(gappy).sum()
    failures += [TimeoutError("slow")] * 10
    with pytest.raises(RunError, match=r"data\.zarr cannot be read \(TimeoutError: slow"):
        tensor.peek((slice(0, 7),) * 3)
