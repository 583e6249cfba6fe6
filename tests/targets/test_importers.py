"""Real faults of real importers, found through `refinterp.check`."""

import numpy as np
import onnx
import pytest

import refinterp
from examples.conv_dense import conv_dense
from examples.inception_v2 import inception_v2
from tests.models import make_model, node, normal
from tests.real_models import real_model

pytestmark = pytest.mark.slow

IMAGE = {"x": normal(1, 2, 4, 4)}
POOL = {"kernel_shape": [3, 3], "pads": [1, 1, 1, 1], "strides": [1, 1]}
STATISTICS = {name: np.full(2, 1e-3, np.float32) for name in "sbmv"}
SPLIT = [node("Split", "x", "a,b", axis=1), node("Relu", "a", "c"), node("Relu", "b", "d")]


def check(model, target, inputs=None):
    [result] = refinterp.check(model, targets=[target], inputs=inputs).results
    return result


def named(result):
    return {(finding.kind, name) for finding in result.findings for name in finding.nodes}


@pytest.mark.parametrize(
    ("nodes", "weights", "opset"),
    [
        ([node("AveragePool", "x", "y", **POOL)], {}, 7),
        ([node("BatchNormalization", "x,s,b,m,v", "y")], STATISTICS, 9),
        ([node("Gather", "x,i", "y", axis=2)], {"i": np.array([-1, 1])}, 13),
        ([node("MaxPool", "x", "y", kernel_shape=[3, 3], strides=[2, 2], ceil_mode=1)], {}, 11),
        ([node("Concat", "x,x", "a", axis=1), node("Slice", "a", "y", axes=[1], starts=[0], ends=[3])], {}, 9),
        ([node("Softmax", "x", "y", axis=1)], {}, 11),
    ],
    ids=["padding counted", "default epsilon", "negative index", "ceil_mode", "clamped to the input", "old softmax"],
)
def test_mxnet_faults_are_not_masked(nodes, weights, opset):
    result = check(make_model(nodes, IMAGE, weights=weights, opset=opset), "mxnet@1.9.1", IMAGE)
    assert result.verdict == "fail" and named(result) == {("wrong", "y")}


@pytest.mark.parametrize(
    ("nodes", "outputs", "opset"),
    [
        ([node("AveragePool", "x", "y", count_include_pad=1, **POOL)], None, 7),
        (SPLIT, ["c", "d"], 11),
        ([node("Constant", "", "axes", value_ints=[2]), node("ReduceSum", "x,axes", "y", keepdims=1)], None, 18),
        ([node("Softmax", "x", "y", axis=1)], None, 13),
    ],
    ids=["padding to be counted", "exposed split", "axes as an input", "new softmax"],
)
def test_no_mxnet_fault_is_created(nodes, outputs, opset):
    result = check(make_model(nodes, IMAGE, outputs, opset=opset), "mxnet", IMAGE)
    assert result.verdict == "pass" and result.judged == sum(n.op_type != "Constant" for n in nodes)


def test_what_a_rewrite_computed_beforehand_is_not_judged():
    nodes = [node("Constant", "", "c", value_floats=[2.0]), node("Add", "x,c", "y")]
    assert [score.status for score in check(make_model(nodes, IMAGE), "mxnet", IMAGE).scores] == ["unchecked", "right"]
    assert named(check(make_model(nodes, IMAGE, ["y", "c"]), "mxnet", IMAGE)) == {("unchecked", "c")}


@pytest.mark.parametrize("target", ["tensorflow", "onnx2tf", "openvino"])
def test_an_exporters_shape_arithmetic_and_layouts_raise_no_alarm(target):
    nodes = [
        node("Conv", "x,w", "/conv", kernel_shape=[1, 1]),
        node("Shape", "/conv", "/shape"),
        node("Constant", "", "/first", value_int=0),
        node("Gather", "/shape,/first", "/batch"),
        node("Unsqueeze", "/batch,axes", "/batches"),
        node("Concat", "/batches,rest", "/new_shape", axis=0),
        node("Reshape", "/conv,/new_shape", "/tokens"),
        node("Transpose", "/tokens", "/swapped", perm=[0, 2, 1]),
        node("MatMul", "/tokens,/swapped", "/scores"),
        node("Softmax", "/scores", "y"),
    ]
    weights = {"w": normal(4, 2, 1, 1) / 4, "axes": np.array([0]), "rest": np.array([8, 8])}
    result = check(make_model(nodes, IMAGE, weights=weights), target, IMAGE)
    is_folded = target != "openvino"  # a rewrite turns the Constant into an initializer
    assert (result.verdict, result.judged) == ("pass", len(nodes) - is_folded)


def test_a_reproducer_holds_the_rewritten_model(tmp_path):
    nodes = [node("Constant", "", "axes", value_ints=[2]), node("ReduceSum", "x,axes", "y")]  # keepdims is taken as 0
    [result] = refinterp.check(make_model(nodes, IMAGE), targets=["mxnet"], inputs=IMAGE, repro=tmp_path).results
    assert named(result) == {("wrong", "y")} and "opset lowered to 12" in " ".join(result.notes)
    onnx.checker.check_model(tmp_path / "y/model.onnx")


def test_mxnets_split_fault_shows_as_shipped():
    result = check(make_model([*SPLIT, node("Add", "c,d", "y")], IMAGE, opset=11), "mxnet", IMAGE)
    assert result.verdict == "fail" and "a" in {name for _, name in named(result)}


def test_what_mxnet_lacks_is_named_and_the_rest_is_judged():
    nodes = [node("Relu", "x", "a"), node("Erf", "a", "b"), node("Tanh", "b", "y")]
    result = check(make_model(nodes, IMAGE), "mxnet", IMAGE)
    assert (result.verdict, result.judged, named(result)) == ("incomplete", 2, {("unsupported", "b")})


def test_convolution_is_nondeterministic_on_old_mxnet_only(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "4")
    monkeypatch.delenv("OPENBLAS_NUM_THREADS", raising=False)
    found = named(check(conv_dense(), "mxnet@1.2.1"))
    assert found and found <= {("nondeterministic", "conv1"), ("nondeterministic", "conv2")}
    assert check(conv_dense(), "mxnet").verdict == "pass"


@pytest.mark.parametrize("target", ["mxnet", "onnx-mxnet"])
def test_inception_has_seven_pools_that_count_the_padding(target):
    model = inception_v2()
    pools = [n for n in model.graph.node if n.op_type == "AveragePool"]
    padded = {n.name for n in pools if any(any(a.ints) for a in n.attribute if a.name == "pads")}
    result = check(model, target)
    blamed = {name for f in result.findings if "as if count_include_pad=1" in f.explanation for name in f.nodes}
    assert len(padded) == 7 and blamed == padded
    if target == "mxnet":
        assert named(result) == {("wrong", name) for name in padded}


@pytest.mark.parametrize("target", ["mxnet", "tensorflow", "onnx2tf"])
def test_resnet_is_judged(target):
    result = check(real_model("resnet50"), target)
    assert result.verdict == "pass" and result.judged == 122


@pytest.mark.parametrize(("outputs", "wrong"), [(["y"], []), (["y", "end"], ["end"])])
def test_openvino_may_limit_the_end_of_a_slice_to_int32_unless_it_is_an_output(outputs, wrong):
    nodes = [node("Constant", "", "end", value_ints=[2**63 - 1]), node("Slice", "x,start,end,start", "y")]
    result = check(make_model(nodes, IMAGE, outputs, weights={"start": np.int64([1])}), "openvino", IMAGE)
    assert [name for finding in result.findings for name in finding.nodes] == wrong


def less_the_maximum():
    nodes = [node("QuantizeLinear", "x,step,zero", "a"), node("DequantizeLinear", "a,step,zero", "b")]
    nodes += [node("ReduceMean", "b", "mean", axes=[1]), node("Sub", "b,mean", "c")]
    return [*nodes, node("ReduceMax", "c", "largest", axes=[0]), node("Sub", "c,largest", "y")]


def transpose_beside_a_gru():
    nodes = [node("Transpose", "x", "a", perm=[1, 0, 2]), node("Shape", "a", "shape")]
    return [*nodes, node("GRU", "x,w,r", "y", hidden_size=4, linear_before_reset=1)]


@pytest.mark.parametrize("pattern", [less_the_maximum, transpose_beside_a_gru])
def test_what_openvino_fuses_in_spite_of_exposed_tensors_is_no_fault(pattern):
    nodes, feeds = pattern(), {"x": 3 * normal(8, 2, 16)}
    weights = {"step": np.float32(0.05), "zero": np.uint8(128), "w": normal(1, 12, 16), "r": normal(1, 12, 4)}
    used = {name: x for name, x in weights.items() if any(name in n.input for n in nodes)}
    outputs = [n.output[0] for n in nodes if n.output[0] in ("shape", "y")]
    assert check(make_model(nodes, feeds, outputs, used, opset=17), "openvino", feeds).verdict == "pass"
