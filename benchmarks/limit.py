"""Given pairs of a model and its feeds, prints the float64 rate of NumPy's OpenBLAS, then each model's FLOPs."""

import sys

import numpy as np
import onnx

from benchmarks.allclose import every_tensor
from benchmarks.timing import timed


def blas_rate(size: int = 2048) -> float:
    matrix = np.random.default_rng(0).random((size, size))
    return 2 * size**3 / min(timed(lambda: matrix @ matrix) for _ in range(10))


def flops(path: str, feeds: str) -> int:
    """Of Conv, MatMul and Gemm alone, at two for each term."""
    model, inputs = onnx.load(path), dict(np.load(feeds))
    shapes = {name: x.shape for name, x in (inputs | every_tensor(model, inputs)).items()}
    shapes |= {tensor.name: tuple(tensor.dims) for tensor in model.graph.initializer}
    total = 0
    for node in model.graph.node:
        if node.op_type in ("Conv", "MatMul", "Gemm"):
            terms = np.prod(shapes[node.input[1]][1:]) if node.op_type == "Conv" else shapes[node.input[0]][-1]
            total += 2 * int(terms * np.prod(shapes[node.output[0]]))
    return total


if __name__ == "__main__":
    print(blas_rate(), *map(flops, sys.argv[1::2], sys.argv[2::2]))
