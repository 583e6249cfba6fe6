"""Writes a seeded int4 decoder in the form that onnxruntime-genai's model builder gives a Llama.

Each weight goes straight to the data file, so writing takes little memory at any size.
"""

import math
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from refinterp.model.save import append_external

BLOCK, HEAD, POSITIONS = 32, 128, 4096
_CODE_RMS = 4.3
"""Of a 4-bit code less its zero point, where 1 to 15 are about equally likely."""


class Sizes(NamedTuple):
    width: int
    inner: int
    vocabulary: int
    layers: int

    @classmethod
    def of(cls, weights: float) -> "Sizes":
        """At least so many weights, in the proportions of Llama 3.2 3B."""
        scale = (weights / 3e9) ** (1 / 3)
        width = 3 * HEAD * max(1, round(8 * scale))
        sizes = cls(width, 8 * width // 3, 256 * max(1, round(501 * scale**2)), 0)
        while not sizes.layers or sizes.weights < weights:
            sizes = sizes._replace(layers=sizes.layers + 1)
        return sizes

    @property
    def heads(self) -> int:
        return self.width // HEAD

    @property
    def cached_heads(self) -> int:
        return self.heads // 3

    @property
    def weights(self) -> int:
        """Those in int4. The embedding is the last product's matrix, and counts once."""
        layer = 2 * self.width + 2 * self.cached_heads * HEAD + 3 * self.inner
        return self.width * (self.vocabulary + self.layers * layer)


def write_decoder(path: Path, sizes: Sizes, seed: int = 0) -> int:
    """Gives the bytes of the model and its data together."""
    data = path.with_name(f"{path.name}.data")
    with data.open("wb") as file:
        graph = _Decoder(sizes, np.random.default_rng(seed), file, data.name).build()
    opsets = [helper.make_opsetid("", 22), helper.make_opsetid("com.microsoft", 1)]
    path.write_bytes(helper.make_model(graph, ir_version=10, opset_imports=opsets).SerializeToString())
    return path.stat().st_size + data.stat().st_size


class _Decoder:
    def __init__(self, sizes: Sizes, random: np.random.Generator, file: BinaryIO, location: str) -> None:
        self._sizes, self._random, self._file, self._location = sizes, random, file, location
        self._graph = onnx.GraphProto(name="decoder")

    def build(self) -> onnx.GraphProto:
        sizes, graph = self._sizes, self._graph
        for name, length in {"input_ids": "sequence_length", "attention_mask": "total_sequence_length"}.items():
            graph.input.append(helper.make_tensor_value_info(name, TensorProto.INT64, ["batch_size", length]))
        shape: list[str | int] = ["batch_size", "sequence_length", sizes.vocabulary]
        graph.output.append(helper.make_tensor_value_info("logits", TensorProto.FLOAT, shape))
        lengths_and_angles = [*self._lengths(), *self._angles()]
        head = self._quantised("lm_head", sizes.vocabulary, sizes.width)
        residual = self._embedding(*head)
        gain = self._gain("input_norm")
        x = self._node("SimplifiedLayerNormalization", "input_norm", [residual, gain], epsilon=1e-5, axis=-1)
        for layer in range(sizes.layers):
            x = self._attention(layer, x, lengths_and_angles)
            x, residual = self._skip_norm(f"layers.{layer}/attn/norm", residual, x)
            x, residual = self._skip_norm(f"layers.{layer}/mlp/norm", residual, self._mlp(f"layers.{layer}/mlp", x))
        graph.node[-1].output[1:] = []
        self._product("lm_head", x, sizes.vocabulary, sizes.width, head)
        graph.node[-1].output[0] = "logits"
        return graph

    def _lengths(self) -> list[str]:
        """The last position of each sequence, and the length of the longest."""
        ones = self._constant("ones", [1])
        counts = self._node("ReduceSum", "mask/sum", ["attention_mask", ones], keepdims=0)
        last = self._node("Sub", "mask/last", [counts, ones])
        shape = self._node("Shape", "mask/shape", ["attention_mask"])
        total = self._node("Gather", "mask/total", [shape, self._constant("one", 1)], axis=0)
        return [self._node("Cast", f"{name}/int32", [name], to=TensorProto.INT32) for name in (last, total)]

    def _angles(self) -> list[str]:
        angles = np.outer(np.arange(POSITIONS), 500_000.0 ** -np.linspace(0, 1, HEAD // 2, endpoint=False))
        return [self._weight(f"{f.__name__}_cache", f(angles).astype(np.float32)) for f in (np.cos, np.sin)]

    def _embedding(self, codes: str, scales: str) -> str:
        shape = self._constant("table_shape", [self._sizes.vocabulary, self._sizes.width // 2])
        inputs = [self._node("Reshape", "embedding/table", [codes, shape]), "input_ids", scales]
        settings = {"bits": 4, "block_size": BLOCK, "gather_axis": 0, "quantize_axis": 1}
        return self._node("com.microsoft.GatherBlockQuantized", "embedding", inputs, **settings)

    def _attention(self, layer: int, x: str, lengths_and_angles: list[str]) -> str:
        sizes, name = self._sizes, f"layers.{layer}/attn"
        past = [f"past_key_values.{layer}.{kind}" for kind in ("key", "value")]
        present = [f"present.{layer}.{kind}" for kind in ("key", "value")]
        for infos, names, length in ((self._graph.input, past, "past"), (self._graph.output, present, "total")):
            shape: list[str | int] = ["batch_size", sizes.cached_heads, f"{length}_sequence_length", HEAD]
            infos.extend(helper.make_tensor_value_info(each, TensorProto.FLOAT, shape) for each in names)
        packed = self._product(f"{name}/qkv", x, sizes.width + 2 * sizes.cached_heads * HEAD, sizes.width)
        settings = {"num_heads": sizes.heads, "kv_num_heads": sizes.cached_heads, "scale": HEAD**-0.5, "do_rotary": 1}
        inputs = [packed, "", "", *past, *lengths_and_angles]
        attended = self._node("com.microsoft.GroupQueryAttention", name, inputs, *present, **settings)
        return self._product(f"{name}/o", attended, sizes.width, sizes.width)

    def _mlp(self, name: str, x: str) -> str:
        width, inner = self._sizes.width, self._sizes.inner
        gate, up = (self._product(f"{name}/{part}", x, inner, width) for part in ("gate", "up"))
        active = self._node("Mul", f"{name}/silu", [gate, self._node("Sigmoid", f"{name}/sigmoid", [gate])])
        return self._product(f"{name}/down", self._node("Mul", f"{name}/gated", [active, up]), width, inner)

    def _skip_norm(self, name: str, residual: str, x: str) -> tuple[str, str]:
        inputs, total = [residual, x, self._gain(name)], f"{name}/sum"
        operator = "com.microsoft.SkipSimplifiedLayerNormalization"
        return self._node(operator, name, inputs, "", "", total, epsilon=1e-5), total

    def _product(self, name: str, x: str, rows: int, columns: int, weights: tuple[str, str] | None = None) -> str:
        inputs = [x, *(weights or self._quantised(name, rows, columns))]
        settings = {"K": columns, "N": rows, "bits": 4, "block_size": BLOCK, "accuracy_level": 4}
        return self._node("com.microsoft.MatMulNBits", name, inputs, **settings)

    def _quantised(self, name: str, rows: int, columns: int) -> tuple[str, str]:
        """Codes with a mean of zero, and scales that keep a product as large as its input."""
        shape = rows, columns // BLOCK, BLOCK // 2
        codes = self._random.integers(1, 16, shape, np.uint8) << 4
        codes |= self._random.integers(1, 16, shape, np.uint8)
        scales = (0.5 + self._random.random(shape[:2], np.float32)) / (_CODE_RMS * math.sqrt(columns))
        return self._weight(f"{name}.weight_Q4", codes), self._weight(f"{name}.weight_scales", scales)

    def _gain(self, name: str) -> str:
        return self._weight(f"{name}.weight", 0.5 + self._random.random(self._sizes.width, np.float32))

    def _weight(self, name: str, array: np.ndarray) -> str:
        self._graph.initializer.append(append_external(self._file, self._location, name, array))
        return name

    def _constant(self, name: str, value: int | list[int]) -> str:
        return self._node("Constant", name, [], value=numpy_helper.from_array(np.array(value, np.int64)))

    def _node(self, operator: str, name: str, inputs: list[str], *further_outputs: str, **attributes: Any) -> str:
        domain, _, op_type = operator.rpartition(".")
        outputs = [f"{name}/output", *further_outputs]
        self._graph.node.append(helper.make_node(op_type, inputs, outputs, name, domain=domain, **attributes))
        return outputs[0]
