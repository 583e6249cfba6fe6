"""Spells out each integer operator as DequantizeLinear, a float operator and QuantizeLinear.

Every form of quantisation then looks like QDQ, whose roundings can be switched off one by one. An operator that isn't
known here stays whole.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import onnx
from onnx import helper

from refinterp.model.graph import Model, Node
from refinterp.model.names import Names
from refinterp.model.values import Typed
from refinterp.oracle.attributes import decode
from refinterp.oracle.call import Call
from refinterp.oracle.plan import Linker

_OPSET = 21
"""That of the nodes which are added."""
_OPERANDS = {"Add": 2, "Mul": 2, "Sigmoid": 1, "LeakyRelu": 1, "Softmax": 1, "AveragePool": 1, "GlobalAveragePool": 1}
"""The QLinear operators that take codes, a scale and a zero point for each operand, and then those of the result."""
_MOVE_CODES = {"MaxPool", "Reshape", "Transpose", "Flatten", "Squeeze", "Unsqueeze", "Gather", "Split", "Slice"}

Quantised = Sequence[str]
"""Codes, their scale and their zero point."""


@dataclass(frozen=True)
class Unfused:
    model: Model
    added: frozenset[str]
    """The first output of each node that was added. A DequantizeLinear among them serves one reader."""

    def calls(self) -> dict[Node, Call]:
        own, newer = Linker.of(self.model), Linker({"": _OPSET}, ())
        return {n: (newer if n.writes[0] in self.added else own).bind(n) for n in self.model.nodes if n.writes}


def unfused(model: Model, constants: Mapping[str, Typed]) -> Unfused:
    """`constants` holds at least the scales."""
    writer = _Unfuser(model, constants)
    for node in model.nodes:
        if node not in writer.absorbed and not writer.spell_out(node):
            writer.nodes.append(node.proto)
    proto = model.copy_proto()
    del proto.graph.node[:], proto.graph.value_info[:]
    proto.graph.node.extend(writer.nodes)
    return Unfused(Model(proto, model.weights, model.name), frozenset(writer.added))


class _Unfuser:
    def __init__(self, model: Model, constants: Mapping[str, Typed]) -> None:
        self._model, self._constants, self._names = model, constants, Names.of(model)
        self.nodes: list[onnx.NodeProto] = []
        self.added: set[str] = set()
        self.absorbed: set[Node] = set()
        self._grids: dict[str, Sequence[str]] = {}
        """The scale and the zero point of each activation's codes."""

    def spell_out(self, node: Node) -> bool:
        """Whether the node was replaced."""
        inputs, name = [*node.inputs, *[""] * 9], node.op_type
        attributes = {each.name: decode(each) for each in node.proto.attribute}
        if node.domain not in ("", "com.microsoft") or attributes.pop("channels_last", 0):
            return False
        if name == "QuantizeLinear" and self._rank(inputs[1]) == 0 and inputs[2]:
            self._grids[node.outputs[0]] = inputs[1:3]
        if name in _MOVE_CODES and inputs[0] in self._grids and (name == "Split" or len(node.writes) == 1):
            self._move(node)
        elif name in ("QLinearConv", "QLinearMatMul") and self._are_plain(inputs[1], inputs[6], weights=inputs[4]):
            bias = self._bias(inputs[8], inputs[1], inputs[4])
            operands = [self._real(inputs[0:3]), self._real(inputs[3:6], 0 if name == "QLinearConv" else -1), *bias]
            self._requantise(node, self._add(name.removeprefix("QLinear"), operands, **attributes), inputs[6:8])
        elif name == "QGemm" and self._are_plain(inputs[1], weights=inputs[4]):
            operands = [self._real(inputs[0:3]), self._real(inputs[3:6], 0 if attributes.get("transB") else 1)]
            attributes["beta"] = attributes.get("alpha", 1.0)
            operands += self._bias(inputs[6], inputs[1], inputs[4])
            self._requantise(node, self._add("Gemm", operands, **attributes), inputs[7:9])
        elif (count := _OPERANDS.get(name.removeprefix("QLinear"))) and name.startswith("QLinear"):
            if (attributes.pop("opset", _OPSET) < 13 and attributes.get("axis", -1) != -1) or not inputs[3 * count + 1]:
                return False
            operands = [self._real(inputs[3 * at : 3 * at + 3]) for at in range(count)]
            result = self._add(name.removeprefix("QLinear"), operands, **attributes)
            self._requantise(node, result, inputs[3 * count : 3 * count + 2])
        elif name == "QLinearConcat":
            operands = [self._real(inputs[at : at + 3]) for at in range(2, len(node.inputs), 3)]
            self._requantise(node, self._add("Concat", operands, **attributes), inputs[0:2])
        else:
            return self._spell_out_dynamic(node, inputs, attributes)
        return True

    def _spell_out_dynamic(self, node: Node, inputs: Sequence[str], attributes: Mapping[str, Any]) -> bool:
        result, bias = node.outputs[0], ""
        if node.op_type == "DynamicQuantizeMatMul" and self._rank(inputs[2]) <= 1:
            left: Quantised = [self._names.fresh(f"{result}_{part}") for part in ("codes", "scale", "zero")]
            self._emit(helper.make_node("DynamicQuantizeLinear", inputs[:1], left))
            right, bias = inputs[1:4], inputs[4]
        elif node.op_type == "MatMulIntegerToFloat" and self._are_plain(inputs[2], weights=inputs[3]):
            left, right, bias = inputs[0:6:2], inputs[1:6:2], inputs[6]
        elif node.op_type in ("MatMulInteger", "ConvInteger") and (found := self._rescaling(node)):
            (left_scale, right_scale), result = found
            left, right = [inputs[0], left_scale, inputs[2]], [inputs[1], right_scale, inputs[3]]
        else:
            return False
        operator, axis = ("Conv", 0) if node.op_type == "ConvInteger" else ("MatMul", -1)
        product = self._add(operator, [self._real(left), self._real(right, axis)], "" if bias else result, **attributes)
        if bias:
            self._add("Add", [product, bias], result)
        return True

    def _rescaling(self, product: Node) -> tuple[Sequence[str], str] | None:
        """The two scales, and the result, of the Cast and the Mul that follow a product of integers."""
        cast = self._only_reader(product, "Cast")
        scaled = cast and self._only_reader(cast, "Mul")
        if not cast or not scaled:
            return None
        scales = self._model.producers.get(next((name for name in scaled.inputs if name != cast.outputs[0]), ""))
        quantiser = self._model.producers.get(product.inputs[0])
        if not scales or scales.op_type != "Mul" or not quantiser or quantiser.op_type != "DynamicQuantizeLinear":
            return None
        first, second = sorted(scales.inputs, key=lambda name: name != quantiser.outputs[1])
        if first != quantiser.outputs[1] or self._rank(second) > 1:
            return None
        self.absorbed |= {cast, scaled}
        return (first, second), scaled.outputs[0]

    def _only_reader(self, node: Node, op_type: str) -> Node | None:
        readers = self._model.consumers.get(node.outputs[0], [])
        is_only = len(readers) == 1 and readers[0].op_type == op_type and node.outputs[0] not in self._model.outputs
        return readers[0] if is_only else None

    def _rank(self, scale: str) -> int:
        """0 for a single number, and 2 for anything that is not known to be that or a vector."""
        if scale in self._constants:
            return 0 if (data := self._constants[scale].data).size == 1 and data.ndim <= 1 else data.ndim
        producer = self._model.producers.get(scale)
        return 0 if producer and producer.op_type == "DynamicQuantizeLinear" else 2

    def _are_plain(self, *scales: str, weights: str) -> bool:
        return all(self._rank(scale) == 0 for scale in scales) and self._rank(weights) <= 1

    def _move(self, node: Node) -> None:
        grid, moved = self._grids[node.inputs[0]], onnx.NodeProto.FromString(node.proto.SerializeToString())
        moved.input[0] = self._real([node.inputs[0], *grid])
        moved.output[:] = [name and self._names.fresh(f"{name}_real") for name in node.outputs]
        self.nodes.append(moved)
        for real, codes in zip(moved.output, node.outputs, strict=True):
            if codes:
                self._grids[self._add("QuantizeLinear", [real, *grid], codes)] = grid

    def _real(self, quantised: Quantised, axis: int = 1) -> str:
        return self._add("DequantizeLinear", quantised, axis=axis)

    def _bias(self, codes: str, *scales: str) -> list[str]:
        return [self._real([codes, self._add("Mul", scales)], -1)] if codes else []

    def _requantise(self, node: Node, real: str, grid: Sequence[str]) -> None:
        if grid[0]:
            self._grids[self._add("QuantizeLinear", [real, *grid], node.outputs[0])] = grid
        else:
            self._add("Identity", [real], node.outputs[0])

    def _add(self, op_type: str, inputs: Sequence[str], result: str = "", **attributes: Any) -> str:
        result = result or self._names.fresh(f"{inputs[0]}_{op_type}")
        self._emit(helper.make_node(op_type, inputs if inputs[-1] else inputs[:-1], [result], **attributes))
        return result

    def _emit(self, node: onnx.NodeProto) -> None:
        self.nodes.append(node)
        self.added.add(node.output[0])
