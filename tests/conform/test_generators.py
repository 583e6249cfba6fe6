"""The generated cases: that they are valid, and what they show about the oracle beside onnxruntime."""

import itertools
from random import Random

import numpy as np
import onnx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from onnxruntime.capi import onnxruntime_pybind11_state as errors

import refinterp
from refinterp.conform.generators import GENERATORS, generate
from refinterp.diagnosis.cautions import about_lowerings
from refinterp.oracle import kernels
from refinterp.oracle.expectation import Oracle
from tests.conform.onnxruntime_bugs import has_known_bug
from tests.ops.statuses import runtime_outputs, verdicts

REFUSALS = (errors.Fail, errors.NotImplemented, errors.InvalidArgument, errors.RuntimeException)
OPERATORS = [name for name in GENERATORS if "+" not in name]
INTRICATE = (
    "AveragePool BatchNormalization Conv ConvTranspose GRU Gather GatherElements GatherND InstanceNormalization "
    "LSTM LayerNormalization LpPool MaxPool Pad RNN ReduceMean ReduceSum Resize ScatterElements ScatterND Slice"
)


def scaled(share):
    """A share of the profile's examples, so that `--hypothesis-profile thorough` still multiplies them."""
    return settings(max_examples=max(int(settings.default.max_examples * share), 1))


def on_onnxruntime(case):
    """None if it refuses the case, or is known to get it wrong."""
    try:
        return None if has_known_bug(case) else runtime_outputs(case.model.to_proto(), case.feeds)
    except REFUSALS:
        return None


def assert_agreement(operator, random):
    case = generate(operator, random)
    if outputs := on_onnxruntime(case):
        assert verdicts(case.model, case.feeds, outputs) == {"right"}, onnx.printer.to_text(case.model.to_proto())


UNKNOWN_TO_ONNX = "SimplifiedLayerNormalization"
"""onnxruntime keeps it in the default domain, where onnx's checker takes no stranger."""


def test_onnxruntime_takes_the_models_that_onnx_cannot_check():
    assert all(on_onnxruntime(generate(UNKNOWN_TO_ONNX, Random(seed))) for seed in range(4))


@pytest.mark.parametrize("operator", [name for name in GENERATORS if name != UNKNOWN_TO_ONNX])
def test_models_are_valid_and_onnx_infers_the_oracles_shapes(operator):
    for seed in range(4):
        case = generate(operator, Random(seed))
        proto = case.model.to_proto()
        onnx.checker.check_model(proto, full_check=True)
        results = refinterp.Interpreter(proto).run(case.feeds)
        for info in onnx.shape_inference.infer_shapes(proto, strict_mode=True).graph.output:
            inferred = [dim.dim_value if dim.HasField("dim_value") else None for dim in info.type.tensor_type.shape.dim]
            assert all(a in (None, b) for a, b in zip(inferred, results[info.name].shape, strict=True))


@pytest.mark.parametrize("operator", OPERATORS)
@scaled(0.1)
@given(random=st.randoms(use_true_random=True))
def test_every_operator_agrees_with_onnxruntime(operator, random):
    assert_agreement(operator, random)


@pytest.mark.parametrize("operator", INTRICATE.split())
@scaled(0.5)
@given(random=st.randoms(use_true_random=False))
def test_intricate_operators_agree_with_onnxruntime(operator, random):
    """Hypothesis makes each choice here, so a failure shrinks."""
    assert_agreement(operator, random)


@pytest.mark.parametrize("operator", INTRICATE.split())
def test_onnxruntime_runs_most_cases_of_an_intricate_operator(operator):
    """Otherwise the agreement would mean little."""
    assert sum(on_onnxruntime(generate(operator, Random(seed))) is not None for seed in range(20)) >= 8


def spoil(result, error):
    """None for a result with nothing to spoil, and for other floats than float32, which have tests of their own."""
    data, dtype = result
    if not data.size or (dtype != np.float32 and dtype.kind not in "biu"):
        return None
    if dtype == np.float32:
        return np.asarray(data * (1 + error), dtype) if np.any(np.isfinite(data) & (abs(data) > 1e-3)) else None
    return np.asarray(~data if dtype.kind == "b" else data ^ dtype.type(2))


def asks_for_less_precision(case):
    """As with `accuracy_level=4`. What such a node catches is tested beside its operator."""
    return any(about_lowerings(Oracle(case.model, kernels.open_device("cpu")), ()))


@pytest.mark.parametrize("operator", OPERATORS)
def test_an_error_of_a_thousandth_is_caught(operator):
    """Or an error of two in an integer, since a near-tie may be one off.

    The quantised LSTM rounds its state to steps of 1/127 by definition, so there the error is a hundredth.
    """
    error = 0.01 if operator == "com.microsoft.DynamicQuantizeLSTM" else 0.001
    cases = (generate(operator, Random(seed)) for seed in range(40))
    cases = (case for case in cases if not asks_for_less_precision(case))
    results = ((case, *next(iter(refinterp.Interpreter(case.model).run_typed(case.feeds).items()))) for case in cases)
    spoiled = ((case, name, y) for case, name, result in results if (y := spoil(result, error)) is not None)
    judged = [verdicts(case.model, case.feeds, {name: y}) for case, name, y in itertools.islice(spoiled, 4)]
    assert judged == [{"wrong"}] * 4


def test_cases_vary_in_opset_type_rank_attributes_and_weights():
    cases = [generate("Conv", Random(seed)) for seed in range(40)]
    assert {case.model.opsets[""] for case in cases} == {7, 11, 22}
    assert {case.feeds["X_0"].dtype.name for case in cases} == {"float16", "float32", "float64"}
    assert {case.feeds["X_0"].ndim for case in cases} == {3, 4, 5}
    assert {bool(case.model.weights) for case in cases} == {False, True}
    for name in onnx.defs.get_schema("Conv").attributes:
        assert {any(a.name == name for a in case.model.nodes[0].proto.attribute) for case in cases} == {False, True}
