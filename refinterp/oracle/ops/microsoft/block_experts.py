"""A mixture of experts whose weights are quantised by row or in blocks."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from refinterp.errors import InvalidNode, UnsupportedOperator
from refinterp.model.lowering import Lowering
from refinterp.model.values import Tensor
from refinterp.oracle import kernels
from refinterp.oracle.context import Context, Convention
from refinterp.oracle.kernels.packed import Blocks
from refinterp.oracle.ops.microsoft.block_weights import require_block_size, require_codes, zeros_of
from refinterp.oracle.ops.microsoft.experts import Activation, Gate, Layer, by_experts, mixture
from refinterp.oracle.ops.microsoft.schemas import vendor
from refinterp.oracle.registry import Stored

RAW_LAYOUT = Convention(
    "QMoE",
    "which layout the weights have with weights_prepacked=-1, which each provider decides",
    "the raw one, as on the CPU",
)


def _asks_for_int8(bits: int, block_size: int, accuracy_level: int) -> str | None:
    """The attributes that do. The documents give blocks of 8 bits int8 activations at every level."""
    if block_size > 0 and bits == 4 and accuracy_level == 4:
        return "accuracy_level=4"
    return "expert_weight_bits=8 with a block_size" if block_size > 0 and bits == 8 else None


def _lowering(attributes: Mapping[str, Any]) -> Lowering | None:
    for layer in ("fc1", "fc2", "fc3"):
        bits = attributes.get(f"{layer}_expert_weight_bits", attributes["expert_weight_bits"])
        if asked_by := _asks_for_int8(bits, attributes.get("block_size", 0), attributes["accuracy_level"]):
            return Lowering("int8", asked_by)
    return None


def _layer(
    codes: Tensor, scales: Tensor | None, bias: Tensor | None, zeros: Tensor | None, bits: int, size: int, level: int
) -> Layer:
    """Without blocks, a row has one scale, and the zero points are packed across the rows."""
    require_codes("the weights", codes, bits)
    if codes.ndim != 3 or scales is None:
        raise InvalidNode(f"each layer needs scales, and weights of rank 3, not of shape {list(codes.shape)}")
    experts, rows, length = *codes.shape[:2], codes.shape[2] * 8 // bits
    if size > 0:
        require_block_size(size)
        if length % size:
            raise InvalidNode(f"block_size {size} does not divide rows of {length} weights")
    shape = (experts, rows, length // size) if size > 0 else (experts, rows)
    if size <= 0 and scales.shape == (*shape, 1):
        scales = scales[..., 0]
    if scales.shape != shape:
        raise InvalidNode(f"scales must have shape {list(shape)}, not {list(scales.shape)}")
    if zeros is not None and zeros.shape[:-1] != shape[:-1]:
        raise InvalidNode(f"zero points of shape {list(zeros.shape)} don't fit scales of shape {list(shape)}")

    def multiply(x: Tensor, expert: int) -> Tensor:
        centres = zeros_of(None if zeros is None else zeros[expert], bits, shape[1:])
        by_block = [each if size > 0 else each[:, None] for each in (centres, scales[expert])]
        blocks = codes[expert].reshape(*by_block[0].shape, size * bits // 8 if size > 0 else codes.shape[2])
        x = kernels.through_int8(x, size) if _asks_for_int8(bits, size, level) else x
        return kernels.packed_matmul(x, Blocks(blocks, bits, by_block[0], by_block[1], length))

    return Layer((experts, rows, length), multiply, bias)


@vendor("QMoE", allowance=replace(by_experts(2, 5, 8), lowering=_lowering), outputs=("output",))
def quantized_moe(
    input: Tensor,
    router_probs: Tensor,
    fc1_experts_weights: Stored,
    fc1_scales: Stored | None,
    fc1_experts_bias: Tensor | None,
    fc2_experts_weights: Stored,
    fc2_scales: Stored | None = None,
    fc2_experts_bias: Tensor | None = None,
    fc3_experts_weights: Stored | None = None,
    fc3_scales: Stored | None = None,
    fc3_experts_bias: Tensor | None = None,
    fc1_zero_points: Stored | None = None,
    fc2_zero_points: Stored | None = None,
    fc3_zero_points: Stored | None = None,
    router_weights: Tensor | None = None,
    fc1_global_scale: Stored | None = None,
    fc2_global_scale: Stored | None = None,
    fc1_act_scale: Stored | None = None,
    fc2_act_scale: Stored | None = None,
    fc1_act_block_scale: Stored | None = None,
    fc2_act_block_scale: Stored | None = None,
    *,
    k: int = 1,
    normalize_routing_weights: int = 0,
    use_sparse_mixer: int = 0,
    activation_type: Activation = "relu",
    activation_alpha: float = 1.0,
    activation_beta: float = 0.0,
    swiglu_fusion: int = 0,
    swiglu_limit: float | None = None,
    swiglu_limit_after_activation: int = 0,
    quant_type: str = "int",
    expert_weight_bits: int = 4,
    fc1_expert_weight_bits: int | None = None,
    fc2_expert_weight_bits: int | None = None,
    fc3_expert_weight_bits: int | None = None,
    block_size: int | None = None,
    accuracy_level: int = 0,
    weights_prepacked: int = -1,
    ctx: Context,
) -> Tensor:
    """MoE on dequantised weights. With `router_weights`, those are the mixing weights, and the logits only choose."""
    of_floats = (
        fc1_global_scale,
        fc2_global_scale,
        fc1_act_scale,
        fc2_act_scale,
        fc1_act_block_scale,
        fc2_act_block_scale,
    )
    if quant_type != "int" or weights_prepacked not in (-1, 0) or any(x is not None for x in of_floats):
        raise UnsupportedOperator("the oracle reads only experts of quant_type 'int' that are not prepacked")
    if weights_prepacked:
        ctx.relies_on(RAW_LAYOUT)
    if fc3_experts_weights is None and any(x is not None for x in (fc3_scales, fc3_experts_bias, fc3_zero_points)):
        raise InvalidNode("fc3 has parameters, but no weights")

    def layer(
        codes: Tensor, scales: Tensor | None, bias: Tensor | None, zeros: Tensor | None, bits: int | None
    ) -> Layer:
        bits = expert_weight_bits if bits is None else bits
        return _layer(codes, scales, bias, zeros, bits, block_size or 0, accuracy_level)

    fc1 = layer(fc1_experts_weights, fc1_scales, fc1_experts_bias, fc1_zero_points, fc1_expert_weight_bits)
    fc2 = layer(fc2_experts_weights, fc2_scales, fc2_experts_bias, fc2_zero_points, fc2_expert_weight_bits)
    fc3 = None
    if fc3_experts_weights is not None:
        fc3 = layer(fc3_experts_weights, fc3_scales, fc3_experts_bias, fc3_zero_points, fc3_expert_weight_bits)
    gate = Gate(
        activation_type, activation_alpha, activation_beta, swiglu_fusion, swiglu_limit, swiglu_limit_after_activation
    )
    routing = k, normalize_routing_weights, use_sparse_mixer
    return mixture(input, router_probs, router_weights, (fc1, fc2, fc3), gate, routing, ctx)
