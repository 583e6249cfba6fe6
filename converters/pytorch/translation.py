"""Calls torch's ONNX exporter. An operator that it can't convert is left as a node of a domain of its own."""

import re
from typing import Any, Callable, Dict, List, Tuple

import onnx_ir as ir
import torch
from onnx_ir.passes import common as passes
from onnxscript import opset18

from .safety import operator_named

DOMAIN = "pkg.torch.unconverted"
_OVERLOAD = re.compile(r"<OpOverload\(op='(\S+)', overload='(\S+)'\)>")
_UNKNOWN = re.compile(r"No ONNX function found for (\w+\.\w+\.\w+)")


def translated(program: torch.export.ExportedProgram) -> Tuple[ir.Model, List[str]]:
    """The model, not optimised and without functions, and the operators that are left. Raises ValueError."""
    left: Dict[str, Any] = {}
    while True:
        table = {operator: _stand_in(operator) for operator in left.values()}
        try:
            exported = torch.onnx.export(program, optimize=False, verbose=False, custom_translation_table=table)
            break
        except torch.onnx.OnnxExporterError as error:
            reason = _reason(error)
            unknown = _UNKNOWN.match(reason)
            if unknown is None or unknown[1] in left or "complex" in reason:
                raise ValueError(f"torch.onnx.export fails: {reason}") from None
            left[unknown[1]] = operator_named(f"torch.ops.{unknown[1]}")
    model = exported.model
    passes.InlinePass()(model)
    passes.RemoveUnusedNodesPass()(model)
    passes.LiftConstantsToInitializersPass(lift_all_constants=True, size_limit=0)(model)
    passes.RemoveUnusedOpsetsPass()(model)
    for name in left:
        _mark(model, name)
    return model, [name.removesuffix(".default") for name in left]


def _reason(error: BaseException) -> str:
    """The innermost cause. The exporter's own text is a page of advice."""
    while error.__cause__ is not None:
        error = error.__cause__
    return _OVERLOAD.sub(r"\1.\2", str(error))


def _stand_in(operator: Any) -> Callable:
    """Gives a Sum of the operands for each result, which `_mark` then turns into the unknown operator."""

    def translate(*arguments: Any, **keywords: Any) -> Any:
        leaves = torch.utils._pytree.tree_leaves((arguments, keywords))
        operands = [leaf for leaf in leaves if isinstance(leaf, ir.Value)] or [opset18.Constant(value_int=0)]
        results = [opset18.Sum(*operands) for _ in operator._schema.returns]
        return results if results[1:] else results[0]

    return translate


def _mark(model: ir.Model, operator: str) -> None:
    model.opset_imports[DOMAIN] = 1
    for node in model.graph.all_nodes():
        origin = node.metadata_props.get("pkg.torch.onnx.fx_node", "")
        if node.op_type == "Sum" and f"[target=torch.ops.{operator}]" in origin:
            node.domain, node.op_type, node.version = DOMAIN, operator.split(".")[1], 1
