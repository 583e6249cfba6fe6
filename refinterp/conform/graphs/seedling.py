"""A graph in the making. The oracle evaluates each node as it is added, so later choices can depend on the values."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from random import Random
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from refinterp.conform.generators.sketch import Constant, Operand, Shape, Sketch
from refinterp.conform.graphs.tameness import Unfit, tame_results
from refinterp.judge.case import Case
from refinterp.model.dtypes import FLOAT32
from refinterp.model.extract import boundary
from refinterp.model.graph import Node, tensor_type
from refinterp.model.load import load_model
from refinterp.model.values import Tensor
from refinterp.oracle.plan import Linker
from refinterp.tensors.layout import with_output_types

_COMMUTATIVE = ("Add", "Mul", "Max", "Min", "Sum")
_SIBLINGS = {"Add": "Sub", "Sub": "Add", "Mul": "Div", "Div": "Mul", "Max": "Min", "Min": "Max"}


class Seedling(Sketch):
    """An array that is given as an operand becomes an initializer. `add` raises `Unfit` for a node that isn't tame."""

    def __init__(self, random: Random, opset: int) -> None:
        super().__init__(random, "Identity", opset, FLOAT32)
        self.known: dict[str, Tensor] = {}
        """The value of every tensor, in its declared type."""
        self.slips = 0.0
        """The chance that a detail of the present motif is changed, which makes it a lookalike."""
        self._linker = Linker({"": opset}, ())
        self._side = self.pick(2, 3, 3, 4, 4, 4, 8)

    def __len__(self) -> int:
        return len(self._graph.node)

    def add(self, operator: str, *inputs: Operand, outputs: int = 1, **settings: Any) -> str:
        if not onnx.defs.has(operator, self.opset):
            raise Unfit
        result = super().add(operator, *inputs, outputs=outputs, **settings)
        node = self._graph.node[-1]
        node.name = f"{operator}_{len(self) - 1}"
        self.known |= tame_results(Node(node), self.known, self._linker)
        return result

    def add_parts(self, operator: str, *inputs: Operand, outputs: int, **settings: Any) -> list[str]:
        """As `add`, but give the names of all outputs."""
        self.add(operator, *inputs, outputs=outputs, **settings)
        return list(self._graph.node[-1].output)

    def tensor(self, operand: Tensor | Constant, name: str = "c") -> str:
        """An initializer. An equal one is often shared, so that a pass which changes it in place is caught."""
        array = np.asarray(operand.value if isinstance(operand, Constant) else operand)
        for other in self._graph.initializer:
            known = self.known[other.name]
            if (known.dtype, known.shape) == (array.dtype, array.shape) and (known == array).all() and self.chance():
                return str(other.name)
        name = f"{name}_{len(self.known)}"
        self.known[name] = array
        self._graph.initializer.append(numpy_helper.from_array(array, name))
        return name

    def feed(self, array: Tensor) -> str:
        name = f"x_{len(self.known)}"
        self.known[name] = self._feeds[name] = array
        return name

    def given(self, array: Tensor) -> str:
        """An initializer or an input."""
        return self.tensor(array) if self.chance() else self.feed(array)

    def _as_input(self, value: Any) -> Operand:
        """Optimisers need to know shapes and axes, so those are constant unless a motif computes them."""
        return value if value is None or isinstance(value, str | np.ndarray) else np.array(value, np.int64)

    @contextmanager
    def attempt(self) -> Iterator[None]:
        """If the block raises `Unfit`, take back all that it added."""
        nodes, weights, known = len(self), len(self._graph.initializer), dict(self.known)
        try:
            yield
        except Unfit:
            del self._graph.node[nodes:], self._graph.initializer[weights:]
            self.known, self._feeds = known, {name: x for name, x in self._feeds.items() if name in known}

    def dims(self, x: str) -> list[int]:
        return list(self.known[x].shape)

    def rank(self, x: str) -> int:
        return self.known[x].ndim

    def activations(self) -> list[str]:
        """The float32 inputs and results, oldest first."""
        weights = {weight.name for weight in self._graph.initializer}
        return [name for name, x in self.known.items() if x.dtype == FLOAT32 and name not in weights]

    def loose_ends(self) -> list[str]:
        """The results that no node reads."""
        read = {name for node in self._graph.node for name in node.input}
        return [name for node in self._graph.node for name in node.output if name not in read]

    def sides(self, count: int) -> list[int]:
        """Most are of one length throughout the graph, so that a mistaken axis changes values and no shape."""
        return [self._side if self.chance(0.6) else self.pick(1, 1, 2, 3, 4, 5, 6) for _ in range(count)]

    def fresh(self, rank: int) -> str:
        """A new input. Images often have whole blocks of channels, for which runtimes have layouts of their own."""
        shape = self.sides(rank)
        if rank >= 4 and self.chance(0.6):
            shape[:2] = self.pick(1, 1, 2), self.pick(shape[1], shape[1], 8, 16)
        return self.feed(self.plain(shape) * self.array(self.pick(1, 1, 1, 3)))

    def other(self, x: str) -> str:
        """Another activation of the same shape: one that there is, or else a new input."""
        alike = [name for name in self.activations() if name != x and self.dims(name) == self.dims(x)]
        return self.pick(*alike) if alike and self.chance(0.8) else self.feed(self.plain(self.dims(x)))

    def weight(self, shape: Shape, terms: int = 1) -> str:
        """Scaled to keep a sum of so many terms near 1. Now and then it is fed, or is a weight that there is."""
        weights = [each.name for each in self._graph.initializer if self.known[each.name].dtype == FLOAT32]
        if (alike := [name for name in weights if self.dims(name) == list(shape)]) and self.chance(0.25):
            return str(self.pick(*alike))
        array = self.array(self.plain(shape) / np.sqrt(terms))
        return self.feed(array) if self.chance(0.06) else self.tensor(array, "w")

    def along(self, x: str, axis: int) -> list[int]:
        """The shape of a constant with a value for each position along an axis of `x`."""
        rank = self.rank(x)
        shape = [side if index == axis % rank else 1 for index, side in enumerate(self.dims(x))]
        return shape[self.between(0, axis % rank) :]

    def fitting(self, x: str) -> list[int]:
        """A shape that broadcasts with `x`. Some make the result larger than `x`, or give it more axes."""
        dims = self.dims(x)
        if not dims or self.chance(0.25):
            return [1] * self.pick(0, 1, len(dims), len(dims) + 1)
        if self.chance(0.2):
            return [self.pick(1, 2)] * self.chance() + [self.pick(1, side if side > 1 else self._side) for side in dims]
        if self.chance(0.65):
            return self.along(x, self.pick(1, -1, self.between(0, len(dims) - 1)))
        return self.broadcastable(dims)

    def factor(self, shape: Shape) -> Tensor:
        """Values that are safe to divide by: all positive, all negative, or of both signs."""
        signs = self.numbers.choice(self.pick([1], [1], [-1], [-1, 1]), shape)
        return self.array(self.numbers.uniform(0.5, 2, shape) * signs)

    def slipped(self) -> bool:
        return self.chance(self.slips)

    def literal(self, value: float, x: str) -> Tensor:
        """A constant that a pattern requires beside `x`. A slip changes its value, its shape or its last element."""
        if not self.slipped():
            return self.array(np.full([1] * self.pick(0, 0, 0, 1), value))
        other = self.pick(value * 1.25 or 0.25, value * 1.02 or 0.02, -value or 1, value + 1)
        if self.chance(0.4):
            return self.array(other)
        array = self.array(np.full(self.fitting(x), value))
        if array.size > 1 and self.chance():
            array.flat[-1] = other
        return array

    def again(self, x: str) -> str:
        """A tensor that a pattern reads for a second time. A slip puts another in its place."""
        return self.other(x) if self.slipped() else x

    def binary(self, operator: str, a: Operand, b: Operand) -> str:
        """The operands of a commutative operator come in either order. A slip swaps any, or changes the operator."""
        if self.chance(self.slips / 2):
            operator = _SIBLINGS.get(operator, operator)
        swapped = self.chance(0.3) if operator in _COMMUTATIVE else operator != "Pow" and self.chance(self.slips / 2)
        return self.add(operator, b, a) if swapped else self.add(operator, a, b)

    def by(self, operator: str, x: str, value: float) -> str:
        """`x` and a constant that a pattern requires."""
        return self.binary(operator, x, self.literal(value, x))

    def reduce(self, operator: str, x: str, axes: Sequence[int] | None, keepdims: int = 1) -> str:
        flag = self.maybe(1) if keepdims else 0
        return self.add(operator, x, axes=axes, keepdims=flag, noop_with_empty_axes=None)

    def reshape(self, x: str, shape: Shape) -> str:
        """Some sides are written as -1, or as 0 where they are copied."""
        dims, sides = self.dims(x), list(shape)
        if sides and self.chance(0.4):
            sides[self.between(0, len(sides) - 1)] = -1
        if self.chance(0.25):
            sides = [0 if [side] == dims[index : index + 1] else side for index, side in enumerate(sides)]
        return self.add("Reshape", x, shape=sides)

    def finish(self, name: str) -> Case:
        """The outputs are the loose ends, and in some graphs a few tensors that nodes read too."""
        nodes, ends, share = self._graph.node, self.loose_ends(), self.pick(0, 0, 0, 0.08, 0.2)
        outputs = [y for node in nodes for y in node.output if y in ends or self.chance(share)]
        read, is_dynamic = boundary([Node(node) for node in nodes]), self.chance(0.12)
        feeds = {x: array for x, array in self._feeds.items() if x in read}
        graph = helper.make_graph(
            nodes,
            name,
            [helper.make_value_info(x, self._declared(x, is_dynamic)) for x in feeds],
            [onnx.ValueInfoProto(name=y) for y in outputs],
            [weight for weight in self._graph.initializer if weight.name in read],
        )
        opsets = [helper.make_opsetid("", self.opset)]
        proto = helper.make_model(graph, opset_imports=opsets, ir_version=helper.find_min_ir_version_for(opsets))
        return Case(with_output_types(load_model(proto), [self.known[y] for y in outputs]), feeds)

    def _declared(self, x: str, is_dynamic: bool) -> onnx.TypeProto:
        """In a dynamic graph, the first axis of an input has a name in place of its length."""
        sides: list[int | str] = [*self.dims(x)]
        if is_dynamic and len(sides) > 1:
            sides[0] = f"n{sides[0]}"
        return tensor_type(self.known[x].dtype, sides)
