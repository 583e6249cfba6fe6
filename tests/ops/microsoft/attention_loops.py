"""Attention and its rotation as plain loops in float64, and what the tests of those operators share."""

import math

import numpy as np


def int32(values):
    return np.array(values, np.int32)


def tables(positions, pairs, dtype=np.float32):
    angles = np.arange(positions)[:, None] * 10000.0 ** -(np.arange(pairs) / pairs)
    return np.cos(angles).astype(dtype), np.sin(angles).astype(dtype)


def turned(head, cos, sin, interleaved=False):
    """One head of one token, as complex numbers times those of its position."""
    result, pairs = head.astype(float), len(cos)
    for i in range(pairs):
        a, b = (2 * i, 2 * i + 1) if interleaved else (i, i + pairs)
        product = complex(head[a], head[b]) * complex(cos[i], sin[i])
        result[a], result[b] = product.real, product.imag
    return result


def one_query(query, keys, values, added=0.0, *, scale=None, softcap=0.0, sink=-math.inf):
    scores = np.asarray(keys, float) @ np.asarray(query, float) * (scale or len(query) ** -0.5)
    scores = (softcap * np.tanh(scores / softcap) if softcap else scores) + added
    top = max(scores.max(), sink)
    powers = np.exp(scores - top)
    return powers @ np.asarray(values, float) / (powers.sum() + math.exp(sink - top))


def heads_of(x, count):
    return x.astype(float).reshape(*x.shape[:2], count, -1).swapaxes(1, 2)


def all_queries(queries, keys, values, added=0.0, **settings):
    """From [batch, head, token, width] to [batch, token, heads * width]."""
    batch, heads, tokens, _ = queries.shape
    added = np.broadcast_to(added, (batch, heads, tokens, keys.shape[2]))
    y = np.zeros((batch, tokens, heads, values.shape[3]))
    for b, h, t in np.ndindex(batch, heads, tokens):
        shared = h * keys.shape[1] // heads
        y[b, t, h] = one_query(queries[b, h, t], keys[b, shared], values[b, shared], added[b, h, t], **settings)
    return y.reshape(batch, tokens, -1)


def causal(queries, keys, window=math.inf):
    """What is added to the scores when the last query goes with the last key."""
    behind = np.arange(keys - queries, keys)[:, None] - np.arange(keys)
    return np.where((behind >= 0) & (behind < window), 0.0, -np.inf)


def changed(outputs, name, where, value):
    x = outputs[name].copy()
    x[where] = value(x[where]) if callable(value) else value
    return outputs | {name: x}


def one_ulp_up(x):
    return np.nextafter(x, np.inf, dtype=x.dtype)
