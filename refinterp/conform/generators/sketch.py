"""A small model in the making, with the random choices that generators share."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from random import Random
from typing import Any, TypeAlias, TypeVar

import numpy as np
import onnx
from numpy.typing import DTypeLike
from onnx import helper, numpy_helper

from refinterp.judge.case import Case
from refinterp.model.dtypes import integer_range, to_onnx
from refinterp.model.graph import tensor_type
from refinterp.model.load import load_model
from refinterp.model.values import Tensor, narrow
from refinterp.oracle.interpreter import Interpreter
from refinterp.oracle.registry import schema_of
from refinterp.tensors.layout import with_output_types

T = TypeVar("T")
Shape: TypeAlias = Sequence[int]

FLOATS = (np.float32, np.float64, np.float16)
TYPES = (*FLOATS, np.int32, np.int64, np.int8, np.uint8, np.int16, np.uint32, np.uint64, np.bool_)

_FLAGS = (
    "align_corners ceil_mode count_include_pad detect_negative detect_positive exclusive input_forget interleaved "
    "is_causal keepdims largest linear_before_reset noop_with_empty_axes reverse select_last_index sorted "
    "storage_order upper"
)
_FREE_ATTRIBUTES: dict[str, tuple[Any, ...]] = {
    **dict.fromkeys(_FLAGS.split(), (0, 1, 1)),
    **dict.fromkeys(["alpha", "beta", "gamma", "bias", "lambd"], (0.25, 0.7, 1.5, 2.0)),
    "approximate": ("none", "tanh"),
    "clip": (0.5, 2.0),
    "epsilon": (1e-6, 1e-3, 0.1),
    "momentum": (0.5, 0.99),
    "p": (1, 2),
}
"""Attributes whose every value is valid, whatever the rest of the node."""


@dataclass(frozen=True)
class Constant:
    """An input that is always an initializer."""

    value: Tensor


Operand: TypeAlias = str | Tensor | Constant | None


def split_name(operator: str) -> tuple[str, str]:
    """The domain and the name, from "Conv" or "com.microsoft.FusedConv"."""
    domain, _, name = operator.rpartition(".")
    return domain, name


def schema_named(operator: str, opset: int) -> onnx.defs.OpSchema:
    """`opset` is that of the default domain."""
    schema = schema_of(*split_name(operator), opset)
    if schema is None:
        raise LookupError(f"opset {opset} has no {operator}")
    return schema


@cache
def allowed_types(operator: str, opset: int, position: int = 0) -> list[type]:
    schema = schema_named(operator, opset)
    wanted = schema.inputs[position].type_str  # onnx 1.20 can't give a formal's `types`
    names = next((c.allowed_type_strs for c in schema.type_constraints if c.type_param_str == wanted), [wanted])
    return [t for t in TYPES if f"tensor({onnx.TensorProto.DataType.Name(to_onnx(np.dtype(t))).lower()})" in names]


class Sketch:
    def __init__(self, random: Random, operator: str, opset: int, dtype: np.dtype) -> None:
        self.random, self.operator, self.opset, self.dtype = random, operator, opset, dtype
        self.numbers = np.random.default_rng(random.getrandbits(32))
        self.shows_every_output = True
        """If not, a node's further outputs are named, but lead nowhere."""
        self._graph = onnx.GraphProto()
        self._feeds: dict[str, Tensor] = {}
        self._fed_weights = self.chance(0.15 if "+" in operator else 0.4)

    def chance(self, probability: float = 0.5) -> bool:
        return self.random.random() < probability

    def pick(self, *options: T) -> T:
        return self.random.choice(options)

    def maybe(self, *options: T) -> T | None:
        """Half of the time None, which leaves an attribute or an input out."""
        return self.pick(*options) if self.chance() else None

    def between(self, low: int, high: int) -> int:
        return self.random.randint(low, high)

    def several(self, count: int, low: int, high: int) -> list[int]:
        return [self.between(low, high) for _ in range(count)]

    def shape(self, least_rank: int = 1, most_rank: int = 4) -> list[int]:
        return [self.pick(3, 2, 4, 5, 1) for _ in range(self.between(least_rank, most_rank))]

    def broadcastable(self, shape: Shape) -> list[int]:
        """The shape itself, or one that broadcasts to it."""
        if self.chance(0.3):
            return list(shape)
        return [self.pick(side, side, 1) for side in shape[self.between(0, len(shape)) :]]

    def index(self, index: int, length: int) -> int:
        """An axis or an index, which from opset 11 on may count from the end."""
        return index - length if self.opset >= 11 and self.chance(0.4) else index

    def axis(self, rank: int) -> int:
        return self.index(self.between(0, rank - 1), rank)

    def axes(self, rank: int) -> list[int]:
        """Ascending before opset 11, as ONNX's own shape inference assumes there."""
        axes = self.random.sample(range(rank), self.between(1, rank))
        return [self.index(axis, rank) for axis in axes] if self.opset >= 11 else sorted(axes)

    def takes(self, name: str) -> bool:
        """Whether the (first) operator has this attribute or input at this opset."""
        schema = schema_named(self.operator.partition("+")[0], self.opset)
        return name in schema.attributes or any(formal.name == name for formal in schema.inputs)

    def array(self, values: Any) -> Tensor:
        return np.asarray(values).astype(self.dtype)

    def plain(self, shape: Shape, dtype: DTypeLike | None = None) -> Tensor:
        """Normal floats, or small integers."""
        dtype, x = np.dtype(dtype or self.dtype), self.numbers.standard_normal(shape)
        return np.asarray({"f": x, "i": np.rint(2 * x), "u": np.rint(2 * abs(x)), "b": x > 0}[dtype.kind]).astype(dtype)

    def positive(self, shape: Shape) -> Tensor:
        return self.array(self.numbers.uniform(0.5, 2, shape) * self.pick(1, 1, 0.01))

    def terms(self, shape: Shape, dtype: DTypeLike | None = None) -> Tensor:
        """Floats that may tie, be all negative, be large or small, or lie far from zero. Integers are small."""
        x = self.plain(shape, dtype)
        if x.dtype.kind != "f":
            return x
        offset = 8 if x.dtype == np.float16 else self.pick(30, 1000)
        return np.asarray(self.pick(x, x, x, np.rint(3 * x) / 2, -abs(x) - 1, x * 10, x / 20, x + offset), x.dtype)

    def values(self, shape: Shape, dtype: DTypeLike | None = None) -> Tensor:
        """As `terms`, but integers may fill half of their range, which a detour through floats would damage."""
        x = self.terms(shape, dtype)
        if x.dtype.kind not in "iu" or self.chance():
            return x
        low, high = integer_range(x.dtype)
        return np.asarray(self.numbers.integers(low // 2, high // 2, shape, x.dtype))

    def node(self, *inputs: Operand, outputs: int = 1, **settings: Any) -> str:
        """A node of the sketch's own operator."""
        return self.add(self.operator, *inputs, outputs=outputs, **settings)

    def add(self, operator: str, *inputs: Operand, outputs: int = 1, **settings: Any) -> str:
        """Add a node, and give the name of its first output.

        Each setting becomes an attribute or an input, whichever it is at this opset, and is dropped if it is neither.
        Free attributes that are not among the settings are drawn.
        """
        schema = schema_named(operator, self.opset)
        free = sorted(schema.attributes.keys() & _FREE_ATTRIBUTES.keys() - settings.keys())
        settings |= {name: self.maybe(*_FREE_ATTRIBUTES[name]) for name in free}
        formals = [formal.name for formal in schema.inputs]
        later = [self._as_input(settings.get(name)) for name in formals[len(inputs) :]]
        names = [
            self._name(operand, formals[min(position, len(formals) - 1)])
            for position, operand in enumerate([*inputs, *later])
        ]
        while names and not names[-1]:
            names.pop()
        attributes = {
            name: value.tolist() if isinstance(value, np.ndarray) else value
            for name, value in settings.items()
            if name in schema.attributes
        }
        results = [f"y{len(self._graph.node)}_{position}" for position in range(outputs)]
        self._graph.node.append(
            helper.make_node(schema.name, names, results, domain=schema.domain or None, **attributes)
        )
        return results[0]

    def tensor(self, operand: Tensor | Constant, name: str = "x") -> str:
        """The first tensor is fed. The others are all fed or all initializers."""
        array = np.asarray(operand.value if isinstance(operand, Constant) else operand)
        name = f"{name}_{len(self._feeds) + len(self._graph.initializer)}"
        if isinstance(operand, Constant) or (self._feeds and not self._fed_weights):
            self._graph.initializer.append(numpy_helper.from_array(array, name))
        else:
            self._feeds[name] = array
            self._graph.input.append(helper.make_value_info(name, tensor_type(array.dtype, array.shape)))
        return name

    def finish(self, name: str) -> Case:
        """The outputs are the tensors that no node reads."""
        graph, opsets = self._graph, [helper.make_opsetid("", self.opset)]
        read = {tensor for node in graph.node for tensor in node.input}
        shown = [y for node in graph.node for y in node.output[: None if self.shows_every_output else 1]]
        graph.output.extend(onnx.ValueInfoProto(name=y) for y in shown if y not in read)
        graph.name = name
        # Before IR version 4, every initializer had to be an input too.
        ir_version = max(4, helper.find_min_ir_version_for(opsets))
        opsets += [helper.make_opsetid(domain, 1) for domain in sorted({node.domain for node in graph.node} - {""})]
        model = load_model(helper.make_model(graph, opset_imports=opsets, ir_version=ir_version))
        results = Interpreter(model).run_typed(self._feeds)
        return Case(with_output_types(model, list(map(narrow, results.values()))), self._feeds)

    def _as_input(self, value: Any) -> Operand:
        """Shapes, axes and the like are nearly always initializers, and many importers take them in no other way."""
        if value is None:
            return None
        array = value if isinstance(value, np.ndarray) else np.array(value, np.int64)
        return array if self.chance(0.2) else Constant(array)

    def _name(self, operand: Operand, formal: str) -> str:
        return "" if operand is None else operand if isinstance(operand, str) else self.tensor(operand, formal)
