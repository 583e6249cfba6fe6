"""Cuts a lowered model and its original into stages that compute the same tensor.

As in `compare`, the lowered model goes on from the original's tensor wherever the two agree, and names are only hints.
Roundings between stages are passed over, so that only the weights can part the two.
"""

import heapq
from collections import ChainMap
from collections.abc import Container, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from refinterp import progress
from refinterp.comparison.likeness import gap, in_type, is_close, near_limit
from refinterp.errors import BadInput
from refinterp.loss.against.links import Link, Passages
from refinterp.loss.against.side import Side, evaluate, reads_among
from refinterp.loss.formats import Half, Quantiser
from refinterp.loss.mixture import all_off
from refinterp.model.dtypes import FLOAT32, is_float, is_half, is_integer, precision
from refinterp.model.graph import Node
from refinterp.model.values import Typed, identical, widen
from refinterp.oracle.context import Scope

_NEAR_IN_CODES = 0.3
"""The `gap` up to which tensors may be the same but for quantised weights. Four bits give about 0.07."""
_NEAR_IN_HALVES = 10
"""The same for half weights, in units of their rounding."""
_AS_NEAR = 1.25
_NEARBY, _REACH = 12, 400
"""In nodes of the original. One fused node can stand for a hundred."""
_SEE_ONLY_SHAPES = ("Shape", "Size")


@dataclass(frozen=True)
class Alias:
    """A tensor of the lowered model, as the original's after some roundings."""

    tensor: str
    dtype: np.dtype
    links: tuple[Link, ...] = ()
    writer: "Stage | None" = field(default=None, repr=False)
    """Where the lowered model computes it."""

    def as_read(self, value: Typed) -> Typed:
        """The original's value in this tensor's type, unrounded."""
        return in_type(value, self.dtype)


@dataclass(eq=False)
class Stage:
    tensor: str
    """The original's."""
    wide: Sequence[Node]
    low: Sequence[Node] = ()
    result: str = ""
    """The lowered model's tensor. It is empty where that model has no nodes for the stage."""
    inputs: Mapping[str, Alias] = field(default_factory=dict)
    differs: bool = False
    is_forced: bool = False
    """The values did not agree, and only the place in the graph made the pair."""


class Pairing:
    def __init__(self, original: Side, other: Side, right: Scope, banned: Container[str] = ()) -> None:
        """`right` holds the original's tensors. Those that are `banned` stay without a pair."""
        self.original, self.other, self.right, self._banned = original, other, right, banned
        self.stages: list[Stage] = []
        self.aliases: dict[str, Alias] = {}
        self._passages, self._paired, self._values = Passages(other), set[str](), dict(other.constants)

    def run(self, inputs: Mapping[str, tuple[str, np.dtype]], outputs: Mapping[str, str]) -> dict[str, Alias]:
        """Takes the original's name for each input and output of the other. Gives the alias of each output."""
        for name, (tensor, dtype) in inputs.items():
            self._paired.add(tensor)
            self._alias(name, Alias(tensor, dtype, (Link(Half(dtype), "reader"),) * is_half(dtype)))
        needed = {node for name in outputs for node in self.other.segment(name, ())}
        for done, node in enumerate(node for node in self.other.model.nodes if node in needed):
            progress.working("pairing the models", done, len(needed))
            if not self._passes(node):
                self._step(node)
        return {tensor: self._output(name, tensor) for name, tensor in outputs.items()}

    def _alias(self, name: str, alias: Alias) -> None:
        self.aliases[name], self._values[name] = alias, alias.as_read(self.right[alias.tensor])

    def _passes(self, node: Node) -> bool:
        passage = self._passages.through(node)
        if passage is None or passage.start not in self.aliases or not _holds_floats(self._values[passage.start]):
            return False
        alias, link = self.aliases[passage.start], passage.link
        dtype = self._results(node, self._values)[0].dtype
        tensor = self._after_folded(alias.tensor, link) if link and link.belongs_to == "writer" else alias.tensor
        self._alias(node.outputs[0], Alias(tensor, dtype, alias.links + ((link,) if link else ()), alias.writer))
        return True

    def _after_folded(self, tensor: str, link: Link) -> str:
        """Quantisers drop a Relu or a Clip whose work the range of the codes does."""
        readers, x = self.original.model.consumers.get(tensor, []), self.right[tensor].data
        if len(readers) != 1 or readers[0].op_type not in ("Relu", "Clip") or not isinstance(link.format, Quantiser):
            return tensor
        [reader], step = readers, link.format.limits(x)[0]
        for end in link.format.ends(x):
            [limited] = self.original.steps[reader].run(self.right | {tensor: Typed(end, FLOAT32)}, all_off())
            if np.abs(limited.data - end).max(initial=0) > step / 2:
                return tensor
        if reader.outputs[0] not in self._paired:
            self.stages.append(Stage(reader.outputs[0], readers))
            self._paired.add(reader.outputs[0])
        return reader.outputs[0]

    def _results(self, node: Node, values: Mapping[str, Typed]) -> Sequence[Typed]:
        return self.other.steps[node].run({name: values[name] for name in node.reads}, all_off())

    def _step(self, node: Node) -> None:
        try:
            results = self._results(node, self._values)
        except BadInput as error:
            raise BadInput(f"{self.other.model.name} can't run on the original's tensors: {error}") from None
        self._values |= {name: value for name, value in zip(node.outputs, results, strict=False) if name}
        for name in node.writes:
            own = self._values[name]
            if _holds_floats(own):
                self._pair(name)
            elif name in self.right and name not in self._paired and identical(own.data, self.right[name].data):
                self._add(name, name)

    def _pair(self, name: str) -> None:
        own, low = self._values[name], self.other.segment(name, self.aliases)
        near, gaps = self._near(low), dict[str, float]()
        for steps, tensor in self._candidates(own, low):
            if steps > _NEARBY and min(gaps.values(), default=1.0) <= near:
                break
            gaps[tensor] = gap(own.data, self.right[tensor].data)

        def hints(tensor: str) -> tuple[bool, bool, bool]:
            writer, last = self.original.model.producers[tensor], low[-1]
            return writer.op_type == last.op_type, tensor == name, last.name.startswith(writer.name)

        if (best := min(gaps.values(), default=1.0)) <= near:
            tensor = max((tensor for tensor, size in gaps.items() if size <= _AS_NEAR * best + 1e-6), key=hints)
            if not self._comes_nearer(name, tensor, gaps[tensor]):
                self._add(name, tensor)
        elif alike := [tensor for tensor in gaps if self._is_in_place(tensor, low)]:
            tensor = max(alike, key=lambda tensor: (*hints(tensor), _correlation(own, self.right[tensor])))
            self._add(name, tensor).is_forced = True

    def _near(self, low: Sequence[Node]) -> float:
        types = {value.dtype for value in self.other.stored_for(low).values()}
        types |= {self._values[name].dtype for node in low for name in (*node.reads, *node.writes)}
        if any(is_codes(dtype) for dtype in types):
            return _NEAR_IN_CODES
        halves = [_NEAR_IN_HALVES * precision(dtype).unit for dtype in types if is_half(dtype)]
        return max([near_limit(FLOAT32), *halves])

    def _candidates(self, own: Typed, low: Sequence[Node]) -> Iterator[tuple[int, str]]:
        """The original's tensors of that shape which follow from the same paired floats, each with how far on it is."""
        model, read = self.original.model, reads_among(low, self.aliases)
        wanted = {self.aliases[name].tensor for name in _float_inputs(low, read, self._values)}
        start = wanted or {self.aliases[name].tensor for name in read}
        seen = {node for tensor in start for node in model.consumers.get(tensor, ())}
        pending, roots = sorted(model.position[node] for node in seen), dict[Node, set[str]]()
        for steps in range(_REACH):
            if not pending:
                return
            node = model.nodes[heapq.heappop(pending)]
            roots[node] = self._roots(node, roots)
            for tensor in node.writes if roots[node] <= wanted else ():
                if tensor in self._paired:
                    continue
                value = self.right[tensor]
                is_alike = _holds_floats(value) and value.data.shape == own.data.shape
                if is_alike and roots[node] == wanted and tensor not in self._banned:
                    yield steps, tensor
                for reader in set(model.consumers.get(tensor, ())) - seen:
                    seen.add(reader)
                    heapq.heappush(pending, model.position[reader])

    def _roots(self, last: Node, known: Mapping[Node, set[str]]) -> set[str]:
        """The paired floats whose values reach the node."""
        model, found, seen, pending = self.original.model, set[str](), {last}, [last]
        while pending:
            node = pending.pop()
            if node in known:
                found |= known[node]
                continue
            for name in () if node.op_type in _SEE_ONLY_SHAPES else node.reads:
                if name in self._paired:
                    if _holds_floats(self.right[name]):
                        found.add(name)
                elif name in model.producers and name not in self.original.constants:
                    pending += {model.producers[name]} - seen
                    seen.add(model.producers[name])
        return found

    def _comes_nearer(self, name: str, tensor: str, size: float) -> bool:
        """Whether the next node brings it nearer still, as the Add of a Gemm that was split does."""
        values = ChainMap[str, Typed]({}, self._values)
        while size > 1e-6 and len(readers := self.other.model.consumers.get(name, [])) == 1:
            [node] = readers
            is_on_the_way = node.op_type.endswith("QuantizeLinear") or self._passages.through(node) is not None
            if not is_on_the_way:
                if not all(each in values for each in node.reads):
                    return False
                after, right = self._results(node, values)[0], self.right[tensor].data
                return _holds_floats(after) and after.data.shape == right.shape and gap(after.data, right) < 0.7 * size
            values[node.outputs[0]], name = values[name], node.outputs[0]
        return False

    def _is_in_place(self, tensor: str, low: Sequence[Node]) -> bool:
        """Whether one operator ends both segments, so that a wrong result there is that node's doing."""
        writer = self.original.model.producers[tensor]
        is_same = low[-1].op_type == writer.op_type or (low[-1].op_type, writer.op_type) == ("MatMulNBits", "MatMul")
        wide = self.original.segment(tensor, self._paired)
        same_count = [sum(node.op_type == each[-1].op_type for node in each) for each in (wide, low)]
        return is_same and same_count[0] == same_count[1]

    def _add(self, name: str, tensor: str) -> Stage:
        own, right = self._values[name], self.right[tensor]
        low = [] if name in self.aliases else self.other.segment(name, self.aliases)
        inputs = {
            each: self.aliases[each]
            for each in (reads_among(low, self.aliases) if low else self.aliases.keys() & {name})
        }
        has_halves = any(is_half(self._values[each].dtype) for node in low[:-1] for each in node.writes)
        stored = self.other.stored_for(low).values()
        differs = has_halves or any(is_half(x.dtype) or is_codes(x.dtype) for x in stored)
        differs = differs or not is_close(Typed(own.data, right.dtype), right, precision(FLOAT32).unit)
        stage = Stage(tensor, self.original.segment(tensor, self._paired), low, name, inputs, differs)
        self.stages.append(stage)
        self._paired.add(tensor)
        is_rounded = is_half(own.dtype) and _holds_floats(own) and own.dtype != right.dtype
        self._alias(name, Alias(tensor, own.dtype, (Link(Half(own.dtype), "writer"),) * is_rounded, stage))
        return stage

    def _output(self, name: str, tensor: str) -> Alias:
        if name not in self.aliases or self.aliases[name].tensor != tensor:
            if tensor in self._paired or tensor in self.original.constants:
                raise BadInput(
                    f"the output {name!r} is not what the original gives as {tensor!r}; see `refinterp compare`"
                )
            self._add(name, tensor).is_forced = True
        return self.aliases[name]

    def low_result(self, stage: Stage, stored: Mapping[str, Typed] | None = None) -> Typed:
        """What the lowered nodes give on the original's tensors, perhaps with other weights."""
        scope = {name: alias.as_read(self.right[alias.tensor]) for name, alias in stage.inputs.items()}
        folded = [node for node in self.other.folded_into(stage.low) if stored and node.op_type != "Constant"]
        scope = self.other.constants | scope | dict(stored or {})
        evaluate((self.other.steps[node] for node in (*folded, *stage.low)), scope, given=stage.inputs)
        return scope[stage.result]


def is_codes(dtype: np.dtype) -> bool:
    return (dtype.itemsize == 1 and dtype.kind != "b") or (dtype.itemsize == 2 and is_integer(dtype))


def _holds_floats(value: Typed) -> bool:
    return isinstance(value.data, np.ndarray) and is_float(value.dtype) and value.dtype.itemsize > 1


def _float_inputs(nodes: Sequence[Node], read: Sequence[str], values: Mapping[str, Typed]) -> list[str]:
    """Those of `read` whose values, and not only their shapes, reach the last node."""
    reaching = set(nodes[-1].writes)
    for node in reversed(nodes):
        if node.op_type not in _SEE_ONLY_SHAPES and reaching.intersection(node.writes).difference(read):
            reaching.update(node.reads)
    return [name for name in read if name in reaching and _holds_floats(values[name])]


def _correlation(a: Typed, b: Typed) -> float:
    x, y = (np.nan_to_num(widen(each.data), posinf=0, neginf=0).ravel().clip(-1e30, 1e30) for each in (a, b))
    return abs(float((x * y).sum())) / (float(np.sqrt(np.square(x).sum() * np.square(y).sum())) or 1.0)
