"""The rewrites that a `framework.toml` can ask for by name. Each edits a draft, and records there what it changed."""

import re
from collections.abc import Callable

import numpy as np
import onnx
import onnx.inliner
from onnx import helper

from refinterp.model.graph import tensor_type
from refinterp.targets.rewrites.draft import Draft, graphs_in, tensor_names

PASSES: dict[str, Callable[[Draft], None]] = {}

_OPERANDS = {"Conv": (1,), "ConvTranspose": (1,), "Reshape": (1,), "Pad": (1, 2), "Clip": (1, 2), "TopK": (1,)}
"""The inputs that MXNet's importers look up among the initializers."""
_SAFE_NAME = re.compile(r"[A-Za-z][A-Za-z0-9_]*")


def _rewrite(function: Callable[[Draft], None]) -> Callable[[Draft], None]:
    PASSES[function.__name__] = function
    return function


@_rewrite
def inline_functions(draft: Draft) -> None:
    if not draft.proto.functions:
        return
    draft.proto.CopyFrom(onnx.inliner.inline_local_functions(draft.proto))
    draft.graph = draft.proto.graph
    draft.changes.append("model-local functions inlined")


@_rewrite
def constants_to_initializers(draft: Draft) -> None:
    constants = [node for node in draft.source.nodes if (node.domain, node.op_type) == ("", "Constant")]
    for node in reversed(constants):
        if (value := draft.constant(node.outputs[0])) is not None:
            draft.weights[node.outputs[0]] = value
            del draft.graph.node[draft.source.position[node]]
    if not constants and not draft.graph.sparse_initializer:
        return
    draft.graph.ClearField("sparse_initializer")
    draft.changes.append("constants made dense initializers")


@_rewrite
def fold_operands(draft: Draft) -> None:
    """Only where the importer insists on an initializer: a folded node is not run by the framework."""
    changed = False
    for node in draft.graph.node:
        for index in _OPERANDS.get(node.op_type, ()):
            name = node.input[index] if index < len(node.input) else ""
            if name not in draft.weights and (value := draft.constant(name)) is not None:
                node.input[index], changed = draft.add_weight(name, value), True
    if not draft.fold() and changed:
        draft.changes.append("constant operands made initializers")


@_rewrite
def explicit_split(draft: Draft) -> None:
    """Without `split`, MXNet cuts into as many parts as the graph has outputs, so exposing tensors would break it.

    A model as shipped is left alone, and shows that bug, unless it has exposed tensors: inner ones with no shape.
    """
    inner = [info for info in draft.graph.output if info.name in draft.source.consumers]
    if draft.as_shipped and all(info.type.tensor_type.HasField("shape") for info in inner):
        return
    changed = False
    for node in draft.graph.node:
        attributes = {attribute.name: attribute.i for attribute in node.attribute}
        if node.op_type != "Split" or "split" in attributes or any(node.input[1:]):
            continue
        shape = draft.shape(node.input[0])
        if shape and (size := shape[attributes.get("axis", 0)]) and size % len(node.output) == 0:
            _give_sizes(draft, node, [size // len(node.output)] * len(node.output))
            changed = True
    if changed:
        draft.changes.append("Split's sizes stated while tensors are exposed")


def _give_sizes(draft: Draft, node: onnx.NodeProto, sizes: list[int]) -> None:
    if draft.source.opsets[""] < 13:
        node.attribute.append(helper.make_attribute("split", sizes))
        return
    kept = [attribute for attribute in node.attribute if attribute.name != "num_outputs"]
    node.ClearField("attribute")
    node.attribute.extend(kept)
    node.input[1:] = [draft.add_weight("split", np.array(sizes, np.int64))]


@_rewrite
def initializers_as_inputs(draft: Draft) -> None:
    listed = {info.name for info in draft.graph.input}
    missing = {name: array for name, array in draft.weights.items() if name not in listed}
    draft.graph.input.extend(helper.make_value_info(name, tensor_type(a.dtype, a.shape)) for name, a in missing.items())
    if missing:
        draft.changes.append("initializers listed as inputs")


@_rewrite
def typed_outputs(draft: Draft) -> None:
    """States each output's type and rank, but not the sizes that it is judged on. The graph stays as it is."""
    for info in draft.graph.output:
        if info.name in draft.source.types:
            info.type.CopyFrom(draft.source.types[info.name])
            for dim in info.type.tensor_type.shape.dim:
                dim.Clear()


@_rewrite
def safe_names(draft: Draft) -> None:
    """TensorFlow rejects, or silently changes, names with other characters."""
    unsafe = [name for name in dict.fromkeys([*draft.weights, *tensor_names(draft.graph)]) if not _is_safe(name)]
    new = {name: draft.fresh_name(_made_safe(name)) for name in unsafe}
    changed = bool(new)
    for graph in graphs_in(draft.graph):
        for item in (*graph.input, *graph.output, *graph.value_info, *graph.initializer):
            item.name = new.get(item.name, item.name)
        for node in graph.node:
            node.input[:], node.output[:] = ([new.get(name, name) for name in x] for x in (node.input, node.output))
            if node.name and not _is_safe(node.name):
                node.name, changed = draft.fresh_name(_made_safe(node.name)), True
    draft.weights = {new.get(name, name): array for name, array in draft.weights.items()}
    if changed:
        draft.changes.append("names made safe")


def _is_safe(name: str) -> bool:
    return _SAFE_NAME.fullmatch(name) is not None


def _made_safe(name: str) -> str:
    return "t_" + re.sub(r"[^A-Za-z0-9_]", "_", name)
