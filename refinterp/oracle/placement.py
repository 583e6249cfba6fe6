"""Which operators ran on the host although a GPU was asked for."""

from collections.abc import Sequence
from typing import Protocol, runtime_checkable

from refinterp.model.values import Typed
from refinterp.oracle.call import Call
from refinterp.oracle.context import Evaluation, Scope


@runtime_checkable
class Accelerator(Protocol):
    launches: int


class Placement:
    """Runs nodes as `Evaluation.perform`, and notes whether they launched a kernel."""

    def __init__(self, device: Accelerator) -> None:
        self._device = device
        self._launched: dict[str, bool] = {}

    def __call__(self, call: Call, inputs: Sequence[Typed | None], scope: Scope, evaluation: Evaluation) -> list[Typed]:
        before, op_type = self._device.launches, call.node.op_type
        results = call.run(inputs, scope, evaluation)
        self._launched[op_type] = self._launched.get(op_type, False) or self._device.launches > before
        return results

    @property
    def host_operators(self) -> tuple[str, ...]:
        """The operator types of which no node has launched a kernel, sorted."""
        return tuple(sorted(op_type for op_type, launched in self._launched.items() if not launched))
