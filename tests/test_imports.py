"""The package has no import cycle, even through imports that are inside functions or only for types."""

import ast
from graphlib import TopologicalSorter
from pathlib import Path

ROOT = Path(__file__).parents[1]


def imported_names(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, f"{path} has a relative import"
            yield node.module
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def test_no_module_imports_itself_through_others():
    modules = {
        ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path
        for path in ROOT.glob("dtucker/**/*.py")
    }
    graph = {name: modules.keys() & set(imported_names(path)) for name, path in modules.items()}
    assert "dtucker.jobs.run" in graph["dtucker.api"]
    # This raises a CycleError that lists the modules of a cycle.
    TopologicalSorter(graph).prepare()
