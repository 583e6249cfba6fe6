"""A tiny model can't ask for unbounded work or memory."""

import numpy as np
import pytest
from onnx import helper

import refinterp
from refinterp.errors import LimitExceeded
from tests.models import evaluate, make_model, node, normal, parse

IMAGE = normal(1, 1, 2, 2)


def test_function_fan_out_is_refused_on_loading():
    model = make_model([node("F0", "x", "y", domain="local")], {"x": IMAGE}, domains={"local": 1})
    for level in range(30):
        inner = {"op_type": f"F{level + 1}", "domain": "local"} if level < 29 else {"op_type": "Neg"}
        body = [node(inputs="a", outputs="b", **inner), node(inputs="b", outputs="c", **inner)]
        model.functions.append(helper.make_function("local", f"F{level}", ["a"], ["c"], body, model.opset_import))
    with pytest.raises(LimitExceeded, match=r"nodes that its function calls stand for.*REFINTERP_MAX_WORK"):
        refinterp.Interpreter(model)


def test_a_kernel_that_lies_mostly_in_the_padding_costs_nothing():
    size = 30_000
    pooled = evaluate("MaxPool", IMAGE, kernel_shape=[size, size], pads=[size // 2 - 1] * 4)
    assert pooled.tolist() == [[[[IMAGE.max()]]]]


@pytest.mark.parametrize(
    ("operator", "inputs", "attributes"),
    [
        ("AveragePool", [IMAGE], {"kernel_shape": [20_000] * 2, "pads": [19_999] * 4}),
        ("RoiAlign", [IMAGE, np.float32([[0, 0, 1, 1]]), np.array([0])], {"sampling_ratio": 10**6}),
        ("RoiAlign", [IMAGE, np.float32([[0, 0, 1e7, 1e7]]), np.array([0])], {}),
        ("Pad", [IMAGE, np.array([0, 0, 10**6, 10**6] * 2)], {}),
        ("Resize", [IMAGE, None, np.float32([1, 1, 1e6, 1e6])], {}),
        ("Resize", [IMAGE[:0], None, np.float32([1, 1, 1, 1e12])], {"mode": "linear"}),
    ],
)
def test_what_is_too_large_is_refused_before_it_starts(operator, inputs, attributes):
    with pytest.raises(LimitExceeded, match="beyond the limit"):
        evaluate(operator, *inputs, **attributes)


def test_too_many_axes():
    with pytest.raises(LimitExceeded, match="more than 32 axes"):
        evaluate("Add", normal(*[1] * 32, 2), normal(2))


def test_the_work_of_a_loop_adds_up_and_the_limit_can_be_raised(monkeypatch):
    body = "g (int64 i, bool c, float[256,256] s) => (bool d, float[256,256] t) { d = Identity(c) t = MatMul(s, s) }"
    model = parse(f"g (float[256,256] x) => (float[256,256] y) {{ y = Loop <body = {body}> (n, c0, x) }}", n=8, c0=True)
    unit = np.eye(256, dtype=np.float32)
    monkeypatch.setenv("REFINTERP_MAX_WORK", str(4 * 256**3))
    assert np.array_equal(evaluate("MatMul", unit, unit), unit)
    with pytest.raises(LimitExceeded, match=r"Loop node 'y'.*set REFINTERP_MAX_WORK"):
        refinterp.Interpreter(model).run(unit)
    monkeypatch.setenv("REFINTERP_MAX_WORK", str(16 * 256**3))
    assert np.array_equal(refinterp.Interpreter(model).run(unit)["y"], unit)
