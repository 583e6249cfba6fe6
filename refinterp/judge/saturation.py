"""The fault of x86 kernels without VNNI: they add pairs of uint8 by int8 products in 16 bits, which saturate."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
import onnx
from onnx import helper

from refinterp.judge.case import Case
from refinterp.judge.misreadings import Misreading
from refinterp.model.graph import Node
from refinterp.model.values import Tensor
from refinterp.oracle import kernels as k
from refinterp.oracle.attributes import decode
from refinterp.oracle.ops.convolution import conv

_TEXT = "pairs of uint8 by int8 products saturated at 16 bits"


@dataclass(frozen=True)
class _Quantised:
    """The names of an operand's integers, scale and zero point. An empty name is not given."""

    data: str
    scale: str = ""
    zero: str = ""


def saturating_pairs(case: Case, node: Node) -> Iterator[Misreading]:
    operands = _operands(case, node)
    tensors = case.tensors
    if len(operands) == 2 and all(name in tensors for x in operands for name in (x.data, x.scale, x.zero) if name):
        a, b = (tensors[x.data] for x in operands)
        is_plain = a.ndim > 1 and b.ndim > 1 and np.size(tensors.get(operands[0].scale, 1)) == 1
        is_plain &= np.ndim(tensors.get(operands[1].scale, 1)) < 2
        if is_plain and {a.dtype.name, b.dtype.name} in ({"uint8", "int8"}, {"int8"}):
            for channels_last in (False, True) if _is_conv(node) else (False,):
                yield Misreading(_TEXT, partial(_saturated, node, operands[0], operands[1], channels_last))


def _is_conv(node: Node) -> bool:
    return "Conv" in node.op_type


def _operands(case: Case, node: Node) -> list[_Quantised]:
    names = [*node.inputs, "", ""]
    attributes = {attribute.name: attribute.i for attribute in node.proto.attribute}
    if attributes.get("group", 1) > 1 or attributes.get("transA") or attributes.get("transB"):
        return []
    if node.op_type in ("MatMulInteger", "ConvInteger"):
        return [_Quantised(names[0], zero=names[2]), _Quantised(names[1], zero=names[3])]
    if node.op_type in ("QLinearMatMul", "QLinearConv"):
        return [_Quantised(*names[:3]), _Quantised(*names[3:6])]
    sources = [case.model.producers.get(name) for name in node.inputs[:2] if node.op_type in ("MatMul", "Gemm", "Conv")]
    return [_Quantised(*source.inputs) for source in sources if source and source.op_type == "DequantizeLinear"]


def _saturated(node: Node, left: _Quantised, right: _Quantised, channels_last: bool, case: Case) -> Case:
    """The node, followed by the addition of what its sums lose."""
    tensors, name = case.tensors, node.writes[0]
    a, b = tensors[left.data], tensors[right.data]
    shift = 128 * (a.dtype == b.dtype)  # signed activations are moved into the unsigned range first
    if _is_conv(node):
        zero = float(tensors[left.zero].item()) if left.zero else 0.0
        lost = _lost_by_conv(node, a.astype(np.float64) - zero, zero + shift, b, channels_last)
    else:
        lost = _lost(a.astype(np.int32) + shift, b.astype(np.int32))
    if not left.scale:
        return case.followed_by(name, "Add", lost.astype(np.int32))
    per_output = (-1, *[1] * (lost.ndim - 2)) if _is_conv(node) else (-1,)
    scale = tensors[left.scale].item() * tensors[right.scale].reshape(per_output)
    if node.op_type.startswith("QLinear"):
        name = f"{name}:real"
        case = case.with_node(node, *_in_floats(node, left, right, name))
        lost = lost + (tensors[node.inputs[8]].reshape(per_output) if any(node.inputs[8:]) else 0)
    return case.followed_by(name, "Add", (lost * scale).astype(np.float32))


def _in_floats(node: Node, left: _Quantised, right: _Quantised, result: str) -> list[onnx.NodeProto]:
    """A QLinear node without its bias, as one in floats between the quantisers."""
    a, b = f"{result}:a", f"{result}:b"
    product = helper.make_node("Conv" if _is_conv(node) else "MatMul", [a, b], [result])
    product.attribute.extend(node.proto.attribute)
    return [
        helper.make_node("DequantizeLinear", [left.data, left.scale, left.zero], [a]),
        helper.make_node("DequantizeLinear", [right.data, right.scale, right.zero], [b], axis=-(not _is_conv(node))),
        product,
        helper.make_node("QuantizeLinear", [result, *node.inputs[6:8]], node.writes),
    ]


def _lost(a: Tensor, b: Tensor) -> Tensor:
    lost = np.zeros((*np.broadcast_shapes(a.shape[:-2], b.shape[:-2]), a.shape[-2], b.shape[-1]), np.int64)
    for first in range(0, a.shape[-1] - 1, 2):
        pair = a[..., first, None] * b[..., None, first, :] + a[..., first + 1, None] * b[..., None, first + 1, :]
        lost += np.clip(pair, -(2**15), 2**15 - 1) - pair
    return lost


def _lost_by_conv(node: Node, centred: Tensor, zero: float, w: Tensor, channels_last: bool) -> Tensor:
    """The windows are copied out by a depthwise convolution whose filters each hold a single 1."""
    channels, taps = w.shape[1], math.prod(w.shape[2:])
    picks = np.tile(np.eye(taps), (channels, 1)).reshape(-1, 1, *w.shape[2:])
    attributes = {attribute.name: decode(attribute) for attribute in node.proto.attribute} | {"group": channels}
    with k.using(k.open_device("cpu")):
        columns = conv(centred, picks, **attributes) + zero
    space = columns.shape[2:]
    columns, w = columns.reshape(len(columns), channels, taps, -1), w.reshape(len(w), channels, taps)
    if channels_last:
        columns, w = columns.swapaxes(1, 2), w.swapaxes(1, 2)
    columns, w = columns.reshape(len(columns), channels * taps, -1), w.reshape(len(w), -1)
    return _lost(w.astype(np.int32), columns.astype(np.int32)).reshape(len(columns), len(w), *space)
