"""Kernels in a read-only install, and with one cache for unlike processors."""

import os
import platform
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import dtucker

CLEAN = {name: value for name, value in os.environ.items() if not name.startswith(("NUMBA_", "XDG_"))}


def output(code, folder, **variables):
    command, environment = [sys.executable, "-c", code], CLEAN | variables
    return subprocess.check_output(command, cwd=folder, env=environment, text=True).strip()


def test_kernels_run_where_no_cache_can_be_written(tmp_path):
    install = tmp_path / "dtucker"
    shutil.copytree(Path(dtucker.__file__).parent, install, ignore=shutil.ignore_patterns("__pycache__"))
    # A file in the place of a folder stops even root from writing there.
    for package in install.rglob("__init__.py"):
        (package.parent / "__pycache__").touch()
    (tmp_path / "home").touch()
    code = "import dtucker.api; from dtucker.kernels import simd; print(simd.padded(16, 4), simd.__file__)"
    assert output(code, tmp_path, HOME=str(tmp_path / "home")) == f"16 {install / 'kernels/simd.py'}"


@pytest.mark.skipif(platform.machine() != "x86_64", reason="Only x86 has vectors of two widths.")
def test_the_vector_width_is_the_targets_and_targets_share_no_cache_file(tmp_path):
    # The kernel is only compiled, since this host may be unable to run it.
    code = "from dtucker.kernels import simd; simd.padded.compile('(i8, i8)'); print(simd.VECTOR_BYTES)"
    shared = {"NUMBA_CACHE_DIR": str(tmp_path), "NUMBA_CPU_NAME": "generic"}
    assert output(code, tmp_path, **shared) == "32"
    assert output(code, tmp_path, **shared, NUMBA_CPU_FEATURES="+avx512f") == "64"
    assert len(list(tmp_path.rglob("*.nbi"))) == 2
