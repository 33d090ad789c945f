"""No module imports itself by way of others, even inside a function or only for type checks."""

import ast
from graphlib import TopologicalSorter
from pathlib import Path

import abtt

ROOT = Path(abtt.__file__).parent


def imported_by(file):
    for node in ast.walk(ast.parse(file.read_bytes())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield node.module
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def test_imports_form_no_circle():
    graph = {
        ".".join(file.relative_to(ROOT.parent).with_suffix("").parts): set(imported_by(file))
        for file in ROOT.rglob("*.py")
    }
    assert "abtt.storage.address" in graph["abtt.storage.location"]
    TopologicalSorter(graph).prepare()  # its CycleError names the modules
