"""The values of one generated tensor. What an operator needs comes first, then what the input's name suggests."""

import difflib
import math
from collections.abc import Iterator
from enum import Enum, auto
from typing import Any, NamedTuple

import numpy as np

from refinterp.model.dtypes import STRING, integer_range, is_float, is_integer
from refinterp.model.tensors import Shape
from refinterp.tensors.generation.attention import Count, named, new_keys, slots_of, table_rows
from refinterp.tensors.generation.decoder import SEQUENCE, Decoder, Lengths, holds_positions
from refinterp.tensors.generation.operands import operand
from refinterp.tensors.generation.survey import Survey, Use, is_called

Draw = tuple[Any, str]
"""Values that broadcast to the shape, and a description of them."""

_POSITIVE = (0.5, 1.5)
_QUANTISATION_SCALE = (0.01, 0.05)
_SCALES = {
    **dict.fromkeys(["QuantizeLinear", "DequantizeLinear"], (1,)),
    **dict.fromkeys(["QLinearConv", "QLinearMatMul", "QLinearAdd", "QLinearMul"], (1, 4, 6)),
    **dict.fromkeys(["QLinearAveragePool", "QLinearGlobalAveragePool", "QLinearLeakyRelu"], (1, 3)),
    **dict.fromkeys(["QLinearSigmoid", "QLinearSoftmax", "QLinearReduceMean"], (1, 3)),
    **dict.fromkeys(["MatMulNBits", "MatMulBnb4", "GatherBlockQuantized", "DynamicQuantizeMatMul"], (2,)),
    "QLinearConcat": (0, *range(3, 48, 3)),
    "QLinearWhere": (2, 5, 7),
    "QGemm": (1, 4, 7),
    "MatMulIntegerToFloat": (2, 3),
    "QAttention": (3, 4),
    "GroupQueryAttention": (12, 13),
    "DynamicQuantizeLSTM": (8, 10),
}
_DOMAINS: dict[tuple[str, int], tuple[float, float]] = {
    **dict.fromkeys([("Log", 0), ("Sqrt", 0), ("Reciprocal", 0), ("ReduceLogSum", 0), ("Pow", 0)], _POSITIVE),
    **dict.fromkeys([("Div", 1), ("Mod", 1), ("BatchNormalization", 4)], _POSITIVE),
    **dict.fromkeys([("Asin", 0), ("Acos", 0), ("Atanh", 0)], (-0.9, 0.9)),
    **{(op_type, slot): _QUANTISATION_SCALE for op_type, slots in _SCALES.items() for slot in slots},
    ("Acosh", 0): (1.1, 3),
    ("Bernoulli", 0): (0, 1),
}
_WORDS = ["apple", "Banana", "cherry pie", "42", "naïve"]


class Request(NamedTuple):
    survey: Survey
    decoder: Decoder
    name: str
    dtype: np.dtype
    shape: Shape
    rng: np.random.Generator

    def uses(self) -> list[Use]:
        return list(self.survey.uses(self.name))

    def is_called(self, pattern: str) -> bool:
        return is_called(self.name, pattern)

    def lengths(self) -> Lengths:
        return self.decoder.lengths(self.survey.shapes)


class Role(Enum):
    """What an input is to the model, which says how its values may be varied."""

    DATA = auto()
    BOUNDED = auto()
    """Data that is valid only within some range."""
    INDICES = auto()
    MASK = auto()
    SETTING = auto()
    """A shape, a length, a position or a flag, which has to agree with the rest."""


def draw(request: Request) -> Draw:
    return _by_first_rule(request)[0]


def role_of(request: Request) -> Role:
    # Tensors of rank 2 and more are told apart by their uses alone, so a tiny one will do.
    shape = tuple(min(size, 2) for size in request.shape) if len(request.shape) > 1 else request.shape
    return _by_first_rule(request._replace(shape=shape))[1]


def _by_first_rule(request: Request) -> tuple[Draw, Role]:
    rules = {
        _from_vocabulary: Role.BOUNDED,
        _token_count: Role.SETTING,
        _steering: Role.SETTING,
        _mask: Role.MASK,
        _positions: Role.SETTING,
        _indices: Role.INDICES,
        _lengths: Role.SETTING,
        _in_domain: Role.BOUNDED,
    }
    drawn = ((found, role) for rule, role in rules.items() if (found := rule(request)))
    return next(drawn, None) or (_plain(request), Role.DATA)


def _from_vocabulary(request: Request) -> Draw | None:
    is_map = request.survey.model.inputs[request.name].HasField("map_type")
    words = [] if is_map else request.survey.vocabulary(request.name)
    if words and isinstance(words[0], str) == (request.dtype == STRING):
        return _choose(request, words), f"from the model's {len(words):,} categories"
    return (_choose(request, _WORDS), "random words") if request.dtype == STRING else None


def _choose(request: Request, words: list[Any]) -> np.ndarray:
    return np.array(words, request.dtype)[request.rng.integers(len(words), size=request.shape)]


def _token_count(request: Request) -> Draw | None:
    if len(request.shape) > 1 or not is_integer(request.dtype):
        return None
    for kind, lengths, rows in _counts(request):
        counts = np.full(request.shape, lengths.count(kind))
        if kind is Count.ENDS and counts.size == 2 * rows:
            counts[rows:] = 0
        return counts, f"{lengths.count(kind)}, {kind.value}"
    return None


def _counts(request: Request) -> Iterator[tuple[Count, Lengths, int]]:
    """What the input counts, of which tokens, and in how many rows. A node without a cache has its own lengths."""
    survey, decoder = request.survey, request.decoder
    if kind := decoder.counts.get(request.name):
        yield kind, request.lengths(), next((survey.size(name, 0) or 1 for name, _ in decoder.tokens), 1)
    for node, slot, _ in request.uses():
        if kind := slots_of(node).counts.get(slot):
            held = next((survey.size(name, -2) or 0 for name in named(node, slots_of(node).pasts)), 0)
            shape = max(survey.shapes.values(), key=len)  # for a node whose inputs' sizes can't be inferred
            rows, new = survey.size(node.inputs[0], 0) or (*shape, 1)[0], new_keys(survey, node)
            yield kind, Lengths(held, (*shape, 1, 1)[1] if new is None else new), rows


def _steering(request: Request) -> Draw | None:
    count = math.prod(request.shape)
    if (reading := request.decoder.switches.get(request.name)) is not None:
        is_read = request.lengths().held > 0
        return reading == is_read, "set to read the cache" if is_read else "set to leave the empty cache unread"
    if request.is_called("use cache"):
        return True, "true, so that the cache is read"
    for use in request.uses() if len(request.shape) <= 1 and count else ():
        if found := operand(request.survey, use, count):
            what, values = found
            if what != "length" and _lengths(request):  # a length also feeds shapes and ranges, and must stay a length
                continue
            return np.resize(values, request.shape), f"{values} as the {what} of {use.node.op_type}"
    return None


def _mask(request: Request) -> Draw | None:
    if any(slot in slots_of(node).masks for node, slot, _ in request.uses()):
        return 1, "a mask of ones"
    if request.is_called("padding mask"):  # PyTorch's convention: true hides a position
        return 0, "a mask of zeros, which marks nothing as padding"
    return (1, "a mask of ones") if request.is_called("mask") else None


def _table_sizes(request: Request) -> list[int]:
    return [size for use in request.uses() if (size := _table_size(request.survey, use)) is not None]


def _positions(request: Request) -> Draw | None:
    if not (is_integer(request.dtype) and request.shape and holds_positions(request.survey, request.name)):
        return None
    start, bounds = request.lengths().held, _table_sizes(request)
    positions = np.arange(start, start + request.shape[-1])
    return positions % max(min(bounds), 1) if bounds else positions, f"positions from {start}"


def _indices(request: Request) -> Draw | None:
    bounds = _table_sizes(request)
    if not bounds or request.dtype.kind == "b":
        return None
    end = max(min(bounds), 1)
    if is_integer(request.dtype):
        end = min(end, integer_range(request.dtype)[1] + 1)
    count = math.prod(request.shape)
    # The spec leaves open which of two updates to one place wins.
    distinct = count <= end and any(use.node.op_type.startswith("Scatter") for use in request.uses())
    return request.rng.choice(end, request.shape, replace=not distinct), f"indices in [0, {end})"


def _table_size(survey: Survey, use: Use) -> int | None:
    """How many places the values index. Of a table whose size is unknown, only the first place is certain."""
    table = use.node.inputs[0]
    if use.slot in slots_of(use.node).positions:
        return table_rows(survey, use.node)
    match use.node.op_type, use.slot:
        case "MatMulNBits", 4:
            return -(-use.attribute("K", 1) // max(use.attribute("block_size", 1), 1))
        case "Gather" | "GatherElements" | "ScatterElements" | "Scatter", 1:
            return survey.size(table, use.attribute("axis", 0)) or 1
        case "GatherBlockQuantized", 1:
            return survey.size(table, use.attribute("gather_axis", 0)) or 1
        case "GatherND" | "ScatterND", 1:
            first, depth = use.attribute("batch_dims", 0), survey.size(use.node.inputs[1], -1) or 1
            return min(survey.size(table, axis) or 1 for axis in range(first, first + depth))
        case "NegativeLogLikelihoodLoss" | "SoftmaxCrossEntropyLoss", 1:
            return survey.size(table, 1) or 1
        case "ArrayFeatureExtractor", 1:
            return survey.size(table, -1) or 1
        case ("RoiAlign", 2) | ("RotaryEmbedding", 3):
            return survey.size(use.node.inputs[use.slot - 2], 0) or 1
        case "EmbedLayerNormalization" | "QEmbedLayerNormalization", 0 | 1 if len(use.node.inputs) > 2 + 2 * use.slot:
            return survey.size(use.node.inputs[2 + 2 * use.slot], 0) or 1
        case "OneHot", 0 if len(use.node.inputs) > 1:
            depth_value = survey.constant(use.node.inputs[1])
            return SEQUENCE if depth_value is None else int(depth_value.max(initial=1))
    return None


def _lengths(request: Request) -> Draw | None:
    """The full length of the input that this one describes: the one with the most similar name."""
    survey = request.survey
    others = [name for name, shape in survey.shapes.items() if name != request.name and len(shape) > 1]
    if not others or len(request.shape) > 1 or not request.is_called("len|length|seqlen"):
        return None
    if not is_integer(request.dtype):
        return None
    described = max(others, key=lambda name: difflib.SequenceMatcher(None, name, request.name).ratio())
    shape = survey.shapes[described]
    dynamic = [size for size in survey.dynamic_sizes(described, shape) if size > 1]
    length = dynamic[-1] if dynamic else shape[1]
    return length, f"{length}, the length of {described}"


def _in_domain(request: Request) -> Draw | None:
    domains = [
        _DOMAINS[use.node.op_type, use.slot]
        for use in request.uses()
        if (use.node.op_type, use.slot) in _DOMAINS and not _is_whole_power(request.survey, use)
    ]
    if request.is_called("scale|speed|var|variance|std|sigma|temperature"):
        domains.append(_POSITIVE)
    if not domains or request.dtype.kind == "b":
        return None
    if is_integer(request.dtype):
        return _integers(request, 1, 5)
    low, high = max(low for low, _ in domains), min(high for _, high in domains)
    if low >= high:
        low, high = domains[0]
    return request.rng.uniform(low, high, request.shape), f"uniform in [{low}, {high}]"


def _is_whole_power(survey: Survey, use: Use) -> bool:
    exponent = survey.constant(use.node.inputs[-1]) if use.node.op_type == "Pow" else None
    return exponent is not None and bool(np.all(exponent % 1 == 0))


def _plain(request: Request) -> Draw:
    rng, dtype, shape = request.rng, request.dtype, request.shape
    if dtype.kind == "b":
        return rng.integers(2, size=shape), "random booleans"
    if is_integer(dtype):
        # Narrow integers are pixels or quantised values. Wide ones may be counts or indices, so they stay small.
        return _integers(request, *(integer_range(dtype) if dtype.itemsize == 1 else (0, 9)))
    if not is_float(dtype):
        return rng.standard_normal(shape) + 1j * rng.standard_normal(shape), "standard normal"
    if dtype.name.startswith("float8_e8m0"):  # it has no sign
        return rng.uniform(*_POSITIVE, shape), "near 1"
    return rng.standard_normal(shape), "standard normal"


def _integers(request: Request, low: int, high: int) -> Draw:
    high = min(high, integer_range(request.dtype)[1])
    return request.rng.integers(low, high, request.shape, endpoint=True), f"integers in [{low}, {high}]"
