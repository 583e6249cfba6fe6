"""BERT's embedding layer: the sum of three look-ups, normalised."""

from typing import Any

import numpy as np

from refinterp.errors import InvalidNode
from refinterp.model.dtypes import FLOAT32
from refinterp.model.limits import require_size
from refinterp.model.values import Tensor
from refinterp.oracle import kernels as k
from refinterp.oracle.allowances.rules import Bound, Bounds, Rule, Step
from refinterp.oracle.context import Context, Convention, Reading
from refinterp.oracle.ops.microsoft.normalization import (
    bound_of_total,
    last_axis,
    layer_bounds,
    rounding_of_total,
    total,
)
from refinterp.oracle.ops.microsoft.parts import require_shape
from refinterp.oracle.ops.microsoft.schemas import vendor
from refinterp.oracle.ops.normalization import layer_normalization
from refinterp.oracle.ops.quantization import real
from refinterp.oracle.ops.quantized_products import per_tensor
from refinterp.oracle.registry import Stored

_OPERATORS = "com.microsoft.EmbedLayerNormalization, com.microsoft.QEmbedLayerNormalization"
MASK_WITH_GAPS = Reading(
    _OPERATORS,
    'What is `mask_index` when a 1 follows a 0? The text says "position of first 0 in mask, or number of words".',
    default="the position of the first 0",
    alternative="the number of ones",
)
NO_MASK = Convention(_OPERATORS, "what `mask_index` holds when there is no mask", "zeros")


def _look_up(name: str, table: Tensor, ids: Tensor, width: int) -> Tensor:
    if table.ndim != 2 or table.shape[1] != width:
        raise InvalidNode(f"the {name} embedding must have {width} columns, but has the shape {list(table.shape)}")
    if ((ids < 0) | (ids >= len(table))).any():
        raise InvalidNode(f"each {name} must lie in [0, {len(table)})")
    return real(table[ids])


def _embeddings(
    ids: Tensor,
    segment_ids: Tensor | None,
    words: Tensor,
    positions: Tensor,
    segments: Tensor | None,
    position_ids: Tensor | None = None,
) -> list[Tensor]:
    """The rows of the words, of their positions, and of their segments if there are any."""
    if ids.ndim != 2 or (segment_ids is None) != (segments is None):
        raise InvalidNode("input_ids must be a matrix, and segment_ids and segment_embedding come together")
    require_shape("segment_ids", segment_ids, ids.shape)
    require_shape("position_ids", position_ids, ids.shape, (1, ids.shape[1]))
    require_size((*ids.shape, *words.shape[-1:]))
    places = np.arange(ids.shape[1]) if position_ids is None else position_ids
    tables = [("word", words, ids), ("position", positions, places), ("segment", segments, segment_ids)]
    return [_look_up(name, t, at, words.shape[-1]) for name, t, at in tables if t is not None and at is not None]


def _mask_index(mask: Tensor | None, ids: Tensor, ctx: Context) -> Tensor:
    if mask is None:
        if ctx.output_count > 1:
            ctx.relies_on(NO_MASK, outputs=(1,))
        return np.zeros(len(ids), np.int32)
    require_shape("mask", mask, ids.shape)
    leading, words = np.logical_and.accumulate(mask != 0, axis=1).sum(1), (mask == 1).sum(1)
    return np.asarray(words if (leading != words).any() and ctx.takes(MASK_WITH_GAPS) else leading, np.int32)


def _normalized(x: Tensor, gamma: Tensor, beta: Tensor, epsilon: float) -> Tensor:
    require_shape("gamma", gamma, x.shape[-1:])
    require_shape("beta", beta, x.shape[-1:])
    return layer_normalization(x, gamma, beta, **last_axis(FLOAT32, epsilon))[0]


def _embed_bound(step: Step) -> Bounds:
    terms = _embeddings(*step.inputs[:5], *step.inputs[8:])
    error = rounding_of_total(terms, step.unit)
    return [layer_bounds(step, total(terms), error, step.input(5), step.input(6))[0], Bound(), bound_of_total(error)]


@vendor(
    "EmbedLayerNormalization",
    allowance=Rule("normalisation", _embed_bound),
    outputs=("output", "mask_index", "embedding_sum"),
    like=2,
)
def embed_layer_normalization(
    input_ids: Tensor,
    segment_ids: Tensor | None,
    word_embedding: Stored,
    position_embedding: Stored,
    segment_embedding: Stored | None,
    gamma: Tensor,
    beta: Tensor,
    mask: Tensor | None = None,
    position_ids: Tensor | None = None,
    *,
    epsilon: float = 1e-12,
    mask_index_type: int | None = None,  # only a hint for shape inference
    ctx: Context,
) -> tuple[Tensor, Tensor, Tensor]:
    """`embedding_sum` is what the fused graph normalised, so it holds the segments too."""
    x = total(_embeddings(input_ids, segment_ids, word_embedding, position_embedding, segment_embedding, position_ids))
    return _normalized(x, gamma, beta, epsilon), _mask_index(mask, input_ids, ctx), x


def _dequantised(*inputs: Any) -> tuple[list[Tensor], Tensor, Tensor]:
    """QEmbedLayerNormalization's embeddings, gamma and beta in floats. Only the rows that are looked up are widened."""
    codes, scales, zeros = [*_embeddings(*inputs[:5]), *inputs[5:7]], list(inputs[8:13]), list(inputs[13:18])
    if any((x is None) != (inputs[1] is None) for x in (scales[2], zeros[2])):
        raise InvalidNode("the segment embedding comes together with its scale and its zero point")
    if inputs[1] is None:
        del scales[2], zeros[2]
    *terms, gamma, beta = (
        k.mul(k.sub(real(x), per_tensor(zero)), per_tensor(scale))
        for x, scale, zero in zip(codes, scales, zeros, strict=True)
    )
    return terms, gamma, beta


def _quantised_embed_bound(step: Step) -> Bounds:
    """Each operand is rounded once more, when it is dequantised."""
    terms, gamma, beta = _dequantised(*step.inputs)
    error = rounding_of_total(terms, step.unit) + step.unit * total([np.abs(term) for term in terms])
    of_parameters = step.unit * (np.abs(step.result - beta) + np.abs(beta))
    return layer_bounds(step, total(terms), error, gamma, beta)[0].plus(Bound(of_parameters, 0.0))


@vendor(
    "QEmbedLayerNormalization",
    allowance=Rule("normalisation", _quantised_embed_bound),
    outputs=("layernorm_out", "mask_index_out"),
    like=8,
)
def quantised_embed_layer_normalization(
    input_ids: Tensor,
    segment_ids: Tensor | None,
    word_embedding: Tensor,
    position_embedding: Tensor,
    segment_embedding: Tensor | None,
    gamma: Tensor,
    beta: Tensor,
    mask: Tensor | None,
    word_scale: Tensor,
    position_scale: Tensor,
    segment_scale: Tensor | None,
    gamma_scale: Tensor,
    beta_scale: Tensor,
    word_zero_point: Tensor,
    position_zero_point: Tensor,
    segment_zero_point: Tensor | None,
    gamma_zero_point: Tensor,
    beta_zero_point: Tensor,
    *,
    epsilon: float = 1e-12,
    ctx: Context,
) -> tuple[Tensor, Tensor]:
    codes = word_embedding, position_embedding, segment_embedding, gamma, beta
    scales = word_scale, position_scale, segment_scale, gamma_scale, beta_scale
    zeros = word_zero_point, position_zero_point, segment_zero_point, gamma_zero_point, beta_zero_point
    terms, gamma, beta = _dequantised(input_ids, segment_ids, *codes, mask, *scales, *zeros)
    return _normalized(total(terms), gamma, beta, epsilon), _mask_index(mask, input_ids, ctx)
