"""Running a frozen graph in float64. Its constants keep the values that they have in the declared types."""

from typing import Any, Callable, List, Sequence

import numpy as np
import tensorflow as tf
from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

from ..cutting import CannotCut
from . import files

_NARROW = {dtype.as_datatype_enum for dtype in (tf.float16, tf.bfloat16, tf.float32)}
_WIDE = tf.float64.as_datatype_enum


def of_graph(graph_def: Any, inputs: Sequence[str], outputs: Sequence[str]) -> Callable:
    """A function from the arrays for `inputs` to those of `outputs`, each rounded once to its declared type."""
    declared, graph = files.imported(graph_def), files.imported(_widened(graph_def))
    types = [declared.get_tensor_by_name(name).dtype.as_numpy_dtype for name in outputs]
    for op in graph.get_operations():
        if any(x.dtype.as_datatype_enum in _NARROW for x in op.outputs):
            raise CannotCut(f"{op.type} has no result in float64")
    config = tf.compat.v1.ConfigProto()
    config.graph_options.rewrite_options.disable_meta_optimizer = True
    session = tf.compat.v1.Session(graph=graph, config=config)

    def run(arrays: List[Any]) -> List[Any]:
        results = session.run(list(outputs), dict(zip(inputs, arrays)))
        return [np.asarray(x, dtype) for x, dtype in zip(results, types)]

    return run


def of_function(function: Callable, signature: Sequence[Any]) -> Callable:
    """The same for a function of tensors that gives a list of them. It is traced in the declared types."""
    traced = tf.function(function, autograph=False).get_concrete_function(*signature)
    frozen = convert_variables_to_constants_v2(traced, lower_control_flow=False, aggressive_inlining=True)
    return of_graph(frozen.graph.as_graph_def(), [x.name for x in frozen.inputs], [x.name for x in frozen.outputs])


def _widened(graph_def: Any) -> Any:
    wide = type(graph_def).FromString(graph_def.SerializeToString())
    nodes = list(wide.node)
    for function in wide.library.function:
        nodes += function.node_def
        for argument in (*function.signature.input_arg, *function.signature.output_arg):
            argument.ClearField("handle_data")
            if argument.type in _NARROW:
                argument.type = _WIDE
    for node in nodes:
        if node.op == "Bitcast":
            raise CannotCut("a Bitcast means something else in float64")
        node.ClearField("experimental_type")
        for attribute in node.attr.values():
            _widen(attribute)
    return wide


def _widen(attribute: Any) -> None:
    kind = attribute.WhichOneof("value")
    if kind == "type" and attribute.type in _NARROW:
        attribute.type = _WIDE
    elif kind == "list" and attribute.list.type:
        attribute.list.type[:] = [_WIDE if each in _NARROW else each for each in attribute.list.type]
    elif kind == "tensor" and attribute.tensor.dtype in _NARROW:
        attribute.tensor.CopyFrom(tf.make_tensor_proto(tf.make_ndarray(attribute.tensor).astype(np.float64)))
