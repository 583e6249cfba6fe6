"""The models and inputs that are measured, as files."""

from itertools import cycle
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from scripts.fetch_models import fetch

TITLES = {"resnet50": "ResNet-50, batch 1", "minilm": "MiniLM, 128 tokens", "distilgpt2": "distilgpt2, 128 tokens"}


class Workload(NamedTuple):
    model: Path
    feeds: Path


def real(name: str, folder: Path, batch: int = 1, seed: int = 0) -> Workload:
    generator = np.random.default_rng(seed)
    tokens = generator.integers(1000, 20000, (batch, 128))
    text = {"input_ids": tokens, "attention_mask": np.ones_like(tokens)}
    inputs: dict[str, dict[str, np.ndarray]] = {
        "resnet50": {"pixel_values": generator.standard_normal((batch, 3, 224, 224), np.float32)},
        "minilm": text | {"token_type_ids": np.zeros_like(tokens)},
        "distilgpt2": text,
    }
    feeds = folder / f"{name}-{batch}-{seed}.npz"
    np.savez(feeds, allow_pickle=False, **inputs[name])
    return Workload(fetch(name), feeds)


def chain(length: int, folder: Path) -> Workload:
    """Small nodes one after another, where the cost is all overhead. Each layer contracts, so errors die out."""
    generator = np.random.default_rng(0)
    weights = {"w": generator.normal(0, 0.1, (16, 16)), "b": generator.normal(0, 1, 16)}
    steps = cycle([("MatMul", ["w"]), ("Add", ["b"]), ("Tanh", []), ("Mul", ["b"]), ("Relu", [])])
    nodes = [
        helper.make_node(op, [f"t{i}", *more], [f"t{i + 1}"])
        for i, (op, more) in zip(range(length), steps, strict=False)
    ]
    first, last = (helper.make_tensor_value_info(f"t{i}", TensorProto.FLOAT, [4, 16]) for i in (0, length))
    initializers = [numpy_helper.from_array(x.astype(np.float32), name) for name, x in weights.items()]
    graph = helper.make_graph(nodes, "chain", [first], [last], initializers)
    workload = Workload(folder / f"chain-{length}.onnx", folder / f"chain-{length}.npz")
    onnx.save(helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", 21)]), workload.model)
    np.savez(workload.feeds, t0=generator.standard_normal((4, 16), np.float32))
    return workload
