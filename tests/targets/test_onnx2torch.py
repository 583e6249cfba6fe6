"""The target `onnx2torch`, on the real release."""

import ml_dtypes
import numpy as np
import pytest

import refinterp
from refinterp.errors import BadInput
from refinterp.model.load import load_model
from refinterp.model.values import identical
from refinterp.targets import open_target
from refinterp.targets.interface import Refused
from tests.models import make_model, node, normal, parse, single_node
from tests.targets.awkward_graphs import GRAPHS, assert_runs

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def onnx2torch():
    with open_target("onnx2torch") as target:
        yield target


def check(model, feeds, **options):
    return refinterp.check(model, ["onnx2torch"], feeds, options=options).results[0]


@pytest.mark.parametrize("name", GRAPHS)
def test_awkward_graphs_run(onnx2torch, name):
    assert_runs(onnx2torch, name)


def test_a_small_network_passes_with_its_stored_statistics_and_a_compiler():
    text = "g (float[2,3,5,5] x) => (float[2,4,3,3] y) {a = Conv (x, w)  y = BatchNormalization (a, s, s, s, v)}"
    model = parse(text, opset=13, w=normal(4, 3, 3, 3), s=normal(4), v=1 + abs(normal(4)))
    result = check(model, {"x": normal(2, 3, 5, 5)}, backend="aot_eager", threads="1")
    assert (result.verdict, result.judged, list(result.skipped)) == ("pass", 2, [])


@pytest.mark.parametrize("name", ['a", None) or self.b(") #', "training"])
def test_a_nodes_name_does_not_reach_the_generated_source(onnx2torch, name):
    feeds = {"x": normal(2)}
    model = load_model(make_model([node("Neg", "x", "y", name)], feeds, opset=13))
    assert identical(onnx2torch.run_once(model, feeds, optimize=True)["y"], -feeds["x"])


def test_bfloat16_goes_in_and_out(onnx2torch):
    model, feeds = single_node("Neg", np.array([1, -2.5], ml_dtypes.bfloat16), opset=13)
    assert identical(onnx2torch.run_once(load_model(model), feeds, optimize=True)["y0"], -feeds["x0"])


def test_an_operator_that_needs_torchvision_is_refused_for_that_reason(onnx2torch):
    model, feeds = single_node("RoiAlign", normal(1, 1, 4, 4), np.float32([[0, 0, 2, 2]]), np.array([0]), opset=13)
    with pytest.raises(Refused, match="with torchvision, which does not import"):
        onnx2torch.run_once(load_model(model), feeds, optimize=True)


def test_a_padding_value_that_is_ignored_is_found_wrong():
    result = check(*single_node("Pad", normal(3), pads=[1, 1], value=7.0, opset=7))
    assert [(finding.kind, *finding.nodes) for finding in result.findings] == [("wrong", "node")]


def test_a_bad_option_is_bad_input():
    with pytest.raises(BadInput, match="threads must"), open_target("onnx2torch", options={"threads": "x"}) as target:
        assert target.version
