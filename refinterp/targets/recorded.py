"""Tensors that were recorded elsewhere, as a target that shows those and can do nothing else."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from refinterp.errors import BadInput
from refinterp.model.graph import Model
from refinterp.model.values import Data, Trace
from refinterp.targets.interface import Capabilities, Session, Target
from refinterp.tensors.files import read_tensor_sets
from refinterp.tensors.tensor_set import TensorSet


class Recording(Target):
    """One run of the model. A recording of several has a `Recording` for each among its `iterations`."""

    can = Capabilities(runs=False, runs_any_graph=False)
    version = ""

    def __init__(self, name: str, tensors: Trace, iterations: Mapping[str, "Recording"] | None = None) -> None:
        self.name, self.tensors, self.settings, self.notes = name, tensors, {}, []
        self.iterations = iterations or {name: self}

    @classmethod
    def read(cls, name: str, paths: Sequence[Path], model: Model) -> "Recording":
        iterations, notes = {}, list[str]()
        for path in paths:
            for source, tensors in read_tensor_sets(
                path, model.outputs, model.types, "output", model.producers
            ).items():
                notes += tensors.notes
                if not tensors.keys() & model.producers.keys():
                    raise BadInput(
                        f"{source} holds no tensor that the model computes: it has {list(tensors)[:5]}, "
                        f"and the model's outputs are {list(model.outputs)[:5]}"
                    )
                iterations[source] = cls(name, tensors)
        recording = cls(name, {}, iterations)
        recording.notes += notes
        known = model.producers.keys() | model.inputs.keys() | model.weights.keys()
        if strangers := list({key: None for each in iterations.values() for key in each.tensors if key not in known}):
            recording.notes.append(
                f"{len(strangers)} recorded tensor(s) are not in the model, such as {strangers[0]!r}"
            )
        return recording

    def typed_like(self, examples: Trace) -> "Recording":
        """Raw files take their shapes and types from the examples, which are looked at only if there are such files."""
        return Recording(self.name, self.tensors.typed_like(examples)) if isinstance(self.tensors, TensorSet) else self

    def can_expose(self, name: str) -> bool:
        return name in self.tensors

    def load(self, model: Model, *, optimize: bool) -> Session:
        return _Replay({name: self.tensors[name] for name in model.outputs if name in self.tensors})

    def close(self) -> None:
        pass


class _Replay(Session):
    def __init__(self, tensors: Trace) -> None:
        self._tensors = tensors

    def run(self, feeds: Mapping[str, Data]) -> Trace:
        return self._tensors

    def close(self) -> None:
        pass
