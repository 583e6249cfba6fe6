"""Operators that users register."""

import contextlib
import threading

import numpy as np
import onnx
import pytest

import refinterp
from refinterp import backend, register_operator
from refinterp.checking.settings import Settings
from refinterp.oracle.custom import REGISTRATIONS
from refinterp.oracle.registry import OPERATORS
from refinterp.sweep.models import check_models
from tests.models import evaluate, normal, single_node
from tests.ops.statuses import verdicts

DOMAIN = "com.example"
X = normal(50)


@pytest.fixture(autouse=True)
def _forget_afterwards():
    yield
    OPERATORS.pop((DOMAIN, "Mine"), None)
    REGISTRATIONS.pop((DOMAIN, "Mine"), None)


def test_function_gets_float64_inputs_and_attributes():
    register_operator(DOMAIN, "Mine", lambda x, *, by: x / by)
    assert evaluate("Mine", np.float32(1), by=3, domain=DOMAIN, domain_version=7) == 1 / 3


def test_results_take_the_first_float_input_type_or_their_own():
    register_operator(DOMAIN, "Mine", lambda n, x: (x * n, x > 0))
    outputs = backend.run_model(*single_node("Mine", 2, X.astype(np.float16), outputs=2, domain=DOMAIN))
    assert [y.dtype for y in outputs] == [np.float16, bool]


@pytest.mark.parametrize(
    ("allowance", "error", "status"),
    [
        ({}, 0, "right"),
        ({}, 3e-7, "wrong"),
        ({"ulps": 4}, 3e-7, "right"),
        ({"ulps": 4}, 1e-5, "wrong"),
        ({"absolute": 1e-4}, 1e-5, "right"),
    ],
)
def test_allowance(allowance, error, status):
    register_operator(DOMAIN, "Mine", np.sin, **allowance)
    y = (np.sin(X.astype(float)) * (1 + error)).astype(np.float32)
    assert verdicts(*single_node("Mine", X, domain=DOMAIN), {"y0": y}) == {status}


def test_function_cannot_change_its_input():
    register_operator(DOMAIN, "Mine", lambda x: np.negative(x, out=x))
    with pytest.raises(refinterp.BadInput, match="read-only"):
        evaluate("Mine", X.astype(float), domain=DOMAIN)


@pytest.mark.parametrize("domain", ["", "ai.onnx", "ai.onnx.ml", "ai.onnx.preview"])
def test_standard_domains_are_closed(domain):
    with pytest.raises(refinterp.BadInput, match="ONNX's own domain"):
        register_operator(domain, "Relu", abs)


@pytest.mark.parametrize("ulps", [-1, np.inf, np.nan])
def test_meaningless_allowance_is_refused(ulps):
    with pytest.raises(refinterp.BadInput, match="ulps"):
        register_operator(DOMAIN, "Mine", abs, ulps=ulps)


@pytest.mark.parametrize("is_portable", [True, False])
def test_a_registration_reaches_other_processes_or_they_say_why_not(tmp_path, is_portable):
    lock = contextlib.nullcontext() if is_portable else threading.Lock()

    def mine(x):
        with lock:
            return -x

    register_operator(DOMAIN, "Mine", mine)
    for name in "ab":
        onnx.save(single_node("Mine", X, domain=DOMAIN)[0], tmp_path / f"{name}.onnx")
    np.savez(tmp_path / "y.npz", x0=X, y0=-X)
    models, target = sorted(tmp_path.glob("*.onnx")), f"recorded:{tmp_path / 'y.npz'}"
    report = check_models(models, [target], None, Settings(), jobs=2, scheduler=None)
    assert [result.verdict for result in report.results] == ["pass" if is_portable else "incomplete"] * 2
    assert all("can't be sent to a worker" in finding.message for finding in report.findings)
