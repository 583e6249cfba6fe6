"""If, Loop, Scan, sequences and model-local functions."""

import numpy as np
import onnx.parser
import pytest
from numpy.testing import assert_allclose

import refinterp
from refinterp import backend
from refinterp.errors import BadInput, InvalidNode, LimitExceeded
from tests.models import normal
from tests.ops.statuses import runtime_outputs, verdicts


def parse(text, opset=18):
    return onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": {opset}, "local": 1]> {text}')


def run(model, **feeds):
    return list(refinterp.Interpreter(model).run({name: np.asarray(x) for name, x in feeds.items()}).values())


def doubling(loop_inputs, condition):
    return parse(f"""
        g (int64 n, bool go, float[2] x) => (float[2] y, float[?, 2] all) <int64 two = {{2}}> {{
            y, all = Loop({loop_inputs}, x) <body = b (int64 i, bool c, float[2] v) => (bool d, w, float[2] s) {{
                d = {condition}
                w = Add(v, v)
                s = Identity(v)
            }}>
        }}""")


@pytest.mark.parametrize(
    ("loop_inputs", "go", "iterations"),
    [("n, go", True, 3), ('"", go', True, 3), ('n, ""', False, 5), ("n, go", False, 0)],
)
def test_loop_modes(loop_inputs, go, iterations):
    y, steps = run(doubling(loop_inputs, "Less(i, two)"), n=5, go=go, x=np.ones(2, np.float32))
    assert y.tolist() == [2**iterations] * 2
    assert (steps.shape, steps[:, 0].tolist()) == ((iterations, 2), [2**i for i in range(iterations)])


@pytest.mark.parametrize(
    ("loop_inputs", "condition", "message"),
    [
        ('n, ""', "Less(i, two)", "a trip count of 1,000,000,000,000"),
        ("n, go", "Identity(c)", "a trip count of 1,000,000,000,000"),
        ('"", go', "Equal(two, two)", "an endless loop"),
        ('"", ""', "Less(i, two)", "an endless loop"),
    ],
)
def test_loop_that_nothing_can_end_fails_at_once(loop_inputs, condition, message):
    with pytest.raises(LimitExceeded, match=f"{message}.*REFINTERP_MAX_ITERATIONS"):
        run(doubling(loop_inputs, condition), n=10**12, go=True, x=normal(2))


@pytest.mark.parametrize(("condition", "iterations"), [("Less(i, two)", 3), ("Not(c)", 1)])
def test_huge_trip_count_is_fine_when_the_condition_ends_the_loop(condition, iterations):
    assert len(run(doubling("n, go", condition), n=2**63 - 1, go=True, x=normal(2))[1]) == iterations


def test_iteration_limit_is_exact(monkeypatch):
    monkeypatch.setenv("REFINTERP_MAX_ITERATIONS", "20")
    model = doubling("n, go", "Equal(i, i)")
    assert len(run(model, n=20, go=True, x=normal(2))[1]) == 20
    with pytest.raises(LimitExceeded, match="limit of 20"):
        run(model, n=21, go=True, x=normal(2))


def test_nested_loops_share_the_limit(monkeypatch):
    monkeypatch.setenv("REFINTERP_MAX_ITERATIONS", "20")
    model = parse("""
        g (int64 n, float x) => (float y) {
            y = Loop(n, "", x) <body = outer (int64 i, bool c, float v) => (bool d, float w) {
                d = Identity(c)
                w = Loop(n, "", v) <body = inner (int64 j, bool e, float s) => (bool f, float t) {
                    f = Identity(e)
                    t = Add(s, x)
                }>
            }>
        }""")
    assert run(model, n=4, x=np.float32(1)) == [17]
    with pytest.raises(LimitExceeded, match="limit of 20"):
        run(model, n=5, x=np.float32(1))


RECURRENCE = """b (float[3] h, float[3] a, float[3] c) => (float[3] next, float[3] out) {
    product = Mul(h, a)
    sum = Add(product, c)
    next = Tanh(sum)
    out = Neg(next)
}"""
SCAN = parse(f"""
    g (float[3] h0, float[3, 9] x, float[9, 3] z) => (float[3] last, float[3, 9] y) {{
        last, y = Scan(h0, x, z) <num_scan_inputs = 2, scan_input_axes = [-1, 0], scan_input_directions = [0, 1],
                                  scan_output_axes = [1], scan_output_directions = [1], body = {RECURRENCE}>
    }}""")
SCAN_FEEDS = {"h0": normal(3), "x": normal(3, 9), "z": normal(9, 3)}


def test_scan_with_axes_and_directions():
    h, x, z = (value.astype(float) for value in SCAN_FEEDS.values())
    expected = np.empty((3, 9))
    for t in range(9):
        h = np.tanh(h * x[:, t] + z[8 - t])
        expected[:, 8 - t] = -h
    assert_allclose(run(SCAN, **SCAN_FEEDS)[1], expected, rtol=1e-13)


def test_scan_allowance_admits_onnxruntime_and_catches_a_scale_error():
    outputs = runtime_outputs(SCAN, SCAN_FEEDS)
    assert verdicts(SCAN, SCAN_FEEDS, outputs) == {"right"}
    assert verdicts(SCAN, SCAN_FEEDS, outputs | {"y": outputs["y"] * np.float32(1.001)}) == {"wrong"}


def test_scan_8_with_lengths_agrees_with_onnxruntime():
    text = f"""g (int64[2] n, float[2, 3] h0, float[2, 4, 3] x) => (float[2, 3] last, float[2, 4, 3] y) {{
        last, y = Scan(n, h0, x, x) <num_scan_inputs = 2, directions = [0, 1], body = {RECURRENCE}>
    }}"""
    assert verdicts(parse(text, 8), {"n": np.array([4, 2]), "h0": normal(2, 3), "x": normal(2, 4, 3)}) == {"right"}


def test_nested_subgraphs_see_outer_values_and_keep_their_types():
    model = parse("""
        g (float16[1] x, int64 n) => (float16[?] y) {
            empty = SequenceEmpty<dtype = 10>()
            items = Loop(n, "", empty) <body = b (int64 i, bool c, seq(float16[1]) s) => (bool d, seq(float16[1]) t) {
                d = Identity(c)
                later = Cast<to = 9>(i)
                item = If(later) <then_branch = yes () => (float16[1] a) { a = Add(x, x) },
                                  else_branch = no () => (float16[1] e) { e = Identity(x) }>
                front = Constant<value_int = 0>()
                t = SequenceInsert(s, item, front)
            }>
            y = ConcatFromSequence<axis = 0>(items)
        }""")
    [y] = backend.run_model(model, [np.array([3], np.float16), np.array(3)])
    assert (y.dtype, y.tolist()) == (np.float16, [6, 6, 3])


@pytest.mark.parametrize(
    ("call", "position"), [("SequenceAt(s, p)", 2), ("SequenceErase(s, p)", -3), ("SequenceInsert(s, x, p)", 3)]
)
def test_position_outside_a_sequence_is_an_error(call, position):
    model = parse(f"g (float[1] x, int64 p) => (y) {{ s = SequenceConstruct(x, x) y = {call} }}")
    with pytest.raises(InvalidNode, match=f"position {position} is out of range"):
        run(model, x=normal(1), p=position)


FUNCTIONS = """
    <domain: "local", opset_import: ["": 18]>
    Leak <slope: float = 0.5> (x, top) => (y) {
        leaked = LeakyRelu<alpha: float = @slope>(x)
        y = Clip(leaked, "", top)
    }
    <domain: "local", opset_import: ["": 18, "local": 1]>
    Twice <rate> (x) => (y) {
        once = local.Leak<slope: float = @rate>(x)
        y = local.Leak<slope: float = @rate>(once)
    }"""


@pytest.mark.parametrize(
    ("call", "expected"),
    [
        ("Leak(x)", [-8, 4]),
        ("Leak<slope = 0.25>(x, one)", [-4, 1]),
        ("Twice<rate = 0.25>(x)", [-1, 4]),
        ("Twice(x)", [-4, 4]),
    ],
)
def test_functions_take_attributes_defaults_and_absent_inputs(call, expected):
    model = parse(f"g (float[2] x) => (float[2] y) <float one = {{1}}> {{ y = local.{call} }} {FUNCTIONS}")
    assert run(model, x=np.array([-16, 4], np.float32))[0].tolist() == expected


def test_function_that_calls_itself_is_bad_input():
    model = parse("""g (float[2] x) => (float[2] y) { y = local.F(x) }
        <domain: "local", opset_import: ["local": 1]> F (x) => (y) { y = local.F(x) }""")
    with pytest.raises(BadInput):
        run(model, x=normal(2))
