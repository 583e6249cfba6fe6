"""Runs a program or a live module for a comparison, and gives every tensor with its place.

A `Traced` has `ports`, each a name, a shape, a type and whether it is needed. `run` takes arrays by those names.
"""

import contextlib
import inspect
import linecache
import os
import sys
from typing import Any, Callable, Dict, Iterator, List, Mapping, Sequence, Tuple

import numpy as np
import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils import _pytree as pytree

from . import archive, layers, tensors
from .places import Place, place_of
from .shadows import Recorder

_TORCH, _HERE = (os.path.dirname(file) + os.sep for file in (torch.__file__, __file__))
_BY_NAME = (inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.KEYWORD_ONLY)


def describe() -> str:
    return "torch " + torch.__version__.partition("+")[0]


def open_file(path: str, allow_code: bool) -> Callable:
    """For a worker: a function that gives the ports if it has no argument, and else runs the program."""
    traced = Program(archive.load(path, allow_code))
    return lambda *arrays: traced.run(*arrays) if arrays else traced.ports


@contextlib.contextmanager
def _recording(recorder: Recorder) -> Iterator[None]:
    """Without the fused kernels for attention, whose insides would not show."""
    had_fast_path = torch.backends.mha.get_fastpath_enabled()
    torch.backends.mha.set_fastpath_enabled(False)
    try:
        with torch.inference_mode(False), torch.no_grad(), sdpa_kernel(SDPBackend.MATH), recorder:
            yield
    finally:
        torch.backends.mha.set_fastpath_enabled(had_fast_path)


def _answer(recorder: Recorder, inputs: Dict[str, int], outputs: Sequence[Tuple[str, Any]]) -> Dict[str, Any]:
    results = [[name, recorder.result(torch.as_tensor(value))] for name, value in outputs]
    return {"records": recorder.records, "inputs": inputs, "outputs": results, "is_exact": recorder.is_exact}


class Program(torch.fx.Interpreter):
    def __init__(self, program: torch.export.ExportedProgram) -> None:
        super().__init__(program.graph_module)
        self.extra_traceback = False
        self._program, self._inputs = program, {node.name: node for node in layers.inputs_of(program)}
        self._node = next(iter(program.graph.nodes))
        self.ports = list(map(_port_of, self._inputs.values()))

    def run_node(self, node: torch.fx.Node) -> Any:
        self._node = node
        return super().run_node(node)

    def run(self, arrays: Mapping[str, np.ndarray]) -> Dict[str, Any]:  # type: ignore[override]
        self._require_in_range(arrays)
        recorder, program = Recorder(lambda _: place_of(self._node)), self._program
        values = {
            node: x.clone()
            if torch.is_tensor(x) and (layers.mutates(program) or not isinstance(x, torch.nn.Parameter))
            else x
            for node, x in layers.fixed_inputs(program).items()
        }
        fed = {name: _fed(array, self._inputs[name].meta["val"]) for name, array in arrays.items()}
        inputs = {name: recorder.given(x) for name, x in fed.items() if torch.is_tensor(x)}
        arguments = [values.get(node, fed.get(node.name)) for node in program.graph.find_nodes(op="placeholder")]
        with _recording(recorder):
            results = super().run(*arguments, enable_io_processing=False)
        positions = enumerate(layers.output_positions(program), 1)
        return _answer(recorder, inputs, [(f"output {number}", results[at]) for number, at in positions])

    def _require_in_range(self, arrays: Mapping[str, np.ndarray]) -> None:
        """A program says nothing of other sizes than it was exported for. A least size of 2 marks a dynamic one."""
        sizes: Dict[Any, int] = {}
        for name, array in arrays.items():
            for size, declared in zip(array.shape, getattr(self._inputs[name].meta["val"], "shape", ())):
                if isinstance(declared, torch.SymInt):
                    symbol = declared.node.expr
                    limits = self._program.range_constraints.get(symbol)
                    is_outside = limits is not None and (size > limits.upper or size < limits.lower > 2)
                    if is_outside or sizes.setdefault(symbol, size) != size:
                        raise ValueError(f"it was not exported for {name} of the shape {list(array.shape)}")


def _port_of(node: torch.fx.Node) -> List[Any]:
    value = node.meta["val"]
    if not torch.is_tensor(value) or value.is_complex():
        return [node.name, None, None, bool(node.users)]
    dtype = tensors.to_array(torch.empty(0, dtype=value.dtype)).dtype.name
    return [node.name, [size if isinstance(size, int) else None for size in value.shape], dtype, bool(node.users)]


def _fed(array: np.ndarray, example: Any) -> Any:
    value = tensors.laid_out(tensors.to_tensor(array), tensors.layout_of(example))
    return value.to(example.device, example.dtype) if torch.is_tensor(value) else value


class Module:
    """It runs as in an export, in evaluation mode, and is left as it was."""

    def __init__(self, module: torch.nn.Module, count: int) -> None:
        """`count` inputs are given to a `forward` that does not name its parameters."""
        self._module, self._stack = module, [""]
        self._paths = {id(inner): path for path, inner in module.named_modules()}
        try:
            parameters = [p for p in inspect.signature(module.forward).parameters.values() if p.kind != p.VAR_KEYWORD]
        except (TypeError, ValueError):  # TorchScript
            parameters = []
        self._is_by_name = bool(parameters) and all(parameter.kind in _BY_NAME for parameter in parameters)
        named = [[p.name, None, None, p.default is p.empty] for p in parameters]
        self.ports = named if self._is_by_name else [[f"input {n + 1}", None, None, True] for n in range(count)]

    def run(self, arrays: Mapping[str, np.ndarray]) -> Dict[str, Any]:
        recorder, weight = Recorder(self._place), next(self._module.parameters(), torch.empty(0))
        fed = {name: tensors.to_tensor(array).to(weight.device) for name, array in arrays.items()}
        inputs = {name: recorder.given(x) for name, x in fed.items()}
        with self._watched(), _recording(recorder):
            results = self._module(**fed) if self._is_by_name else self._module(*fed.values())
        return _answer(recorder, inputs, _named(results))

    @contextlib.contextmanager
    def _watched(self) -> Iterator[None]:
        def enter(module: torch.nn.Module, _: Any) -> None:
            self._stack.append(self._paths.get(id(module), self._stack[-1]))

        def leave(*_: Any) -> None:
            self._stack.pop()

        modes = {module: module.training for module in self._module.modules()}
        buffers = [(m, name, x, x.clone()) for m in modes for name, x in m.named_buffers(recurse=False)]
        hooks = torch.nn.modules.module
        with hooks.register_module_forward_pre_hook(enter), hooks.register_module_forward_hook(leave, always_call=True):
            try:
                self._module.eval()
                yield
            finally:
                for module, was_training in modes.items():
                    module.training = was_training
                for module, name, buffer, saved in buffers:
                    if not torch.equal(buffer, saved):
                        buffer.detach().resize_as_(saved).copy_(saved)
                    module._buffers[name] = buffer

    def _place(self, func: Any) -> Place:
        operator = str(func).removesuffix(".default")
        return Place(operator.split(".")[1] if "." in operator else operator, operator, self._stack[-1], _line())


def _line() -> str:
    """The innermost line of the model's own source that is running."""
    frame: Any = sys._getframe()
    while frame is not None and frame.f_code is not Module.run.__code__:
        file = frame.f_code.co_filename
        if not file.startswith((_TORCH, _HERE)):
            code = linecache.getline(file, frame.f_lineno).strip()[:200]
            return f"{os.path.basename(file)}:{frame.f_lineno}" + f": {code}" * bool(code)
        frame = frame.f_back
    return ""


def _named(results: Any) -> List[Tuple[str, torch.Tensor]]:
    """The tensors in the order of an export. One that a mapping holds directly keeps its key."""
    items = results.items() if isinstance(results, Mapping) else [(None, results)]
    flat = [(key if leaf is value else None, leaf) for key, value in items for leaf in pytree.tree_leaves(value)]
    kept = [(key, leaf) for key, leaf in flat if isinstance(leaf, (torch.Tensor, int, float))]
    return [(key if isinstance(key, str) else f"output {number}", leaf) for number, (key, leaf) in enumerate(kept, 1)]
