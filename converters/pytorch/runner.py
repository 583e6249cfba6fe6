"""Runs a `.pt2` program, or a part of it, on PyTorch. It is compiled only as shipped, and only if `backend` says so."""

import functools
from typing import Any, Callable, Dict, List, Optional

import numpy as np
import torch
from torch.fx import Node

from .. import float64
from ..cutting import Part
from . import archive, layers, parts, script, tensors

_load = functools.lru_cache(maxsize=1)(archive.load)


@functools.lru_cache(maxsize=1)
def _load_layered(path: str, allow_code: bool) -> torch.export.ExportedProgram:
    return layers.layered(archive.load(path, allow_code)).program


def describe(request: Dict[str, Any]) -> Dict[str, Any]:
    backend = request.get("options", request)["backend"]
    if backend != "eager" and backend not in torch.compiler.list_backends(exclude_tags=()):
        raise ValueError(f"torch.compile has no backend {backend!r}; give eager, or one such as inductor or aot_eager")
    return {"version": torch.__version__.partition("+")[0]}


def prepare(path: str, part: Optional[Part], optimize: bool, request: Dict[str, Any]) -> Callable:
    """A function from the part's inputs to its outputs. With None for `part`, from the model's inputs to its own."""
    backend = _backend(optimize, request)
    if part is None:
        return _whole(_load(path, request["allow_code"]), backend)
    cut = parts.cut(_load_layered(path, request["allow_code"]), part)
    function = _compiled(cut.module, backend)

    def run(arrays: List[np.ndarray]) -> List[np.ndarray]:
        return list(map(tensors.to_array, function(*map(_fresh, cut.weights), *map(_fed, arrays, cut.fed))))

    return float64.as_requested(request, run, functools.partial(_in_float64, cut))


def save_part(path: str, part: Part, optimize: bool, folder: str, request: Dict[str, Any]) -> str:
    """Save the part's weights in `folder`. Gives the source of a reproducer's `load`, which spells out its calls."""
    cut = parts.cut(_load_layered(path, request["allow_code"]), part)
    return script.write(cut, [x["name"] for x in part["inputs"]], _backend(optimize, request), folder)


def _backend(optimize: bool, request: Dict[str, Any]) -> str:
    return request["options"]["backend"] if optimize else "eager"


def _compiled(module: torch.nn.Module, backend: str) -> Callable:
    if backend != "eager":
        torch.compiler.reset()  # past a limit of compilations, torch would run eagerly
        module = torch.compile(module, backend=backend)
    return torch.no_grad()(module)


def _whole(program: torch.export.ExportedProgram, backend: str) -> Callable:
    """The graph as it was saved. Each run starts from the saved weights and buffers, as the export does."""
    fixed, inputs, positions = layers.fixed_inputs(program), layers.inputs_of(program), layers.output_positions(program)
    function, mutates = _compiled(program.graph_module, backend), layers.mutates(program)

    def run(arrays: List[np.ndarray]) -> List[np.ndarray]:
        values = {node: _fresh(value, mutates) for node, value in fixed.items()}
        values.update(zip(inputs, map(_fed, arrays, inputs)))
        results = function(*(values[node] for node in program.graph.find_nodes(op="placeholder")))
        return [tensors.to_array(results[position]) for position in positions]

    return run


def _in_float64(narrow: parts.Cut) -> Callable:
    cut = parts.in_float64(narrow)

    @torch.no_grad()
    def run(arrays: List[np.ndarray]) -> List[np.ndarray]:
        torch.set_default_dtype(torch.float64)
        try:
            results = cut.module(*map(_fresh, cut.weights), *map(parts.widened, map(_fed, arrays, cut.fed)))
        finally:
            torch.set_default_dtype(torch.float32)
        declared = (node.meta["val"] for node in cut.outputs)
        return [tensors.to_array(x.to(y.dtype) if torch.is_tensor(x) else x) for x, y in zip(results, declared)]

    return run


def _fresh(weight: Any, mutates: bool = False) -> Any:
    """A normalisation that is training changes its buffers, though its schema does not say so."""
    may_change = isinstance(weight, torch.Tensor) and (mutates or not isinstance(weight, torch.nn.Parameter))
    return weight.clone() if may_change else weight


def _fed(array: np.ndarray, node: Node) -> Any:
    return tensors.laid_out(tensors.to_tensor(array), tensors.layout_of(node.meta["val"]))
