"""A framework that runs a model in its own format, in a worker."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from refinterp.errors import BadInput
from refinterp.model.values import Data, Tensor, Trace, tensors_in
from refinterp.targets.catalog import Choice, frameworks
from refinterp.targets.install.environments import environment_for
from refinterp.targets.interface import Closable, Refused
from refinterp.targets.native.export import NativeModel
from refinterp.targets.onnx_target import SCRIPT_SECONDS
from refinterp.targets.workers.patience import Patience
from refinterp.targets.workers.worker import Held, Worker


def require_runnable(model: NativeModel, choices: Iterable[Choice]) -> None:
    """Each target must take the model as it is, or its ONNX form."""
    for choice in choices:
        if {model.format, "onnx"}.isdisjoint(choice.framework.formats):
            able = ", ".join(name for name, framework in frameworks().items() if model.format in framework.formats)
            raise BadInput(f"{choice.name} does not run {model.format} files such as {model.name}; use {able}")


class Backend(Closable):
    def __init__(
        self, model: NativeModel, choice: Choice, python: str | None, timeout: float | None, allow_code: bool
    ) -> None:
        framework = choice.framework
        if "onnx" in framework.formats and choice.version is None:
            # The exporter's environment is there already, and the ONNX importer's may be too old for the file.
            choice = Choice(replace(framework, environments=[model.family.recipe]))
        self._model, self._module = model, f"{framework.folder}.runner"
        self._request = {"format": model.format, "inputs": list(model.inputs), "allow_code": allow_code}
        self._required_version = choice.version if python else None
        self._patience = Patience(timeout, framework.slowness)
        self.worker = Worker(choice.name, environment_for(choice, python), f"{self._module}:describe", self._request)

    def description(self) -> dict[str, Any]:
        """What the runner's `describe` returned. Raises `TargetUnavailable`."""
        description: dict[str, Any] = self.worker.ready()
        if self._required_version not in (None, found := description["version"]):
            raise BadInput(
                f"--python has {self.worker.name} {found}, not {self._required_version}; drop one of the two"
            )
        return description

    def outputs(self, feeds: Mapping[str, Data]) -> Iterator[Trace]:
        """Run after run of the model as its users run it. Raises `TargetFailure`."""
        names = self._model.outputs
        for results in self._runs(None, feeds):
            if len(results) != len(names):
                raise Refused(f"the framework gave {len(results)} outputs for a model that has {len(names)}")
            yield dict(zip(names, results, strict=True))

    def layers(self, feeds: Mapping[str, Data]) -> Iterator[Trace]:
        """Run after run with every layer exposed. A tensor that the framework does not show is left out."""
        tensors = {name: native for layer in self._model.layers for name, native in layer.tensors.items()}
        for results in self._runs(list(tensors.values()), feeds):
            yield {name: results[native] for name, native in tensors.items() if native in results}

    def isolate(self, layer: str, x: Tensor, folder: Path) -> tuple[list[Tensor], str]:
        """Save a layer as a model of its own. Gives its outputs for `x`, and the source of a reproducer's `load`."""
        arguments = (str(self._model.path), layer, x, str(folder.absolute()), self._request)
        found = self._call(x.nbytes, f"{self._module}:isolate", *arguments)
        return found["outputs"], found["loader"]

    def run_script(self, path: Path) -> int:
        """The exit status of a Python script in the framework's environment."""
        environment, scratch = self.worker.environment, self.worker.scratch
        variables = environment.variables() | {"KERAS_HOME": str(scratch.folder)}
        return scratch.run([environment.python, str(path)], variables, SCRIPT_SECONDS)

    def close(self) -> None:
        self.worker.close()

    def _runs(self, tensors: list[str] | None, feeds: Mapping[str, Data]) -> Iterator[Any]:
        inputs = [feeds[name] for name in self._model.inputs]
        size = sum(tensor.nbytes for tensor in tensors_in([*inputs, *self._model.weights.values()]))
        run = self._call(size, f"{self._module}:prepare", str(self._model.path), tensors, self._request)
        while True:
            yield self._call(size, run, inputs)

    def _call(self, size: int, function: str | Held, *arguments: Any) -> Any:
        self.worker.ready()
        with self._patience.request(len(self._model.nodes), size) as seconds:
            return self.worker.call(function, *arguments, seconds=seconds)
