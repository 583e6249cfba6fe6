"""One node of onnxruntime's own domain."""

import numpy as np

from tests.models import evaluate, single_node
from tests.ops.statuses import runtime_outputs, verdicts

DOMAIN = "com.microsoft"


def vendor_node(op_type, *inputs, domain=DOMAIN, **options):
    """A model and its feeds. onnx can't infer the outputs' types, and onnxruntime does without."""
    return single_node(op_type, *inputs, domain=domain, **options)


def vendor_result(op_type, *inputs, domain=DOMAIN, **options):
    return evaluate(op_type, *inputs, domain=domain, **options)


def assert_sharp(model, feeds, output="y0"):
    """onnxruntime's results are right, and wrong once a float output is 0.1% off, or 2% in float16."""
    outputs = runtime_outputs(model, feeds)
    assert verdicts(model, feeds, outputs) == {"right"}
    y = outputs[output]
    spoiled = (y.astype(np.float64) * (1.02 if y.dtype == np.float16 else 1.001)).astype(y.dtype)
    assert "wrong" in verdicts(model, feeds, outputs | {output: spoiled})
