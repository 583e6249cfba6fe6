"""Changes of form that let more of a model be lowered."""

from collections.abc import Callable

import numpy as np
import onnx
import onnx.inliner
import onnx.version_converter

from refinterp.errors import BadInput
from refinterp.model.dtypes import type_name
from refinterp.model.graph import Model, canonical_domain
from refinterp.model.tensors import to_array
from refinterp.model.weights import as_arrays
from refinterp.model.wiring import all_nodes
from refinterp.oracle.registry import schema_of

_MOST_HAVE_BFLOAT16 = 22
"""The opset from which Conv, the pools and most activations take it."""
_OLDEST_TO_RAISE = 9
"""The converter breaks the Scan of opset 8."""
_FAILURES = (RuntimeError, ValueError, onnx.checker.ValidationError, onnx.shape_inference.InferenceError)


def prepared(model: Model, half: np.dtype) -> tuple[Model, list[str]]:
    """With notes that say what was changed."""
    notes = []
    if model.proto.functions:
        try:
            model = _through(model, onnx.inliner.inline_local_functions)
        except _FAILURES as error:
            raise BadInput(f"the functions of {model.name} can't be inlined, which lowering needs: {error}") from None
        notes.append("functions were inlined, so their nodes go by the names that they have in the mixed model")
    if _gains_from_raising(model, half):
        opset = model.opsets[""]
        try:
            model = _through(model, _raised)
            notes.append(
                f"the opset was raised from {opset} to {_MOST_HAVE_BFLOAT16}, where more operators take bfloat16; "
                "that may have added nodes"
            )
        except (*_FAILURES, onnx.version_converter.ConvertError) as error:
            notes.append(f"the opset could not be raised to {_MOST_HAVE_BFLOAT16}, for bfloat16: {error}")
    return model, notes


def _raised(proto: onnx.ModelProto) -> onnx.ModelProto:
    converted = onnx.version_converter.convert_version(proto, _MOST_HAVE_BFLOAT16)
    return onnx.shape_inference.infer_shapes(converted, strict_mode=True)


def _gains_from_raising(model: Model, half: np.dtype) -> bool:
    def takes_half(operator: str, opset: int) -> bool:
        constraints = schema.type_constraints if (schema := schema_of("", operator, opset)) else ()
        return any(f"tensor({type_name(half)})" in each.allowed_type_strs for each in constraints)

    opset = model.opsets.get("", _MOST_HAVE_BFLOAT16)
    if half == np.float16 or not _OLDEST_TO_RAISE <= opset < _MOST_HAVE_BFLOAT16:
        return False
    used = {node.op_type for node in all_nodes(model.proto.graph.node) if not canonical_domain(node.domain)}
    return any(takes_half(each, _MOST_HAVE_BFLOAT16) and not takes_half(each, opset) for each in {"Cast", *used})


def _through(model: Model, tool: Callable[[onnx.ModelProto], onnx.ModelProto]) -> Model:
    """The large weights stay out of the tool's way."""
    proto = tool(model.skeleton())
    added = {tensor.name: to_array(tensor) for tensor in proto.graph.initializer if tensor.name not in model.weights}
    del proto.graph.initializer[:], proto.graph.input[:]
    proto.graph.input.extend(model.proto.graph.input)
    proto.ir_version = max(proto.ir_version, onnx.helper.find_min_ir_version_for(proto.opset_import, True))
    return Model(proto, as_arrays({**model.stored, **added}), model.name)
