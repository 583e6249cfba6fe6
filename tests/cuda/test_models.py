"""Whole models through the interpreter, on both devices."""

import numpy as np
import onnx
import pytest

from refinterp import Interpreter
from refinterp.errors import InvalidNode
from refinterp.oracle import kernels, registry
from refinterp.oracle.allowances.rules import exact
from tests.models import make_model, node, normal, parse
from tests.planted import check_planted

pytestmark = [pytest.mark.gpu, pytest.mark.usefixtures("gpu")]

# The devices' exp, erf and tanh differ by a few ulps, and these models have values of the order of 1.
TOLERANCE = 1e-13


def run_on_both(model, feeds, tolerance, **options):
    """Returns the interpreter of the GPU, and the bytes of the inputs and outputs."""
    cpu, gpu = Interpreter(model, **options), Interpreter(model, device="cuda", **options)
    expected, got = cpu.run(feeds), gpu.run(feeds)
    for name, value in expected.items():
        assert np.isfinite(value).all() and value.any()
        assert type(got[name]) is np.ndarray and got[name].flags.carray
        np.testing.assert_allclose(got[name], value, rtol=0, atol=tolerance, strict=True)
    assert cpu.host_operators == () and cpu.bus_bytes == 0
    return gpu, sum(x.nbytes for x in (*feeds.values(), *got.values()))


def assert_tensors_stay(model, first, second, tolerance, **options):
    """The warm run has other inputs, so that nothing can be recalled by its value. Returns the host's operators."""
    gpu, size = run_on_both(model, first, tolerance, **options)
    cold, got = gpu.bus_bytes, gpu.run(second)
    assert size / 2 < gpu.bus_bytes - cold <= 2 * size
    for name, value in Interpreter(model, **options).run(second).items():
        np.testing.assert_allclose(got[name], value, rtol=0, atol=tolerance)
    return gpu.host_operators


def ints(*values):
    return np.array(values, np.int64)


def weights_of(**shapes):
    return {name: normal(*shape, seed=seed) / 2 for seed, (name, shape) in enumerate(shapes.items())}


def floats(**values):
    return {name: np.float32(value) for name, value in values.items()}


CNN = """cnn (float[1, 2, 5, 4] x) => (float[1, 3] y) {
    conv = Conv <pads = [1, 1, 1, 1]> (x, w, b)
    norm = BatchNormalization (conv, scale, b, mean, variance)
    relu = Relu (norm)
    left, right = Split <axis = 1, num_outputs = 2> (relu)
    padded = Pad (right, pads)
    depthwise = Conv <group = 2> (padded, each)
    clipped = Clip (depthwise, zero, six)
    joined = Concat <axis = 1> (left, clipped)
    paired = Reshape (joined, pairs)
    swapped = Transpose <perm = [0, 2, 1, 3, 4]> (paired)
    shuffled = Reshape (swapped, image)
    pool = MaxPool <kernel_shape = [2, 2], strides = [2, 2]> (shuffled)
    smooth = AveragePool <kernel_shape = [2, 2], pads = [0, 0, 1, 1]> (pool)
    grouped = Conv <group = 2> (smooth, halves)
    swish = HardSwish (grouped)
    leaky = LeakyRelu (swish)
    residual = Add (leaky, pool)
    average = GlobalAveragePool (residual)
    flat = Flatten (average)
    y = Gemm <transB = 1> (flat, dense, shift)
}"""


@pytest.mark.parametrize("precision", ["float64", "declared"])
def test_cnn_gives_the_same_bits_and_stays_on_the_device(precision):
    weights = weights_of(w=(4, 2, 3, 3), b=(4,), scale=(4,), mean=(4,), each=(2, 1, 3, 3), halves=(4, 2, 1, 1))
    weights |= weights_of(dense=(3, 4), shift=(3,)) | floats(zero=0, six=6) | {"variance": np.exp(normal(4))}
    weights |= {"pairs": ints(1, 2, 2, 5, 4), "image": ints(1, 4, 5, 4), "pads": ints(0, 0, 1, 1, 0, 0, 1, 1)}
    first, second = ({"x": normal(1, 2, 5, 4, seed=seed)} for seed in (0, 1))
    assert assert_tensors_stay(parse(CNN, 20, **weights), first, second, 0, precision=precision) == ()


DECODER = """decoder (int64[1, T] ids, int64[1, T] mask) => (float[1, T, 8] y) {
    length = Shape <start = 1> (ids)
    count = Squeeze (length)
    positions = Range (first, count, step)
    words = Gather (table, ids)
    places = Gather (place_table, positions)
    x = Add (words, places)
    norm = LayerNormalization (x, gain, shift)
    rows = Reshape (norm, flat)
    projected = Gemm (rows, project, project_bias)
    heads_shape = Concat <axis = 0> (one, length, heads)
    shaped = Reshape (projected, heads_shape)
    stacked = Transpose <perm = [0, 2, 1, 3]> (shaped)
    q, k, v = Split <axis = 1, num_outputs = 3> (stacked)
    keys = Transpose <perm = [0, 1, 3, 2]> (k)
    scores = MatMul (q, keys)
    scaled = Mul (scores, half)
    corner = Concat <axis = 0> (length, length)
    causal = Slice (triangle, origin, corner)
    hidden = Where (causal, scaled, lowest)
    wide_mask = Unsqueeze (mask, middle)
    seen = Cast <to = 1> (wide_mask)
    unseen = Sub (unit, seen)
    bias = Mul (unseen, lowest)
    scores_shape = Shape (scores)
    expanded = Expand (bias, scores_shape)
    masked = Add (hidden, expanded)
    attention = Softmax (masked)
    is_nan = IsNaN (attention)
    safe = Where (is_nan, nothing, attention)
    cast = Cast <to = 1> (safe)
    mixed = MatMul (cast, v)
    tokens = Transpose <perm = [0, 2, 1, 3]> (mixed)
    x_shape = Shape (x)
    merged = Reshape (tokens, x_shape)
    residual = Add (merged, x)
    squares = Pow (residual, two)
    mean_square = ReduceMean (squares, last)
    root = Sqrt (mean_square)
    rms = Div (residual, root)
    front, back = Split <axis = -1, num_outputs = 2> (rms)
    negated = Neg (back)
    turned = Concat <axis = -1> (negated, front)
    expanded_rows = MatMul (turned, dense)
    gelu = Gelu (expanded_rows)
    erf = Erf (gelu)
    tanh_gelu = Gelu <approximate = "tanh"> (erf)
    y = Add (tanh_gelu, residual)
}"""


def test_transformer_block_stays_on_the_device():
    weights = weights_of(table=(7, 8), place_table=(5, 8), gain=(8,), shift=(8,), project=(8, 24), project_bias=(24,))
    weights |= weights_of(dense=(8, 8)) | floats(half=0.5, unit=1, nothing=0, lowest=-1e9)
    weights |= {"first": np.int64(0), "step": np.int64(1), "two": np.int64(2), "triangle": np.tri(5, dtype=bool)}
    weights |= {"flat": ints(-1, 8), "one": ints(1), "heads": ints(6, 4), "origin": ints(0, 0)}
    weights |= {"middle": ints(1, 2), "last": ints(-1)}
    first = {"ids": ints([5, 0, 2]), "mask": ints([1, 1, 1])}
    second = {"ids": ints([1, 6, -3]), "mask": ints([1, 0, 1])}
    on_host = assert_tensors_stay(parse(DECODER, 20, **weights), first, second, TOLERANCE)
    assert on_host == ("Range", "Slice", "Unsqueeze")


def test_attention_and_resize_stay_on_the_device():
    text = """main (float[1, 2, 4, 4] x) => (float[1, 2, 4, 8] y) {
        q = Mul (x, x)
        attended = Attention <is_causal = 1> (q, q, q)
        wide = Resize <mode = "nearest"> (attended, , scales)
        y = Tanh (wide)
    }"""
    first, second = ({"x": normal(1, 2, 4, 4, seed=seed)} for seed in (0, 1))
    assert assert_tensors_stay(parse(text, 23, scales=np.float32([1, 1, 1, 2])), first, second, TOLERANCE) == ()


def test_lstm():
    nodes, feeds = [node("LSTM", "x, w, r, b", "y, h, c", hidden_size=3)], {"x": normal(3, 2, 2)}
    weights = {"w": normal(1, 12, 2), "r": normal(1, 12, 3), "b": normal(1, 24)}
    assert run_on_both(make_model(nodes, feeds, None, weights), feeds, TOLERANCE)[0].host_operators == ()


def test_integer_arithmetic_is_said_to_run_on_the_host():
    nodes = [node("Mul", "n, n", "square"), node("Add", "n, n", "twice"), node("Add", "x, x", "y")]
    feeds = {"n": np.array([2, 3]), "x": normal(2)}
    assert run_on_both(make_model(nodes, feeds, ["square", "twice", "y"]), feeds, 0)[0].host_operators == ("Mul",)


def test_subgraphs_sequences_and_functions():
    model = parse(
        """main (float[3] x, bool flag) => (float[3] y, float[2, 3] history) {
            square = Mul (x, x)
            chosen = If (flag) <
                then_branch = yes () => (float[3] a) { a = Add (square, x) },
                else_branch = no () => (float[3] b) { b = Identity (square) }
            >
            last, history = Loop (trips, flag, chosen) <
                body = step (int64 i, bool go, float[3] state) => (bool on, float[3] next, float[3] item) {
                    on = Identity (go)
                    next = Mul (state, square)
                    item = Neg (next)
                }
            >
            doubled = local.Twice (last)
            both = SequenceConstruct (doubled, square)
            y = SequenceAt (both, zero)
        }
        <domain: "local", opset_import: ["" : 18]> Twice (p) => (q) { q = Add (p, p) }""",
        trips=np.int64(2),
        zero=np.int64(0),
    )
    model.opset_import.append(onnx.helper.make_opsetid("local", 1))
    run_on_both(model, {"x": normal(3), "flag": np.array(True)}, 0)


def test_outputs_share_no_memory():
    model = parse("main (float[4] x) => (float[4] a, float[4] b) { a = Add (x, x)\n b = Identity (a) }")
    a, b = Interpreter(model, "cuda").run(normal(4)).values()
    assert not np.shares_memory(a, b)


def test_a_node_that_runs_again_draws_the_same_numbers(monkeypatch):
    """This operator draws, and then writes to a kernel's result, which only a host array allows."""

    def noisy(x, *, ctx):
        y, noise = kernels.add(x, x), ctx.generator().random()
        y[0] = noise
        return y

    entry = registry.Operator("test", "Noisy", noisy, exact)
    monkeypatch.setitem(registry.OPERATORS, ("test", "Noisy"), {1: entry})
    feeds = {"x": normal(3)}
    nodes = [node("Mul", "x, x", "square"), node("Noisy", "square", "y", domain="test")]
    run_on_both(make_model(nodes, feeds, domains={"test": 1}), feeds, 0)


def test_an_invalid_node_gets_the_cpus_message():
    model = parse("main (float[N] x) => (float[2] y) { a = Add (x, x)\n y = Reshape (a, shape) }", shape=ints(2))
    messages = set()
    for device in ("cpu", "cuda"):
        with pytest.raises(InvalidNode) as caught:
            Interpreter(model, device).run(normal(3))
        messages.add(str(caught.value))
    assert len(messages) == 1


def test_check_judges_with_the_gpu():
    model = parse("main (float[2, 3] x) => (float[2, 3] y) { a = Mul (x, x)\n y = Softmax (a) }")
    assert check_planted(model, faults={}, device="cuda").verdict == "pass"
    findings = check_planted(model, faults={"wrong": ["a"]}, device="cuda").findings
    assert [(finding.kind, *finding.nodes) for finding in findings] == [("wrong", "a")]
