"""A PyTorch model as the original: a `.pt2` file in a worker, or a live module in this process."""

import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import ml_dtypes  # noqa: F401 (it teaches NumPy the names of its types)
import numpy as np

from refinterp import progress
from refinterp.checking.settings import Settings
from refinterp.comparison.originals.interface import Entry, Original, Port, Rejected, Run
from refinterp.comparison.ports import paired, paired_inputs, require_fitting
from refinterp.errors import BadInput
from refinterp.model.disk import first_bytes
from refinterp.model.graph import Model
from refinterp.model.values import Trace, Typed, widen
from refinterp.results import Place
from refinterp.targets.catalog import Family
from refinterp.targets.interface import Refused
from refinterp.targets.native.export import EXPORT_SECONDS, exporter_environment
from refinterp.targets.workers.messages import gist
from refinterp.targets.workers.worker import Worker


class TorchOriginal(Original):
    def __init__(
        self, name: str, version: str, ports: Sequence[Any], trace: Callable[[Trace], Any], converted: Model
    ) -> None:
        """`ports` and `trace` are as `converters.pytorch.tracing` has them. `trace` raises `Refused`."""
        self.name, self.version, self._trace, self._outputs = name, version, trace, dict.fromkeys(converted.outputs)
        own = [Port(n, shape and tuple(shape), dtype and np.dtype(dtype), needed) for n, shape, dtype, needed in ports]
        self.inputs, notes = paired_inputs(own, converted)
        self.notes: list[str] = notes
        self.resources = ExitStack()

    def run(self, feeds: Trace) -> Run:
        require_fitting(self.inputs, feeds)
        progress.working("running the original")
        try:
            traced = self._trace({port.name: feeds[name] for name, port in self.inputs.items()})
        except Refused as error:
            raise Rejected(f"the original can't run on these inputs: {error}") from error
        entries = list[Entry]()
        for record in traced["records"]:
            data = record["data"] if "data" in record else entries[record["same"]].value.data.reshape(record["shape"])
            place = Place(*record["place"]) if record["place"] else None
            parents = tuple(entries[number] for number in record["parents"])
            entries.append(
                Entry(Typed(widen(data), np.dtype(record["dtype"])), place, parents, place.name if place else "")
            )
        given = {name: traced["inputs"].get(port.name) for name, port in self.inputs.items()}
        inputs = {name: entries[number] for name, number in given.items() if number is not None}
        numbers = dict(traced["outputs"])
        results = {name: entries[numbers[port.name]] for name, port in self._paired(list(numbers)).items()}
        return Run(entries, inputs, results, traced["is_exact"])

    def _paired(self, names: Sequence[str]) -> dict[str, Port]:
        """An export may keep only some of the outputs that a model returns by name."""
        is_chosen = self._outputs.keys() <= set(names)
        pairs, _ = paired([Port(name, is_needed=not is_chosen) for name in names], self._outputs, "output")
        if left_out := [name for name in names if name not in {port.name for port in pairs.values()}]:
            self.notes.append(f"the converted model lacks the original's outputs {', '.join(left_out[:8])}")
        return pairs

    def close(self) -> None:
        self.resources.close()


def in_file(path: Path, family: Family, converted: Model, settings: Settings) -> Original:
    first_bytes(path)
    with ExitStack() as stack:
        environment, module = exporter_environment(family, settings.python), f"{family.folder}.tracing"
        worker = stack.enter_context(Worker(family.folder, environment, f"{module}:describe"))
        version = worker.ready()
        try:
            held = worker.call(f"{module}:open_file", str(path.absolute()), settings.allow_code, seconds=EXPORT_SECONDS)
        except Refused as failure:
            raise BadInput(f"{path} can't be loaded: {failure}") from None

        def call(*arguments: Trace) -> Any:
            return worker.call(held, *arguments, seconds=EXPORT_SECONDS)

        original = TorchOriginal(str(path), version, call(), call, converted)
        original.resources.push(stack.pop_all())
        return original


def is_of_torch(source: object) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(source, torch.nn.Module | torch.export.ExportedProgram)


def in_memory(source: Any, converted: Model) -> Original:
    from refinterp.converters.pytorch import tracing

    is_module = callable(getattr(source, "forward", None))
    traced: Any = tracing.Module(source, len(converted.inputs)) if is_module else tracing.Program(source)

    def trace(feeds: Trace) -> Any:
        try:
            return traced.run(feeds)
        except Exception as error:  # the user's own code, which may raise anything
            raise Refused(gist(type(error).__name__, str(error))) from error

    original = TorchOriginal(type(source).__name__, tracing.describe(), traced.ports, trace, converted)
    if is_module and any(module.training for module in source.modules()):
        original.notes.append("the module is in training mode, and was run in evaluation mode")
    return original


def without_torch(inputs: Any) -> Any:
    """The inputs, with an array in place of each torch tensor."""
    torch = sys.modules.get("torch")
    if torch is not None and isinstance(inputs, torch.Tensor):
        from refinterp.converters.pytorch.tensors import to_array

        return to_array(inputs.cpu())
    if torch is not None and isinstance(inputs, Mapping) and any(map(torch.is_tensor, inputs.values())):
        return {name: without_torch(value) for name, value in inputs.items()}
    return list(map(without_torch, inputs)) if torch is not None and isinstance(inputs, list | tuple) else inputs
