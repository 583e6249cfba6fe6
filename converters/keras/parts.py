"""A part of a Keras model as a model of its own, made by calling the same layers on new inputs."""

import collections
from typing import Any, Dict, List, NamedTuple

from ..cutting import CannotCut, Part, unknown_tensor, unlisted_input
from . import layers
from .calls import Call, Graph, Value, parameters, replay


class Cut(NamedTuple):
    model: Any
    inputs: List[int]
    """For each input of the model, its position among the part's inputs."""
    outputs: List[int]
    """For each output of the part, its position among the model's outputs."""


def cut(graph: Graph, part: Part) -> Cut:
    given = [graph.inputs[x["name"]] if x["native"] is None else _find(graph, x["native"]) for x in part["inputs"]]
    wanted = [_find(graph, name) for name in part["outputs"]]
    distinct = list(collections.OrderedDict.fromkeys(wanted))
    calls, starts = graph.between(given, distinct)
    for name, x in graph.inputs.items():
        if x in starts and x not in given:
            raise unlisted_input(name)
    positions = [given.index(x) for x in starts]
    _require_masks_kept(graph, calls, [x for x in starts if x not in graph.inputs.values()])
    entries = [_entry(graph.keras, given[n], part["inputs"][n], "part_input_{}".format(n)) for n in positions]
    tensors = replay(calls, dict(zip(starts, entries)))
    if layers.is_multi_backend_2(graph.keras):
        _forget_state_updates(calls)
    model = graph.keras.Model(entries, [tensors[x] for x in distinct])
    if any(map(_removes_masks, calls)):
        _run_in_order(model, [tensors[x] for call in calls for x in call.outputs if x not in given])
    return Cut(model, positions, [distinct.index(x) for x in wanted])


def _find(graph: Graph, name: str) -> Value:
    if name not in graph.tensors:
        raise unknown_tensor(name)
    return graph.tensors[name]


def _entry(keras: Any, value: Value, listed: Dict[str, Any], name: str) -> Any:
    """The input that stands for a value. A size that the part leaves open is Keras' own, because layers may need it."""
    if listed["native"] is None:
        return _like_input(keras, value.symbol, name)
    shape, known = listed["shape"], () if value.symbol is None else _shape(value.symbol)
    is_shape = getattr(value.symbol, "_inferred_value", None) is not None
    if is_shape or len(shape) < (2 if layers.is_multi_backend_2(keras) else 1):
        raise CannotCut("{!r} is not a batch of data, so it can't be a model's input".format(listed["native"]))
    if len(known) == len(shape):
        shape = [own if size is None else size for size, own in zip(shape, known)]
    dtype = "string" if listed["dtype"] == "object" else listed["dtype"]
    return keras.Input(batch_shape=tuple(shape), dtype=dtype, name=name)


def _like_input(keras: Any, symbol: Any, name: Any = None) -> Any:
    dtype = symbol._keras_history[0].dtype if layers.is_multi_backend_2(keras) else symbol.dtype
    return keras.Input(batch_shape=_shape(symbol), dtype=dtype, name=name)


def _shape(symbol: Any) -> Any:
    return tuple((symbol._keras_shape if hasattr(symbol, "_keras_shape") else symbol.shape) or ())


def _forget_state_updates(calls: List[Call]) -> None:
    """Keras 2.2 would run the updates from a layer's calls in other models too. Each run starts from a reset anyway."""
    for layer in (call.layer for call in calls if getattr(call.layer, "stateful", False)):
        for inner in (layer, getattr(layer, "forward_layer", layer), getattr(layer, "backward_layer", layer)):
            inner._updates = []


def _run_in_order(model: Any, tensors: List[Any]) -> None:
    """Make Keras 3 compute these tensors in this order, which it would otherwise choose anew for the part."""
    nodes = [layer._inbound_nodes[call] for layer, call, _ in (x._keras_history for x in tensors)]
    model._nodes_by_depth.clear()
    model._nodes_by_depth.update((-n, [node]) for n, node in enumerate(collections.OrderedDict.fromkeys(nodes)))


def _require_masks_kept(graph: Graph, calls: List[Call], fed: List[Value]) -> None:
    """Raise `CannotCut` if a layer could see other masks than in the model. A fed tensor comes without its mask."""
    read = set()
    for call in reversed(calls):
        if _may_read_mask(call.layer) or any(x in read for x in call.outputs):
            read.update(call.inputs)
    included = set(map(id, calls))
    unmasked = [x for call in graph.calls if id(call) not in included and _removes_masks(call) for x in call.inputs]
    suspects = [x for x in fed + unmasked if x in read]
    earlier, starts = graph.between([], suspects)
    if not any(_may_make_mask(call) for call in earlier):
        return
    try:  # only new calls show the masks inside and after a nested model
        tensors = replay(earlier, {x: _like_input(graph.keras, x.symbol) for x in starts})
    except Exception as error:
        raise CannotCut("a fed tensor may have a mask, and the layers before it fail: {}".format(error)) from error
    for name, x in graph.tensors.items():
        if x in suspects and _has_mask(tensors[x]):
            raise CannotCut("{!r} has a mask, which this cut would change".format(name))


def _may_read_mask(layer: Any) -> bool:
    """Keras 3's merging layers take the masks from their inputs, not from an argument."""
    return hasattr(layer, "_merge_function") or any(name.endswith("mask") for name in parameters(layer))


def _removes_masks(call: Call) -> bool:
    """Keras 3's attention takes the masks off its inputs, so the layers that read them later see none."""
    return type(call.layer).__name__ == "MultiHeadAttention" and hasattr(call.layer, "symbolic_call")


def _may_make_mask(call: Call) -> bool:
    return call.kwargs.get("mask") is not None or any(x.symbol is None or _has_mask(x.symbol) for x in call.outputs)


def _has_mask(symbol: Any) -> bool:
    layer, call, position = symbol._keras_history
    masks = getattr(layer._inbound_nodes[call], "output_masks", None)  # where Keras 2.2 keeps them
    return (masks[position] if masks else getattr(symbol, "_keras_mask", None)) is not None
