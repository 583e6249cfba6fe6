"""ONNX's own backend tests, through refinterp.backend."""

import re
import warnings

import onnx.backend.test
import pytest

from refinterp import backend

RANDOM = "the stored output comes from NumPy's random generator"
EXCLUDED = {
    "test_gradient_of_add(_and_mul)?": "Gradient is refused",
}


def _suite():
    """The generated test functions by name. Real models are left out, since they would be written to ~/.onnx."""
    with warnings.catch_warnings(action="ignore"):  # ONNX's generators overflow on purpose
        classes = onnx.backend.test.BackendTest(backend).test_cases
    return {
        kind: {name.removesuffix("_cpu"): getattr(tests, name) for name in vars(tests) if name.endswith("_cpu")}
        for kind, tests in classes.items()
        if "RealModel" not in kind
    }


SUITE = _suite()


def _cases():
    for tests in SUITE.values():
        for name, run in tests.items():
            reasons = [reason for pattern, reason in EXCLUDED.items() if re.fullmatch(pattern, name)]
            yield pytest.param(run, id=name, marks=[pytest.mark.xfail(reason=why, strict=True) for why in reasons])


@pytest.mark.parametrize("run", _cases())
def test_backend(run):
    run(None)


def test_every_node_test_is_collected():
    assert len(SUITE["OnnxBackendNodeModelTest"]) == 2228
