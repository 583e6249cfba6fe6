"""A framework that runs a model in its own format. It is handed parts of the ONNX form, and runs their layers."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

from refinterp.errors import BadInput
from refinterp.model.dtypes import FLOAT32
from refinterp.model.graph import Model, element_type
from refinterp.model.tensors import declared_shape
from refinterp.model.values import Data, Trace
from refinterp.targets.catalog import Choice, frameworks
from refinterp.targets.interface import CannotCut, Capabilities, Session
from refinterp.targets.native.export import NativeModel
from refinterp.targets.workers.target import WorkerSession, WorkerTarget
from refinterp.targets.workers.worker import Held


def require_runnable(model: NativeModel, choices: Iterable[Choice]) -> None:
    """Each target must take the model as it is, or its ONNX form."""
    for choice in choices:
        if {model.format, "onnx"}.isdisjoint(choice.framework.formats):
            able = ", ".join(name for name, framework in frameworks().items() if model.format in framework.formats)
            raise BadInput(f"{choice.name} does not run {model.format} files such as {model.name}; use {able}")


class NativeTarget(WorkerTarget):
    can = Capabilities(runs_any_graph=False)

    def __init__(
        self,
        model: NativeModel,
        choice: Choice,
        python: str | None,
        timeout: float | None,
        allow_code: bool,
        *,
        options: Mapping[str, str] | None = None,
        in_float64: bool | Literal["only"] = False,
    ) -> None:
        """With `in_float64`, a framework that can do so computes parts in float64, and rounds their results once.

        With "only", it refuses the parts that it would have to compute in the declared types.
        """
        framework, self._options = choice.framework, choice.settings(options or {})
        if "onnx" in framework.formats and choice.version is None and model.family.recipe:
            # The exporter's environment is there already, and the ONNX importer's may be too old for the file.
            choice = Choice(replace(framework, environments=[model.family.recipe]))
        self.model, self.layers, self._module = model, model.layers, f"{framework.folder}.runner"
        self._request = {
            "format": model.format,
            "inputs": list(model.inputs),
            "allow_code": allow_code,
            "options": self._options,
            "float64": in_float64,
        }
        self._native_names = {name: native for layer in model.layers for name, native in layer.tensors.items()}
        super().__init__(choice, self._options, python, timeout, f"{self._module}:describe", self._request)
        self.notes += model.notes

    @property
    def settings(self) -> Mapping[str, str]:  # type: ignore[override]
        return self._options | self.description().get("settings", {})

    def can_expose(self, name: str) -> bool:
        return name in self._native_names

    def load(self, model: Model, *, optimize: bool) -> Session:
        whole = self.model
        is_whole = optimize and (list(model.inputs), model.outputs) == (list(whole.inputs), whole.outputs)
        arguments = str(whole.path), None if is_whole else self._part(model), optimize, self._request
        return _NativeSession(self, model, f"{self._module}:prepare", arguments, is_whole)

    def write_loader(self, model: Model, folder: Path, *, optimize: bool) -> str:
        arguments = str(self.model.path), self._part(model), optimize, str(folder.absolute()), self._request
        return str(self.call(f"{self._module}:save_part", *arguments, model=model))

    def _part(self, model: Model) -> dict[str, Any]:
        """What the runner needs to know of a part of the ONNX form."""
        if any(self.model.weights.get(name) is not weight for name, weight in model.weights.items()):
            raise CannotCut("a native model runs with its own weights only")
        for name in (*model.inputs, *model.outputs):
            if name not in self._native_names and name not in self.model.inputs:
                raise CannotCut(f"{name!r} lies inside a layer")
        inputs = [
            {
                "name": name,
                "native": self._native_names.get(name),
                "dtype": (element_type(type_) or FLOAT32).name,
                "shape": [size if isinstance(size, int) else None for size in declared_shape(type_) or ()],
            }
            for name, type_ in model.inputs.items()
        ]
        return {"inputs": inputs, "outputs": [self._native_names[name] for name in _computed(model)]}


def _computed(model: Model) -> list[str]:
    return [name for name in model.outputs if name not in model.inputs]


class _NativeSession(WorkerSession):
    def __init__(
        self, target: NativeTarget, model: Model, function: str, arguments: tuple[Any, ...], is_whole: bool
    ) -> None:
        self._call = function, *arguments
        self._outputs = list(model.outputs) if is_whole else _computed(model)
        super().__init__(target, model)

    def prepare(self) -> Held:
        return self.target.call(*self._call, model=self.model)

    def run(self, feeds: Mapping[str, Data]) -> Trace:
        return self.results([feeds[name] for name in self.model.inputs], self._outputs)
