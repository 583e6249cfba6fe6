"""The target `tvm`, on the real release."""

import ml_dtypes
import numpy as np
import pytest

import refinterp
from refinterp.errors import BadInput
from refinterp.model.load import load_model
from refinterp.model.values import identical
from refinterp.targets import open_target
from refinterp.targets.interface import Refused
from tests.models import normal, parse, single_node
from tests.targets.awkward_graphs import GRAPHS, assert_runs

pytestmark = pytest.mark.slow

NETWORK = "g (float[N,3,9,9] x) => (float[N,4,1,1] y) {a = Conv (x, w)  b = Relu (a)  y = GlobalAveragePool (b)}"


@pytest.fixture(scope="module")
def tvm():
    with open_target("tvm") as target:
        yield target


def check(model, feeds, **options):
    return refinterp.check(model, ["tvm"], feeds, options=options).results[0]


@pytest.mark.parametrize("name", GRAPHS)
def test_awkward_graphs_run(tvm, name):
    assert_runs(tvm, name)


@pytest.mark.parametrize("options", [{}, {"cpu": "host", "shapes": "symbolic", "passes": "CanonicalizeBindings"}])
def test_a_small_network_passes(options):
    result = check(parse(NETWORK, w=normal(4, 3, 3, 3)), {"x": normal(1, 3, 9, 9)}, **options)
    assert (result.verdict, result.judged) == ("pass", 3)


def test_mixed_precision_is_applied_and_declared():
    text = "g (float[4,16] x) => (float[4,8] y) {y = MatMul (x, w)}"
    x, w = normal(4, 16), normal(16, 8)
    with open_target("tvm", options={"passes": "ToMixedPrecision"}) as target:
        plain, mixed = (target.run_once(load_model(parse(text, w=w)), {"x": x}, optimize=o)["y"] for o in (False, True))
        assert [lowering.format for lowering in target.lowerings(optimize=True)] == ["float16"]
    assert abs(plain - x @ w).max() < 1e-5 < abs(mixed - x @ w).max() < 1e-1


def test_shapes_their_elements_and_sequences_come_back_as_tensors(tvm):
    text = """g (float[2,3] x) => (int64[2] s, int64 n, seq(float[2,3]) q)
        {s = Shape (x)  n = Gather (s, one)  q = SequenceConstruct (x, x)}"""
    x = normal(2, 3)
    trace = tvm.run_once(load_model(parse(text, one=np.array(1))), {"x": x}, optimize=False)
    assert identical([trace["s"], trace["n"], trace["q"]], [np.array([2, 3]), np.array(3), [x, x]])


def test_bfloat16_comes_back_as_it_is(tvm):
    x = np.array([1, -2.5], ml_dtypes.bfloat16)
    model, feeds = single_node("Concat", x, x, axis=0)
    assert identical(tvm.run_once(load_model(model), feeds, optimize=True)["y0"], np.concatenate([x, x]))


def test_training_mode_uses_the_batchs_statistics(tvm):
    text = """g (float[4,2] x) => (float[4,2] y)
        {y, mean, variance = BatchNormalization <training_mode = 1> (x, one, zero, zero, one)}"""
    x = normal(4, 2) + 3
    model = load_model(parse(text, opset=15, one=np.ones(2, np.float32), zero=np.zeros(2, np.float32)))
    y = tvm.run_once(model, {"x": x}, optimize=True)["y"]
    np.testing.assert_allclose(y, (x - x.mean(0)) / np.sqrt(x.var(0) + 1e-5), atol=1e-4)


@pytest.mark.parametrize(
    ("text", "shape"),
    [
        ("(float[2,3] x) => (float[2,3] y, float[2,1] mean) {y, mean = LayerNormalization (x, three)}", (2, 3)),
        (
            """(float[1,1,3,3] x) => (float[1,1,8,8] y)
            {y = ConvTranspose <strides = [2, 2], output_shape = [8, 8]> (x, kernel)}""",
            (1, 1, 3, 3),
        ),
    ],
    ids=["LayerNormalization's Mean is zeros", "ConvTranspose ignores output_shape"],
)
def test_a_known_bug_is_found(text, shape):
    result = check(parse(f"g {text}", opset=17, three=normal(3), kernel=normal(1, 1, 3, 3)), {"x": normal(*shape)})
    assert result.verdict == "fail" and [finding.kind for finding in result.findings] == ["wrong"]


def test_a_refusal_has_the_importers_reason(tvm):
    model, feeds = single_node("Det", normal(2, 2))
    with pytest.raises(Refused, match="not supported for frontend ONNX: Det"):
        tvm.run_once(load_model(model), feeds, optimize=True)


@pytest.mark.parametrize(("key", "message"), [("cpu", "cpu must"), ("shapes", "shapes must"), ("passes", "not a pass")])
def test_a_bad_option_is_bad_input(key, message):
    with pytest.raises(BadInput, match=message), open_target("tvm", options={key: "odd"}) as target:
        assert target.version
