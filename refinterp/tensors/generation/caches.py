"""Finds a model's key-value caches: the inputs that attention reads, and that an output extends."""

import re
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from enum import Enum, auto

from refinterp.model.graph import Node
from refinterp.model.tensors import DeclaredShape, declared_shape
from refinterp.tensors.generation.attention import slots_of
from refinterp.tensors.generation.survey import Survey, Use

_PRODUCTS = ("MatMul", "FusedMatMul", "Einsum")
_ON_THE_WAY = ("Mul", "Div", "RotaryEmbedding", "QuantizeLinear", "DequantizeLinear")
"""What may come between the keys and their product with the queries."""
_SCATTERS = ("TensorScatter", "ScatterND", "ScatterElements")
OF_THE_ENCODER = re.compile("encoder|cross|memory", re.IGNORECASE)


class Growth(Enum):
    APPENDED = auto()
    """The cache is as long as the tokens that it holds."""
    BUFFER = auto()
    """It has a capacity, and an input says how much of it is filled."""
    SCATTERED = auto()
    """A buffer that attention reads whole, so that a mask has a column for each place in it."""


@dataclass(frozen=True)
class Cache:
    past: str
    present: str | None
    """The output that extends it, if there is one."""
    axis: int
    growth: Growth = Growth.APPENDED
    node: Node | None = None
    """The node that extends it. None if only its name says that it is a cache."""


def is_named_like_a_cache(name: str) -> bool:
    return bool(re.search("past|cache", name.lower())) and not re.search(
        "use_cache|position|len|cos_|sin_|indirection", name.lower()
    )


def find_caches(survey: Survey) -> list[Cache]:
    """Names count only if the graph shows no cache."""
    shapes = {name: shape for name in survey.model.inputs if len(shape := survey.declared(name)) > 2}
    if found := [cache for name, shape in shapes.items() if (cache := _cache(survey, name, shape))]:
        return found
    names = [name for name in shapes if is_named_like_a_cache(name) and not OF_THE_ENCODER.search(name)]
    return [Cache(name, None, length_axis(shapes[name])) for name in names]


def carried_by_name(survey: Survey, caches: list[Cache]) -> dict[str, str]:
    """Other state that goes from an output to an input, as its name says: an encoder's keys, a convolution's window."""

    def stem(name: str) -> str:
        return re.sub("(past|present)(_key_values?)?", "", name.lower())

    outputs = {stem(name): name for name in survey.model.outputs if "present" in name.lower()}
    others = survey.model.inputs.keys() - {cache.past for cache in caches}
    return {name: outputs[stem(name)] for name in others if "past" in name.lower() and stem(name) in outputs}


def length_axis(shape: DeclaredShape) -> int:
    """The axis that counts tokens, as far as the declaration shows it."""
    dynamic = [axis for axis, dim in enumerate(shape) if axis and isinstance(dim, str) and "batch" not in dim.lower()]
    hinted = [axis for axis in dynamic if re.search("past|seq|len|time", str(shape[axis]).lower())]
    usual = len(shape) - 2
    return next(iter(hinted), usual if usual in dynamic or len(dynamic) != 1 or dynamic[0] < 2 else dynamic[0])


def _cache(survey: Survey, name: str, shape: DeclaredShape) -> Cache | None:
    candidates = list(_extensions(survey, name, shape))
    return next((cache for cache in candidates if cache.present), next(iter(candidates), None))


def _extensions(survey: Survey, name: str, shape: DeclaredShape) -> Iterator[Cache]:
    for use in survey.uses(name):
        node, rank, pasts = use.node, len(shape), slots_of(use.node).pasts
        is_scatter = node.op_type in _SCATTERS and use.slot == 0
        if is_scatter or _appends_to(survey, use):
            if _is_attended(survey, node.outputs[0]) and (present := _output(survey, node.outputs[0], rank)):
                axis = use.attribute("axis", -2) % rank if use.whole else length_axis(shape)
                yield Cache(name, present, axis, Growth.SCATTERED if is_scatter else Growth.APPENDED, node)
        elif use.slot in pasts:
            present = _output(survey, (*node.outputs, "", "")[pasts[use.slot]], rank)
            growth = Growth.BUFFER if _is_buffer(survey, use, shape, present) else Growth.APPENDED
            yield Cache(name, present, rank - 2 if use.whole else length_axis(shape), growth, node)


def _appends_to(survey: Survey, use: Use) -> bool:
    """Whether the node puts something that is not constant behind the input."""
    inputs = use.node.inputs
    return use.node.op_type == "Concat" and use.slot < len(inputs) - 1 and survey.constant(inputs[-1]) is None


def _is_buffer(survey: Survey, use: Use, shape: DeclaredShape, present: str | None) -> bool:
    if use.attribute("past_present_share_buffer", 0) or use.attribute("sliding_window_cache", 0):
        return True
    if use.node.op_type == "MultiHeadAttention":
        return any(use.node.inputs[8:9])
    if use.node.op_type != "GroupQueryAttention" or not use.whole or present is None:
        return False
    before, after = shape[2:3], _declared_output(survey, present)
    return after is not None and before == after[2:3] and before not in ((), ("",), ("?",))


def _declared_output(survey: Survey, name: str) -> DeclaredShape | None:
    return next(declared_shape(info.type) for info in survey.model.proto.graph.output if info.name == name)


def _output(survey: Survey, tensor: str, rank: int) -> str | None:
    """The nearest of the model's outputs that holds the tensor's values, and may be of this rank."""
    for name, _ in survey.flow(tensor) if tensor else ():
        if name in survey.model.outputs and ((shape := _declared_output(survey, name)) is None or len(shape) == rank):
            return name
    return None


def _is_attended(survey: Survey, tensor: str) -> bool:
    """Whether the tensor becomes keys or values: the right side of a product whose left side is no weight."""
    pending = deque([(tensor, 0)])
    while pending:
        name, detours = pending.popleft()
        for node, slot, _ in survey.uses(name):
            if slot > 0 and node.op_type in _PRODUCTS and survey.constant(node.inputs[0]) is None:
                return True
            if slot in (1, 2) and slot in slots_of(node).tokens and node.op_type.endswith("Attention"):
                return True
            if node.op_type in _ON_THE_WAY and detours < 3:
                pending.append((node.outputs[0], detours + 1))
    return False
