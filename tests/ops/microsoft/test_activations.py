"""Gelu and its relatives, against their documented formulas."""

import math

import numpy as np
import pytest

from refinterp.errors import InvalidNode
from tests.models import normal
from tests.ops.microsoft.nodes import assert_sharp, vendor_node, vendor_result
from tests.ops.statuses import verdicts

X, BIAS = 3 * normal(16, 96), normal(96)
SUM = X.astype(float) + BIAS
exact = np.vectorize(lambda x: x * (1 + math.erf(x / math.sqrt(2))) / 2)


def as_printed(x):
    return 0.5 * x * (1 + np.tanh(0.797885 * x + 0.035677 * x**3))


CASES = [
    ("Gelu", [X], exact(X.astype(float))),
    ("BiasGelu", [X, BIAS], exact(SUM)),
    ("FastGelu", [X], as_printed(X.astype(float))),
    ("FastGelu", [X, BIAS], as_printed(SUM)),
    ("QuickGelu", [X], X / (1 + np.exp(-1.702 * X.astype(float)))),
]


@pytest.mark.parametrize(("name", "inputs", "expected"), CASES)
def test_the_documented_formula_is_the_result_and_passes(name, inputs, expected):
    np.testing.assert_allclose(vendor_result(name, *inputs), expected, atol=1e-6, rtol=0)
    assert verdicts(*vendor_node(name, *inputs), {"y0": expected.astype(np.float32)}) == {"right"}


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize(("name", "inputs", "_"), CASES)
def test_onnxruntime_passes_and_a_small_error_does_not(name, inputs, _, dtype):
    assert_sharp(*vendor_node(name, *(x.astype(dtype) for x in inputs)))


def test_the_two_forms_of_gelu_are_told_apart():
    assert verdicts(*vendor_node("BiasGelu", X, BIAS), {"y0": as_printed(SUM).astype(np.float32)}) == {"wrong"}
    assert verdicts(*vendor_node("FastGelu", X, BIAS), {"y0": exact(SUM).astype(np.float32)}) == {"wrong"}


def test_a_bias_must_fit_the_last_axis():
    with pytest.raises(InvalidNode, match="does not fit the last axis"):
        vendor_result("BiasGelu", X, BIAS[:1])
