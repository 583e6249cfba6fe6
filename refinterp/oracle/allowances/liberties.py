"""What an honest optimiser may do across nodes, which no single node's rule allows for."""

from collections.abc import Mapping

import numpy as np

from refinterp.model.analysis import constant_nodes
from refinterp.model.dtypes import FLOAT64, is_float, is_half, precision
from refinterp.model.graph import Model, Node, element_type
from refinterp.model.values import Typed, widen
from refinterp.oracle.allowances.rules import Bound

_LINEAR = {"Add", "Sub", "Mul", "Div", "Conv", "ConvTranspose", "MatMul", "Gemm", "BatchNormalization"}


class Liberties:
    def __init__(self, model: Model) -> None:
        self._model = model
        self._constants = model.weights.keys() | {name for node in constant_nodes(model) for name in node.writes}

    def bound(self, node: Node, inputs: Mapping[str, Typed], result: Typed) -> Bound | None:
        """What takes the place of the node's own bound within a longer segment, if anything does."""
        if not is_float(result.dtype) or not isinstance(result.data, np.ndarray):
            return None
        unit = precision(result.dtype).unit
        if node.op_type in ("Cast", "CastLike") and self._may_be_skipped(node, inputs[node.inputs[0]].dtype, result):
            return Bound(np.abs(widen(result.data)) * (2 * unit) + precision(result.dtype).smallest)
        if node.op_type in ("Add", "Sub") and (constant := self._foldable_constant(node)):
            size = np.abs(widen(inputs[constant].data))
            if self._model.opsets.get("", 7) < 7:  # operands then lined up at any axis
                size = size.max(initial=0)
        elif node.op_type == "Sub" and self._subtracts_own_extreme(node):
            size = np.abs(widen(inputs[node.inputs[0]].data))
        else:
            return None
        return Bound(np.maximum(np.abs(widen(result.data)), size) * (4 * unit))

    def _subtracts_own_extreme(self, node: Node) -> bool:
        """In x - max(x), a fused multiply-add may work x out again unrounded, so that the two no longer cancel."""
        source, reduction = (self._model.producers.get(name) for name in node.inputs)
        if source is None or reduction is None:
            return False
        return reduction.op_type in ("ReduceMax", "ReduceMin") and reduction.inputs[0] == node.inputs[0]

    def _may_be_skipped(self, cast: Node, source: np.dtype, result: Typed) -> bool:
        """Extra precision passes, so a Cast to a narrower float may be left out, unless an integer depends on it."""
        narrows = is_float(source) and precision(source).unit < precision(result.dtype).unit
        return narrows and (is_half(result.dtype) or result.dtype == np.float32) and self._stays_float(cast)

    def _stays_float(self, cast: Node) -> bool:
        for consumer in self._model.consumers.get(cast.writes[0], ()):
            if consumer.op_type in ("Floor", "Ceil", "Round"):
                return False
            if consumer.op_type == "Cast":
                result = self._model.types.get(consumer.writes[0])
                if result is None or not is_float(element_type(result) or FLOAT64) or not self._stays_float(consumer):
                    return False
        return True

    def _foldable_constant(self, node: Node) -> str | None:
        """(x + a) * s - b may become x * s + (a * s - b), which rounds at the size of the constants."""
        producers = [self._model.producers.get(name) for name in node.reads if name not in self._constants]
        neighbours = [*filter(None, producers), *self._model.consumers.get(node.writes[0], ())]
        if producers and any(neighbour.op_type in _LINEAR for neighbour in neighbours):
            return next((name for name in node.reads if name in self._constants), None)
        return None
