"""Runs nodes so that their tensors stay on a GPU, and notes which operators ran on the host instead."""

import copy
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Protocol, runtime_checkable

from refinterp.errors import RefinterpError
from refinterp.model.values import Tensor, Typed, map_tensors, tensors_in
from refinterp.oracle import kernels
from refinterp.oracle.call import Binder, Call
from refinterp.oracle.context import Evaluation, Scope, Subgraph


@runtime_checkable
class Accelerator(Protocol):
    """Kernels that fetch every result."""

    resident: Any
    """Kernels that leave them on the device. They also have the methods `adopt`, `fetch` and `holds`."""

    @property
    def launches(self) -> int: ...

    @property
    def bus_bytes(self) -> int: ...


class Placement:
    """Runs nodes as `Evaluation.perform`, while the accelerator's kernels are active.

    An operator first gets tensors on the device, which can't do all that an array can. If it fails on those, it runs
    again on host arrays, and that run's result or error counts.
    """

    def __init__(self, device: Accelerator) -> None:
        self.device = device
        self._used_device: dict[str, bool] = {}
        self._needs_host: set[Call] = set()

    def __call__(self, call: Call, inputs: Sequence[Typed | None], scope: Scope, evaluation: Evaluation) -> list[Typed]:
        before, op_type = self.device.launches, call.node.op_type
        results = self._run(call, inputs, scope, evaluation)
        stayed = any(self.device.resident.holds(tensor) for x in results for tensor in tensors_in(x.data))
        self._used_device[op_type] = self._used_device.get(op_type) or stayed or self.device.launches > before
        return list(map(self.adopted, results))

    def adopted(self, value: Typed) -> Typed:
        """The same value, which will cross the bus only once however many nodes read it."""
        return _mapped(self.device.resident.adopt, value)

    def fetched(self, value: Typed) -> Typed:
        return _mapped(self.device.resident.fetch, value)

    @property
    def host_operators(self) -> tuple[str, ...]:
        """The operator types of which no node has launched a kernel or left a result on the device, sorted."""
        return tuple(sorted(op_type for op_type, used in self._used_device.items() if not used))

    @property
    def repeated_operators(self) -> set[str]:
        """The operator types of which a node had to run again on host arrays."""
        return {call.node.op_type for call in self._needs_host}

    def _run(self, call: Call, inputs: Sequence[Typed | None], scope: Scope, evaluation: Evaluation) -> list[Typed]:
        if call.graphs and call.schema is None:  # a model-local function only hands its values on
            return call.run(inputs, scope, evaluation)
        if call.graphs:  # never tried twice, since nesting would multiply that. The nodes inside are placed themselves
            call = copy.copy(call)
            call.graphs = {name: partial(self._bind_fetching, bind) for name, bind in call.graphs.items()}
        elif call not in self._needs_host:
            draws = evaluation.draws
            try:
                with kernels.using(self.device.resident):
                    return call.run([x and self.adopted(x) for x in inputs], scope, evaluation)
            except RefinterpError:
                evaluation.draws = draws
        results = call.run([x and self.fetched(x) for x in inputs], scope, evaluation)
        if not call.graphs:
            self._needs_host.add(call)
        return results

    def _bind_fetching(self, bind: Binder, scope: Scope, evaluation: Evaluation) -> Subgraph:
        graph = bind(scope, evaluation)
        return replace(graph, run=lambda inputs: list(map(self.fetched, graph.run(inputs))))


def _mapped(function: Callable[[Tensor], Tensor], value: Typed) -> Typed:
    return Typed(map_tensors(function, value.data), value.dtype)
