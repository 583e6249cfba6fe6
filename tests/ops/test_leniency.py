"""Nodes that bend the spec, but whose meaning is clear and which onnxruntime runs."""

import numpy as np
import pytest

from tests.models import normal, single_node
from tests.ops.statuses import verdicts

IMAGE = normal(1, 2, 5, 5)
SCALES = np.float32([1, 1, 1.5, 2])


@pytest.mark.parametrize(
    ("op_type", "inputs", "options"),
    [
        ("MaxPool", [IMAGE], {"kernel_shape": [3, 3], "auto_pad": "SAME_UPPER", "pads": [2, 2, 0, 0]}),
        ("AveragePool", [IMAGE], {"kernel_shape": [3, 3], "auto_pad": "VALID", "pads": [2, 2, 0, 0]}),
        ("ConvTranspose", [IMAGE, normal(2, 2, 3, 3)], {"strides": [2, 2], "output_shape": [1, 2, 10, 10]}),
        ("Concat", [normal(1, 0, 3), normal(2, 4, 3)], {"axis": 1}),
        ("Squeeze", [normal(1, 3), [0, -2]], {}),
        ("ReduceSum", [normal(), [0]], {}),
        ("ReduceMax", [normal(), [-1]], {}),
        ("Expand", [normal(1), 3], {}),
        ("Pad", [normal(2, 3), [[1, 0, 0, 1]]], {}),
        ("Pad", [normal(2, 3), [1, 0, 0, 1]], {"mode": "wrap", "opset": 13}),
        ("Resize", [IMAGE, None, SCALES], {"coordinate_transformation_mode": "tf_half_pixel_for_nn", "opset": 13}),
        ("Resize", [IMAGE, None, SCALES], {"coordinate_transformation_mode": "half_pixel_symmetric", "mode": "linear"}),
        ("ScatterElements", [normal(3), [0, 0], normal(2)], {"reduction": "max", "opset": 16}),
    ],
)
def test_agrees_with_onnxruntime(op_type, inputs, options):
    model, feeds = single_node(op_type, *inputs, **options)
    for info in model.graph.input:  # or shape inference would refuse the node first
        info.type.tensor_type.ClearField("shape")
    model.graph.output[0].ClearField("type")
    assert verdicts(model, feeds) == {"right"}
