"""What the packages may import."""

import ast
from pathlib import Path

import refinterp

ROOT = Path(refinterp.__file__).parent


def test_the_judge_imports_nothing_that_can_run_a_target_or_print():
    imports = (node for path in ROOT.glob("judge/*.py") for node in ast.walk(ast.parse(path.read_text())))
    modules = {node.module for node in imports if isinstance(node, ast.ImportFrom)}
    packages = {module.split(".")[1] for module in modules if module.startswith("refinterp.")}
    assert packages == {"errors", "judge", "model", "oracle", "results", "text"}
