"""An export that leaves elements open, where the original defines them."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import refinterp
from tests.native.conftest import SCRIPTS, statuses
from tests.pytorch_env import run_with_torch

pytestmark = pytest.mark.slow
X = np.array([[1, 2], [3, 4], [5, 6], [7, 8]], np.float32)


@pytest.fixture(scope="module")
def scatters(tmp_path_factory):
    folder = tmp_path_factory.mktemp("open")
    run_with_torch(SCRIPTS / "open_results.py", folder)
    inputs = {"x": X, "index": np.array([0, 0, 1, 2])}
    report = refinterp.check(folder / "scatters.pt2", ["pytorch", "onnxruntime"], inputs, repro=folder / "repro")
    return {result.target: result for result in report.results}


@pytest.mark.parametrize("target", ["pytorch", "onnxruntime"])
def test_a_mean_that_is_exported_as_a_plain_scatter_is_a_conversion(scatters, target):
    [finding] = [finding for finding in scatters[target].findings if finding.is_fault]
    assert (finding.kind, [place.name for place in finding.source]) == ("conversion", ["scatter_reduce"])
    worst = finding.mismatch.worst
    assert (worst.got, worst.expected) == (X[1, worst.index[1]], X[:2, worst.index[1]].mean())
    assert "leaves elements of its result open" in finding.caveat


def test_what_is_open_in_the_original_too_is_no_conversion(scatters):
    found = statuses(scatters["pytorch"])
    assert (found["scatter"], found["to"]) == ("right", "unchecked")


def test_the_reproducer_holds_the_export_against_the_original(scatters):
    [finding] = [finding for finding in scatters["pytorch"].findings if finding.is_fault]
    done = subprocess.run([sys.executable, Path(finding.reproducer, "reproduce.py")], capture_output=True, text=True)
    assert (done.returncode, "got 3.0, expected 2.0" in done.stdout) == (1, True)
