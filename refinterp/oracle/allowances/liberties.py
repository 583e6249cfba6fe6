"""What an honest optimiser may do across nodes, which no single node's rule allows for."""

from collections.abc import Container, Mapping

import numpy as np

from refinterp.model.analysis import constant_nodes
from refinterp.model.dtypes import FLOAT64, is_float, is_half, precision
from refinterp.model.graph import Model, Node, element_type
from refinterp.model.values import Tensor, Typed, widen
from refinterp.oracle.allowances.rules import Bound

_LINEAR = {"Add", "Sub", "Mul", "Div", "Conv", "ConvTranspose", "MatMul", "Gemm", "BatchNormalization"}
_BEFORE_SOFTMAX = {"Add", "Cast", "Identity", "Reshape", "Max"}


class Liberties:
    def __init__(self, model: Model) -> None:
        self._model = model
        self._constants = model.weights.keys() | {name for node in constant_nodes(model) for name in node.writes}

    def bound(self, node: Node, inputs: Mapping[str, Typed], result: Typed) -> Bound | None:
        """The error that the node may add within a longer segment, beside its own."""
        if not is_float(result.dtype) or not isinstance(result.data, np.ndarray):
            return None
        unit = precision(result.dtype).unit
        if self.may_be_skipped(node, inputs, result):
            rounding = np.abs(widen(result.data)) * unit + precision(result.dtype).smallest
            rounding = np.where(widen(result.data) == widen(inputs[node.inputs[0]].data), 0.0, rounding)
            return Bound(2 * rounding, rounding * 0.75, 0.0)
        if node.op_type in ("Add", "Sub") and (constant := self._foldable_constant(node)):
            size = np.abs(widen(inputs[constant].data))
            if self._model.opsets.get("", 7) < 7:  # operands then lined up at any axis
                size = size.max(initial=0)
            else:
                size = np.where(_scale_exactly(*(widen(inputs[name].data) for name in node.inputs)), 0.0, size)
        elif node.op_type == "Sub" and self._subtracts_own_extreme(node):
            size = np.abs(widen(inputs[node.inputs[0]].data))
        else:
            return None
        return Bound(4 * unit * size, unit * size, 0.0)

    def adds_mask(self, node: Node, traced: Container[str]) -> bool:
        """Whether it is an Add whose result goes nowhere but into a Softmax, unseen."""
        is_add = (node.domain, node.op_type) == ("", "Add") and self._model.opsets[""] >= 7
        while is_add and len(node.writes) == 1 and node.writes[0] not in traced:
            consumers = self._model.consumers.get(node.writes[0], ())
            if len(consumers) != 1 or consumers[0].op_type not in _BEFORE_SOFTMAX:
                return bool(consumers) and all(consumer.op_type == "Softmax" for consumer in consumers)
            node = consumers[0]
        return False

    def _subtracts_own_extreme(self, node: Node) -> bool:
        """In x - max(x), a fused multiply-add may work x out again unrounded, so that the two no longer cancel."""
        source, reduction = (self._model.producers.get(name) for name in node.inputs)
        if source is None or reduction is None:
            return False
        return reduction.op_type in ("ReduceMax", "ReduceMin") and reduction.inputs[0] == node.inputs[0]

    def may_be_skipped(self, cast: Node, inputs: Mapping[str, Typed], result: Typed) -> bool:
        """Extra precision passes, so a Cast to a narrower float may be left out, unless an integer depends on it."""
        if cast.op_type not in ("Cast", "CastLike") or not is_float(result.dtype):
            return False
        source = inputs[cast.inputs[0]].dtype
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


def _scale_exactly(a: Tensor, b: Tensor) -> Tensor:
    """Where one is 0, or both are one power of two. Folding a factor in adds no error, as in (1 - mask) * -1e4."""
    a, b = np.abs(a), np.abs(b)
    return np.asarray((a == 0) | (b == 0) | ((a == b) & (np.frexp(a)[0] == 0.5)))
