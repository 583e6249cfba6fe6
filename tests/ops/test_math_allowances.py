"""Each rule admits onnxruntime on awkward values, and still sees a 0.1% error."""

import numpy as np
import pytest

from tests.ops.one_node import OneNode

_rng = np.random.default_rng(0)


def even(low, high, *shape):
    return _rng.uniform(low, high, shape or 1000)


def sizes(low, high):
    return np.exp(even(np.log(low), np.log(high)))


ANY = np.concatenate([sizes(1e-30, 20), -sizes(1e-30, 20), even(-6, 6), even(-105, 90), even(-1e4, 1e4)])
WITHIN_ONE = np.concatenate([sizes(1e-30, 1), even(-1, 1), 1 - sizes(1e-7, 0.1)])
POSITIVE = np.concatenate([sizes(1e-37, 3e38), even(0.5, 2), 1 + sizes(1e-7, 0.1)])
ROWS, LAST = even(-1, 3, 20, 3000), np.array([1])
ON_ANY = (
    "Exp Erf Sin Cos Tan Atan Sinh Cosh Tanh Asinh Sigmoid Softplus Softsign Elu Selu HardSigmoid HardSwish Mish Gelu "
    "LeakyRelu Reciprocal Round Shrink ThresholdedRelu"
)
SUMS = "Sum Mean L1 L2 SumSquare LogSum LogSumExp"

CASES = [
    *[(name, [ANY], {}) for name in ON_ANY.split()],
    *[(name, [WITHIN_ONE], {}) for name in ("Asin", "Acos", "Atanh")],
    *[(name, [POSITIVE], {}) for name in ("Log", "Sqrt", "Acosh")],
    *[(name, [sizes(1e4, 1e30)], {}) for name in ("Sin", "Cos")],
    *[(name, [ANY, ANY[::-1]], {}) for name in ("Add", "Mul", "Div", "Mean", "PRelu")],
    *[(f"Reduce{name}", [ROWS, LAST], {}) for name in SUMS.split()],
    ("Gelu", [ANY], {"approximate": "tanh"}),
    ("Swish", [ANY], {"opset": 24, "alpha": 1.7}),
    ("Pow", [sizes(1e-3, 1e3), even(-12, 12)], {}),
    ("Mod", [even(-100, 100), even(-3, 3)], {"fmod": 1}),
    ("ReduceProd", [even(0.5, 1.6, 50, 100), LAST], {}),
    ("CumSum", [np.full(50_000, 0.1), np.array(0)], {"reverse": 1, "exclusive": 1}),
    ("MatMul", [ROWS, even(-1, 1, 3000, 9)], {}),
    ("Gemm", [ROWS, even(-1, 1, 9, 3000), even(-9, 9, 9)], {"transB": 1, "alpha": -0.3, "beta": -2.0}),
    ("Einsum", [ROWS[:, :50], even(0, 1, 50), even(-1, 3, 20, 3)], {"equation": "ij,j,ik->k"}),
    ("Det", [even(-1, 1, 50, 5, 5)], {}),
    ("DFT", [even(-1, 1, 2, 1024, 2)], {"inverse": 1}),
    ("DFT", [np.cos(np.arange(1000) * 2.9).reshape(1, -1, 1)], {}),
    ("STFT", [even(-1, 1, 1, 2000, 1), np.array(160), np.hanning(400)], {}),
    ("BlackmanWindow", [np.array(4001)], {}),
    ("MelWeightMatrix", [*map(np.array, (40, 512, 16000)), np.float32(20), np.float32(7600)], {}),
    ("DequantizeLinear", [np.arange(256, dtype=np.uint8), np.array(0.1), np.uint8(200)], {}),
]


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize(("dtype", "error"), [(np.float32, 1.001), (np.float16, 1.03)])
@pytest.mark.parametrize(("name", "inputs", "options"), CASES, ids=[case[0] for case in CASES])
def test_rounding_passes_and_a_scale_error_fails(name, inputs, options, dtype, error):
    inputs = [x.astype(dtype) if x.dtype == np.float64 else x for x in inputs]
    node = OneNode(name, *inputs, **{"opset": 20} | options)
    [y] = node.on_onnxruntime()
    assert node.verdict(y) == "right"
    assert node.verdict(y * y.dtype.type(error)) == "wrong"


def test_a_grouped_product_is_judged():
    """onnxruntime has no kernel for it."""
    x, weights, bias = (even(-1, 1, *shape).astype(np.float32) for shape in [(6, 40), (3, 40, 16), (3, 16)])
    groups = _rng.integers(3, size=(6, 2))
    y = np.array([[x[row] @ weights[group] + bias[group] for group in groups[row]] for row in range(6)])
    node = OneNode("GroupedMatMul", x, weights, groups, bias, opset=29)
    assert (node.verdict(y), node.verdict(y * np.float32(1.001))) == ("right", "wrong")
