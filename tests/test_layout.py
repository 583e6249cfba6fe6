"""What the packages may import."""

import ast
import graphlib
from pathlib import Path

import pytest

import refinterp

ROOT = Path(refinterp.__file__).parent
LAYERS = [
    {"__main__", "__init__", "backend", "testing"},
    {"cli"},
    {"report"},
    {"golden", "conform", "sweep", "comparison", "loss"},
    {"checking"},
    {"diagnosis"},
    {"judge"},
    {"targets"},
    {"oracle"},
    {"tensors"},
    {"model"},
    {"results", "records", "progress", "waiting", "cache", "text", "errors"},
]
"""From the top down, as in docs/development.md."""


def name_of(path):
    return ".".join(("refinterp", *path.relative_to(ROOT).with_suffix("").parts)).removesuffix(".__init__")


def imported(tree):
    """Those within functions too. Imports that only a type checker makes are left out."""
    for node in ast.iter_child_nodes(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level
            yield from (
                f"{node.module}.{a.name}" if f"{node.module}.{a.name}" in FILES else node.module for a in node.names
            )
        elif isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING":
            continue
        else:
            yield from imported(node)


FILES = {name_of(path): path for path in ROOT.rglob("*.py")}
IMPORTS = {name: set(imported(ast.parse(path.read_text()))) & FILES.keys() for name, path in FILES.items()}


def package(module):
    return [*module.split("."), "__init__"][1]


def between_packages():
    found = {}
    for module, others in IMPORTS.items():
        found.setdefault(package(module), set()).update(set(map(package, others)) - {package(module)})
    return found


def test_imports_point_down_the_layout():
    depth = {name: depth for depth, layer in enumerate(LAYERS) for name in layer}
    assert set(map(package, FILES)) == set(depth)
    upward = [
        f"{module} imports {other}"
        for module, others in IMPORTS.items()
        for other in others
        if depth[package(other)] < depth[package(module)] and other != "refinterp"  # which has the version
    ]
    assert upward == []


@pytest.mark.parametrize("graph", [IMPORTS, between_packages()], ids=["modules", "packages"])
def test_no_imports_form_a_cycle(graph):
    order = graphlib.TopologicalSorter({name: others - {"refinterp", "__init__"} for name, others in graph.items()})
    assert set(order.static_order()) == set(graph)


def test_the_judge_imports_nothing_that_can_run_a_target_or_print():
    assert between_packages()["judge"] == {"errors", "model", "oracle", "progress", "results", "text"}
