"""The nodes of a lowered model that only pass a tensor on, perhaps rounded."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from refinterp.loss.against.side import Side
from refinterp.loss.formats import Format, Half, Quantiser
from refinterp.model.dtypes import is_float, is_half
from refinterp.model.graph import Node
from refinterp.model.values import identical
from refinterp.oracle.attributes import named_type

QUANTISERS = ("QuantizeLinear", "DynamicQuantizeLinear")


@dataclass(frozen=True, eq=False)
class Link:
    """A rounding on the way from a tensor to its readers."""

    format: Format
    belongs_to: Literal["writer", "reader"]
    """Whether it is made because the tensor's writer is lowered, or only for a reader."""
    is_shared: bool = False
    """Every reader gets the rounded tensor while any of them is lowered, as after a DequantizeLinear."""


class Passage(NamedTuple):
    start: str
    link: Link | None


class Passages:
    def __init__(self, side: Side) -> None:
        self._side = side
        self._links: dict[tuple[Node, bool], Link] = {}

    def through(self, node: Node) -> Passage | None:
        """For a node that, if it starts from floats, gives those again."""
        if node.op_type == "Identity" and not node.domain:
            return Passage(node.inputs[0], None)
        if node.op_type == "Cast" and is_float(dtype := named_type(self._side.steps[node].call.attributes["to"])):
            link = Link(Half(dtype), "reader") if is_half(dtype) else None
            return Passage(node.inputs[0], link) if dtype.itemsize > 1 else None
        quantiser = self._side.model.producers.get(node.inputs[0]) if node.op_type == "DequantizeLinear" else None
        if quantiser is None or not self.undoes(node, quantiser):
            return None
        is_shared = node.outputs[0] not in self._side.added and quantiser.outputs[0] not in self._side.added
        if (quantiser, is_shared) not in self._links:
            self._links[quantiser, is_shared] = self._link(quantiser, node, is_shared)
        return Passage(quantiser.inputs[0], self._links[quantiser, is_shared])

    def undoes(self, node: Node, quantiser: Node) -> bool:
        if quantiser.op_type == "DynamicQuantizeLinear":
            return node.inputs == quantiser.outputs
        constants = self._side.constants
        if quantiser.op_type != "QuantizeLinear" or not {*quantiser.reads[1:], *node.reads[1:]} <= constants.keys():
            return False

        def parameter(of: Node, index: int) -> np.ndarray:
            is_given = index < len(of.inputs) and of.inputs[index]
            return np.asarray(constants[of.inputs[index]].data if is_given else 0, np.float64).ravel()

        return all(identical(parameter(node, index), parameter(quantiser, index)) for index in (1, 2))

    def _link(self, quantiser: Node, node: Node, is_shared: bool) -> Link:
        side, start = self._side, quantiser.inputs[0]
        format_ = Quantiser([side.steps[each].call for each in (quantiser, node)], side.constants)
        readers = [reader for reader in side.model.consumers[start] if reader.op_type not in ("Shape", "Size")]
        is_for_all = all(reader.op_type == "QuantizeLinear" for reader in readers)
        return Link(format_, "writer" if is_for_all else "reader", is_shared)
