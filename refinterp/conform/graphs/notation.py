"""A small graph in words."""

import string

import numpy as np

from refinterp.diagnosis.causes import describe_attributes
from refinterp.judge.case import Case
from refinterp.model.dtypes import FLOAT32, type_name
from refinterp.model.graph import Node
from refinterp.model.values import Tensor
from refinterp.text import attribute_text

_SPELT_OUT = 8
"""Integer constants of up to this many elements may be shapes or axes."""


def pattern_of(nodes: tuple[Node, ...]) -> str:
    """Such as "Transpose+MatMul"."""
    return "+".join(node.op_type for node in nodes)


def formula_of(case: Case) -> str:
    """Such as "a=Transpose(x[3,3] perm=[1,0]) b*=MatMul(a, const[3]) (opset 13)". A star marks an output."""
    model, nodes, statements = case.model, case.model.nodes, []
    results = [name for node in nodes for name in node.writes]
    names = {name: _letter(string.ascii_lowercase[:20], index) for index, name in enumerate(results)}
    for index, name in enumerate(case.feeds):
        sides = [str(side.dim_param or side.dim_value) for side in model.inputs[name].tensor_type.shape.dim]
        names[name] = f"{_letter('xyzuvw', index)}[{','.join(sides)}]{_type(np.asarray(case.feeds[name]))}"
    names |= {name: _constant(weight) for name, weight in model.weights.items()}
    for node in nodes:
        left = ",".join(names[name] + "*" * (name in model.outputs) for name in node.writes)
        operands = ", ".join(names.get(name, "_") for name in node.inputs)
        statements.append(f"{left}={node.op_type}({f'{operands} {describe_attributes(node)}'.strip()})")
    return f"{' '.join(statements)} (opset {model.opsets['']})"


def _letter(letters: str, index: int) -> str:
    return letters[index % len(letters)] + "'" * (index // len(letters))


def _type(x: Tensor) -> str:
    return "" if x.dtype == FLOAT32 else f":{type_name(x.dtype)}"


def _constant(x: Tensor) -> str:
    shape = attribute_text(list(x.shape))
    if x.dtype.kind == "i" and x.ndim == 1 and x.size <= _SPELT_OUT:
        return attribute_text(x.tolist())
    if x.size and (x == x.flat[0]).all():
        return attribute_text(x.flat[0].item()) + f"@{shape}" * bool(x.ndim)
    return f"const{shape}{_type(x)}"
