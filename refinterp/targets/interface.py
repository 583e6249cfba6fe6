"""What a check needs from a target, and what a target may be unable to do."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Self

from refinterp.errors import RefinterpError

if TYPE_CHECKING:  # a worker is started before onnx is imported
    from refinterp.model.graph import Model
    from refinterp.model.lowering import Lowering
    from refinterp.model.values import Data, Trace


class TargetUnavailable(RefinterpError):
    """The framework can't be installed or started on this machine. The message says how to get it."""


class TargetFailure(RefinterpError):
    """The target did not run a model. It is ready for the next `load`, in a new process if need be."""

    def __init__(self, summary: str = "", last_output: str = "") -> None:
        super().__init__(f"{summary}; its last output: {last_output}" if last_output else summary)
        self.summary = summary
        """The message without the last output, which differs even between failures of one cause."""


class Refused(TargetFailure):
    """The framework raised an error. The message is its own, without its traceback."""


class CannotCut(Refused):
    """The target can't run this part of a model by itself. That says nothing against it."""


class Crashed(TargetFailure):
    """The worker died."""


class Hung(Crashed):
    """The worker did not answer in time, and was killed."""


@dataclass(frozen=True)
class Capabilities:
    """A step of the check that needs what a target can't do is skipped. `Target.can_expose` tells the rest."""

    runs: bool = True
    """It can be run again, on other inputs, and on parts of the model that end at tensors which it exposes."""
    runs_any_graph: bool = True
    """It also runs ONNX graphs that are no part of the model: with other weights or sizes, or a body by itself."""
    switches_optimiser: bool = True


@dataclass(frozen=True)
class Layer:
    name: str
    kind: str
    """The framework's word for it, such as "Conv2D"."""
    tensors: Mapping[str, str]
    """Its outputs over all its calls, from their names in ONNX to those in the framework."""
    module: str = ""
    line: str = ""
    """As in a `Place`, where the framework records them."""


class Closable(ABC):
    @abstractmethod
    def close(self) -> None: ...

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class Session(Closable):
    """A model that a target has loaded. State that the framework keeps from run to run stays in it."""

    precomputed: Collection[str] = ()
    """The outputs of the last run that a rewrite computed in place of the framework."""

    @abstractmethod
    def run(self, feeds: Mapping[str, Data]) -> Trace:
        """The model's outputs, which stay valid after the session is closed. Raises `TargetFailure`."""


class Target(Closable):
    """A running framework, or a recording of one. Closing it leaves no process and no temporary file."""

    name: str
    """As the user wrote it, without `@VERSION`."""
    version: str
    settings: Mapping[str, str]
    """The options in force, defaults included."""
    notes: list[str]
    """What the report must say, such as the rewrites that were made. Grows as models load, without duplicates."""
    can = Capabilities()
    layers: Sequence[Layer] = ()
    """For a model in the framework's own format, what the report names in place of nodes."""

    def note(self, text: str) -> None:
        if text not in self.notes:
            self.notes.append(text)

    def can_expose(self, name: str) -> bool:
        """Whether it is worth asking for this tensor. The target may still refuse."""
        return True

    @abstractmethod
    def load(self, model: Model, *, optimize: bool) -> Session:
        """With `optimize`, as the framework's users would load it; without, with its graph optimiser off.

        The model's outputs may lack types. Raises `TargetFailure`.
        """

    def write_loader(self, model: Model, folder: Path, *, optimize: bool) -> str:
        """Give a reproducer's Python source, and write what it needs into the folder that holds `model.onnx`.

        The source needs only the framework. It defines `load(path)`, which returns a function from
        `{input name: array}` to the list of outputs.
        """
        raise CannotCut("it can't be run")

    def lowerings(self, *, optimize: bool) -> list[Lowering]:
        """The lower precisions that the options in force ask for."""
        return []

    def standalone(self, model: Model) -> Model:
        """The model as a reproducer needs it: with the rewrites that `load` makes for this framework."""
        return model

    def run_script(self, arguments: Sequence[str]) -> int:
        """Run Python with these arguments in the framework's environment, and give the exit status."""
        raise CannotCut("it can't be run")

    def run_once(self, model: Model, feeds: Mapping[str, Data], *, optimize: bool) -> Trace:
        with self.load(model, optimize=optimize) as session:
            return session.run({name: feeds[name] for name in model.inputs})
