"""The machine code on disk, seen from new processes that run a copy of the package."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import refinterp

SCRIPT = """
import sys
import numpy as np
from refinterp import progress
from refinterp.oracle.kernels.cpu import CpuKernels

class Printer(progress.Listener):
    def working(self, what, done, total):
        print(what.split()[0])

    def announce(self, message):
        print("announced")

with progress.listening(Printer()):
    print(CpuKernels().binary("max", np.array(1.0), np.array(2.0)), "numba" in sys.modules)
"""
COMPILED, LOADED = ["compiling", "2.0", "True"], ["2.0", "False"]

pytestmark = pytest.mark.slow


@pytest.fixture
def package(tmp_path):
    return Path(shutil.copytree(Path(refinterp.__file__).parent, tmp_path / "refinterp"))


def run(package, cache, prelude=""):
    environment = os.environ | {"NUMBA_CACHE_DIR": str(cache)}
    return subprocess.check_output(
        [sys.executable, "-c", prelude + SCRIPT], cwd=package.parent, env=environment, text=True
    ).split()


def test_code_is_reused_until_it_is_damaged_or_a_helper_changes(package, tmp_path):
    cache = tmp_path / "cache"
    assert run(package, cache) == ["announced", *COMPILED]
    assert run(package, cache) == LOADED

    [stored] = cache.glob("kernels/*/*")
    stored.write_bytes(stored.read_bytes()[:200])
    assert run(package, cache) == COMPILED
    assert run(package, cache) == LOADED

    helper = package / "oracle/kernels/cpu/native/vectors.py"
    helper.write_text(helper.read_text().replace('_extreme(">")', '_extreme("<")'))
    assert run(package, cache) == ["announced", "compiling", "1.0", "True"]


@pytest.mark.parametrize(
    "difference",
    [
        "importlib.metadata.version = lambda name: '0.1' if name == 'numba' else version(name)",
        "sysconfig.get_config_vars()['SOABI'] += 't'",
    ],
    ids=["numba", "abi"],
)
def test_code_is_not_shared_with_another(package, tmp_path, difference):
    prelude = f"import importlib.metadata, sysconfig; version = importlib.metadata.version; {difference}"
    assert run(package, tmp_path / "cache") == ["announced", *COMPILED]
    assert run(package, tmp_path / "cache", prelude) == ["announced", *COMPILED]


def test_a_cache_that_cannot_be_written(package, tmp_path):
    (tmp_path / "file").touch()
    assert run(package, tmp_path / "file" / "cache") == ["announced", *COMPILED]
