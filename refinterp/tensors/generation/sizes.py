"""Sizes for dynamic dimensions: small, yet large enough for the model, and consistent with each other."""

import math
import re
from collections.abc import Mapping

from refinterp.model.dtypes import is_integer
from refinterp.model.graph import Model, Node, element_type
from refinterp.model.tensors import DeclaredShape, Shape, declared_shape
from refinterp.tensors.generation.attention import needed_sizes
from refinterp.tensors.generation.caches import is_named_like_a_cache
from refinterp.tensors.generation.decoder import PAST, SEQUENCE, Decoder, Stage
from refinterp.tensors.generation.survey import Place, Survey, Use, attribute, innermost, is_nameless

BATCH, IMAGE = 1, 32

RECURRENT = ("RNN", "GRU", "LSTM", "DynamicQuantizeLSTM")
_CONVOLUTIONS = {"Conv": 1, "FusedConv": 1, "ConvInteger": 1, "QLinearConv": 3}
"""With the slot of the weights."""
_POOLS = ("MaxPool", "AveragePool", "LpPool")
_USUAL_IMAGES = (224, 28, 32, 64, 96, 128, 227, 256, 299, 384)
_LONGEST_STRIDE = 4096
_LONGEST_IMAGE_STRIDE = 128


def choose_shapes(
    survey: Survey, decoder: Decoder, known: Mapping[str, Shape], asked: Mapping[Place, int], stage: Stage
) -> dict[str, Shape]:
    """A shape for the tensors of every input. Dimensions with one name get one size, which `asked` may set."""
    declared = {name: _declared(survey, name) for name in survey.model.inputs}
    settled = {(name, axis): size for name, shape in known.items() for axis, size in enumerate(shape)}
    asked = {**decoder.sizes({**asked, **settled}, stage), **asked}
    symbols = {str(declared[name][axis]): size for (name, axis), size in asked.items()}
    for name in declared.keys() & known.keys():
        symbols |= {dim: n for dim, n in zip(declared[name], known[name], strict=False) if isinstance(dim, str) and dim}
    # Higher ranks go first, because only they show that a name stands for the batch.
    open_inputs = sorted((name for name in declared if name not in known), key=lambda name: -len(declared[name]))
    needs = {name: _needs(survey, name, declared[name]) for name in open_inputs}
    for name in open_inputs:
        for axis, size in needs[name].items():
            if isinstance(dim := declared[name][axis], str) and dim:
                symbols.setdefault(dim, size)
    shapes = {name: known[name] for name in declared if name in known}
    for name in open_inputs:
        sizes = []
        for axis, dim in enumerate(declared[name]):
            if isinstance(dim, str):
                size = needs[name].get(axis) or _by_habit(name, axis, declared, shapes)
                dim = asked[name, axis] if (name, axis) in asked else _bind(dim, size, symbols)
            sizes.append(dim)
        shapes[name] = tuple(sizes)
    return shapes


def _declared(survey: Survey, name: str) -> DeclaredShape:
    """An input that declares no rank gets that of the weights that it meets."""
    shape = declared_shape(innermost(survey.model.inputs[name]))
    if shape is not None:
        return shape
    for node, slot, whole in survey.uses(name):
        if whole and slot == 0 and node.op_type in _CONVOLUTIONS:
            return ("",) * (len(_operand(survey, Use(node, slot, whole), _CONVOLUTIONS[node.op_type])) or 4)
        if whole and slot == 0 and node.op_type in _POOLS:
            return ("",) * (2 + len(attribute(node, "kernel_shape", [])))
        if whole and slot == 0 and node.op_type in RECURRENT:
            return ("",) * 3
    return ("", "")


def _bind(dim: str, size: int, symbols: dict[str, int]) -> int:
    """The size of a named dimension. Exporters also write sums of products, such as `2*frames + 1`."""
    if not dim or dim == "?":
        return size
    if dim in symbols or not re.fullmatch(r"\w+( ?[+*] ?\w+)+", dim):
        return symbols.setdefault(dim, size)
    terms = [[factor.strip() for factor in term.split("*")] for term in dim.split("+")]
    return sum(math.prod(int(f) if f.isdecimal() else symbols.setdefault(f, size) for f in term) for term in terms)


def _by_habit(name: str, axis: int, declared: Mapping[str, DeclaredShape], shapes: Mapping[str, Shape]) -> int:
    """A size from the dimension's name and place, when no operator needs a certain one."""
    label, rank = str(declared[name][axis]).lower(), len(declared[name])
    batches = [shapes[other][0] for other in shapes if declared[other][1:] and isinstance(declared[other][0], str)]
    is_first = axis == 0 and (rank > 1 or bool(batches)) and not re.search("seq|len|time|token|frame", label)
    if "batch" in label or is_first:
        return next(iter(batches), BATCH) if is_first and "batch" not in label else BATCH
    if is_named_like_a_cache(name):
        return PAST
    if "channel" in label:
        return 3
    peers = [other for other in shapes if len(declared[other]) == len(shapes[other]) == rank]
    peers = [other for other in peers if not is_named_like_a_cache(other)]
    sizes = (shapes[other][axis] for other in peers if isinstance(declared[other][axis], str))
    # Without a name of its own, a dimension most likely goes with the same axis of another input.
    return next(sizes, SEQUENCE) if is_nameless(label) else SEQUENCE


def _needs(survey: Survey, name: str, declared: DeclaredShape) -> dict[int, int]:
    """The sizes, by axis, that the operators reading an input call for."""
    rank = len(declared)
    needs = {axis: dim for axis, dim in enumerate(declared) if isinstance(dim, int)}
    for use in survey.uses(name) if len(needs) < rank else ():
        found = _needed_by(survey, use, rank) if use.whole else {}
        needs = {axis % rank: n for axis, n in found.items() if isinstance(n, int) and -rank <= axis < rank} | needs
    if axes := [axis for axis in _spatial_axes(survey, name, declared) if axis not in needs]:
        needs |= dict.fromkeys(
            axes, _spatial_size(survey, name, [needs.get(axis, BATCH) for axis in range(rank)], axes)
        )
    return needs


def _operand(survey: Survey, use: Use, slot: int) -> DeclaredShape:
    return survey.shape(use.node.inputs[slot]) if slot < len(use.node.inputs) else ()


def _needed_by(survey: Survey, use: Use, rank: int) -> Mapping[int, int | str | None]:
    def size(slot: int, axis: int) -> int | None:
        return survey.size(use.node.inputs[slot], axis) if slot < len(use.node.inputs) else None

    match use.node.op_type, use.slot:
        case op_type, 0 if op_type in _CONVOLUTIONS:
            channels = size(_CONVOLUTIONS[op_type], 1)
            return {1: channels and channels * use.attribute("group", 1)}
        case "ConvTranspose" | "BatchNormalization" | "InstanceNormalization", 0:
            return {1: size(1, 0)}
        case "MatMulNBits" | "MatMulBnb4", 0:
            return {-1: use.attribute("K", 0) or None}
        case "FusedMatMul", 0 if not use.attribute("transA", 0):
            return {-1: size(1, -1 if use.attribute("transB", 0) else -2)}
        case "QGemm", 0:
            return {1 - use.attribute("transA", 0): size(3, use.attribute("transB", 0))}
        case "SkipLayerNormalization" | "SkipSimplifiedLayerNormalization", 0 | 1:
            return {-1: size(2, -1)}
        case "SimplifiedLayerNormalization" | "BiasGelu" | "FastGelu", 0:
            return {-1: size(1, -1)}
        case "Concat", slot if len(use.node.inputs) == 2:
            joined, other = use.attribute("axis", 0) % max(rank, 1), _operand(survey, use, 1 - slot)
            return {axis: dim for axis, dim in enumerate(other) if axis != joined and len(other) == rank}
        case "EmbedLayerNormalization" | "QEmbedLayerNormalization", 0 if (size(3, 0) or SEQUENCE) < SEQUENCE:
            return {1: size(3, 0)}
        case "MatMul" | "MatMulInteger" | "DynamicQuantizeMatMul" | "MatMulIntegerToFloat", 0:
            return {-1: size(1, -2) or size(1, 0)}
        case "MatMul" | "MatMulInteger", 1:
            return {-min(rank, 2): size(0, -1) or SEQUENCE}
        case "Gemm" | "FusedGemm", 0:
            return {1 - use.attribute("transA", 0): size(1, use.attribute("transB", 0)) or SEQUENCE}
        case "Gemm" | "FusedGemm", 1:
            return {use.attribute("transB", 0): size(0, 1 - use.attribute("transA", 0)) or SEQUENCE}
        case op_type, slot if op_type in RECURRENT:
            batch = 1 - use.attribute("layout", 0)
            features = 1 if op_type == "DynamicQuantizeLSTM" else 2  # its weights are transposed
            state = {batch: BATCH, 1 - batch: size(1, 0), 2: size(2, features)}
            sequence = {batch: BATCH, 1 - batch: SEQUENCE, 2: size(1, features)}
            by_slot: dict[int, dict[int, int | None]] = {
                0: sequence,
                4: {0: size(0, batch) or BATCH},
                5: state,
                6: state,
            }
            return by_slot.get(slot, {})
        case "Add" | "Sub" | "Mul" | "Div" | "PRelu" | "LayerNormalization" | "RMSNormalization", 0 | 1:
            other = _operand(survey, use, 1 - use.slot)
            return {axis - len(other): dim for axis, dim in enumerate(other) if dim != 1}
    return needed_sizes(survey, use, rank)


def _spatial_axes(survey: Survey, name: str, declared: DeclaredShape) -> list[int]:
    """The dynamic axes of an image or a signal, in either layout."""
    dtype = element_type(survey.model.inputs[name])
    if is_named_like_a_cache(name) or "mask" in name.lower():
        return []
    if dtype is None or (is_integer(dtype) and dtype.itemsize > 2):
        return []
    axes = [axis for axis, dim in enumerate(declared) if axis and isinstance(dim, str)]
    axes = [axis for axis in axes if not re.search("batch|channel", str(declared[axis]).lower())]
    return axes if axes and _window(survey.model, name) != (1, 1) else []


def stride_along(survey: Survey, place: Place) -> int:
    """The total stride of the windows that slide along an axis, or 1 if it is no image's or signal's."""
    name, axis = place
    axes = _spatial_axes(survey, name, _declared(survey, name))
    longest = _LONGEST_IMAGE_STRIDE if len(axes) > 1 else _LONGEST_STRIDE
    return min(_window(survey.model, name)[0], longest) if axis in axes else 1


def _spatial_size(survey: Survey, name: str, sizes: list[int], axes: list[int]) -> int:
    """A multiple of the total stride, so that skip connections line up, that leaves the last window two places."""
    stride, window = _window(survey.model, name)
    stride = min(stride, _LONGEST_IMAGE_STRIDE if len(axes) > 1 else _LONGEST_STRIDE)
    least = max(window + stride, IMAGE if len(sizes) == 4 and len(axes) > 1 else SEQUENCE)
    smallest = -(-least // stride) * stride
    particular = [node for node in survey.model.nodes if node.op_type in ("Reshape", "Gemm", "MatMul")]
    if len(sizes) != 4 or not particular:
        return smallest

    def fits(side: int) -> bool:
        shape = tuple(side if axis in axes else size for axis, size in enumerate(sizes))
        trial = survey.with_shapes({name: shape})
        return all(_accepts(trial, node) for node in particular)

    # A classifier that flattens its last feature map works at one size only, whatever its input declares.
    return next(filter(fits, (smallest, *_USUAL_IMAGES)), smallest)


def _accepts(survey: Survey, node: Node) -> bool:
    """False if a Reshape or a product with weights is sure to reject the size of its data."""
    if len(node.inputs) < 2 or (constant := survey.constant(node.inputs[1])) is None:
        return True
    if node.op_type != "Reshape":
        needs = _needed_by(survey, Use(node, 0, True), 2)
        return all(survey.size(node.inputs[0], axis) in (None, needed) for axis, needed in needs.items())
    sizes = [dim if isinstance(dim, int) else 0 for dim in survey.shape(node.inputs[0])]
    count, wanted = math.prod(sizes or [0]), math.prod(constant.ravel().tolist())
    return not count or not wanted or (count == wanted if wanted > 0 else count % wanted == 0)


def _window(model: Model, name: str) -> tuple[int, int]:
    """The largest total stride after an input, and the least extent that leaves every window one place."""
    reach = {name: (1, 1)}
    for node in model.nodes:
        before = [reach[read] for read in node.reads if read in reach]
        if not before or node.op_type == "Shape":
            continue
        stride, extent = map(max, zip(*before, strict=True))
        step = max([1, *attribute(node, "strides", [])])
        if node.op_type in _CONVOLUTIONS or node.op_type in _POOLS:
            weights = [model.weights[read].shape[2:] for read in node.reads if read in model.weights]
            kernel = max([1, *(attribute(node, "kernel_shape", []) or max(weights, key=len, default=()))])
            span = (kernel - 1) * max([1, *attribute(node, "dilations", [])])
            padding = 2 * max([0, *attribute(node, "pads", [])])
            if not attribute(node, "auto_pad", b"").startswith(b"SAME"):
                extent += max(span - padding, 0) * stride
            stride *= step
        elif node.op_type == "ConvTranspose":
            stride = max(stride // step, 1)
        elif node.op_type in ("Resize", "Upsample"):
            stride = max(stride // 2, 1)  # the usual factor
        reach |= dict.fromkeys(node.writes, (stride, extent))
    strides, extents = zip(*reach.values(), strict=True)
    return max(strides), max(extents)
