"""A framework that imports ONNX, running in a worker."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from refinterp.errors import BadInput
from refinterp.model.graph import Model
from refinterp.model.lowering import Lowering
from refinterp.model.values import Data, Trace, tensors_in
from refinterp.targets.catalog import CONVERTERS, Choice
from refinterp.targets.install.environments import environment_for
from refinterp.targets.interface import Crashed, Refused, Session, Target
from refinterp.targets.workers.model_files import ModelFiles
from refinterp.targets.workers.patience import Patience
from refinterp.targets.workers.worker import Held, Worker

SCRIPT_SECONDS = 120.0


class OnnxTarget(Target):
    def __init__(self, choice: Choice, options: Mapping[str, str], python: str | None, timeout: float | None) -> None:
        framework = self.framework = choice.framework
        self.name = choice.name
        self.settings = choice.settings(options)
        self.notes = []
        self.options = choice.worker_options(options)
        self.worker = Worker(self.name, environment_for(choice, python), framework.function("describe"), self.options)
        self.files = ModelFiles(self.worker.scratch.folder, external_data=framework.external_data)
        self._patience = Patience(timeout, framework.slowness)
        self._required_version = choice.version if python else None
        self._description: dict[str, Any] = {}

    @property
    def version(self) -> str:  # type: ignore[override]
        return str(self.description()["version"])

    def load(self, model: Model, *, optimize: bool) -> Session:
        return OnnxSession(self, model, optimize)

    def lowerings(self, *, optimize: bool) -> list[Lowering]:
        asked = (
            entry.lowering(self.settings) for entry in self.framework.precision if optimize or not entry.as_shipped
        )
        return [lowering for lowering in asked if lowering]

    def standalone(self, model: Model) -> Model:
        return self.with_readable_ir_version(model)

    def with_readable_ir_version(self, model: Model) -> Model:
        newest = self.description().get("ir_version")
        if newest is None or model.proto.ir_version <= newest or _needs_ir_version(model) > newest:
            return model
        self.note(f"the IR version was lowered to {newest}, the newest that this release reads")
        proto = model.copy_proto()
        proto.ir_version = newest
        return Model(proto, model.weights, model.name)

    def script(self, *, optimize: bool) -> str:
        source = (CONVERTERS / self.framework.folder / f"{self.framework.module}.py").read_text(encoding="utf-8")
        return f"{source}\n\ndef load(path):\n    return prepare(path, {optimize}, {self.options!r})\n"

    def run_script(self, arguments: Sequence[str]) -> int:
        environment = self.worker.environment
        seconds = max(SCRIPT_SECONDS, self._patience.seconds(0, 0))
        return self.worker.scratch.run([environment.python, *arguments], environment.variables(), seconds)

    def close(self) -> None:
        self.worker.close()

    def note(self, text: str) -> None:
        if text not in self.notes:
            self.notes.append(text)

    def call(self, function: str | Held, *arguments: Any, nodes: int, size: int) -> Any:
        self.worker.ready()
        try:
            with self._patience.request(nodes, size) as seconds:
                return self.worker.call(function, *arguments, seconds=seconds)
        except Crashed:
            self.note(f"the framework's output is in {self.worker.kept_log}")
            raise

    def description(self) -> dict[str, Any]:
        """What the converter's `describe` returned."""
        description = self._description = self._description or self.worker.ready()
        if self._required_version not in (None, found := description["version"]):
            raise BadInput(f"--python has {self.name} {found}, not {self._required_version}; drop one of the two")
        for note in description.get("notes", ()):
            self.note(note)
        return description


class OnnxSession(Session):
    def __init__(self, target: OnnxTarget, model: Model, optimize: bool) -> None:
        self._target, self._model, self._optimize = target, model, optimize
        self._loaded = target.with_readable_ir_version(model)
        self._size = sum(array.nbytes for array in model.weights.values())
        self._path = target.files.write(self._loaded)
        try:
            self._function = self._prepare()
        except BaseException:
            self._path.unlink(missing_ok=True)
            raise

    def run(self, feeds: Mapping[str, Data]) -> Trace:
        if not self._target.worker.holds(self._function):  # the process has been replaced
            self._function = self._prepare()
        fed = {new: feeds[old] for old, new in zip(self._model.inputs, self._loaded.inputs, strict=True)}
        size = self._size + sum(tensor.nbytes for tensor in tensors_in(list(fed.values())))
        results = self._target.call(self._function, fed, nodes=len(self._model.nodes), size=size)
        if len(results) != len(self._model.outputs):
            raise Refused(f"the framework gave {len(results)} outputs for a model that has {len(self._model.outputs)}")
        results = [np.asarray(x) if isinstance(x, int | float) else x for x in results]
        return dict(zip(self._model.outputs, results, strict=True))

    def close(self) -> None:
        self._target.worker.release(self._function)
        self._path.unlink(missing_ok=True)

    def _prepare(self) -> Held:
        target = self._target
        arguments = (str(self._path), self._optimize, target.options)
        nodes = len(self._model.nodes)
        return target.call(target.framework.function("prepare"), *arguments, nodes=nodes, size=self._size)


def _needs_ir_version(model: Model) -> int:
    """An older reader refuses the element types that it doesn't know, but would silently skip these fields."""
    functions = model.proto.functions
    if any(function.overload for function in functions):
        return 10
    return 9 if any(function.attribute_proto for function in functions) else 3
