"""Times the oracle beside PyTorch float64 on the GPU, on the layers that dominate real models.

    python -m benchmarks.gpu

Needs the `cuda` extra and a CUDA build of PyTorch in one environment. Both sides keep their weights on the GPU, and
both are timed from an input on the host to a result on the host.
"""

import statistics
import sys
import timeit
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
from onnx import TensorProto, helper, numpy_helper
from torch.nn import functional

from refinterp import Interpreter

RUNS = 10


class Layer(NamedTuple):
    op_type: str
    shapes: list[tuple[int, ...]]
    """Of the input, then of the weights."""
    in_pytorch: Callable[..., Any]


LAYERS = [
    Layer("Conv", [(8, 64, 58, 58), (64, 64, 3, 3)], functional.conv2d),
    Layer("Conv", [(8, 1024, 14, 14), (256, 1024, 1, 1)], functional.conv2d),
    Layer("MatMul", [(128, 768), (768, 3072)], torch.matmul),
    Layer("MatMul", [(2048, 2048), (2048, 2048)], torch.matmul),
    Layer("Softmax", [(8, 12, 128, 128)], lambda x: x.softmax(-1)),
    Layer("LayerNormalization", [(1024, 768), (768,)], lambda x, w: functional.layer_norm(x, w.shape, w)),
]


def oracle_for(op_type: str, weights: list[np.ndarray], shape: tuple[int, ...], device: str) -> Interpreter:
    stored = [numpy_helper.from_array(weight, f"w{i}") for i, weight in enumerate(weights)]
    node = helper.make_node(op_type, ["x", *(tensor.name for tensor in stored)], ["y"])
    x = helper.make_tensor_value_info("x", TensorProto.DOUBLE, shape)
    y = helper.make_tensor_value_info("y", TensorProto.DOUBLE, None)
    graph = helper.make_graph([node], op_type, [x], [y], stored)
    return Interpreter(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 20)]), device)


def compare(layer: Layer, device: str) -> str:
    x, *weights = map(np.random.default_rng(0).standard_normal, layer.shapes)
    oracle = oracle_for(layer.op_type, weights, x.shape, device)
    resident = [torch.from_numpy(weight).to(device) for weight in weights]
    contenders = (
        lambda: oracle.run(x)["y"],
        lambda: layer.in_pytorch(torch.from_numpy(x).to(device), *resident).cpu().numpy(),
    )
    got, expected = (run() for run in contenders)  # also the warm-up
    difference = np.abs(got - expected).max() / np.abs(expected).max()
    ours, theirs = (1e3 * statistics.median(timeit.repeat(run, number=1, repeat=RUNS)) for run in contenders)
    shapes = ", ".join("x".join(map(str, shape)) for shape in layer.shapes)
    return f"| {layer.op_type} {shapes} | {ours:.2f} | {theirs:.2f} | {difference:.0e} |"


def main() -> None:
    if not torch.cuda.is_available():
        sys.exit("this benchmark needs an NVIDIA GPU and a CUDA build of PyTorch")
    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}, median of {RUNS} warm runs\n")
    print("| Layer | refinterp, ms | PyTorch, ms | Relative difference |\n| --- | --- | --- | --- |")
    for layer in LAYERS:
        print(compare(layer, "cuda"), flush=True)


if __name__ == "__main__":
    main()
