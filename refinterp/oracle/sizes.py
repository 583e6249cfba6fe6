"""Exporters work out every Reshape's size anew, in many tiny nodes. Their results are kept from one run to the next."""

import operator
from collections.abc import Sequence

import numpy as np

from refinterp.model.graph import Node
from refinterp.model.tensors import read_only
from refinterp.model.values import Typed
from refinterp.oracle.call import Call

_MOST_ELEMENTS = 64


class KnownSizes:
    """A node's last results hold while it gets the very same input objects, or for Shape the same shape."""

    def __init__(self) -> None:
        self._last: dict[Node, tuple[Sequence[object], list[Typed]]] = {}

    def recall(self, node: Node, inputs: Sequence[Typed | None]) -> list[Typed] | None:
        if (last := self._last.get(node)) is None:
            return None
        key, results = last
        is_same = key == _shape(inputs[0]) if node.op_type == "Shape" else all(map(operator.is_, key, inputs))
        return results if is_same else None

    def remember(self, call: Call, inputs: Sequence[Typed | None], results: list[Typed]) -> list[Typed]:
        is_pure = not (call.operator.wants_context or call.graphs or call.node.domain)
        key, kept = (_shape(inputs[0]), results) if call.node.op_type == "Shape" else (inputs, [*inputs, *results])
        if is_pure and key is not None and all(x is None or _is_small(x) for x in kept):
            results = [Typed(read_only(np.array(x.data)), x.dtype) for x in results]
            self._last[call.node] = key, results
        return results


def _shape(x: Typed | None) -> tuple[int, ...] | None:
    return x.data.shape if x is not None and isinstance(x.data, np.ndarray) else None


def _is_small(x: Typed) -> bool:
    return isinstance(x.data, np.ndarray) and x.data.size <= _MOST_ELEMENTS
