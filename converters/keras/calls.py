"""A Keras model as a flat list of calls of its layers, with the order and the tensor names of `layers.trace`."""

import collections
import inspect
import itertools
from typing import Any, Dict, Iterator, List, NamedTuple, Optional, Tuple

from ..naming import tensor_name
from . import layers


class Value:
    """Stands for a tensor in the arguments of a call. `symbol` is Keras' own symbolic tensor, where it has one."""

    def __init__(self, symbol: Any = None) -> None:
        self.symbol = symbol


class Call(NamedTuple):
    layer: Any
    args: Any
    kwargs: Dict[str, Any]
    outputs: List[Value]

    @property
    def inputs(self) -> List[Value]:
        return [x for x in layers.flattened([self.args, self.kwargs]) if isinstance(x, Value)]


class Graph:
    """The calls of a model, with nested models opened up. Layers that share a name are renamed to fit in one model."""

    def __init__(self, keras: Any, model: Any) -> None:
        self.keras = keras
        self.calls: List[Call] = []
        self.inputs = collections.OrderedDict(zip(layers.input_names(model), map(Value, model.inputs)))
        self._add_model(model, list(self.inputs.values()), None)
        self.tensors: Dict[str, Value] = {}
        named = layers.named_layers(model)
        for name, layer in named.items():
            outputs = [x for call in self.calls if call.layer is layer for x in call.outputs]
            self.tensors.update((tensor_name(name, number), x) for number, x in enumerate(outputs))
        _rename_apart(list(named.values()))

    def between(self, given: Any, wanted: List[Value]) -> Tuple[List[Call], List[Value]]:
        """The calls that compute `wanted` from the values in `given`, and the values that they start from."""
        needed, found = set(wanted), []
        for call in reversed(self.calls):
            if any(x in needed and x not in given for x in call.outputs):
                found.append(call)
                needed.update(call.inputs)
        return found[::-1], [
            x for x in collections.OrderedDict.fromkeys([*given, *self.inputs.values()]) if x in needed
        ]

    def _add_model(self, model: Any, inputs: List[Value], training: Optional[bool]) -> List[Value]:
        values = dict(zip(map(id, model.inputs), inputs))
        for layer, args, kwargs, symbols in _nodes(model):
            args, kwargs = layers.mapped(lambda x: values.get(id(x), x), [args, kwargs])
            values.update(zip(map(id, symbols), self._add_call(layer, args, kwargs, symbols, training)))
        return [values[id(x)] for x in model.outputs]

    def _add_call(self, layer: Any, args: Any, kwargs: Any, symbols: List[Any], training: Any) -> List[Value]:
        if training is not None and kwargs.get("training") is None and "training" in parameters(layer):
            kwargs = dict(kwargs, training=training)
        if not hasattr(layer, "layers"):
            self.calls.append(Call(layer, args, kwargs, [Value(x) for x in symbols]))
            return self.calls[-1].outputs
        given, training = args[0] if args else kwargs["inputs"], kwargs.get("training")
        if not getattr(layer, "inputs", None):  # a chain that has no graph, such as a Pipeline
            for link in layer.layers:
                [given] = self._add_call(link, [given], {}, [None], training)
            return [given]
        inputs, masks = _in_order(layer, given), kwargs.get("mask")
        masks = masks if isinstance(masks, list) else layers.flattened(masks)
        entered = [self._enter(*entry) for entry in itertools.zip_longest(inputs, layer.inputs, masks)]
        return self._add_model(layer, entered, training)

    def _enter(self, x: Value, declared: Any, mask: Optional[Value]) -> Value:
        """A nested model gives a tensor its declared type and rank, and a mask. An empty model does so here."""
        keras = self.keras
        if layers.is_multi_backend_2(keras) or x.symbol is None:
            return x
        if mask is None and (x.symbol.dtype, len(x.symbol.shape)) == (declared.dtype, len(declared.shape)):
            return x
        entry = keras.Input(batch_shape=tuple(declared.shape), dtype=declared.dtype)
        empty = keras.Model(entry, keras.layers.Activation("linear", dtype=declared.dtype)(entry))
        self.calls.append(Call(empty, [x], {} if mask is None else {"mask": mask}, [Value(declared)]))
        return self.calls[-1].outputs[0]


def replay(calls: List[Call], given: Dict[Value, Any]) -> Dict[Value, Any]:
    """Call the layers on new tensors. A given tensor is kept, even if a layer with several outputs computes it too."""
    tensors = dict(given)
    for call in calls:
        args, kwargs = layers.mapped(lambda x: tensors[x] if isinstance(x, Value) else x, [call.args, call.kwargs])
        for value, tensor in zip(call.outputs, layers.flattened(call.layer(*args, **kwargs))):
            tensors.setdefault(value, tensor)
    return tensors


def parameters(layer: Any) -> List[str]:
    return list(inspect.signature(layer.call).parameters)


def _nodes(model: Any) -> Iterator[Tuple[Any, Any, Dict[str, Any], List[Any]]]:
    """The layer, arguments, keyword arguments and outputs of each call, in the order in which Keras makes them."""
    by_depth = (getattr(model, "_functional", None) or model)._nodes_by_depth
    for node in (node for depth in sorted(by_depth, reverse=True) for node in by_depth[depth]):
        if hasattr(node, "operation"):  # Keras 3
            layer, args, kwargs = node.operation, node.arguments.args, node.arguments.kwargs
        elif hasattr(node, "call_args"):  # tf_keras
            layer, args, kwargs = node.layer, node.call_args, node.call_kwargs
        else:  # Keras 2.2 passes these keywords itself, and has the states and constants among the inputs too
            layer, args = node.outbound_layer, [node.input_tensors] if node.input_tensors[1:] else node.input_tensors
            kwargs = {
                k: v for k, v in (node.arguments or {}).items() if k not in ("mask", "initial_state", "constants")
            }
        if type(layer).__name__ != "InputLayer":
            yield layer, args, kwargs, layers.flattened(node.output_tensors)


def _in_order(model: Any, given: Any) -> List[Value]:
    """A model that declares a list of inputs also takes them in a dictionary, by their names."""
    names, declared = (
        layers.input_names(model),
        getattr(model, "_inputs_struct", getattr(model, "_nested_inputs", None)),
    )
    if isinstance(given, dict) and not isinstance(declared, dict) and set(names) <= set(given):
        return [given[name] for name in names]
    return layers.flattened(given)


def _rename_apart(all_layers: List[Any]) -> None:
    taken, seen = {layer.name for layer in all_layers}, set()
    for layer in all_layers:
        if layer.name in seen:
            name = next(
                name for name in ("{}_{}".format(layer.name, n) for n in itertools.count(1)) if name not in taken
            )
            is_read_only = isinstance(getattr(type(layer), "name", None), property)
            setattr(layer, "_name" if is_read_only else "name", name)
            taken.add(name)
        seen.add(layer.name)
