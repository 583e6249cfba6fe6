"""The options with which a framework's optimiser can be restrained, and the same target with one of them set."""

import copy
import json
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

from refinterp.model.graph import Model
from refinterp.targets.interface import Target, TargetFailure
from refinterp.targets.onnx_target import OnnxTarget

_SECONDS = 120.0


@dataclass(frozen=True)
class Switch:
    key: str
    value: str
    usage: str
    """How to set it in the framework's own API."""
    passes: tuple[str, ...] = ()
    """Those that it turns off by name, beyond the ones that the user did."""

    @property
    def option(self) -> str:
        return f"{self.key}={self.value}"


class Switches:
    """Asks the module that `switches` names in the `framework.toml`. That may raise `TargetFailure`."""

    def __init__(self, target: OnnxTarget) -> None:
        self._target, self._key = target, target.framework.switches["option"]

    @classmethod
    def of(cls, target: Target) -> Self | None:
        return cls(target) if isinstance(target, OnnxTarget) and target.framework.switches else None

    @property
    def passes(self) -> list[str]:
        """Those that are still on. Where turning off either of two removes a fault, the earlier one is to blame."""
        return [name for name in self._answer["passes"] if name not in self._answer["disabled"]]

    @property
    def unknown(self) -> list[str]:
        """The names that the user turned off, and that no known pass has."""
        disabled = self._answer["disabled"] if self._key in self._target.settings else ()
        return [name for name in disabled if name not in self._answer["passes"]]

    @property
    def others(self) -> list[Switch]:
        """The switches that name no pass, the mildest first."""
        return [Switch(*setting) for setting in self._answer["settings"]]

    def without(self, passes: Iterable[str]) -> Switch:
        names = tuple(sorted(passes))
        return Switch(self._key, json.dumps([*self._answer["disabled"], *names]), self._answer["usage"], names)

    def target(self, *switches: Switch) -> OnnxTarget:
        """It shares the worker of the target itself, so it is not to be closed."""
        other, changes = copy.copy(self._target), {switch.key: switch.value for switch in switches}
        other.settings, other.options = {**other.settings, **changes}, other.options | changes
        return other

    def applied(self, model: Model, *switches: Switch) -> list[str]:
        """The passes that change the model's graph, as far as the framework tells."""
        target, readable = self.target(*switches), self._target.standalone(model)
        with target.worker.scratch.needing_space():
            path, to_find_weights = target.files.write(readable, target.description())
        options = {**target.options, **to_find_weights}
        try:
            return list(target.call(_function(target, "applied"), str(path), options, model=readable))
        except TargetFailure:
            return []
        finally:
            path.unlink()

    @cached_property
    def _answer(self) -> Any:
        return self._target.worker.call(_function(self._target, "switches"), self._target.options, seconds=_SECONDS)


def _function(target: OnnxTarget, name: str) -> str:
    return f"{target.framework.folder}.{target.framework.switches['module']}:{name}"
