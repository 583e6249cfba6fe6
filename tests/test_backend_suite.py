"""ONNX's own backend tests, through refinterp.backend."""

import re
import unittest
import warnings

import onnx.backend.test
import pytest

from refinterp import backend

EXCLUDED = {
    "test_bernoulli(_double|_seed)?(_expanded)?": "the stored output is one draw from NumPy's generator",
    "test_training_dropout(_default)?(_mask)?": "the stored mask is one draw from NumPy's generator",
    "test_logsoftmax_small_log_probability_float64_axis_.*_expanded(_ver18)?": (
        "the stored output is LogSoftmax's, but the expanded graph takes Log(1 + 8e-18), and that sum is 1 in float64"
    ),
    "test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True": (
        "the stored divisor counts places beyond the input, though the node has no pads; onnxruntime's doesn't"
    ),
    "test_gradient_of_add(_and_mul)?": "Gradient is refused",
}
OPTIONS = {
    # These stored outputs were computed in float32, and hold 1.9e-7 where the exact transform is 0.
    "test_dft_inverse": {"atol": 1e-6},
    "test_dft_inverse_opset19": {"atol": 1e-6},
    # This one breaks an exact tie by float32's rounding of the scale and of the quotient.
    "test_dynamicquantizelinear_expanded": {"precision": "declared"},
}


class Suite(onnx.backend.test.BackendTest):
    @classmethod
    def assert_similar_outputs(cls, ref_outputs, outputs, rtol, atol, model_dir=None):
        """Compares a sequence tensor by tensor. ONNX's runner goes row by row, which a scalar in a sequence breaks."""
        for expected, got in zip(ref_outputs, outputs, strict=True):
            assert isinstance(got, list) == isinstance(expected, list)
            if not isinstance(got, list):
                expected, got = [expected], [got]
            super().assert_similar_outputs(expected, got, rtol, atol, model_dir)


def _generate():
    """The test functions by name. Real models are left out, since running them writes to the home folder."""
    with warnings.catch_warnings(action="ignore"):  # ONNX's generators overflow on purpose
        classes = Suite(backend, test_kwargs=OPTIONS).test_cases
    return [
        {name.removesuffix("_cpu"): run for name, run in vars(classes[kind]).items() if name.endswith("_cpu")}
        for kind in ("OnnxBackendNodeModelTest", "OnnxBackendSimpleModelTest")
    ]


NODE_TESTS, MODEL_TESTS = _generate()


def _cases():
    for name, run in (NODE_TESTS | MODEL_TESTS).items():
        reasons = [reason for pattern, reason in EXCLUDED.items() if re.fullmatch(pattern, name)]
        yield pytest.param(run, id=name, marks=[pytest.mark.xfail(reason=reason, strict=True) for reason in reasons])


@pytest.mark.parametrize("run", list(_cases()))
def test_backend(run):
    try:
        run(None)
    except unittest.SkipTest as skip:
        pytest.fail(str(skip))


def test_every_node_test_is_collected():
    assert len(NODE_TESTS) == 2228
