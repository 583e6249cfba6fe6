"""Small decoders with a key-value cache, in the forms that exporters write."""

import re

import numpy as np
import onnx
import onnx.parser
from onnx import numpy_helper

from tests.models import normal

WORDS, WIDTH, POSITIONS = 11, 32, 48


def decoder(text, opset=18, **weights):
    """From a graph in ONNX's text form. Of the usual weights, it gets those that it names."""
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["" : {opset}, "com.microsoft" : 1]> {text}')
    graphs, read = [model.graph], set()
    for graph in graphs:
        for node in graph.node:
            node.name = node.output[0]
            read.update(node.input)
            graphs += [attribute.g for attribute in node.attribute if attribute.HasField("g")]
    angles = np.outer(np.arange(POSITIONS), 0.5 ** np.arange(8)).astype(np.float32)
    usual = {name: normal(WIDTH, WIDTH, seed=seed) / 6 for seed, name in enumerate(["wq", "wk", "wv"])}
    usual |= {"words": normal(WORDS, WIDTH), "places": normal(POSITIONS, WIDTH), "packed": normal(WIDTH, 64) / 6}
    usual |= {"cos": np.cos(angles), "sin": np.sin(angles), "heads": [0, 0, 2, 16], "middle": [1, 2], "one": 1}
    usual |= {"axis1": [1], "hidden": np.float32(-1e4), "seen": np.float32(0)}
    used = {name: x for name, x in (usual | weights).items() if name in read}
    model.graph.initializer.extend(numpy_helper.from_array(np.asarray(x), name) for name, x in used.items())
    return model


_PROJECTED = """
    embedded = Gather (words, input_ids)  placed = Gather (places, position_ids)  x = Add (embedded, placed)
    q0 = MatMul (x, wq)  q1 = Reshape (q0, heads)  q = Transpose <perm = [0, 2, 1, 3]> (q1)
    k0 = MatMul (x, wk)  k1 = Reshape (k0, heads)  k = Transpose <perm = [0, 2, 1, 3]> (k1)
    v0 = MatMul (x, wv)  v1 = Reshape (v0, heads)  v = Transpose <perm = [0, 2, 1, 3]> (v1)"""
_ATTENDED = """
    turned = Transpose <perm = [0, 1, 3, 2]> (keys)  products = MatMul (q, turned)
    flags = Cast <to = 9> (attention_mask)  wide = Unsqueeze (flags, middle)  bias = Where (wide, seen, hidden)
    scores = Add (products, bias)  weights = Softmax (scores)  y = MatMul (weights, values)"""
_APPENDED = "keys = Concat <axis = -2> (a, k)  values = Concat <axis = -2> (b, v)"
_OUTPUTS = "(float[batch, 2, ?, 16] y, float[batch, 2, ?, 16] keys, float[batch, 2, ?, 16] values)"


def _inputs(tokens="tokens", past="past", total='"past + 1"'):
    return f"""int64[batch, {tokens}] input_ids, int64[batch, {total}] attention_mask,
        int64[batch, {tokens}] position_ids, float[batch, 2, {past}, 16] a, float[batch, 2, {past}, 16] b"""


def concatenating(**dims):
    """As Optimum exports it, except that no name gives the cache `a`, `b` away."""
    return decoder(f"g ({_inputs(**dims)}) => {_OUTPUTS} {{ {_PROJECTED} {_APPENDED} {_ATTENDED} }}")


def merged():
    """A flag chooses between a graph for the prompt and one for the steps."""

    def branch(prefix, joined):
        text = f"() => (float y, float keys, float values) {{ {joined} {_ATTENDED} }}".replace("float ", "")
        for name in ("y", "keys", "values", "turned", "products", "flags", "wide", "bias", "scores", "weights"):
            text = re.sub(rf"\b{name}\b", f"{prefix}_{name}", text)
        return f"{prefix} {text}"

    first, later = branch("first", "keys = Identity (k)  values = Identity (v)"), branch("later", _APPENDED)
    body = f"{_PROJECTED}  y, keys, values = If <then_branch = {later}, else_branch = {first}> (flag)"
    return decoder(f"g ({_inputs()}, bool[1] flag) => {_OUTPUTS} {{ {body} }}")


def stacked():
    """GPT-2's first form: one input holds keys and values, and no dimension has a name."""
    return decoder(
        f"""g (int64[?, ?] input_ids, int64[?, ?] attention_mask, int64[?, ?] position_ids, float[2, ?, 2, ?, 16] kv)
        => (float[?, 2, ?, 16] y, float[2, ?, 2, ?, 16] both) {{
        a = Gather (kv, zero)  b = Gather (kv, one)  {_PROJECTED} {_APPENDED} {_ATTENDED}
        k5 = Unsqueeze (keys, axis0)  v5 = Unsqueeze (values, axis0)  both = Concat <axis = 0> (k5, v5) }}""",
        zero=0,
        axis0=[0],
    )


def standard_attention():
    return decoder(
        """g (float[B, 4, L, 8] q, float[B, 2, S, 8] k, float[B, 2, S, 8] v, bool[L, T] m, float[B, 2, P, 8] a,
              float[B, 2, P, 8] b) => (float[B, 4, L, 8] y, float[B, 2, T, 8] keys, float[B, 2, T, 8] values) {
        y, keys, values = Attention (q, k, v, m, a, b) }""",
        opset=23,
    )


def scattering():
    """A buffer of 24 places."""
    return decoder(
        """g (float[B, 2, S, 8] q, float[B, 2, S, 8] k, float[B, 2, S, 8] v, float[B, 2, 24, 8] a,
              float[B, 2, 24, 8] b, int64[B] at, int64[B] filled)
        => (float[B, 2, S, 8] y, float[B, 2, 24, 8] keys, float[B, 2, 24, 8] values) {
        keys = TensorScatter (a, k, at)  values = TensorScatter (b, v, at)
        y = Attention (q, keys, values, "", "", "", filled) }""",
        opset=24,
    )


def genai():
    """As onnxruntime-genai's builder writes it. Not even the size of a head is declared."""
    return decoder(
        """g (int64[batch_size, sequence_length] input_ids, int64[batch_size, total_sequence_length] attention_mask,
              float[batch_size, 1, past_sequence_length, kv_cache_dim] a,
              float[batch_size, 1, past_sequence_length, kv_cache_dim] b)
        => (float[batch_size, sequence_length, 32] y, float[batch_size, 1, total_sequence_length, kv_cache_dim] keys,
            float[batch_size, 1, total_sequence_length, kv_cache_dim] values) {
        sums = ReduceSum <keepdims = 0> (attention_mask, axis1)  lasts = Sub (sums, one)  last = Cast <to = 6> (lasts)
        shape = Shape (attention_mask)  columns = Gather (shape, one)  total = Cast <to = 6> (columns)
        x = Gather (words, input_ids)  qkv = MatMul (x, packed)
        y, keys, values = com.microsoft.GroupQueryAttention <num_heads = 2, kv_num_heads = 1, do_rotary = 1> (
            qkv, "", "", a, b, last, total, cos, sin) }"""
    )


def group_query(past="P", present="T"):
    """One node. With one size for `past` and `present`, its cache is a buffer."""
    return decoder(
        f"""g (float[B, S, 32] q, float[B, S, 16] k, float[B, S, 16] v, float[B, 1, {past}, 16] a,
               float[B, 1, {past}, 16] b, int32[B] last, int32 total, int64[B, S] at)
        => (float[B, S, 32] y, float[B, 1, {present}, 16] keys, float[B, 1, {present}, 16] values) {{
        y, keys, values = com.microsoft.GroupQueryAttention <num_heads = 2, kv_num_heads = 1, do_rotary = 1> (
            q, k, v, a, b, last, total, cos, sin, at) }}"""
    )


def buffered():
    return group_query(past=24, present=24)


def projecting():
    """As onnxruntime's optimiser leaves GPT-2."""
    return decoder(
        """g (float[B, S, 32] x, int32[B] ends, float[2, B, 2, P, 16] kv)
        => (float[B, S, 32] y, float[2, B, 2, T, 16] both) {
        y, both = com.microsoft.Attention <num_heads = 2, unidirectional = 1> (x, w, bias, ends, kv) }""",
        w=normal(32, 96) / 6,
        bias=normal(96),
    )


def multi_head():
    return decoder(
        """g (float[B, S, D] q, float[B, S, D] k, float[B, S, D] v, int32[B, T] m, float[1, 2, S, T] added,
              float[B, H, P, E] a, float[B, H, P, E] b)
        => (float[B, S, D] y, float[B, H, T, E] keys, float[B, H, T, E] values) {
        y, keys, values = com.microsoft.MultiHeadAttention <num_heads = 2> (q, k, v, "", m, added, a, b) }"""
    )


def in_float16(model):
    for info in (*model.graph.input, *model.graph.output):
        if info.type.tensor_type.elem_type == onnx.TensorProto.FLOAT:
            info.type.tensor_type.elem_type = onnx.TensorProto.FLOAT16
    for weight in model.graph.initializer:
        if weight.data_type == onnx.TensorProto.FLOAT:
            weight.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(weight).astype(np.float16), weight.name))
    return model


def prompt(tokens=5):
    """For `concatenating`."""
    positions, empty = np.arange(tokens)[None], np.zeros((1, 2, 0, 16), np.float32)
    mask = np.ones_like(positions)
    return {"input_ids": positions % WORDS, "attention_mask": mask, "position_ids": positions, "a": empty, "b": empty}


STANDARD = [concatenating, merged, stacked, standard_attention, scattering]
VENDOR = [genai, group_query, buffered, projecting, multi_head]
