"""The operators that have lost their schemas, against onnxruntime, which still has most of them."""

import numpy as np
import pytest

from tests.models import evaluate, normal, single_node, value_info
from tests.ops.statuses import verdicts

IMAGE = normal(1, 3, 5, 6) * 4


@pytest.mark.parametrize(
    ("op_type", "more_inputs", "attributes"),
    [
        ("Affine", [], {"alpha": 0.3, "beta": -1.7}),
        ("Scale", [], {"scale": 0.3}),
        ("ImageScaler", [], {"scale": 0.017, "bias": [-2.1, -2.0, 1.8]}),
        ("ScaledTanh", [], {"alpha": 1.7, "beta": 0.6}),
        ("ParametricSoftplus", [], {"alpha": 1.7, "beta": 0.6}),
        ("ThresholdedRelu", [], {}),
        ("ThresholdedRelu", [], {"alpha": 0.3}),
        ("MeanVarianceNormalization", [], {}),
        ("MeanVarianceNormalization", [], {"across_channels": 1}),
        ("MeanVarianceNormalization", [], {"normalize_variance": 0}),
        ("Crop", [], {"border": [1, 2, 0, 1]}),
        ("Crop", [], {"border": [1, 2, 0, 0], "scale": [2, 3]}),
        ("DynamicSlice", [[1, -4], [9, -1], [1, 3]], {}),
    ],
)
def test_agrees_with_onnxruntime(op_type, more_inputs, attributes):
    model, feeds = single_node(op_type, IMAGE, *more_inputs, opset=8, **attributes)
    model.graph.output[0].CopyFrom(
        value_info("y0", evaluate(op_type, IMAGE, *more_inputs, opset=8, **attributes).astype(np.float32))
    )
    assert verdicts(model, feeds) == {"right"}


@pytest.mark.parametrize(
    ("inputs", "attributes", "shape"),
    [
        ([], {"shape": [2, 1]}, (2, 1)),
        ([[4, 2]], {"input_as_shape": 1}, (4, 2)),
        ([[4, 2]], {"extra_shape": [3]}, (2, 3)),
    ],
)
def test_constant_fill(inputs, attributes, shape):
    y = evaluate("ConstantFill", *inputs, value=7.0, dtype=6, opset=7, **attributes)
    np.testing.assert_array_equal(y, np.full(shape, 7, np.int32), strict=True)
