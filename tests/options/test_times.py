"""Times as Slurm takes and prints them."""

from math import inf

import pytest

from dtucker.errors import InputError
from dtucker.options.job import BatchOptions, seconds


@pytest.mark.parametrize(
    ("text", "hours"),
    [("1-12", 36), ("1-12:30", 36.5), ("1-12:30:36", 36.51), ("0-1", 1), ("2:0:0", 2), ("100:30:00", 100.5)],
)
def test_slurms_forms_are_read_as_slurm_reads_them(text, hours):
    assert seconds(text, "time_limit") == pytest.approx(3600 * hours)


@pytest.mark.parametrize("text", ["UNLIMITED", "infinite"])
def test_no_limit_needs_no_checkpoint(text):
    assert BatchOptions(time_limit=text).working_seconds == inf


@pytest.mark.parametrize("text", ["10:00", "1-", "-12", "1:2:", "1-2-3", "1:2:3:4", "NOT_SET", "INVALID"])
def test_what_is_ambiguous_or_no_time_is_refused(text):
    with pytest.raises(InputError, match="Give seconds"):
        seconds(text, "time_limit")
