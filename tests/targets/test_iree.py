"""The target `iree`, on the real release."""

import ml_dtypes
import numpy as np
import onnx
import pytest

import refinterp
from refinterp.errors import BadInput
from refinterp.model.load import load_model
from refinterp.model.values import identical
from refinterp.targets import open_target
from refinterp.targets.interface import Crashed, Refused
from tests.models import normal, parse, single_node
from tests.targets.awkward_graphs import GRAPHS, assert_runs

pytestmark = pytest.mark.slow

NETWORK = "g (float[N,3,9,9] x) => (float[N,4,1,1] y) {a = Conv (x, w)  b = Relu (a)  y = GlobalAveragePool (b)}"


@pytest.fixture(scope="module")
def iree():
    with open_target("iree") as target:
        yield target


def check(model, feeds, **options):
    return refinterp.check(model, ["iree"], feeds, options=options).results[0]


@pytest.mark.parametrize("name", GRAPHS)
def test_awkward_graphs_run(iree, name):
    assert_runs(iree, name)


@pytest.mark.parametrize("options", [{}, {"cpu": "generic", "shapes": "symbolic", "opt_level": "O3"}])
def test_a_small_network_with_annotated_tensors_passes(options):
    model = onnx.shape_inference.infer_shapes(parse(NETWORK, w=normal(4, 3, 3, 3)))
    result = check(model, {"x": normal(1, 3, 9, 9)}, **options)
    assert (result.verdict, result.judged) == ("pass", 3)


def test_demoted_contractions_are_applied_and_declared():
    model = parse("g (float[4,16] x, float[16,8] w) => (float[4,8] y) {y = MatMul (x, w)}")
    feeds = {"x": normal(4, 16), "w": normal(16, 8)}
    with open_target("iree", options={"contractions": "bf16"}) as target:
        plain, demoted = (target.run_once(load_model(model), feeds, optimize=o)["y"] for o in (False, True))
    exact = feeds["x"] @ feeds["w"]
    assert abs(plain - exact).max() < 1e-5 < abs(demoted - exact).max()
    assert check(model, feeds, contractions="bf16").verdict == "pass"


def test_each_type_comes_back_as_it_is_and_float64_is_not_demoted(iree):
    feeds = {
        "a": np.array([200, 1], np.uint8),
        "b": np.array([2**63 + 1, 1], np.uint64),
        "c": np.array([1 + 2**-40, 1]),
        "d": np.array([True, False]),
        "e": np.array([1, -2.5], ml_dtypes.bfloat16),
    }
    signature = "(uint8[2] a, uint64[2] b, double[2] c, bool[2] d, bfloat16[2] e)"
    results = "(uint8[4] aa, uint64[4] bb, double[4] cc, bool[4] dd, bfloat16[4] ee)"
    nodes = " ".join(f"{name * 2} = Concat <axis = 0> ({name}, {name})" for name in feeds)
    trace = iree.run_once(load_model(parse(f"g {signature} => {results} {{{nodes}}}")), feeds, optimize=True)
    assert identical([trace[name * 2] for name in feeds], [np.tile(x, 2) for x in feeds.values()])


def test_an_old_opset_is_raised_only_when_it_is_refused():
    x = normal(2)
    negate, unsqueeze = "(float[2] y) {y = Neg (x)}", "(float[1,2] y) {y = Unsqueeze <axes = [0]> (x)}"
    with open_target("iree") as target:
        for text, expected, is_raised in ((negate, -x, False), (unsqueeze, x[None], True)):
            model = load_model(parse(f"g (float[2] x) => {text}", opset=11))
            assert identical(target.run_once(model, {"x": x}, optimize=True)["y"], expected)
            assert any("opset raised to 17" in note for note in target.notes) == is_raised


def test_a_known_bug_is_found():
    """Without pivoting, elimination divides by the zero in the corner."""
    model = parse("g (float[2,2] x) => (float y) {y = Det (x)}")
    result = check(model, {"x": np.array([[0, 1], [2, 3]], np.float32)})
    assert result.verdict == "fail" and [finding.kind for finding in result.findings] == ["wrong"]


def test_the_compilers_death_is_a_crash(iree):
    text = "g (float[0,3,4] x, int64[3] shape) => (float[3,4,0] y) {y = Reshape <allowzero = 1> (x, shape)}"
    with pytest.raises(Crashed, match="iree-compile was killed by SIGFPE"):
        iree.run_once(load_model(parse(text)), {"x": normal(0, 3, 4), "shape": np.array([3, 4, 0])}, optimize=True)


def test_a_refusal_has_the_compilers_diagnostic(iree):
    model, feeds = single_node("Binarizer", normal(2), domain="ai.onnx.ml")
    with pytest.raises(Refused, match=r"^failed to legalize operation .*onnx\.Binarizer"):
        iree.run_once(load_model(model), feeds, optimize=True)


@pytest.mark.parametrize("key", ["cpu", "shapes", "opt_level", "contractions", "flags"])
def test_a_bad_option_is_bad_input(key):
    with pytest.raises(BadInput, match=f"{key}.*odd"), open_target("iree", options={key: "--odd"}) as target:
        assert target.version
