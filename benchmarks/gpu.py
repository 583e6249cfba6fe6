"""Times the oracle beside PyTorch float64 on the GPU, on three real models and on the layers that dominate them.

    python -m benchmarks.gpu

Needs the `cuda` extra, transformers and a CUDA build of PyTorch in one environment. Both sides keep their weights on
the GPU, and both are timed from an input on the host to a result on the host.
"""

import statistics
import sys
import tempfile
import timeit
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from onnx import TensorProto, helper, numpy_helper
from torch.nn import functional

from benchmarks.timing import time_engine
from benchmarks.workloads import TITLES, real
from refinterp import Interpreter

RUNS = 10


class Layer(NamedTuple):
    op_type: str
    shapes: list[tuple[int, ...]]
    """Of the input, then of the weights."""
    in_pytorch: Callable[..., Any]
    attributes: tuple[tuple[str, Any], ...] = ()


LAYERS = [
    Layer("Conv", [(8, 64, 58, 58), (64, 64, 3, 3)], functional.conv2d),
    Layer("Conv", [(8, 1024, 14, 14), (256, 1024, 1, 1)], functional.conv2d),
    Layer("Conv", [(8, 96, 58, 58), (96, 1, 3, 3)], partial(functional.conv2d, groups=96), (("group", 96),)),
    Layer("MatMul", [(128, 768), (768, 3072)], torch.matmul),
    Layer("MatMul", [(2048, 2048), (2048, 2048)], torch.matmul),
    Layer("Softmax", [(8, 12, 128, 128)], lambda x: x.softmax(-1)),
    Layer("LayerNormalization", [(1024, 768), (768,)], lambda x, w: functional.layer_norm(x, w.shape, w)),
]


def oracle_for(layer: Layer, weights: list[np.ndarray], shape: tuple[int, ...], device: str) -> Interpreter:
    stored = [numpy_helper.from_array(weight, f"w{i}") for i, weight in enumerate(weights)]
    node = helper.make_node(layer.op_type, ["x", *(tensor.name for tensor in stored)], ["y"], **dict(layer.attributes))
    x = helper.make_tensor_value_info("x", TensorProto.DOUBLE, shape)
    y = helper.make_tensor_value_info("y", TensorProto.DOUBLE, None)
    graph = helper.make_graph([node], layer.op_type, [x], [y], stored)
    return Interpreter(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 20)]), device)


def compare(layer: Layer, device: str) -> str:
    x, *weights = map(np.random.default_rng(0).standard_normal, layer.shapes)
    oracle = oracle_for(layer, weights, x.shape, device)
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


def compare_model(name: str, folder: Path, device: str) -> str:
    workload = real(name, folder)
    ours, theirs = (time_engine(engine, *workload, RUNS, device=device) for engine in ("oracle", "pytorch"))
    difference = np.abs(ours.output - theirs.output).max() / np.abs(theirs.output).max()
    return f"| {TITLES[name]} | {1e3 * ours.seconds:.2f} | {1e3 * theirs.seconds:.2f} | {difference:.0e} |"


def main() -> None:
    if not torch.cuda.is_available():
        sys.exit("this benchmark needs an NVIDIA GPU and a CUDA build of PyTorch")
    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}, median of {RUNS} warm runs\n")
    print("| Model or layer | refinterp, ms | PyTorch, ms | Relative difference |\n| --- | --- | --- | --- |")
    with tempfile.TemporaryDirectory() as folder:
        for name in TITLES:
            print(compare_model(name, Path(folder), "cuda"), flush=True)
    for layer in LAYERS:
        print(compare(layer, "cuda"), flush=True)


if __name__ == "__main__":
    main()
