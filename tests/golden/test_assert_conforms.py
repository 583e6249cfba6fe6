import json

import numpy as np
import pytest

import refinterp
from refinterp.testing import assert_conforms
from tests import planted
from tests.golden.folders import dense_net, dense_tensors
from tests.golden.test_verify import FORMAT_1
from tests.models import normal, single_node

X = normal(2, 6)


@pytest.mark.parametrize("model", [dense_net(), FORMAT_1])
def test_a_target_passes_or_fails_with_the_report(model):
    assert refinterp.testing.assert_conforms(model).results[0].judged == 3
    with pytest.raises(AssertionError, match=r"(?s)^FAIL .*MatMul product.*multiplied by 1\.001") as failure:
        assert_conforms(model, planted.TARGET, options={"faults": json.dumps({"wrong": ["product"]})})
    assert failure.traceback[-1].ishidden(failure)


def test_given_outputs_are_judged():
    tensors = dense_tensors(X)
    for outputs in tensors, tensors["y"], [tensors["y"]]:
        assert_conforms(dense_net(), inputs=X, outputs=outputs)
    with pytest.raises(AssertionError, match="Tanh y"):
        assert_conforms(dense_net(), inputs=X, outputs=tensors | {"y": tensors["y"] * np.float32(1.001)})
    with pytest.raises(AssertionError, match="got type float64"):
        assert_conforms(dense_net(), inputs=X, outputs=dense_tensors(X, np.float64)["y"], allow_incomplete=True)


@pytest.mark.parametrize(
    "arguments, message",
    [
        ({"outputs": X}, "no value was given for input 'x'"),
        ({"inputs": X, "outputs": {"z": X}}, "no tensor 'z'"),
        ({"inputs": X, "outputs": [X, X]}, "got 2 unnamed"),
        ({"inputs": X, "outputs": X, "targets": "onnxruntime"}, "not both"),
    ],
)
def test_misuse_is_an_error_and_not_a_failure(arguments, message):
    with pytest.raises(refinterp.BadInput, match=message):
        assert_conforms(dense_net(), **arguments)


def test_an_incomplete_result_fails_unless_allowed():
    model, feeds = single_node("Mystery", X, domain="nowhere")
    with pytest.raises(AssertionError, match=r"^INCOMPLETE"):
        assert_conforms(model, inputs=feeds, outputs=X)
    assert assert_conforms(model, inputs=feeds, outputs=X, allow_incomplete=True).verdict == "incomplete"
