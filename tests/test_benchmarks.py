"""The benchmarks are too slow for the tests, so only the names that they take from dtucker are checked."""

import ast
from importlib import import_module
from pathlib import Path

import pytest

BENCHMARKS = Path(__file__).parents[1] / "benchmarks"


@pytest.mark.parametrize(
    "script", sorted(str(path.relative_to(BENCHMARKS)) for path in BENCHMARKS.rglob("*.py"))
)
def test_a_benchmark_imports_names_that_exist(script):
    for node in ast.walk(ast.parse((BENCHMARKS / script).read_text())):
        if isinstance(node, ast.ImportFrom) and node.module.startswith("dtucker"):
            module = import_module(node.module)
            assert not [name.name for name in node.names if not hasattr(module, name.name)]
