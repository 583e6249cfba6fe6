import os
import platform
import subprocess
from functools import cache
from pathlib import Path

import pytest

from examples import native
from refinterp.targets import validate_target
from refinterp.targets.install.environments import environment_for
from refinterp.targets.native import open_model

SCRIPTS = Path(__file__).with_name("scripts")


def findings(result):
    return [(finding.kind, *finding.nodes) for finding in result.findings]


def statuses(result):
    return {score.name: score.status for score in result.scores}


def reproduce(finding, target):
    """Run the finding's script in the target's environment, which has no refinterp. Gives its status and output."""
    script, environment = Path(finding.reproducer, "reproduce.py"), environment_for(validate_target(target))
    variables = os.environ | environment.variables() | {"KERAS_HOME": str(script.parent.parent)}
    done = subprocess.run([environment.python, script], env=variables, cwd="/", stdout=subprocess.PIPE, text=True)
    return done.returncode, done.stdout


@pytest.fixture(scope="session")
def folder(tmp_path_factory):
    if (platform.system(), platform.machine()) != ("Linux", "x86_64"):
        pytest.skip("MXNet, CNTK and the pinned TensorFlow releases have wheels for x86-64 Linux only")
    return tmp_path_factory.mktemp("native")


@pytest.fixture(scope="session")
def example(folder):
    """The path of an example model. A framework starts slowly, so it writes all of its examples at once."""

    def find(name):
        if not (folder / name).exists():
            [names] = [names for names in native.MODELS.values() if name in names]
            native.write(*(folder / sibling for sibling in names))
        return folder / name

    return find


@pytest.fixture(scope="session")
def awkward(folder):
    """The path of a model that scripts/awkward.py writes."""
    native.run_script("keras3", SCRIPTS / "awkward.py", folder)
    return lambda name: folder / name


@pytest.fixture(scope="session")
def converted(example):
    return cache(lambda name: open_model(example(name))[0])
