"""`--to`. Losses are held to onnx.reference, which really computes in float16."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto

import refinterp
from refinterp.conform import suite
from refinterp.model.wiring import all_nodes
from tests.loss.models import FEEDS, cautions_of, layers, nodes_of, overflowing, study, weight
from tests.loss.tools import halved, loss_between, on_onnxruntime, on_reference
from tests.models import normal, parse


@pytest.fixture
def mend(tmp_path):
    """Gives the result and the mixed model, which must be valid and have the original's inputs and outputs."""

    def run(model, inputs=FEEDS, to="float16", **options):
        result = study(model, inputs, to=to, output=tmp_path / "mixed.onnx", **options)
        mixed = onnx.load(tmp_path / "mixed.onnx")
        onnx.checker.check_model(mixed, full_check=True)
        assert (mixed.graph.input, mixed.graph.output) == (model.graph.input, model.graph.output)
        return result, mixed

    return run


def casts(model):
    return [node for node in all_nodes(model.graph.node) if node.op_type == "Cast"]


def true_loss(mixed, model, feeds=FEEDS):
    return loss_between(on_reference(mixed, feeds), on_onnxruntime(model, feeds))


def test_the_loss_is_that_of_another_converters_model_in_true_float16(mend):
    result, mixed = mend(layers())
    assert result.loss == pytest.approx(true_loss(halved(layers()), layers()), rel=0.1)
    assert (result.keep, result.verdict, len(casts(mixed))) == ((), "pass", 2)
    assert {tensor.data_type for tensor in mixed.graph.initializer} == {TensorProto.FLOAT16}


def test_bfloat16_against_a_plain_loop(mend):
    def in_bfloat16(x):
        return x.astype("bfloat16").astype(np.float64)

    exact, rough = FEEDS["x"].astype(np.float64), in_bfloat16(FEEDS["x"])
    for layer in range(5):
        exact, rough = (
            np.tanh(exact @ weight(layer)),
            in_bfloat16(np.tanh(in_bfloat16(rough @ in_bfloat16(weight(layer))))),
        )
    result, _ = mend(layers(), to="bfloat16", within=0.5)
    assert result.loss == pytest.approx(loss_between([rough], [exact]), rel=1e-3)


def test_an_overflow_is_named_and_mended_with_no_cast_between_kept_nodes(mend):
    result, mixed = mend(overflowing())
    assert result.loss == pytest.approx(1.0) == true_loss(halved(overflowing()), overflowing())
    assert cautions_of(result) == {("overflow", "square"), ("overflow", "mean")}
    assert set(result.keep) == {"square", "mean", "root"}
    assert {cast.input[0] for cast in casts(mixed)} == {"x", "h", "root", "y_float16"}
    assert true_loss(mixed, overflowing()) == pytest.approx(result.loss_after, rel=0.2)
    assert loss_between(on_onnxruntime(mixed, FEEDS), on_onnxruntime(overflowing(), FEEDS)) < 0.002
    assert result.precision.wide_weights == 0 < result.precision.wide_flops < 0.05


def test_an_underflow_is_named_and_mended(mend):
    result, mixed = mend(model := overflowing(2e-4))
    assert true_loss(halved(model), model) > 0.05 > 0.002 > true_loss(mixed, model)
    assert {"square", "mean"} <= {n for c in result.cautions if c.message.startswith("underflow") for n in c.nodes}


def test_an_overflow_that_does_no_harm_is_told_apart_and_not_kept(mend):
    graph = "g (float[N,32] x) => (float[N,32] y) { big = Mul(x, c)  y = Tanh(big) }"
    result, _ = mend(parse(graph, c=np.float32(6e4)))
    assert result.keep == () and [caution.message.endswith("to no harm here") for caution in result.cautions] == [True]


def test_a_mask_stays_finite_and_an_epsilon_above_zero(mend):
    graph = """g (float[N,32] x, int64[N,32] m) => (float[N,32] y, float[N,32] z) {
        f = Cast<to=1>(m)  off = Sub(one, f)  mask = Mul(off, lowest)  s = Add(x, mask)  y = Softmax(s)
        tiny = Constant<value_float=1e-12>()  d = Add(f, tiny)  z = Div(f, d) }"""
    model, feeds = (
        parse(graph, one=np.float32(1), lowest=np.finfo(np.float32).min),
        FEEDS | {"m": np.tri(16, 32, 3, int)},
    )
    result, mixed = mend(model, feeds)
    assert (result.keep, result.cautions) == ((), ()) and true_loss(mixed, model, feeds) < 0.002


def test_nodes_are_ranked_by_their_effect_and_not_by_their_own_noise():
    """`loud` cancels, and is the noisiest by far, but hardly reaches the output. `shifted` cancels a little."""
    graph = """g (float[N,32] x) => (float[N,32] y) {
        far = Add(x, large)  loud = Sub(far, large)  faint = Mul(loud, small)
        shifted = Add(x, some)  back = Sub(shifted, some)  y = Add(back, faint) }"""
    result = study(parse(graph, large=np.float32(2048), small=np.float32(2**-13), some=np.float32(64)), to="float16")
    assert next(iter(nodes_of(result))) == "shifted" and set(result.keep) == {"shifted", "back"}


def test_of_two_ways_to_the_limit_the_cheap_one_is_taken():
    graph = """g (float[N,32] x) => (float[N,32] y) {
        a = Add(x, c)  p = MatMul(a, w)  q = Sub(p, c)  r = Add(x, c)  s = Mul(r, one)  t = Sub(s, c)
        y = Add(q, t) }"""
    turn = np.roll(np.eye(32, dtype=np.float32), 1, axis=0)
    model = parse(graph, c=np.float32(48), w=turn, one=np.float32(1))
    whole = study(model, to="float16", within=1).loss
    assert set(study(model, to="float16", within=0.85 * whole).keep) == {"r", "s", "t"}


def test_the_set_holds_for_every_input_set(mend):
    graph = """g (float[N,32] a, float[N,32] b) => (float[N,32] y, float[N,32] z) {
        aa = Mul(a, a)  y = Sqrt(aa)  bb = Mul(b, b)  z = Sqrt(bb) }"""
    x = FEEDS["x"]
    sets = [{"a": x, "b": x}, {"a": 300 * x, "b": x}, {"a": x, "b": 300 * x}]
    result, mixed = mend(model := parse(graph), sets)
    assert set(result.keep) == {"aa", "y", "bb", "z"} and "3 input sets" in result.tried[0]
    assert all(true_loss(mixed, model, feeds) < 0.001 for feeds in sets)


def test_a_small_output_is_not_hidden_by_a_large_one():
    graph = "g (float[N,32] x) => (float[N,32] y, float[N,32] z) { y = Mul(x, c)  s = Add(x, c)  z = Sub(s, c) }"
    assert set(study(parse(graph, c=np.float32(2048)), to="float16").keep) == {"s", "z"}


def test_a_limit_that_float32_cannot_reach(mend):
    result, _ = mend(layers(2), within=1e-12)
    assert result.verdict == "fail" and 1e-12 < result.loss_after < 1e-6


def test_generated_inputs_come_with_a_warning():
    assert ("sensitive", "") in cautions_of(study(layers(1), None, to="float16"))
    assert not study(layers(1), to="float16").cautions


def test_top_1_agreement():
    graph = "g (float[N,32] x) => (float[N,32] logits) { s = Add(x, c)  logits = Sub(s, c) }"
    model = parse(graph, c=np.float32(2048))
    [rough], result = on_reference(halved(model), FEEDS), study(model, to="float16")
    assert (
        result.precision.top_1 == np.mean(rough.argmax(1) == FEEDS["x"].argmax(1)) < 1 == result.precision.top_1_after
    )
    assert study(layers(1), to="float16").precision.top_1 is None


BRANCHES = """g (float[N,32] x, bool c) => (float[N,32] y) {
    h = MatMul(x, w)
    y = If(c) <
        then_branch = a () => (float[N,32] r) <float k = {300}> { big = Mul(h, k)  sq = Mul(big, big)  r = Sqrt(sq) },
        else_branch = b () => (float[N,32] e) { e = MatMul(h, w) }> }"""


def test_nodes_in_a_body_are_kept_singly_and_an_unreached_body_stays_wide(mend):
    model, feeds = parse(BRANCHES, w=weight(0)), FEEDS | {"c": np.array(True)}
    result, mixed = mend(model, feeds)
    assert set(result.keep) == {"y/then_branch/sq", "y/then_branch/r"}
    assert cautions_of(result) == {("overflow", "y/then_branch/sq"), ("unreached", "y/else_branch/")}
    assert all(true_loss(mixed, model, FEEDS | {"c": np.array(c)}) < 0.002 for c in (True, False))


def test_a_loop(mend):
    graph = """g (float[N,32] x) => (float[N,32] y) {
        y = Loop(n, go, x) <body = b (int64 i, bool c, float[N,32] v) => (bool d, float[N,32] t) {
            d = Identity(c)  p = MatMul(v, w)  t = Tanh(p) }> }"""
    result, mixed = mend(model := parse(graph, w=weight(0), n=np.int64(6), go=np.True_))
    assert set(nodes_of(result)) == {"y/body/p", "y/body/t"}
    assert result.loss == pytest.approx(true_loss(mixed, model), rel=0.1)


def test_functions_are_inlined(mend):
    model = onnx.parser.parse_model("""<ir_version: 10, opset_import: ["" : 18, "own" : 1]>
        g (float[N,32] x) => (float[N,32] y) <float k = {300}> { big = Mul(x, k)  y = own.Size(big) }
        <domain: "own", opset_import: ["" : 18]> Size (a) => (b) { s = Mul(a, a)  b = Sqrt(s) }""")
    result, mixed = mend(model)
    assert len(result.keep) == 2 and result.loss == np.inf and true_loss(mixed, model) < 0.001


def test_sizes_are_worked_out_in_float32_for_longer_inputs_too(mend):
    graph = """g (float[N] x) => (float[M] y) {
        s = Shape(x)  f = Cast<to=1>(s)  part = Mul(f, half)  end = Cast<to=7>(part)
        t = Tanh(x)  y = Slice(t, zero, end) }"""
    _, mixed = mend(parse(graph, half=np.float32(0.5), zero=np.zeros(1, int)), {"x": normal(8)})
    assert on_reference(mixed, {"x": normal(8198)})[0].shape == (4099,)


def test_an_opset_without_bfloat16_is_raised(mend):
    graph = "g (float[1,2,8,8] x) => (float[1,2,6,6] y) { y = Conv(x, w) }"
    result, mixed = mend(parse(graph, opset=17, w=normal(2, 2, 3, 3)), {"x": normal(1, 2, 8, 8)}, to="bfloat16")
    assert mixed.opset_import[0].version == 22 and 0.001 < result.loss < 0.01


def test_external_data(tmp_path):
    onnx.save(overflowing(), tmp_path / "m.onnx", save_as_external_data=True, size_threshold=0)
    study(tmp_path / "m.onnx", to="float16", output=tmp_path / "elsewhere" / "mixed.onnx")
    assert true_loss(onnx.load(tmp_path / "elsewhere" / "mixed.onnx"), overflowing()) < 0.002


@pytest.mark.parametrize("operator", ["Resize", "LSTM", "Split", "Pad", "Where", "TopK", "Clip", "Scan"])
@pytest.mark.parametrize("within", [100, 1e-5])
def test_the_mixed_model_is_valid_for_operators_with_inputs_of_several_types(operator, within, tmp_path):
    written = 0
    for case in suite.cases_of(operator, 0, 12):
        try:
            study(case.model, dict(case.feeds), to="float16", within=within, output=tmp_path / "mixed.onnx")
        except refinterp.BadInput as error:
            assert "nothing to lower" in str(error) or "no finite output" in str(error)
        else:
            onnx.checker.check_model(tmp_path / "mixed.onnx", full_check=True)
            written += 1
    assert written
