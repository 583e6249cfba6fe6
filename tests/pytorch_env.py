"""The real PyTorch, for tests marked `slow`. Import the fixture by name."""

import os
import subprocess
from functools import cache
from pathlib import Path

import pytest

from refinterp.targets import validate_target
from refinterp.targets.install.environments import environment_for
from refinterp.targets.workers.worker import Worker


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


@pytest.fixture(scope="session")
def programs(tmp_path_factory: pytest.TempPathFactory) -> Path:
    """The folder with what native/scripts/pytorch_models.py writes."""
    return _programs_in(tmp_path_factory.getbasetemp() / "pytorch-programs")


@cache  # each module that imports a fixture gets one of its own
def _programs_in(folder: Path) -> Path:
    folder.mkdir(exist_ok=True)
    run_with_torch(Path(__file__).parent / "native" / "scripts" / "pytorch_models.py", folder)
    return folder


@pytest.fixture(scope="module")
def torch_worker():
    """Calls a function of converters/pytorch. torch starts slowly, so one worker serves a module's tests."""
    with Worker("torch", environment_for(validate_target("pytorch")), "pytorch.exporter:describe") as worker:
        yield lambda function, *arguments: worker.call(function, *arguments, seconds=600)
