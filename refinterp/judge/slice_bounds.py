"""Exporters write "to the end" as the largest int64. A target that holds it as the largest int32 slices the same."""

import numpy as np

from refinterp.diagnosis.problem import Problem
from refinterp.model.graph import Model

_CARRIERS = ("Identity", "Unsqueeze", "Squeeze", "Reshape", "Concat")


def only_saturates_slice_bounds(problem: Problem) -> bool:
    node, model = problem.nodes[-1], problem.oracle.model
    got = problem.trace.get(node.writes[0])
    if len(node.writes) > 1 or not isinstance(got, np.ndarray) or got.dtype != np.int64:
        return False
    if not _bounds_slices(model, node.writes[0]):
        return False
    [outcome] = problem.oracle.expect([node], problem.trace, node.writes, allowances=False)
    return np.array_equal(got, np.clip(outcome.expected[node.writes[0]].value.data, -(2**31), 2**31 - 1))


def _bounds_slices(model: Model, name: str) -> bool:
    """Whether the tensor ends up in the `starts` and `ends` of Slice nodes, and nowhere else."""
    pending, seen = [name], set[str]()
    while pending:
        if (name := pending.pop()) in model.outputs or not model.consumers.get(name):
            return False
        for node in model.consumers[name]:
            if node.op_type in _CARRIERS and (node.op_type == "Concat" or name not in node.inputs[1:]):
                pending += set(node.writes) - seen
                seen.update(node.writes)
            elif node.op_type != "Slice" or name in (node.inputs[0], *node.inputs[3:]):
                return False
    return True
