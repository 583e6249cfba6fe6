"""What the targets have in common whose framework runs in a worker."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any
from weakref import WeakSet

import numpy as np

from refinterp.errors import BadInput
from refinterp.model.graph import Model
from refinterp.model.origins import SourceFile, require_intact
from refinterp.model.values import Data, Trace, tensors_in
from refinterp.targets.catalog import Choice
from refinterp.targets.install.environments import environment_for
from refinterp.targets.interface import CannotCut, Crashed, Refused, Session, Target
from refinterp.targets.workers.head_start import worker_for
from refinterp.targets.workers.patience import Patience
from refinterp.targets.workers.worker import Held, Raised

SCRIPT_SECONDS = 120.0


class WorkerTarget(Target):
    def __init__(
        self,
        choice: Choice,
        settings: Mapping[str, str],
        python: str | None,
        timeout: float | None,
        describe: str,
        request: Any,
    ) -> None:
        self.name, self.framework, self.notes = choice.name, choice.framework, []
        self.worker = worker_for(self.name, environment_for(choice, python), describe, request)
        self._patience = Patience(timeout, choice.framework.slowness_with(settings))
        self._required_version = choice.version if python else None
        self._description: dict[str, Any] = {}
        self._source_files = WeakSet[SourceFile]()

    @property
    def version(self) -> str:  # type: ignore[override]
        return str(self.description()["version"])

    def run_script(self, arguments: Sequence[str]) -> int:
        environment, scratch = self.worker.environment, self.worker.scratch
        variables = environment.variables() | {"KERAS_HOME": str(scratch.folder)}  # Keras writes its settings there
        seconds = max(SCRIPT_SECONDS, self._patience.seconds(0, 0))
        return scratch.run([environment.python, *arguments], variables, seconds)

    def close(self) -> None:
        self.worker.close()

    def __exit__(self, *error: object) -> None:
        """The last results are judged after the last call, and a file may have changed in between."""
        self.close()
        if not any(error):
            require_intact(self._source_files)

    def call(self, function: str | Held, *arguments: Any, model: Model, fed: Sequence[Data] = ()) -> Any:
        """Call a function in the worker. The model and the fed tensors tell how long it may take.

        If a file of the model has changed, neither a result nor a failure is the framework's: that is `BadInput`.
        """
        self.worker.ready()
        self._source_files |= model.source_files
        require_intact(model.source_files)
        size = model.weight_bytes + sum(tensor.nbytes for tensor in tensors_in(list(fed)))
        try:
            with self._patience.request(len(model.proto.graph.node), size) as seconds:
                # The oracle works meanwhile, and reading a map of a file that was cut short would kill this process.
                guard = partial(require_intact, model.source_files)
                return self.worker.call(function, *arguments, seconds=seconds, guard=guard)
        except Crashed:
            self.note(f"the framework's output is in {self.worker.kept_log}")
            raise
        except Raised as raised:
            if raised.kind == Crashed.__name__:  # a program that the converter started has died
                self.note(f"the framework's output is in {self.worker.kept_log}")
                raise Crashed(str(raised)) from None
            raise CannotCut(str(raised)) if raised.kind == CannotCut.__name__ else raised from None
        finally:
            require_intact(model.source_files)

    def description(self) -> dict[str, Any]:
        """What the converter's `describe` returned. Raises `TargetUnavailable`."""
        description = self._description = self._description or self.worker.ready()
        if self._required_version not in (None, found := description["version"]):
            raise BadInput(f"--python has {self.name} {found}, not {self._required_version}; drop one of the two")
        for note in description.get("notes", ()):
            self.note(note)
        return description


class WorkerSession(Session):
    """A model that a function in the worker runs."""

    def __init__(self, target: WorkerTarget, model: Model) -> None:
        self.target, self.model = target, model
        self._function = self.prepare()

    @abstractmethod
    def prepare(self) -> Held:
        """Load the model in the worker."""

    def results(self, fed: Mapping[str, Data] | list[Data], names: Sequence[str]) -> Trace:
        """Run the model, and give its results these names."""
        if not self.target.worker.holds(self._function):  # the process has been replaced
            self._function = self.prepare()
        tensors = list(fed.values()) if isinstance(fed, Mapping) else fed
        results = self.target.call(self._function, fed, model=self.model, fed=tensors)
        if len(results) != len(names):
            raise Refused(f"the framework gave {len(results)} outputs for a model that has {len(names)}")
        return {
            name: np.asarray(x) if isinstance(x, int | float) else x for name, x in zip(names, results, strict=True)
        }

    def close(self) -> None:
        self.target.worker.release(self._function)
