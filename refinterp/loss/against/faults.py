"""Tells a stage that was converted wrongly from one that only has coarse weights."""

import math

import numpy as np

from refinterp.loss.against.links import QUANTISERS, Passages
from refinterp.loss.against.pairing import Pairing, Stage, is_codes
from refinterp.model.dtypes import is_float, is_half, is_integer, is_native, precision
from refinterp.model.graph import Node
from refinterp.model.values import Tensor, Typed, identical, outline, relative_error, widen
from refinterp.text import percent

_SAMPLES = 3
_MARGIN = 2.0
"""Shaken weights err 2.4 times as much as rounded ones, so this admits five times the error of rounding to nearest."""
_REORDERED = 1e-5
_CLAMPED = 1e4
"""Converters to float16 replace larger constants by 65,504, or by this."""
_QUANTISE_INSIDE = ("QAttention", "DynamicQuantizeLSTM", "DynamicQuantizeMatMul")


def fault_in(pairing: Pairing, stage: Stage) -> str | None:
    """What is wrong with the stage, if its result is further off than the precision of its weights explains."""
    other = pairing.other
    for node in stage.low:
        quantiser = other.model.producers.get(node.inputs[0]) if node.op_type == "DequantizeLinear" else None
        is_fixed = (
            quantiser and quantiser.op_type == "QuantizeLinear" and {*quantiser.reads[1:]} <= other.constants.keys()
        )
        if quantiser and is_fixed and not Passages(other).undoes(node, quantiser):
            return f"{quantiser.name} and the node that undoes it have different scales or zero points"
    if any(node.op_type in (*QUANTISERS, *_QUANTISE_INSIDE) or other.steps[node].call.graphs for node in stage.low):
        return None  # it also rounds activations, by an amount that its weights don't show
    right, own = pairing.right[stage.tensor], pairing.low_result(stage)
    if outline(own.data) != outline(right.data):
        return f"it gives {outline(own.data)}, where the original gives {outline(right.data)}"
    stored = other.stored_for(stage.low)
    if not isinstance(right.data, np.ndarray) or not is_float(right.dtype):
        is_lowered = any(is_half(x.dtype) or is_codes(x.dtype) for x in stored.values())
        return None if is_lowered or identical(own.data, right.data) else "it gives other values than the original"
    if any(is_half(x.dtype) and np.abs(widen(x.data)).max(initial=0) >= _CLAMPED for x in stored.values()):
        return None
    error, random = _error(own, right), np.random.default_rng(0)
    masks = _code_masks(pairing, stage)
    shaken = ({n: _shaken(x, masks.get(n), random) for n, x in stored.items()} for _ in range(_SAMPLES))
    explained = max(_error(pairing.low_result(stage, weights), own) for weights in shaken) if stored else 0.0
    if error <= _MARGIN * explained + _REORDERED + (precision(own.dtype).unit if is_half(own.dtype) else 0.0):
        return None
    amount = f"is {percent(error)} off" if math.isfinite(error) else "has other infinities or NaNs"
    return f"on the original's inputs, its result {amount}; the precision of its weights explains {percent(explained)}"


def _error(got: Typed, right: Typed) -> float:
    a, b = widen(got.data), widen(right.data)
    return relative_error(a, b) if np.array_equal(np.isfinite(a), np.isfinite(b)) else math.inf


def _code_masks(pairing: Pairing, stage: Stage) -> dict[str, int]:
    """For each stored tensor of codes, the lowest bit of each code in an element. Zero points are left out."""
    other, found = pairing.other, {}
    for node in (*other.folded_into(stage.low), *stage.low):
        for name in _codes_read_by(node, pairing):
            bits = other.steps[node].call.attributes.get("bits", 4 if node.op_type == "MatMulBnb4" else 8)
            is_packed = other.constants[name].dtype == np.uint8
            found[name] = sum(1 << shift for shift in range(0, 8, bits)) if is_packed else 1
    return found


def _codes_read_by(node: Node, pairing: Pairing) -> list[str]:
    constants = pairing.other.constants
    if node.op_type == "DequantizeLinear":
        return [name for name in node.inputs[:1] if name in constants]
    codes = [name for name in node.reads if name in constants and is_codes(constants[name].dtype)]
    return sorted(codes, key=lambda name: -constants[name].data.size)[:1]


def _shaken(weight: Typed, mask: int | None, random: np.random.Generator) -> Typed:
    """Floats move by two roundings, and half of the codes by one step."""
    x: Tensor = weight.data
    if isinstance(x, np.ndarray) and is_float(weight.dtype):
        limits, signs = precision(weight.dtype), random.choice([-2.0, 2.0], x.shape)
        return Typed(np.asarray(widen(x) + signs * (limits.unit * np.abs(widen(x)) + limits.smallest)), weight.dtype)
    if mask is None or not is_integer(weight.dtype):
        return weight
    codes = x if is_native(x.dtype) else x.astype(np.int8)
    flips = random.integers(0, 256, x.shape, np.uint8) & np.uint8(mask)
    return Typed(np.asarray(codes ^ flips.astype(codes.dtype)).astype(x.dtype), weight.dtype)
