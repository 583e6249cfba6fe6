import platform
from functools import cache
from pathlib import Path

import pytest

from examples import native
from refinterp.targets.native import open_model

SCRIPTS = Path(__file__).with_name("scripts")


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
