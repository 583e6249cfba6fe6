"""Changing a model's opset. `onnx.version_converter` raises it, but lacks most of the steps that lower it."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
import onnx.version_converter
from onnx import helper

from refinterp.model.graph import canonical_domain, element_type
from refinterp.model.tensors import to_array
from refinterp.model.values import Tensor
from refinterp.oracle.attributes import decode
from refinterp.oracle.registry import schema_of
from refinterp.targets.rewrites.draft import Draft, graphs_in


class CannotLower(Exception):
    """A node has no equal at the older opset."""


_REDUCTIONS = ("L1", "L2", "LogSum", "LogSumExp", "Max", "Mean", "Min", "Prod", "SumSquare")
_WERE_ATTRIBUTES: dict[str, tuple[int, tuple[str, ...]]] = {
    "Reshape": (5, ("shape",)),
    "Upsample": (9, ("scales",)),
    "Slice": (10, ("starts", "ends", "axes", "steps")),
    "TopK": (10, ("k",)),
    "Clip": (11, ("min", "max")),
    "Pad": (11, ("pads", "value", "axes")),
    "Dropout": (12, ("ratio", "training_mode")),
    "Split": (13, ("split",)),
    **dict.fromkeys(("Squeeze", "Unsqueeze", "ReduceSum"), (13, ("axes",))),
    **{f"Reduce{kind}": (18, ("axes",)) for kind in _REDUCTIONS},
}
"""The opset at which the inputs after the first stopped being attributes, and the attributes' names."""
_NEUTRAL = {"dilations": 1, "steps": 1, "training_mode": 0}
"""Values that change nothing, where the schema states no default."""


@dataclass
class _Lowering:
    """One node on its way down."""

    draft: Draft
    node: onnx.NodeProto
    local: dict[str, onnx.TensorProto]
    """The constants of subgraphs."""
    attributes: dict[str, Any]
    """Those that the steps add or replace. None removes one."""

    def constant(self, name: str) -> Tensor:
        value = to_array(self.local[name]) if name in self.local else self.draft.constant(name)
        if value is None:
            raise CannotLower
        return value

    def shape(self, index: int) -> tuple[int | None, ...]:
        if (shape := self.draft.shape(self.node.input[index])) is None:
            raise CannotLower
        return shape

    def given(self, name: str, default: Any = None) -> Any:
        return next((decode(attribute) for attribute in self.node.attribute if attribute.name == name), default)


def raise_opset(draft: Draft, opset: int) -> bool:
    """False if the model is at `opset` or later, or if ONNX can't convert it. No declared type changes."""
    if draft.source.opsets.get("", opset) >= opset:
        return False
    try:
        raised = onnx.version_converter.convert_version(draft.source.skeleton(), opset)
    except (onnx.version_converter.ConvertError, onnx.shape_inference.InferenceError, RuntimeError, ValueError):
        return False
    draft.graph.ClearField("node")
    draft.graph.node.extend(raised.graph.node)
    draft.weights = {tensor.name: to_array(tensor) for tensor in raised.graph.initializer} | draft.weights
    _set_opset(draft, opset)
    return True


def lower_opset(draft: Draft, opset: int) -> bool:
    """False if every node already means the same at `opset`. Raises `CannotLower`."""
    current = draft.source.opsets.get("", 0)
    if current <= opset:
        return False
    graphs = list(graphs_in(draft.graph))
    nodes = [node for graph in graphs for node in graph.node if not canonical_domain(node.domain)]
    local = {tensor.name: tensor for graph in graphs for tensor in graph.initializer}
    local |= {n.output[0]: a.t for n in nodes if n.op_type == "Constant" for a in n.attribute if a.name == "value"}
    changed = False
    for node in nodes:
        new, old = schema_of("", node.op_type, current), schema_of("", node.op_type, opset)
        if new is None or old is None:
            raise CannotLower
        if new.since_version != old.since_version:
            _lower(_Lowering(draft, node, local, {}), new, old)
            changed = True
    _set_opset(draft, opset)
    return changed


def _set_opset(draft: Draft, opset: int) -> None:
    for entry in draft.proto.opset_import:
        if not canonical_domain(entry.domain):
            entry.version = opset


def _lower(job: _Lowering, new: onnx.defs.OpSchema, old: onnx.defs.OpSchema) -> None:
    node = job.node
    for since, step in sorted(_STEPS.get(node.op_type, ()), key=lambda entry: -entry[0]):
        if old.since_version < since <= new.since_version:
            step(job)
    while node.input and not node.input[-1]:
        node.input.pop()
    if not old.min_input <= len(node.input) <= old.max_input or len(node.output) > old.max_output:
        raise CannotLower
    for index in reversed(range(len(node.attribute))):
        name = node.attribute[index].name
        if name in job.attributes or name not in old.attributes:
            job.attributes.setdefault(name, job.given(name))
            del node.attribute[index]
    for name, value in job.attributes.items():
        if value is not None and name in old.attributes:
            node.attribute.append(_attribute(name, value, old.attributes[name].type))
        elif value is not None and not _is_neutral(name, value, new):
            raise CannotLower


def _attribute(name: str, value: Any, declared: Any) -> onnx.AttributeProto:
    array, kind = np.asarray(value), int(declared)
    if kind in (onnx.AttributeProto.FLOAT, onnx.AttributeProto.FLOATS):
        array = array.astype(np.float64)
    is_list = kind in (onnx.AttributeProto.INTS, onnx.AttributeProto.FLOATS)
    return helper.make_attribute(name, array.reshape(-1).tolist() if is_list else array.item(), attr_type=kind)  # type: ignore[arg-type]


def _is_neutral(name: str, value: Any, schema: onnx.defs.OpSchema) -> bool:
    """Whether the older operator, which lacks the attribute, behaves as this value says."""
    if name in _NEUTRAL:
        return bool(np.all(np.asarray(value) == _NEUTRAL[name]))
    default = schema.attributes[name].default_value if name in schema.attributes else None
    return default is not None and default.type != onnx.AttributeProto.UNDEFINED and decode(default) == value


_STEPS: dict[str, list[tuple[int, Callable[[_Lowering], None]]]] = {}


def _below(since: int, operators: Iterable[str]) -> Callable[[Callable[[_Lowering], None]], None]:
    def register(step: Callable[[_Lowering], None]) -> None:
        for operator in operators:
            _STEPS.setdefault(operator, []).append((since, step))

    return register


def _inputs_to_attributes(job: _Lowering) -> None:
    for attribute, name in zip(_WERE_ATTRIBUTES[job.node.op_type][1], job.node.input[1:], strict=False):
        if name:
            job.attributes[attribute] = job.constant(name)
    del job.node.input[1:]


for _operator, (_since, _) in _WERE_ATTRIBUTES.items():
    _below(_since, [_operator])(_inputs_to_attributes)


@_below(18, ["Split"])
def _parts_follow_outputs(job: _Lowering) -> None:
    job.attributes["num_outputs"] = None


@_below(14, ["Reshape"])
def _no_zero_to_allow(job: _Lowering) -> None:
    if job.given("allowzero") and job.constant(job.node.input[1]).all():
        job.attributes["allowzero"] = None


@_below(13, ["Softmax", "LogSoftmax", "Hardmax"])
def _only_the_last_axis(job: _Lowering) -> None:
    """The old operators join every axis from `axis` on, and default to 1."""
    last = len(job.shape(0)) - 1
    if job.given("axis", -1) not in (-1, last):
        raise CannotLower
    if job.given("axis") is None and last != 1:
        job.attributes["axis"] = last


@_below(11, ["Gemm"])
def _required_bias(job: _Lowering) -> None:
    if not any(job.node.input[2:]):
        columns = job.shape(1)[0 if job.given("transB") else 1]
        zeros = np.zeros(columns or 1, element_type(job.draft.source.types[job.node.input[1]]))
        job.node.input[2:] = [job.draft.add_weight("zeros", zeros)]


@_below(7, ["Gemm"])
def _broadcast_bias(job: _Lowering) -> None:
    job.attributes["broadcast"] = 1


@_below(7, ["BatchNormalization", "Dropout"])
def _inference_mode(job: _Lowering) -> None:
    job.attributes["is_test"] = 1


@_below(7, ["Add", "Sub", "Mul", "Div", "Pow", "And", "Or", "Xor", "Equal", "Less", "Greater"])
def _legacy_broadcast(job: _Lowering) -> None:
    """The second input must match a run of the first's axes, which starts at `axis` or else ends at the last."""
    first, second = job.shape(0), job.shape(1)
    if first == second:
        return
    spanned = [axis for axis, size in enumerate(second, len(first) - len(second)) if size != 1] or [len(first) - 1]
    run = second[spanned[0] - len(first) :][: spanned[-1] - spanned[0] + 1]
    if len(second) > len(first) or run not in ((), (1,), first[spanned[0] : spanned[-1] + 1]):
        raise CannotLower
    job.attributes |= {"broadcast": 1, "axis": spanned[0]}
    if run != second:
        name = job.node.input[1]
        job.node.input[1] = job.draft.add_weight(name, job.constant(name).reshape([size or -1 for size in run]))


@_below(6, ["BatchNormalization"])
def _required_hint(job: _Lowering) -> None:
    job.attributes["consumed_inputs"] = [0, 0, 0, 1, 1]


@_below(6, ["Cast"])
def _type_by_name(job: _Lowering) -> None:
    job.attributes["to"] = onnx.TensorProto.DataType.Name(job.given("to"))
