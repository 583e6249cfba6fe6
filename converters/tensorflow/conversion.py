"""tf2onnx, made to keep chosen tensors.

Its optimiser folds BatchNormalization into Conv and moves transposes across layers. A layer must read the very tensor
that the layer before it gave, or errors would spread. So each such tensor passes through a tap, an operator that
tf2onnx does not know and can't look through, and the taps are taken out afterwards.
"""

import collections
from typing import Any, Dict, Iterator, List

import numpy as np
import onnx
import tensorflow as tf
import tf2onnx
from tf2onnx.handler import tf_op

TAP = "PreventGradient"
_FOREIGN = tf2onnx.constants.TENSORFLOW_OPSET
_SETTINGS = {"opset": 18, "custom_ops": {TAP: _FOREIGN.domain}}


@tf_op("Erfc")
class _Erfc:
    """tf2onnx lacks it, and TensorFlow's GELU is written with it."""

    @classmethod
    def version_9(cls, graph: Any, node: Any, **_: Any) -> None:
        dtype = tf2onnx.utils.map_onnx_to_numpy_type(graph.get_dtype(node.input[0]))
        one = graph.make_const(tf2onnx.utils.make_name("one"), np.ones((), dtype))
        graph.replace_inputs(node, [one.output[0], graph.make_node("Erf", node.input).output[0]])
        node.type = "Sub"


def tap(tensor: Any, name: str) -> Any:
    return tf.raw_ops.PreventGradient(input=tensor, message=name, name="tap")


def from_function(function: Any, signature: List[Any]) -> onnx.ModelProto:
    """tf2onnx takes a captured tensor, such as a Normalization layer's mean, for an input. It must not stay one."""
    model = tf2onnx.convert.from_function(function, signature, **_SETTINGS)[0]
    captured = {inner.name: outer for outer, inner in function.get_concrete_function(*signature).graph.captures}
    for info in [info for info in model.graph.input if info.name in captured]:
        tensor = captured[info.name]
        if tensor.dtype == tf.resource:  # variables are frozen, so this is a table, which ONNX can't hold
            model.graph.node.insert(0, onnx.helper.make_node("HashTableV2", [], [info.name], info.name))
        else:
            array = np.asarray(tensor.numpy(), tensor.dtype.as_numpy_dtype)
            model.graph.initializer.append(onnx.numpy_helper.from_array(array, info.name))
        model.graph.input.remove(info)
    return model


def from_graph_def(graph: Any, inputs: List[str], outputs: List[str]) -> onnx.ModelProto:
    return tf2onnx.convert.from_graph_def(graph, input_names=inputs, output_names=outputs, **_SETTINGS)[0]


def save(model: Any, path: str, inputs: List[str], tapped: List[str], outputs: List[str]) -> Dict[str, Any]:
    """`model` has an output for each of `tapped`. It is saved with those of `outputs`, and with the native names."""
    graph = model.graph
    names = dict(zip((info.name for info in graph.input), inputs))
    names.update(_remove_taps(graph, tapped))
    infos = dict(zip([*inputs, *tapped], [*graph.input, *graph.output]))
    kept = [onnx.helper.make_value_info(name, infos[name].type) for name in outputs]
    del graph.output[:], graph.value_info[:]
    _rename(graph, names)
    graph.output.extend(kept)
    _mend_resize(graph)
    unconverted = _mark_unconverted(model)
    onnx.save(model, path)
    return {"unconverted": unconverted}


def _remove_taps(graph: Any, tapped: List[str]) -> Dict[str, str]:
    """Gives the new names. Where it can, the node before a tap writes the tensor, so that its own allowance applies."""
    readers = collections.Counter(name for node in _nodes(graph) for name in node.input)
    computed = {name for node in graph.node if node.op_type != TAP for name in node.output}
    names, spent = {}, []
    for node in graph.node:
        name = onnx.helper.get_node_attr_value(node, "message").decode() if node.op_type == TAP else None
        if name in tapped:
            names[node.output[0]] = name
            if readers[node.input[0]] == 1 and node.input[0] in computed:
                names[node.input[0]] = name
                spent.append(node)
    found = set(names.values())
    for info, name in zip(graph.output, tapped):
        if name not in found:  # it is a constant, and its tap was folded
            names[info.name] = name
    unread = {info.name for info in graph.output} - names.keys() - readers.keys()
    spent += [node for node in graph.node if node.op_type == "Identity" and node.output[0] in unread]
    for node in spent:
        graph.node.remove(node)
    for node in _nodes(graph):
        if node.op_type == TAP:
            node.CopyFrom(onnx.helper.make_node("Identity", node.input, node.output, node.name))
    return names


def _rename(graph: Any, names: Dict[str, str]) -> None:
    for node in _nodes(graph):
        node.input[:] = [names.get(name, name) for name in node.input]
        node.output[:] = [names.get(name, name) for name in node.output]
    for named in (*graph.input, *graph.initializer):
        named.name = names.get(named.name, named.name)


def _mend_resize(graph: Any) -> None:
    """tf2onnx writes a mode that opset 13 dropped. floor((x + 0.5) / scale) is half_pixel with ties rounded up."""
    for node in _nodes(graph):
        attributes = {attribute.name: attribute for attribute in node.attribute}
        mode = attributes.get("coordinate_transformation_mode")
        if mode is not None and mode.s == b"tf_half_pixel_for_nn" and attributes["nearest_mode"].s == b"floor":
            mode.s, attributes["nearest_mode"].s = b"half_pixel", b"round_prefer_ceil"


def _mark_unconverted(model: Any) -> List[str]:
    """tf2onnx leaves the operators that it can't convert in ONNX's own domain, where they make the model invalid."""
    foreign = [node for node in _nodes(model.graph) if not onnx.defs.has(node.op_type, node.domain)]
    for node in foreign:
        node.domain = _FOREIGN.domain
    used = {""} | {node.domain for node in _nodes(model.graph)}
    opsets = {opset.domain: opset.version for opset in (*model.opset_import, _FOREIGN) if opset.domain in used}
    del model.opset_import[:]
    model.opset_import.extend(onnx.helper.make_opsetid(*opset) for opset in opsets.items())
    return sorted({node.op_type for node in foreign})


def _nodes(graph: Any) -> Iterator[Any]:
    for node in graph.node:
        yield node
        for attribute in node.attribute:
            yield from _nodes(attribute.g)
