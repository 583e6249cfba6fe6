"""Converts an ONNX model to a PyTorch module with onnx2torch, and runs that."""

import importlib
import importlib.metadata
import sys
import types
from typing import Any, Callable, Dict, List

import ml_dtypes
import numpy as np
import onnx
import torch


def _import_onnx2torch() -> Any:
    """It imports torchvision, which only NonMaxSuppression and RoiAlign call. The rest must run without it."""
    try:
        importlib.import_module("torchvision.ops")
    except Exception as error:  # beside another build of torch than its own, it raises a RuntimeError
        reason = "onnx2torch runs this operator with torchvision, which does not import ({})".format(error)
    else:
        return importlib.import_module("onnx2torch")

    def refuse(*arguments: Any, **keywords: Any) -> None:
        raise NotImplementedError(reason + "; use an environment that has it")

    package, ops = types.ModuleType("torchvision"), types.ModuleType("torchvision.ops")
    vars(package).update(ops=ops)
    vars(ops).update(box_convert=refuse, nms=refuse, roi_align=refuse)
    sys.modules.update({package.__name__: package, ops.__name__: ops})
    try:
        return importlib.import_module("onnx2torch")
    finally:
        del sys.modules[package.__name__], sys.modules[ops.__name__]


onnx2torch = _import_onnx2torch()


def describe(options: Dict[str, str]) -> Dict[str, Any]:
    threads, backend = options["threads"], options["backend"]
    if not threads.isdecimal() or int(threads) > 1024:
        raise ValueError("threads must be a whole number up to 1024, not {!r}".format(threads))
    if backend != "eager" and backend not in torch.compiler.list_backends(exclude_tags=()):
        raise ValueError("torch.compile has no backend {!r}; try inductor".format(backend))
    return {"version": importlib.metadata.version("onnx2torch"), "switches_optimiser": backend != "eager"}


def prepare(path: str, optimize: bool, options: Dict[str, str]) -> Callable:
    if int(options["threads"]):
        torch.set_num_threads(int(options["threads"]))
    model = onnx.load(path)
    graph = model.graph
    weights = {tensor.name for tensor in graph.initializer}
    inputs = [info.name for info in graph.input if info.name not in weights]
    _give_every_output_a_node(graph)
    for position, node in enumerate(graph.node):
        node.name = "node_{}".format(position)  # torch.fx pastes these names into Python source, and runs it
    pick_outputs = _output_picker(graph)
    module = onnx2torch.convert(model).eval()
    if optimize and options["backend"] != "eager":
        torch.compiler.reset()  # after a few models, it would silently stop compiling
        module = torch.compile(module, backend=options["backend"])

    def run(feeds: Dict[str, Any]) -> list:
        with torch.no_grad():
            return [_to_array(result) for result in pick_outputs(module(*(_to_tensor(feeds[n]) for n in inputs)))]

    return run


def _give_every_output_a_node(graph: onnx.GraphProto) -> None:
    """The module returns the results of nodes, so an input or a weight that is an output goes through an Identity."""
    sources = {item.name for item in (*graph.input, *graph.initializer)}
    taken = sources.union(*(node.output for node in graph.node))
    for info in graph.output:
        if info.name in sources:
            source = info.name
            while info.name in taken:
                info.name += "_"
            taken.add(info.name)
            graph.node.append(onnx.helper.make_node("Identity", [source], [info.name]))


def _output_picker(graph: onnx.GraphProto) -> Callable[[Any], list]:
    """The module returns one item for each node that gives an output, and a tuple if the node has several results."""
    producers = {name: (node.name, index) for node in graph.node for index, name in enumerate(node.output)}
    wanted = [(info.name, *producers[info.name]) for info in graph.output]
    nodes = list(dict.fromkeys(node for _, node, _ in wanted))

    def pick(returned: Any) -> list:
        items = dict(zip(nodes, [returned] if len(nodes) == 1 else returned))
        results: List[Any] = []
        for name, node, index in wanted:
            of_node = items[node] if isinstance(items[node], (tuple, list)) else [items[node]]
            if index >= len(of_node):
                raise NotImplementedError("onnx2torch does not compute {!r}, output {} of its node".format(name, index))
            results.append(of_node[index])
        return results

    return pick


def _to_tensor(array: Any) -> torch.Tensor:
    if not isinstance(array, np.ndarray) or array.dtype == object:
        raise TypeError("onnx2torch takes only tensors of numbers as inputs")
    if array.dtype.type.__module__ != "ml_dtypes":
        return torch.from_numpy(array.copy())
    if not array.dtype.name.startswith(("bfloat16", "float8")):
        raise TypeError("PyTorch has no tensors of {}".format(array.dtype))
    return torch.from_numpy(array.view("i{}".format(array.itemsize)).copy()).view(getattr(torch, array.dtype.name))


def _to_array(tensor: Any) -> Any:
    if not isinstance(tensor, torch.Tensor):
        return tensor
    name = str(tensor.dtype).rpartition(".")[2]
    if not hasattr(ml_dtypes, name):
        return tensor.detach().numpy().copy()
    bits = tensor.detach().view(torch.int16 if tensor.element_size() == 2 else torch.int8)
    return bits.numpy().copy().view(getattr(ml_dtypes, name))
