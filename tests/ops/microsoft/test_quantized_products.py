"""Products of 8-bit operands, against NumPy and onnxruntime."""

import numpy as np
import pytest

from refinterp.errors import InvalidNode, UnsupportedOperator
from tests.judge.algorithms import requantised_in_fixed_point
from tests.judge.recordings import check_node, outcome
from tests.judge.test_explanations import saturating_product
from tests.models import normal, single_node
from tests.ops.microsoft.nodes import DOMAIN, assert_sharp, vendor_node, vendor_result
from tests.ops.statuses import runtime_outputs, verdicts

F32, U8 = np.float32, np.uint8
GENERATOR = np.random.default_rng(0)
A, B = GENERATOR.integers(0, 256, (12, 384), U8), GENERATOR.integers(0, 256, (384, 16), U8)
A_SCALE, A_ZERO = F32(0.02), U8(121)
B_SCALE, B_ZERO = F32(GENERATOR.uniform(0.001, 0.002, 16)), GENERATOR.integers(120, 136, 16, U8)
C, BIAS, X = GENERATOR.integers(-9999, 9999, 16, np.int32), normal(16), normal(12, 384)
SUMS, SCALE = (A - 121.0) @ (B - B_ZERO.astype(float)), float(A_SCALE) * B_SCALE.astype(float)
RESULT = [F32(0.07), U8(130)]


def dynamically_quantised(x):
    """The codes, their scale and their zero point."""
    scale = F32((float(x.max()) - float(x.min())) / 255)
    zero = np.rint(-x.min() / scale)
    return np.clip(np.rint(x / scale) + zero, 0, 255).astype(float), float(scale), float(zero)


def requantised(real):
    return np.clip(np.rint(real / RESULT[0]) + 130, 0, 255).astype(U8)


def as_image(rows):
    return rows.reshape(1, 3, 4, -1)


CODES, X_SCALE, X_ZERO = dynamically_quantised(X)
WEIGHTS = (B - B_ZERO.astype(float)) * B_SCALE
GEMM = [A.T, A_SCALE, A_ZERO, B.T, B_SCALE, B_ZERO, C]
TRANSPOSED = {"alpha": 0.75, "transA": 1, "transB": 1}


@pytest.mark.parametrize(
    ("name", "inputs", "options", "expected"),
    [
        ("QGemm", GEMM, TRANSPOSED, 0.75 * (SUMS + C) * SCALE),
        ("MatMulIntegerToFloat", [A, B, A_SCALE, B_SCALE, A_ZERO, B_ZERO, BIAS], {}, SUMS * SCALE + BIAS),
        ("DynamicQuantizeMatMul", [X, B, B_SCALE, B_ZERO, BIAS], {}, (CODES - X_ZERO) * X_SCALE @ WEIGHTS + BIAS),
    ],
)
def test_results_in_floats(name, inputs, options, expected):
    np.testing.assert_allclose(vendor_result(name, *inputs, **options), expected, atol=2e-6, rtol=0)
    assert_sharp(*vendor_node(name, *inputs, **options))


def test_scales_in_float16():
    a_scale, b_scale = np.float16(A_SCALE), np.float16(B_SCALE)
    model, feeds = vendor_node("MatMulIntegerToFloat", A, B, a_scale, b_scale, A_ZERO, B_ZERO)
    y = SUMS * float(a_scale) * b_scale
    assert verdicts(model, feeds, {"y0": np.float16(y)}) == {"right"}
    assert verdicts(model, feeds, {"y0": np.float16(y * 1.02)}) == {"wrong"}


@pytest.mark.parametrize(
    ("name", "inputs", "options", "expected"),
    [
        ("QGemm", [*GEMM, *RESULT], TRANSPOSED, requantised(0.75 * (SUMS + C) * SCALE)),
        (
            "QLinearConv",
            [as_image(A), A_SCALE, A_ZERO, B.T[..., None, None], B_SCALE, U8(128), *RESULT, C],
            {"channels_last": 1},
            as_image(requantised(((A - 121.0) @ (B - 128.0) + C) * SCALE)),
        ),
    ],
)
def test_results_in_bytes(name, inputs, options, expected):
    np.testing.assert_array_equal(vendor_result(name, *inputs, **options), expected)
    model, feeds = vendor_node(name, *inputs, **options)
    assert (verdicts(model, feeds), verdicts(model, feeds, {"y0": expected + 1})) == ({"right"}, {"wrong"})


def test_only_an_activation_near_a_tie_may_take_the_other_step():
    x = X.copy()
    x[0, 0], x[1, 0] = 10.5 * X_SCALE, 10.499 * X_SCALE
    model, feeds = vendor_node("DynamicQuantizeMatMul", x, B, B_SCALE, B_ZERO)

    def verdict(first, second):
        centred = CODES - X_ZERO
        centred[:2, 0] = first, second
        return verdicts(model, feeds, {"y0": F32(centred * X_SCALE @ WEIGHTS)})

    assert verdict(10, 10) == verdict(11, 10) == {"right"}
    assert verdict(10, 11) == verdict(13, 10) == {"wrong"}


@pytest.mark.parametrize("x", [np.clip(X, -1, 1), np.tanh(9 * X)], ids=["clip", "tanh"])
def test_a_crowd_at_a_tie_may_take_either_step_but_hides_no_fault(x):
    """A third of the elements lie at the ends of the range, which are 127.5 steps from zero."""
    scale = 2 / 255
    model, feeds = vendor_node("DynamicQuantizeMatMul", x, B, B_SCALE, B_ZERO, BIAS / 100)

    def verdict(low, high, factor=1.0, bias=BIAS / 100, weights=WEIGHTS):
        steps = np.where(x == -1, low, np.where(x == 1, high, np.rint(x.astype(float) / scale)))
        return verdicts(model, feeds, {"y0": F32(steps * scale @ weights * factor + bias)})

    assert verdicts(model, feeds) == verdict(-128, 127) == verdict(-127, 128) == verdict(-127, 127) == {"right"}
    assert verdict(-128, 128) == verdict(-128, 126) == {"wrong"}  # no byte has 257 levels, and 126 is no neighbour
    assert verdict(-128, 127, factor=1.001) == verdict(-128, 127, bias=0) == {"wrong"}
    assert verdict(-128, 127, weights=WEIGHTS - B_SCALE) == {"wrong"}


def test_a_tie_in_a_gemm_may_go_either_way_but_no_further():
    one, zero = F32(1), U8(0)
    model, feeds = vendor_node("QGemm", U8([[5]]), one, zero, U8([[1]]), one, zero, None, F32(2), zero)
    assert [y for y in range(6) if verdicts(model, feeds, {"y0": U8([[y]])}) == {"right"}] == [2, 3]


def test_a_gemm_may_requantise_in_fixed_point_but_not_truncate_or_lean():
    a, b = (np.random.default_rng(0).integers(-100, 100, shape, np.int8) for shape in [(64, 9), (9, 64)])
    zero, scales = np.int8(0), F32([0.02, 0.01, 0.0213])
    sums, multiplier = a.astype(int) @ b, float(scales[0]) * float(scales[1]) / float(scales[2])

    def outcome_of(y):
        inputs = [a, scales[0], zero, b, scales[1], zero, None, scales[2], zero]
        return outcome(check_node("QGemm", inputs, np.int8(np.clip(y, -128, 127)), domain=DOMAIN))

    assert outcome_of(requantised_in_fixed_point(sums, multiplier)) == "pass sensitive imprecise"
    assert outcome_of(np.floor(sums * multiplier)) == outcome_of(np.rint(sums * multiplier * 1.002)) == "fail"


SIGNED = B.view(np.int8)
SATURATED = saturating_product(A, SIGNED) - 121 * SIGNED.sum(0, dtype=int)
OPERANDS = [A_SCALE, A_ZERO, SIGNED.T, B_SCALE, np.zeros(16, np.int8)]


@pytest.mark.parametrize(
    ("name", "inputs", "options", "got"),
    [
        ("QGemm", [A, *OPERANDS, C], {"transB": 1, "alpha": 0.5}, F32((SATURATED + C) * SCALE / 2)),
        ("QGemm", [A, *OPERANDS, C, *RESULT], {"transB": 1, "alpha": 0.5}, requantised((SATURATED + C) * SCALE / 2)),
        ("MatMulIntegerToFloat", [A, SIGNED, A_SCALE, B_SCALE, A_ZERO], {}, F32(SATURATED * SCALE)),
        (
            "DynamicQuantizeMatMul",
            [X, SIGNED, B_SCALE],
            {},
            F32((saturating_product(U8(CODES), SIGNED) - X_ZERO * SIGNED.sum(0, dtype=int)) * X_SCALE * B_SCALE),
        ),
        (
            "QLinearConv",
            [as_image(A), *OPERANDS[:2], SIGNED.T[..., None, None], *OPERANDS[3:], *RESULT, C],
            {"channels_last": 1},
            as_image(requantised((SATURATED + C) * SCALE)),
        ),
    ],
)
def test_saturating_pairs_of_bytes_are_named(name, inputs, options, got):
    [finding] = check_node(name, inputs, got, domain=DOMAIN, **options).findings
    assert finding.explanation == "behaves as if pairs of uint8 by int8 products saturated at 16 bits"


def test_sums_of_sixteen_bit_products():
    a, b = np.int16([[30000, -30000, 2]]), np.int16([[30000], [29999], [-5]])
    y = vendor_result("MatMulInteger16", a, b)
    assert (y.dtype, y.tolist()) == (np.int32, [[29990]])


def test_only_a_sum_that_overflows_is_open():
    model, feeds = vendor_node("MatMulInteger16", np.int16([[30000] * 3, [1] * 3]), np.int16([[30000]] * 3))
    assert verdicts(model, feeds, {"y0": np.int32([[7], [90000]])}) == {"right"}
    assert verdicts(model, feeds, {"y0": np.int32([[7], [90001]])}) == {"wrong"}


def test_what_the_documents_leave_in_doubt_is_refused():
    with pytest.raises(UnsupportedOperator, match="each column of A"):
        vendor_result("MatMulIntegerToFloat", A, B, np.ones(384, F32), B_SCALE)
    with pytest.raises(UnsupportedOperator, match="only one of y_scale"):
        vendor_result("QGemm", *GEMM, RESULT[0], **TRANSPOSED)


W, R = (GENERATOR.integers(0, 256, (2, rows, 256), U8) for rows in (32, 64))
SEQUENCE, GATE_BIAS = normal(20, 5, 32), normal(2, 512) / 4
GATE_SCALE, GATE_ZERO = F32(GENERATOR.uniform(0.001, 0.002, (2, 256))), U8([128, 128])
LSTM = [SEQUENCE, W, R, GATE_BIAS, *[None] * 4, GATE_SCALE, np.full((2, 256), 128, U8), F32([0.001, 0.002]), GATE_ZERO]
BOTH_WAYS = {"direction": "bidirectional", "hidden_size": 64}


def test_an_lstm_is_the_standard_one_on_dequantised_operands():
    codes, scale, zero = dynamically_quantised(SEQUENCE)
    w, r = F32((W - 128.0) * GATE_SCALE[:, None]), F32((R - 128.0) * LSTM[10][:, None, None])
    standard = single_node(
        "LSTM", F32((codes - zero) * scale), w.swapaxes(1, 2), r.swapaxes(1, 2), GATE_BIAS, **BOTH_WAYS
    )
    np.testing.assert_allclose(
        vendor_result("DynamicQuantizeLSTM", *LSTM, **BOTH_WAYS), runtime_outputs(*standard)["y0"], atol=1e-6
    )


def test_a_step_that_no_sequence_reaches_changes_nothing():
    longer, lengths = np.concatenate([SEQUENCE, 100 * SEQUENCE[:1]]), np.full(5, 20, np.int32)
    y = vendor_result("DynamicQuantizeLSTM", longer, *LSTM[1:4], lengths, *LSTM[5:], **BOTH_WAYS)
    np.testing.assert_array_equal(y[:20], vendor_result("DynamicQuantizeLSTM", *LSTM, **BOTH_WAYS))


def test_an_lstm_may_round_its_state_to_bytes_but_not_be_off_by_a_hundredth():
    model, feeds = vendor_node("DynamicQuantizeLSTM", *LSTM, **BOTH_WAYS)
    y = runtime_outputs(model, feeds)["y0"]
    assert verdicts(model, feeds, {"y0": y}) == {"right"}
    assert verdicts(model, feeds, {"y0": y * F32(1.01)}) == {"wrong"}
    coarser = runtime_outputs(model, feeds | {"x2": R & U8(0xF0) | U8(8)})
    assert verdicts(model, feeds, coarser) == {"wrong"}


def test_the_rounding_of_the_state_hides_no_fault_in_a_single_step():
    """A streaming model is given its state, so no step is free of that rounding."""
    inputs = [SEQUENCE[:1], *LSTM[1:5], np.tanh(normal(2, 5, 64)), *LSTM[6:]]
    model, feeds = vendor_node("DynamicQuantizeLSTM", *inputs, **BOTH_WAYS)
    assert verdicts(model, feeds) == {"right"}
    for name, spoiled in {"x3": GATE_BIAS * 0, "x10": LSTM[10] * F32(1.02), "x11": GATE_ZERO + 1}.items():
        assert verdicts(model, feeds, runtime_outputs(model, feeds | {name: spoiled})) == {"wrong"}, name


def test_an_lstm_needs_a_sequence():
    with pytest.raises(InvalidNode, match="X must have three axes"):
        vendor_result("DynamicQuantizeLSTM", F32(1), *LSTM[1:], **BOTH_WAYS)
