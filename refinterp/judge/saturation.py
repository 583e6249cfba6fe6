"""The fault of x86 kernels without VNNI: they add pairs of uint8 by int8 products in 16 bits, which saturate."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import onnx
from onnx import helper

from refinterp.judge.case import Case, copy_of
from refinterp.judge.misreadings import Misreading
from refinterp.model.dtypes import is_float
from refinterp.model.graph import Node
from refinterp.model.values import Tensor, widen
from refinterp.oracle import kernels as k
from refinterp.oracle.attributes import decode
from refinterp.oracle.ops.convolution import conv
from refinterp.oracle.ops.quantization import dynamic_quantize_linear, real

_TEXT = "pairs of uint8 by int8 products saturated at 16 bits"


@dataclass(frozen=True)
class _Quantised:
    """The names of an operand's integers, scale and zero point. An empty name is not given."""

    data: str
    scale: str = ""
    zero: str = ""


@dataclass(frozen=True)
class _Product:
    """A node that multiplies two quantised operands. A left one in floats is quantised by the node itself."""

    node: Node
    left: _Quantised
    right: _Quantised
    result: tuple[str, ...] = ()
    """The scale and the zero point, if the node quantises its result."""
    bias: str = ""
    """The integers that are added to the sums before that."""

    @property
    def is_conv(self) -> bool:
        return "Conv" in self.node.op_type

    def attribute(self, name: str, default: float = 0) -> Any:
        return next((decode(attribute) for attribute in self.node.proto.attribute if attribute.name == name), default)


def saturating_pairs(case: Case, node: Node) -> Iterator[Misreading]:
    product, tensors = _product_of(case, node), case.tensors
    if product is None or product.attribute("group") > 1:
        return
    operands = product.left, product.right
    if all(name in tensors for x in operands for name in (x.data, x.scale, x.zero, product.bias) if name):
        a, b = (tensors[x.data] for x in operands)
        is_plain = a.ndim > 1 and b.ndim > 1 and np.size(tensors.get(product.left.scale, 1)) == 1
        is_plain &= np.ndim(tensors.get(product.right.scale, 1)) < 2
        types = {"uint8" if is_float(a.dtype) else a.dtype.name, b.dtype.name}
        if is_plain and types in ({"uint8", "int8"}, {"int8"}):
            for channels_last in (False, True) if product.is_conv else (False,):
                yield Misreading(_TEXT, partial(_saturated, product, channels_last))


def _product_of(case: Case, node: Node) -> _Product | None:
    x = [*node.inputs, *[""] * 9]
    match node.op_type:
        case "MatMulInteger" | "ConvInteger":
            return _Product(node, _Quantised(x[0], zero=x[2]), _Quantised(x[1], zero=x[3]))
        case "QLinearMatMul" | "QLinearConv":
            return _Product(node, _Quantised(*x[:3]), _Quantised(*x[3:6]), (x[6], x[7]), x[8])
        case "QGemm":
            return _Product(node, _Quantised(*x[:3]), _Quantised(*x[3:6]), (x[7], x[8]) if x[7] else (), x[6])
        case "MatMulIntegerToFloat":
            return _Product(node, _Quantised(*x[0:6:2]), _Quantised(*x[1:6:2]))
        case "QAttention":
            return _Product(node, _Quantised(x[0], x[3], x[6]), _Quantised(x[1], x[4], x[7]))
        case "DynamicQuantizeMatMul":
            return _Product(node, _Quantised(x[0]), _Quantised(*x[1:4]))
        case "MatMul" | "Gemm" | "Conv":
            sources = [case.model.producers.get(name) for name in x[:2]]
            operands = [_Quantised(*s.inputs) for s in sources if s and s.op_type == "DequantizeLinear"]
            return _Product(node, operands[0], operands[1]) if len(operands) == 2 else None
    return None


def _saturated(product: _Product, channels_last: bool, case: Case) -> Case:
    """The node, followed by the addition of what its sums lose."""
    node, left, right, tensors = product.node, product.left, product.right, case.tensors
    a, b, a_scale, name = tensors[left.data], tensors[right.data], tensors.get(left.scale), node.writes[0]
    if is_float(a.dtype):
        with k.using(k.open_device("cpu")):
            a, a_scale, _ = dynamic_quantize_linear(widen(a))
    shift = 128 * (a.dtype == b.dtype)  # signed activations are moved into the unsigned range first
    if product.is_conv:
        zero = float(tensors[left.zero].item()) if left.zero else 0.0
        a = np.moveaxis(a, -1, 1) if product.attribute("channels_last") else a
        lost = _lost_by_conv(node, a.astype(np.float64) - zero, zero + shift, b, channels_last)
    else:
        a, b = a.T if product.attribute("transA") else a, b.T if product.attribute("transB") else b
        lost = _lost(a.astype(np.int32) + shift, b.astype(np.int32))
    if a_scale is None:
        return case.followed_by(name, "Add", lost.astype(np.int32))
    per_output = (-1, *[1] * (lost.ndim - 2)) if product.is_conv else (-1,)
    scale = product.attribute("alpha", 1) * a_scale.item() * tensors[right.scale].reshape(per_output)
    if node.op_type == "QAttention":
        return _before_attention(product, lost, scale, case)
    if product.result:
        name = f"{name}:real"
        case = case.with_node(node, *_in_floats(product, name, lost.ndim))
        if product.bias:
            lost = lost + (tensors[product.bias].reshape(per_output) if product.is_conv else tensors[product.bias])
    return case.followed_by(name, "Add", (lost * scale).astype(np.float32))


def _in_floats(product: _Product, result: str, rank: int) -> list[onnx.NodeProto]:
    """A node that quantises its result, as one in floats between the quantisers, and without its bias."""
    node, left, right = product.node, product.left, product.right
    a, b, x, y = (f"{result}:{part}" for part in "abxy")
    kind = "Conv" if product.is_conv else "Gemm" if node.op_type == "QGemm" else "MatMul"
    inner = helper.make_node(kind, [x, b], [result])
    inner.attribute.extend(attribute for attribute in node.proto.attribute if attribute.name != "channels_last")
    order = [0, rank - 1, *range(1, rank - 1)] if product.attribute("channels_last") else None

    def arranged(source: str, target: str, axes: Sequence[int] | None) -> onnx.NodeProto:
        return helper.make_node("Transpose" if axes else "Identity", [source], [target], perm=axes)

    outputs_first = product.is_conv or product.attribute("transB")
    return [
        helper.make_node("DequantizeLinear", [left.data, left.scale, left.zero], [a]),
        helper.make_node(
            "DequantizeLinear", [right.data, right.scale, right.zero], [b], axis=0 if outputs_first else -1
        ),
        arranged(a, x, order),
        inner,
        arranged(result, y, order and np.argsort(order).tolist()),
        helper.make_node("QuantizeLinear", [y, *product.result], node.writes),
    ]


def _before_attention(product: _Product, lost: Tensor, scale: Tensor, case: Case) -> Case:
    """The float Attention, whose input is the projection with what it loses, and whose weights leave that as it is."""
    node, tensors, x = product.node, case.tensors, [*product.node.inputs, *[""] * 4]
    a, b = (real(tensors[each.data]) - real(tensors.get(each.zero)) for each in (product.left, product.right))
    with k.using(k.open_device("cpu")):
        projected = (k.matmul(a, b) + lost) * scale
    feeds = {f"{x[0]}:projected": projected, f"{x[1]}:identity": np.eye(b.shape[1])}
    changed = copy_of(node)
    changed.op_type, changed.input[:] = "Attention", [*feeds, x[2], x[5], x[8]]
    return case.with_node(node, changed).with_feeds({name: y.astype(tensors[x[2]].dtype) for name, y in feeds.items()})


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
    attributes.pop("channels_last", None)
    with k.using(k.open_device("cpu")):
        columns = conv(centred, picks, **attributes) + zero
    space = columns.shape[2:]
    columns, w = columns.reshape(len(columns), channels, taps, -1), w.reshape(len(w), channels, taps)
    if channels_last:
        columns, w = columns.swapaxes(1, 2), w.swapaxes(1, 2)
    columns, w = columns.reshape(len(columns), channels * taps, -1), w.reshape(len(w), -1)
    return _lost(w.astype(np.int32), columns.astype(np.int32)).reshape(len(columns), len(w), *space)
