"""Rewritten models are judged by ONNX's checker and by onnxruntime, which are independent of the oracle."""

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import helper, numpy_helper

from refinterp.model.extract import expose
from refinterp.model.load import load_model
from refinterp.targets.interface import Refused
from refinterp.targets.rewrites.draft import Draft
from refinterp.targets.rewrites.opsets import CannotLower, lower_opset, raise_opset
from refinterp.targets.rewrites.target import Rewritten
from refinterp.targets.rewrites.verify import verify
from tests.models import make_model, node, normal

FEEDS = {"x": normal(1, 4, 2, 6)}
WEIGHTS = {
    "one": np.array([1]), "three": np.array([3]), "zero": np.array([0]), "halves": np.array([2, 2]),
    "flat": np.array([8, -1]), "pads": np.array([0, 0, 1, 0, 0, 0, 0, 2]), "low": np.float32(-0.5),
    "channels": normal(4), "w": normal(5, 6), "one_two": np.array([1, 2]),
}  # fmt: skip


def model_of(*nodes, opset=18, outputs=None):
    used = {name: WEIGHTS[name] for item in nodes for name in item.input if name in WEIGHTS}
    return load_model(make_model(nodes, FEEDS, outputs, used, opset))


def lowered(model, opset):
    draft = Draft(model)
    assert lower_opset(draft, opset)
    draft.fold()
    return draft.finish()


def assert_same_on_onnxruntime(original, rewritten):
    onnx.checker.check_model(rewritten.to_proto())
    before, after = (
        onnxruntime.InferenceSession(m.to_proto().SerializeToString()).run(None, dict.fromkeys(m.inputs, FEEDS["x"]))
        for m in (original, rewritten)
    )
    for a, b in zip(before, after, strict=True):
        np.testing.assert_allclose(a, b, atol=1e-6, strict=True)


LOWERABLE = {
    "axes": [node("Unsqueeze", "x,one", "a"), node("Squeeze", "a,zero", "b"), node("ReduceMean", "b,three", "y")],
    "slice": [node("Slice", "x,one,three,one,one", "y")],
    "clip": [node("Clip", "x,,low", "y")],
    "pad": [node("Pad", "x,pads,low", "y")],
    "split": [node("Split", "x,halves", "a,b", axis=1), node("Split", "a", "y,z", axis=3, num_outputs=2)],
    "gemm": [node("Reshape", "x,flat", "a", allowzero=1), node("Gemm", "a,w", "y", transB=1)],
    "softmax": [node("Softmax", "x", "y")],
    "pool": [node("MaxPool", "x", "y", kernel_shape=[2, 2], ceil_mode=0, dilations=[1, 1])],
    "broadcast": [node("Unsqueeze", "channels,one_two", "a"), node("Mul", "x,a", "y")],
}


@pytest.mark.parametrize("name", LOWERABLE)
def test_lowering_gives_a_valid_model_with_the_same_results(name):
    model = model_of(*LOWERABLE[name])
    assert_same_on_onnxruntime(model, lowered(model, 9))
    oldest = lowered(model, 4)  # which onnxruntime can't run
    onnx.checker.check_model(oldest.to_proto())
    verify(model, oldest, FEEDS)


@pytest.mark.parametrize(
    "only",
    [
        node("Softmax", "x", "y", axis=1),
        node("MaxPool", "x", "y", kernel_shape=[2, 2], ceil_mode=1),
        node("Slice", "x,zero,three,one,three", "y"),
        node("HardSwish", "x", "y"),
    ],
    ids=lambda only: only.op_type,
)
def test_what_an_older_opset_cannot_say_is_not_lowered(only):
    with pytest.raises(CannotLower):
        lowered(model_of(only), 9)


def test_lowering_fills_in_no_default_and_normalises_no_index():
    model = model_of(node("BatchNormalization", "x" + ",channels" * 4, "a"), node("ArgMax", "a", "y", axis=-1))
    assert lowered(model, 11).proto.graph.node == model.proto.graph.node


def test_constants_and_names_are_rewritten_inside_subgraphs_too():
    branch = helper.make_graph([node("Add", "/a:0,c/0", "/r")], "branch", [], [onnx.ValueInfoProto(name="/r")])
    model = model_of(
        node("Constant", "", "c/0", value_float=2.0),
        node("Constant", "", "c_0", value=numpy_helper.from_array(np.array(True))),
        node("Relu", "x", "/a:0"),
        node("If", "c_0", "y:0", then_branch=branch, else_branch=branch),
    )
    rewritten = Rewritten(model).through(["constants_to_initializers", "safe_names", "initializers_as_inputs"])
    assert_same_on_onnxruntime(model, rewritten.model)
    assert not set(":/") & set(onnx.printer.to_text(rewritten.model.proto.graph).replace("branch: graph", ""))
    assert [item.op_type for item in rewritten.model.nodes] == ["Relu", "If"] and len(rewritten.notes) == 3


def test_split_is_made_explicit_only_while_tensors_are_exposed():
    model = model_of(node("Split", "x", "a,b", axis=1), node("Add", "a,b", "y"), opset=11)
    assert not Rewritten(model).through(["explicit_split"]).notes
    assert Rewritten(model).through(["explicit_split"], as_shipped=False).notes
    [split, _] = Rewritten(expose(model, ["a", "b"])).through(["explicit_split"]).model.nodes
    assert helper.get_node_attr_value(split.proto, "split") == [2, 2]


def test_a_raised_opset_means_the_same_and_states_no_new_shape():
    nodes = [node("Pad", "x", "a", pads=[0, 0, 1, 0, 0, 0, 0, 0], value=2.0), node("Softmax", "a", "b", axis=1)]
    model = model_of(*nodes, node("Gather", "w,one", "c"), node("Mul", "b,c", "y"), opset=9)
    draft = Draft(expose(model, ["a"]))
    assert raise_opset(draft, 17) and not raise_opset(Draft(model), 9)
    raised = draft.finish()
    assert raised.opsets[""] == 17 and not raised.proto.graph.output[1].type.tensor_type.HasField("shape")
    del raised.proto.graph.output[1]  # the checker wants a shape
    assert_same_on_onnxruntime(model, raised)


def test_a_rewrite_that_changes_the_meaning_is_refused():
    new, old = (model_of(node("Softmax", "x", "y", axis=1), opset=opset) for opset in (13, 11))
    with pytest.raises(Refused, match="would change 'y'"):
        verify(new, old, FEEDS)
