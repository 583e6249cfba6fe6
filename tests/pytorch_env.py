"""The real PyTorch, for tests marked `slow`. Import the fixture by name."""

import os
import subprocess
from pathlib import Path

import pytest

from refinterp.targets import validate_target
from refinterp.targets.install.environments import environment_for


@pytest.fixture(scope="session")
def torch_python() -> str:
    """The interpreter that runs a .pt2 file when no --python is given. It has torch, onnx and onnxscript."""
    return environment_for(validate_target("pytorch")).python


def run_with_torch(script: Path, *arguments: object) -> str:
    """Run a script there, and give what it printed."""
    environment = environment_for(validate_target("pytorch"))
    command = [environment.python, str(script), *map(str, arguments)]
    done = subprocess.run(command, env=os.environ | environment.variables(), capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-3000:]
    return done.stdout
