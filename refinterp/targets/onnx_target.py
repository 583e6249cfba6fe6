"""A framework that imports ONNX, running in a worker."""

from collections.abc import Mapping
from pathlib import Path

from refinterp.model.graph import Model
from refinterp.model.lowering import Lowering
from refinterp.model.pages import release_pages
from refinterp.model.values import Data, Trace
from refinterp.targets.catalog import CONVERTERS, Choice
from refinterp.targets.interface import Capabilities, Session
from refinterp.targets.workers.model_files import ModelFiles
from refinterp.targets.workers.target import WorkerSession, WorkerTarget
from refinterp.targets.workers.worker import Held


class OnnxTarget(WorkerTarget):
    def __init__(self, choice: Choice, options: Mapping[str, str], python: str | None, timeout: float | None) -> None:
        self.settings, self.options = choice.settings(options), choice.worker_options(options)
        super().__init__(choice, self.settings, python, timeout, choice.framework.function("describe"), self.options)
        self.files = ModelFiles(self.worker.scratch.folder, external_data=choice.framework.external_data)

    @property
    def can(self) -> Capabilities:  # type: ignore[override]
        return Capabilities(switches_optimiser=self.description().get("switches_optimiser", True))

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

    def write_loader(self, model: Model, folder: Path, *, optimize: bool) -> str:
        source = (CONVERTERS / self.framework.folder / f"{self.framework.module}.py").read_text(encoding="utf-8")
        return f"{source}\n\ndef load(path):\n    return prepare(path, {optimize}, {self.options!r})\n"


class OnnxSession(WorkerSession):
    target: OnnxTarget

    def __init__(self, target: OnnxTarget, model: Model, optimize: bool) -> None:
        loaded = target.with_readable_ir_version(model)
        with target.worker.scratch.needing_space():
            self._path, self._to_find_weights = target.files.write(loaded, target.description())
        self._optimize = optimize
        try:
            super().__init__(target, loaded)
        except BaseException:
            self._path.unlink(missing_ok=True)
            raise

    def prepare(self) -> Held:
        target = self.target
        release_pages(self.model.stored.values())  # the framework is about to make its own form of the weights
        arguments = str(self._path), self._optimize, {**target.options, **self._to_find_weights}
        return target.call(target.framework.function("prepare"), *arguments, model=self.model)

    def run(self, feeds: Mapping[str, Data]) -> Trace:
        return self.results({name: feeds[name] for name in self.model.inputs}, self.model.outputs)

    def close(self) -> None:
        super().close()
        self._path.unlink(missing_ok=True)


def _needs_ir_version(model: Model) -> int:
    """An older reader refuses the element types that it doesn't know, but would silently skip these fields."""
    functions = model.proto.functions
    if any(function.overload for function in functions):
        return 10
    return 9 if any(function.attribute_proto for function in functions) else 3
