"""The judge's verdict on a single node."""

import numpy as np

from tests.models import single_node
from tests.ops.statuses import runtime_outputs, verdicts


class OneNode:
    def __init__(self, op_type, *inputs, **options):
        self.model, self.feeds = single_node(op_type, *inputs, **options)

    def on_onnxruntime(self):
        return list(runtime_outputs(self.model, self.feeds).values())

    def verdict(self, *outputs):
        """An output of None is not traced."""
        traced = {f"y{i}": np.asarray(y) for i, y in enumerate(outputs) if y is not None}
        [status] = verdicts(self.model, self.feeds, traced)
        return status
