"""FusedConv, FusedGemm and FusedMatMul, against NumPy and onnxruntime."""

import numpy as np
import pytest

from refinterp.errors import InvalidNode, UnsupportedOperator
from tests.models import normal
from tests.ops.microsoft.nodes import assert_sharp, vendor_node, vendor_result
from tests.ops.statuses import verdicts

X, W, B, Z = normal(1, 64, 9, 9), normal(16, 64, 3, 3) / 8, normal(16), normal(1, 16, 7, 7)
WINDOWS = np.lib.stride_tricks.sliding_window_view(X.astype(float), (3, 3), (2, 3))
CONVOLVED = np.einsum("nchwij,mcij->nmhw", WINDOWS, W) + B[:, None, None]
A, V = normal(12, 512), normal(16, 512) / 16
PRODUCT = 0.5 * A.astype(float) @ V.T + 2 * B
GEMM = {"alpha": 0.5, "beta": 2.0, "transB": 1}

OF_CONV = [
    (None, [], lambda z: z),
    ("Relu", [], lambda z: np.maximum(z, 0)),
    ("Tanh", [], np.tanh),
    ("Sigmoid", [], lambda z: 1 / (1 + np.exp(-z))),
    ("LeakyRelu", [0.25], lambda z: np.maximum(z, z / 4)),
    ("Clip", [-1.0, 6.0], lambda z: np.clip(z, -1, 6)),
    ("HardSigmoid", [0.125, 0.25], lambda z: np.clip(z / 8 + 0.25, 0, 1)),
]
OF_GEMM = [
    ("Relu", {}, lambda z: np.maximum(z, 0)),
    ("Elu", {"alpha": 2.0}, lambda z: np.where(z < 0, 2 * np.expm1(z), z)),
    ("Selu", {"alpha": 2.0, "gamma": 3.0}, lambda z: 3 * np.where(z < 0, 2 * np.expm1(z), z)),
    ("Softplus", {}, lambda z: np.logaddexp(z, 0)),
    ("Softsign", {}, lambda z: z / (1 + abs(z))),
    ("ThresholdedRelu", {"alpha": 0.5}, lambda z: z * (z > 0.5)),
    ("ScaledTanh", {"alpha": 2.0, "beta": 0.5}, lambda z: 2 * np.tanh(z / 2)),
    ("ParametricSoftplus", {"alpha": 2.0, "beta": 0.5}, lambda z: 2 * np.logaddexp(z / 2, 0)),
]


@pytest.mark.parametrize("z", [None, Z], ids=["alone", "with Z"])
@pytest.mark.parametrize(("activation", "parameters", "formula"), OF_CONV)
def test_a_convolution_then_the_sum_then_the_activation(activation, parameters, formula, z):
    options = {"activation": activation, "activation_params": parameters or None}
    expected = formula(CONVOLVED if z is None else CONVOLVED + z)
    np.testing.assert_allclose(vendor_result("FusedConv", X, W, B, z, **options), expected, atol=1e-6)
    assert_sharp(*vendor_node("FusedConv", X, W, B, z, **options))


@pytest.mark.parametrize(("activation", "parameters", "formula"), OF_GEMM)
def test_a_gemm_then_the_activation(activation, parameters, formula):
    options = GEMM | {"activation": activation} | {f"activation_{name}": x for name, x in parameters.items()}
    np.testing.assert_allclose(vendor_result("FusedGemm", A, V, B, **options), formula(PRODUCT), atol=1e-6)
    assert_sharp(*vendor_node("FusedGemm", A, V, B, **options))


@pytest.mark.parametrize(
    ("name", "inputs", "options"),
    [
        ("FusedConv", [X, W, B, Z], {"activation": "Relu"}),
        ("FusedGemm", [A, V, B], GEMM | {"activation": "Tanh"}),
        ("FusedMatMul", [A, V], {"alpha": 0.3, "transB": 1}),
    ],
)
def test_float16(name, inputs, options):
    assert_sharp(*vendor_node(name, *(x.astype(np.float16) for x in inputs), **options))


def test_what_a_relu_discards_is_exactly_zero():
    model, feeds = vendor_node("FusedConv", X, W, B, activation="Relu")
    assert verdicts(model, feeds, {"y0": np.maximum(CONVOLVED, 0).astype(np.float32)}) == {"right"}
    assert verdicts(model, feeds, {"y0": np.maximum(CONVOLVED, 1e-6).astype(np.float32)}) == {"wrong"}


def test_a_sum_after_the_activation_is_wrong():
    model, feeds = vendor_node("FusedConv", X, W, B, Z, activation="Relu")
    assert verdicts(model, feeds, {"y0": (np.maximum(CONVOLVED, 0) + Z).astype(np.float32)}) == {"wrong"}


@pytest.mark.parametrize(
    ("name", "shapes", "options", "formula"),
    [
        ("FusedMatMul", [(2, 8, 300), (2, 9, 300)], {"transB": 1}, "bmk,bnk->bmn"),
        ("TransposeMatMul", [(2, 300, 8), (300, 9)], {"transA": 1}, "bkm,kn->bmn"),
        ("FusedMatMul", [(300,), (90, 300)], {"transA": 1, "transB": 1}, "k,nk->n"),
        (
            "FusedMatMul",
            [(8, 2, 3, 64), (9, 2, 3, 64)],
            {"transBatchA": 1, "transBatchB": 1, "transB": 1},
            "mabk,nabk->abmn",
        ),
        ("FusedMatMul", [(64, 2, 3, 8), (2, 3, 64, 9)], {"transBatchA": 1, "transA": 1}, "kabm,abkn->abmn"),
    ],
)
def test_transposes_and_a_factor(name, shapes, options, formula):
    a, b = (normal(*shape) for shape in shapes)
    expected = -0.375 * np.einsum(formula, a.astype(float), b)
    np.testing.assert_allclose(vendor_result(name, a, b, alpha=-0.375, **options), expected, rtol=1e-6)
    assert_sharp(*vendor_node(name, a, b, alpha=-0.375, **options))


def test_what_cannot_be_run_is_refused():
    with pytest.raises(UnsupportedOperator, match="activation 'Mish'"):
        vendor_result("FusedConv", X, W, activation="Mish")
    with pytest.raises(InvalidNode, match="needs 2 activation_params"):
        vendor_result("FusedConv", X, W, activation="Clip", activation_params=[0.0])
    with pytest.raises(InvalidNode, match="Z must have the shape"):
        vendor_result("FusedConv", X, W, B, Z[..., :1])
