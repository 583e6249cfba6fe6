"""What `check` needs from a framework."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from typing import Self

from refinterp.errors import RefinterpError
from refinterp.model.graph import Model
from refinterp.model.lowering import Lowering
from refinterp.model.values import Data, Trace


class TargetUnavailable(RefinterpError):
    """The framework can't be installed or started on this machine. The message says how to get it."""


class TargetFailure(RefinterpError):
    """The target did not run a model. It is ready for the next `load`, in a new process if need be."""


class Refused(TargetFailure):
    """The framework raised an error. The message is its own, cut to the line that matters."""


class Crashed(TargetFailure):
    """The worker died."""


class Hung(Crashed):
    """The worker did not answer in time, and was killed."""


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
    """A running framework. Closing it leaves no process and no temporary file."""

    name: str
    """As the user wrote it, without `@VERSION`."""
    version: str
    settings: Mapping[str, str]
    """The options in force, defaults included."""
    notes: list[str]
    """What the report must say, such as the rewrites that were made. Grows as models load, without duplicates."""

    @abstractmethod
    def load(self, model: Model, *, optimize: bool) -> Session:
        """With `optimize`, as the framework's users would load it; without, with its graph optimiser off.

        The model's outputs may lack types. Raises `TargetFailure`.
        """

    @abstractmethod
    def script(self, *, optimize: bool) -> str:
        """Python source that needs only the framework, for a reproducer.

        It defines `load(path)`, which returns a function from `{input name: array}` to the list of outputs.
        """

    def lowerings(self, *, optimize: bool) -> list[Lowering]:
        """The lower precisions that the options in force ask for."""
        return []

    def standalone(self, model: Model) -> Model:
        """The model as `script` needs it: with the rewrites that `load` makes for this framework."""
        return model

    @abstractmethod
    def run_script(self, arguments: Sequence[str]) -> int:
        """Run Python with these arguments in the framework's environment, and give the exit status."""

    def run_once(self, model: Model, feeds: Mapping[str, Data], *, optimize: bool) -> Trace:
        with self.load(model, optimize=optimize) as session:
            return session.run({name: feeds[name] for name in model.inputs})
