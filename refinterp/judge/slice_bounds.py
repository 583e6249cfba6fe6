"""Finds the tensors that only ever bound a Slice."""

from refinterp.model.graph import Model

_CARRIERS = ("Identity", "Unsqueeze", "Squeeze", "Reshape", "Concat")


def bounds_slices(model: Model, name: str) -> bool:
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
