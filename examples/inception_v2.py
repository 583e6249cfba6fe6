"""Writes Inception v2, which gives wrong results on MXNet (apache/mxnet#10194).

    python examples/inception_v2.py inception_v2.onnx
    refinterp check inception_v2.onnx --target mxnet

The onnx package ships the model zoo's graph with its large weights left out. Here they are drawn from a seed.
"""

import sys
from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper


def inception_v2() -> onnx.ModelProto:
    model = onnx.load(Path(onnx.__file__).parent / "backend/test/data/light/light_inception_v2.onnx")
    graph, generator = model.graph, np.random.default_rng(0)
    weights = {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}
    for node in [node for node in graph.node if node.op_type == "ConstantOfShape"]:
        weights[node.output[0]] = _draw(generator, node.output[0], tuple(weights.pop(node.input[0])))
        graph.node.remove(node)
    [image] = [info for info in graph.input if info.name == "data_0"]
    tensors = [numpy_helper.from_array(array, name) for name, array in weights.items()]
    graph = onnx.helper.make_graph(graph.node, "inception_v2", [image], graph.output, tensors)
    return onnx.helper.make_model(graph, opset_imports=model.opset_import, ir_version=4)


def _draw(generator: np.random.Generator, name: str, shape: tuple[int, ...]) -> np.ndarray:
    """Scaled so that activations neither vanish nor explode."""
    if len(shape) > 1:
        values = generator.normal(0, np.sqrt(2 / np.prod(shape[1:])), shape)
    elif name.endswith(("_var_0", "_scale_0", "sc_w_0")):
        values = generator.uniform(0.75, 1.25, shape)
    else:
        values = generator.normal(0, 0.1, shape)
    return values.astype(np.float32)


if __name__ == "__main__":
    onnx.save(inception_v2(), sys.argv[1] if len(sys.argv) > 1 else "inception_v2.onnx")
