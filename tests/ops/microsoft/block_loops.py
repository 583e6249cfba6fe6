"""Weights that are quantised in blocks, written out element by element as onnxruntime's documents define them."""

import numpy as np

from tests.models import make_model
from tests.ops.microsoft.nodes import DOMAIN


def codes(*shape, bits, seed=0):
    return np.random.default_rng([seed, *shape]).integers(0, 2**bits, shape)


def scales(*shape, dtype=np.float32):
    return np.random.default_rng(shape).uniform(0.05, 0.2, shape).astype(dtype)


def pack(values, bits):
    """Along the last axis, from the lowest bits of a byte up. The last byte is filled with zeros."""
    packed = np.zeros((*values.shape[:-1], -(-values.shape[-1] * bits // 8)), np.uint8)
    for column in range(values.shape[-1]):
        byte, shift = divmod(column * bits, 8)
        packed[..., byte] |= (values[..., column] << shift).astype(np.uint8)
    return packed


def dequantised(values, factors, zeros, groups):
    """`groups` names the block of each column."""
    zeros, weights = np.broadcast_to(zeros, factors.shape), np.empty((*values.shape[:-1], len(groups)))
    for column, block in enumerate(groups):
        weights[..., column] = (values[..., column] - zeros[..., block].astype(float)) * factors[..., block]
    return weights


def rounded_to_integers(x, size, top=127, to_integer=np.rint):
    """Each block of the last axis, with its largest size mapped to `top`."""
    x, rounded = x.astype(float), np.zeros(x.shape)
    for start in range(0, x.shape[-1], size):
        block = x[..., start : start + size]
        step = np.maximum(np.abs(block).max(-1, keepdims=True), 1e-30) / top
        rounded[..., start : start + size] = to_integer(block / step) * step
    return rounded


def with_weights(model, feeds, inputs=1):
    """The later feeds become initializers. Only those does onnxruntime prepack for its int8 kernels."""
    first, later = dict(list(feeds.items())[:inputs]), dict(list(feeds.items())[inputs:])
    return make_model(model.graph.node, first, weights=later, domains={DOMAIN: 1}), first
